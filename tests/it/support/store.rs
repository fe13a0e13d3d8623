//! Gives a test its store. If CALLBOARD_TEST_POSTGRES is the URL of a role that may create
//! databases, that is a new database on its server. `scripts/interop postgres-tests` sets it.
// Builds with fewer features leave out the tests that use the rest.
#![cfg_attr(not(all(unix, feature = "server")), allow(dead_code))]

use std::path::{Path, PathBuf};

use callboard::Store;

use super::postgres::Database;

/// It has to outlive the runtimes and processes that use it, since its database goes with it.
pub enum TestStore {
    Sqlite(PathBuf),
    Postgres(Database),
}

impl TestStore {
    pub fn postgres_or_sqlite(file: PathBuf) -> Self {
        Database::if_asked_for().map_or(Self::Sqlite(file), Self::Postgres)
    }

    /// For the binary, when it runs in `folder` and is given [`TestStore::variable`].
    pub fn of_project(folder: &Path) -> Self {
        Self::postgres_or_sqlite(folder.join(".callboard").join(Store::FILE_NAME))
    }

    /// Opens it as one more process would.
    pub fn open(&self) -> Store {
        match self {
            #[cfg(feature = "sqlite")]
            Self::Sqlite(file) => Store::sqlite(file).unwrap(),
            #[cfg(not(feature = "sqlite"))]
            Self::Sqlite(_) => panic!("this test needs --features sqlite"),
            Self::Postgres(database) => database.open(),
        }
    }

    /// What leads the binary here. It finds a project's SQLite file by itself.
    pub fn variable(&self) -> Option<(&str, &str)> {
        let Self::Postgres(database) = self else { return None };
        Some(("CALLBOARD_STORE", database.url()))
    }

    /// Fills it from `tests/stores/NAME.db` or `NAME.sql`.
    pub fn load(&self, name: &str) {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores").join(name);
        if let Self::Sqlite(file) = self {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::copy(fixture.with_extension("db"), file).unwrap();
        }
        if let Self::Postgres(database) = self {
            database.execute(&std::fs::read_to_string(fixture.with_extension("sql")).unwrap());
        }
    }

    /// Frees the runs of killed processes, which PostgreSQL would keep for them for 10 s. Every
    /// process must have gone or be going. SQLite's locks go with their process.
    pub fn end_leases(&self) {
        if let Self::Postgres(database) = self {
            database.end_leases();
        }
    }
}
