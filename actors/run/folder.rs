//! The working directory of a stored run. Its stdio servers start there, in whichever process it goes on.

use std::env::current_dir;
use std::path::{Path, PathBuf};

use crate::store::Store;

/// What to store of the run's folder, which is this process's unless it has its `own`. That is the path
/// from the store's file if there is one, since a project may be moved or copied with its store.
pub(super) fn to_stored(own: Option<&Path>, store: &Store) -> Option<String> {
    let mut folder = own.map(PathBuf::from).or_else(|| current_dir().ok())?;
    if let Some(state_folder) = store.backend().folder() {
        folder = pathdiff::diff_paths(folder, state_folder)?;
    }
    folder.into_os_string().into_string().ok()
}

/// `None` if it is this process's folder, or is not there, as on another machine.
pub(super) fn from_stored(stored: Option<String>, store: &Store) -> Option<PathBuf> {
    let state_folder = store.backend().folder().unwrap_or(Path::new(""));
    let folder = state_folder.join(stored?).canonicalize().ok()?;
    (!current_dir().is_ok_and(|own| own == folder)).then_some(folder)
}
