//! Gives a test its store. If CALLBOARD_TEST_POSTGRES is the URL of a role that may create
//! databases, that is a new database on its server. `scripts/interop postgres-tests` sets it.
// Builds with fewer features leave out the tests that use the rest.
#![cfg_attr(not(all(unix, feature = "server")), allow(dead_code))]

use std::path::{Path, PathBuf};

use callboard::Store;

use super::postgres::Database;

/// It has to outlive the runtimes and processes that use it, since its database goes with it.
pub enum TestStore {
    Memory(Store),
    Sqlite(PathBuf),
    Postgres(Database),
}

impl TestStore {
    pub fn postgres_or_memory() -> Self {
        Database::if_asked_for().map_or_else(|| Self::Memory(Store::memory()), Self::Postgres)
    }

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
            Self::Memory(store) => store.clone(),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(file) => Store::sqlite(file).unwrap(),
            #[cfg(not(feature = "sqlite"))]
            Self::Sqlite(_) => panic!("this test needs --features sqlite"),
            Self::Postgres(database) => database.open(),
        }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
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

    /// Runs statements that both databases understand.
    pub fn execute(&self, sql: &str) {
        match self {
            Self::Postgres(database) => drop(database.execute(sql)),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(file) => {
                let connection = rusqlite::Connection::open(file).unwrap();
                connection.busy_timeout(super::PATIENCE).unwrap();
                connection.execute_batch(sql).unwrap();
            }
            _ => panic!("this store has no SQL"),
        }
    }

    /// Until [`TestStore::mend`], each `write`, such as `INSERT ON steps`, fails with `bad sector`
    /// if `condition` holds for its row.
    pub fn fail(&self, write: &str, condition: &str) {
        self.execute(&match self {
            Self::Postgres(_) => format!(
                "CREATE FUNCTION fault() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN RAISE 'bad sector'; END $$;
                CREATE TRIGGER fault BEFORE {write} FOR EACH ROW WHEN ({condition})
                EXECUTE FUNCTION fault()"
            ),
            _ => format!(
                "CREATE TRIGGER fault BEFORE {write} WHEN {condition}
                BEGIN SELECT RAISE(ABORT, 'bad sector'); END"
            ),
        });
    }

    pub fn mend(&self) {
        self.execute(match self {
            Self::Postgres(_) => "DROP FUNCTION fault CASCADE",
            _ => "DROP TRIGGER fault",
        });
    }

    /// All that it holds, to be searched: the rows of PostgreSQL, or the bytes of the files in
    /// SQLite's folder. Reading those drops this process's locks, so it must have closed the store.
    pub fn contents(&self) -> Vec<String> {
        match self {
            Self::Memory(_) => panic!("this store cannot be searched"),
            Self::Sqlite(file) => {
                let files = std::fs::read_dir(file.parent().unwrap()).unwrap();
                let files = files.filter_map(|entry| std::fs::read(entry.unwrap().path()).ok());
                let texts = files.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
                let texts = Vec::from_iter(texts);
                assert!(texts.iter().any(|text| text.starts_with("SQLite format")));
                texts
            }
            Self::Postgres(database) => database.rows(),
        }
    }

    /// Whether `text` is anywhere in SQLite's bytes, or in PostgreSQL's rows. It may be open.
    pub fn holds(&self, text: &str) -> bool {
        let Self::Sqlite(file) = self else {
            return self.contents().iter().any(|row| row.contains(text));
        };
        // Closing a file drops this process's POSIX locks on it, so another process does the reading.
        let mut grep = std::process::Command::new("grep");
        grep.args(["-rqaF", text]).arg(file.parent().unwrap()).status().unwrap().success()
    }

    /// Frees the runs of killed processes, which PostgreSQL would keep for them for 10 s. Every
    /// process must have gone or be going. SQLite's locks go with their process.
    pub fn end_leases(&self) {
        if let Self::Postgres(database) = self {
            database.end_leases();
        }
    }
}
