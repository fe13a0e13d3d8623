//! Where conversations, runs, steps, calls and questions are kept.

mod backend;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod blobs;
#[cfg(test)]
mod contract;
mod conversation;
mod entry;
pub(crate) mod json;
pub(crate) mod listing;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod references;
mod relay;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod rows;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod thread;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod turn_cache;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod upgrade;

use std::fmt;
use std::sync::Arc;

pub use backend::StoreError;
pub(crate) use backend::*;
pub(crate) use conversation::{
    Access, Append, CallWrite, ConversationId, History, PendingTurns, Retention, Turns,
    turns_to_drop,
};
pub use conversation::{ConversationFilter, Forgotten};
pub(crate) use entry::{Entry, EntryFilter, Swap};
pub use listing::{InputFilter, RunFilter};
pub(crate) use listing::{Page, Span};
pub(crate) use references::{StoredTexts, restore as restore_texts};
pub(crate) use relay::{Address, Notice, Relay};

/// Keeps runs and their journals, so that they can be listed, left waiting and resumed.
#[derive(Clone)]
pub struct Store(Arc<dyn Backend>);

impl Store {
    /// The name of the SQLite file in a state folder, such as `session-memory.dir`.
    pub const FILE_NAME: &str = "callboard.db";

    /// A store that lasts as long as the process, and keeps the latest 10,000 finished runs, as
    /// far as they fit in 256 MiB.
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
        Ok(Self(Arc::new(sqlite::SqliteStore::open(path.as_ref(), sqlite::BUSY_TIMEOUT)?)))
    }

    /// A store in the PostgreSQL database at `url`, such as
    /// `postgres://user:password@host/database?sslmode=verify-full`, which any number of processes on
    /// any number of machines may share.
    ///
    /// It blocks until the database is set up, which takes no more than the right to create schemas
    /// in it. From then on it works on a thread of its own, so it suits any async runtime. Dropping
    /// the last clone waits for pending writes.
    ///
    /// # Errors
    ///
    /// If the URL is not valid, or the database cannot be reached or was set up by a newer version.
    /// No error shows the password.
    #[cfg(feature = "postgres")]
    pub fn postgres(url: &str) -> Result<Self, StoreError> {
        Ok(Self(Arc::new(postgres::PostgresStore::open(url)?)))
    }

    /// Whether the store's runs outlive the process.
    pub(crate) fn is_durable(&self) -> bool {
        self.0.folder().is_some() || self.0.relay().is_some()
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
