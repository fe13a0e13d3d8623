mod contents;
mod failures;
mod opening;
mod work;

use std::fs;

use futures_util::future::join_all;
use rusqlite::Connection;
use tempfile::TempDir;

pub(super) use self::work::count_work;
use super::*;
use crate::store::Store;
use crate::store::contract::Site;
use crate::store::contract::samples::*;

pub(crate) struct Folder(TempDir);

impl Default for Folder {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Site for Folder {
    fn open(&self) -> Store {
        Store::sqlite(self.file()).unwrap()
    }
}

impl Folder {
    fn file(&self) -> PathBuf {
        self.0.path().join("state.db")
    }

    fn store(&self, busy_timeout: Duration) -> SqliteStore {
        SqliteStore::open(&self.file(), busy_timeout).unwrap()
    }

    /// A connection that is not a store's, after running `sql`.
    fn outsider(&self, sql: &str) -> Connection {
        let connection = Connection::open(self.file()).unwrap();
        connection.execute_batch(sql).unwrap();
        connection
    }
}

fn assert_says<T: std::fmt::Debug>(result: Result<T, StoreError>, reason: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains("state.db") && error.contains(reason), "{error}");
}
