//! Where conversations, runs, steps and questions are kept.

mod backend;
mod conversation;
mod memory;

use std::fmt;
use std::sync::Arc;

pub(crate) use backend::*;
pub use backend::{RunFilter, StoreError};
pub(crate) use conversation::{Turns, trim};

/// Keeps runs and their journals, so that they can be listed, left waiting and resumed.
#[derive(Clone)]
pub struct Store(Arc<dyn Backend>);

impl Store {
    /// A store that lasts as long as the process, and keeps the latest 10,000 finished runs.
    pub fn memory() -> Self {
        Self(Arc::new(memory::MemoryStore::default()))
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
