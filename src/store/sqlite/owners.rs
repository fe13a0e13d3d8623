//! Tells whether a run's owner is alive. A handle that owns runs holds the lock on a file named
//! after its id, and the operating system releases that lock when the process dies.

use std::cell::OnceCell;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::files;

/// Identifies a store handle. It is random and never reused, so a dead owner cannot seem alive
/// again.
pub(super) type OwnerId = i64;

pub(super) struct Owners {
    pub me: OwnerId,
    folder: PathBuf,
    lock: OnceCell<File>,
}

impl Owners {
    pub(super) fn of(database: &Path) -> Self {
        let me = crate::random::u64().cast_signed();
        Self { me, folder: files::beside(database, "-owners"), lock: OnceCell::new() }
    }

    /// Creates and locks this handle's file, and removes the files of dead owners.
    ///
    /// The caller must hold the database's write lock. Otherwise another process could be between
    /// creating its file and locking it, and that file would be removed as stale.
    pub(super) fn register(&self) -> io::Result<()> {
        if self.lock.get().is_some() {
            return Ok(());
        }
        files::create_folder(&self.folder)?;
        for entry in fs::read_dir(&self.folder)? {
            let path = entry?.path();
            if is_held(&path).is_ok_and(|held| !held) {
                remove(&path);
            }
        }
        let file = files::create(&self.file_of(self.me))?;
        file.try_lock()?;
        self.lock.get_or_init(|| file);
        Ok(())
    }

    pub(super) fn is_alive(&self, owner: OwnerId) -> io::Result<bool> {
        Ok(owner == self.me || is_held(&self.file_of(owner))?)
    }

    fn file_of(&self, owner: OwnerId) -> PathBuf {
        self.folder.join(format!("{owner:016x}.lock"))
    }
}

impl Drop for Owners {
    fn drop(&mut self) {
        if self.lock.take().is_some() {
            remove(&self.file_of(self.me));
        }
    }
}

/// Whether a live owner holds the file's lock. It tries a shared lock, so that two processes that
/// check at the same time do not mistake each other for the owner.
fn is_held(path: &Path) -> io::Result<bool> {
    match File::open(path).map(|file| file.try_lock_shared()) {
        Ok(Ok(())) => Ok(false),
        Ok(Err(TryLockError::WouldBlock)) => Ok(true),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        Ok(Err(TryLockError::Error(error))) | Err(error) => Err(error),
    }
}

/// A file that stays behind does no harm, since nobody holds its lock.
fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path) {
        log::debug!("cannot remove {}: {error}", path.display());
    }
}
