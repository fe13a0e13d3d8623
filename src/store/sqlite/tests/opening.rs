//! Creating a store, and refusing a file that cannot be one.

use std::sync::Barrier;
use std::thread;

use super::*;

impl Folder {
    fn assert_refused_untouched(&self, reason: &str) {
        let before = fs::read(self.file()).unwrap();
        assert_says(Store::sqlite(self.file()), reason);
        assert!(fs::read(self.file()).unwrap() == before);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn new_folders_and_files_are_private() {
    use std::os::unix::fs::PermissionsExt;

    let root = Folder::default();
    let folder = root.0.path().join("mes données/é");
    let store = Store::sqlite(folder.join("file:a b?mode=memory")).unwrap();
    start(store.backend(), "r").await;
    assert_eq!(store.backend().folder(), Some(&*folder.canonicalize().unwrap()));
    assert_eq!(fs::read_to_string(folder.join(".gitignore")).unwrap(), "*\n");
    let owners = folder.join("file:a b?mode=memory-owners");
    let inside = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths: Vec<_> = inside(&folder).chain(inside(&owners)).chain([folder.clone()]).collect();
    assert_eq!(paths.len(), 7, "{paths:?}");
    for path in paths {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
    }
    fs::write(root.file(), "").unwrap();
    root.open();
    assert_eq!(root.file().metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(!root.0.path().join(".gitignore").exists());
}

#[tokio::test]
async fn many_may_open_a_new_file_at_once() {
    let folder = Folder::default();
    let barrier = Barrier::new(8);
    thread::scope(|scope| {
        for run in ["a", "b", "c", "d", "e", "f", "g", "h"] {
            scope.spawn(|| {
                barrier.wait();
                drop(folder.open().backend().create(new_run(run)));
            });
        }
    });
    assert_eq!(ready(folder.open().backend(), 0).await.len(), 8);
}

#[test]
fn a_newer_file_is_refused_untouched() {
    let folder = Folder::default();
    drop(folder.open());
    drop(folder.outsider("PRAGMA user_version = 99"));
    folder.assert_refused_untouched("newer Callboard (format 99");
}

#[test]
fn a_file_that_is_not_ours_is_refused_untouched() {
    let folder = Folder::default();
    drop(folder.outsider("CREATE TABLE runs (id)"));
    folder.assert_refused_untouched("is not a Callboard store");
    fs::write(folder.file(), "nodes: []\n").unwrap();
    folder.assert_refused_untouched("is not a Callboard store");
}

#[test]
fn a_damaged_file_is_refused_untouched() {
    let folder = Folder::default();
    drop(folder.open());
    let bytes = fs::read(folder.file()).unwrap();
    for length in [bytes.len() / 2, bytes.len() - 100] {
        fs::write(folder.file(), &bytes[..length]).unwrap();
        folder.assert_refused_untouched("is damaged");
    }
}
