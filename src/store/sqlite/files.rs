//! Creates the store's files and folders, readable by their owner only.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::path::{self, Path, PathBuf};

use parking_lot::Mutex;

/// Closing a file drops all of the process's POSIX locks on it, so no thread may hand a new
/// database to SQLite while the thread that created it still has it open.
static CREATING: Mutex<()> = Mutex::new(());

/// Creates the database file if it is missing, and returns its canonical path, so that all
/// processes use the same name. SQLite never takes an absolute path for a URI. It gives the WAL the
/// same permissions as this file.
pub(super) fn prepare(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    if let Some(folder) = path.parent().filter(|folder| !folder.exists()) {
        create_folder(folder)?;
        ignore_already_exists(
            create(&folder.join(".gitignore")).and_then(|mut file| file.write_all(b"*\n")),
        )?;
    }
    let _creating = CREATING.lock();
    ignore_already_exists(create(&path).map(drop))?;
    #[cfg(unix)]
    if path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0) {
        // An empty file may have been made by `touch`, with wider permissions. This fails if
        // another user owns it, and then it is left as it is.
        fs::set_permissions(&path, std::os::unix::fs::PermissionsExt::from_mode(0o600)).ok();
    }
    fs::canonicalize(path)
}

/// The database's name with `suffix` added.
pub(super) fn beside(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

pub(super) fn create_folder(path: &Path) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)
}

pub(super) fn create(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create_new(true).open(path)
}

fn ignore_already_exists(created: io::Result<()>) -> io::Result<()> {
    created
        .or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
