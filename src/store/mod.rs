//! Where conversations, runs, steps and questions are kept.

mod backend;
#[cfg(test)]
mod contract;
mod conversation;
pub(crate) mod json;
mod memory;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::fmt;
use std::sync::Arc;

pub(crate) use backend::*;
pub use backend::{RunFilter, StoreError};
pub(crate) use conversation::{Turns, trim};

/// Keeps runs and their journals, so that they can be listed, left waiting and resumed.
#[derive(Clone)]
pub struct Store(Arc<dyn Backend>);

impl Store {
    /// The name of the SQLite file in a state folder, such as `session-memory.dir`.
    pub const FILE_NAME: &str = "callboard.db";

    /// A store that lasts as long as the process, and keeps the latest 10,000 finished runs.
    pub fn memory() -> Self {
        Self(Arc::new(memory::MemoryStore::default()))
    }

    /// A store in the SQLite file at `path`, which any number of processes on one machine may share.
    ///
    /// The file and its folder are made if they are missing, readable by their owner only, and a new
    /// folder is hidden from git. Dropping the last clone waits for pending writes.
    ///
    /// # Errors
    ///
    /// If the file cannot be opened, is damaged, is not a Callboard store or was written by a newer
    /// version. It is then left as it was.
    #[cfg(feature = "sqlite")]
    pub fn sqlite(path: impl AsRef<std::path::Path>) -> Result<Self, StoreError> {
        Ok(Self(Arc::new(sqlite::SqliteStore::open(path.as_ref(), sqlite::PATIENCE)?)))
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &*self.0
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("folder", &self.0.folder()).finish()
    }
}
