use std::cell::Cell;
use std::fs;
use std::sync::{Arc, Barrier};
use std::thread;

use futures_util::future::join_all;
use rusqlite::{Connection, Statement, StatementStatus};
use tempfile::TempDir;

use super::*;
use crate::policy::calls::CallState;
use crate::report::RunStatus;
use crate::store::Append;
use crate::store::Store;
use crate::store::contract::Site;
use crate::store::contract::blobs::a_file_is_stored_once_until_its_last_use_is_erased;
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

    fn holds(&self, text: &str) -> bool {
        ["", "-wal"].iter().any(|suffix| {
            let bytes = fs::read(files::beside(&self.file(), suffix)).unwrap();
            memchr::memmem::find(&bytes, text.as_bytes()).is_some()
        })
    }

    fn assert_refused_untouched(&self, reason: &str) {
        let before = fs::read(self.file()).unwrap();
        assert_says(Store::sqlite(self.file()), reason);
        assert!(fs::read(self.file()).unwrap() == before);
    }
}

fn assert_says<T: std::fmt::Debug>(result: Result<T, StoreError>, reason: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains("state.db") && error.contains(reason), "{error}");
}

thread_local! {
    /// The instructions that SQLite has run on this thread.
    static WORK: Cell<i32> = const { Cell::new(0) };
}

pub(super) fn count_work(statement: &Statement) {
    WORK.set(WORK.get().saturating_add(statement.reset_status(StatementStatus::VmStep)));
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

#[tokio::test]
async fn a_full_disk_fails_only_the_run_that_does_not_fit() {
    let folder = Folder::default();
    let store = folder.store(BUSY_TIMEOUT);
    join_all(["big", "small"].map(|run| start(&store, run))).await;
    store.submit(|tx| tx.exists("PRAGMA max_page_count = 64", [])).await.unwrap();
    let (before, big, after_big, after) = tokio::join!(
        store.write(Some(("small", intent("a"))), exchange("c", "once", forever())),
        store.write(Some(("big", done("a", "x".repeat(1 << 20)))), Vec::new()),
        store.write(Some(("big", intent("b"))), Vec::new()),
        store.write(Some(("small", intent("b"))), Vec::new()),
    );
    assert_eq!((before, after), (Ok(()), Ok(())));
    assert_eq!(said(&store, "c", forever()).await, "once ok");
    assert_says(big, "the disk is full");
    assert_says(after_big, "the disk is full");
    assert_says(store.finish(success("big"), at(1)).await, "the disk is full");

    // The outcome that does not fit holds up its own run, and no other.
    assert_eq!(claim(&store, "big", 0).await, "busy");
    assert_eq!(claim(folder.open().backend(), "big", 0).await, "busy");
    store.finish(success("small"), at(1)).await.unwrap();

    store.submit(|tx| tx.exists("PRAGMA max_page_count = 9999", [])).await.unwrap();
    claim_in_time(&store, "big").await;
    store.write(Some(("big", intent("c"))), Vec::new()).await.unwrap();
    assert_eq!(step_keys(&store, "big").await, ["a", "c"]);
}

async fn claim_in_time(store: &dyn Backend, run: &str) {
    let taken = async {
        while claim(store, run, 0).await != "taken" {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), taken).await.unwrap();
}

/// Starts the run "r". Then, while the file is locked, two outcomes and an intent fail.
async fn fail_three_writes(folder: &Folder, store: &SqliteStore) -> Connection {
    start(store, "r").await;
    let holder = folder.outsider("BEGIN IMMEDIATE");
    let outcome = |text| store.write(Some(("r", done(text, 1))), exchange("c", text, forever()));
    assert_says(outcome("one").await, "locked");
    assert_says(store.write(Some(("r", intent("refused"))), Vec::new()).await, "locked");
    assert_says(outcome("two").await, "locked");
    holder
}

async fn assert_has_both_outcomes(store: &dyn Backend) {
    assert_eq!(step_keys(store, "r").await, ["one", "two"]);
    assert_eq!(said(store, "c", forever()).await, "one ok two ok");
}

#[tokio::test]
async fn outcomes_are_written_before_another_process_can_claim_their_run() {
    let folder = Folder::default();
    let store = folder.store(Duration::from_millis(20));
    let other = folder.open();
    let holder = fail_three_writes(&folder, &store).await;
    assert_says(store.release("r", None).await, "locked");
    drop(holder);
    claim_in_time(other.backend(), "r").await;
    assert_has_both_outcomes(other.backend()).await;
}

#[tokio::test]
async fn outcomes_are_written_before_this_process_claims_their_run_again() {
    let folder = Folder::default();
    let store = folder.store(Duration::from_millis(20));
    drop(fail_three_writes(&folder, &store).await);
    assert_says(store.finish(success("r"), at(1)).await, "locked");
    assert_eq!(claim(&store, "r", 0).await, "taken");
    assert_has_both_outcomes(&store).await;
}

#[tokio::test]
async fn outcomes_are_tried_a_last_time_when_the_store_is_dropped() {
    let folder = Folder::default();
    let store = folder.store(Duration::from_millis(20));
    drop(fail_three_writes(&folder, &store).await);
    drop(store);
    assert_has_both_outcomes(folder.open().backend()).await;
}

#[tokio::test]
async fn an_outcome_that_can_never_be_written_is_dropped_with_those_after_it() {
    let folder = Folder::default();
    let store = folder.store(Duration::from_millis(20));
    let holder = fail_three_writes(&folder, &store).await;
    let trigger = "CREATE TRIGGER broken BEFORE INSERT ON steps WHEN new.key = 'one'
        BEGIN SELECT raise(ABORT, 'bad sector'); END; COMMIT";
    holder.execute_batch(trigger).unwrap();
    start(&store, "other").await;
    assert_says(store.write(Some(("r", done("three", 1))), Vec::new()).await, "locked");
    store.release("r", None).await.unwrap();
    assert_eq!(claim(&store, "r", 0).await, "taken");
    assert!(step_keys(&store, "r").await.is_empty());
}

#[tokio::test]
async fn a_held_lock_fails_writes_and_leaves_reads_alone() {
    let folder = Folder::default();
    let store = folder.store(Duration::from_millis(20));
    join_all(["r", "waiting"].map(|run| start(&store, run))).await;
    wait(&store, "waiting").await;
    let holder = folder.outsider("BEGIN IMMEDIATE");
    assert_says(
        store.write(Some(("r", intent("a"))), Vec::new()).await,
        "locked by another process",
    );
    assert_eq!(store.signals().await, Ok(Signals::default()));
    assert_eq!(claim(&store, "waiting", 0).await, "resting");
    assert_eq!(said(&store, "unknown", ten_seconds(0)).await, "");
    store.prune(at(0), ten_seconds(0)).await.unwrap();
    drop(folder.open());
    drop(holder);

    assert_says(
        store.write(Some(("r", intent("b"))), Vec::new()).await,
        "locked by another process",
    );
    drop((store.release("r", None), store.claim("r", at(0))));
    store.write(Some(("r", intent("c"))), Vec::new()).await.unwrap();
}

#[tokio::test]
async fn a_run_that_could_not_be_given_up_is_given_up_later() {
    let folder = Folder::default();
    let store = folder.store(Duration::from_millis(20));
    let other = folder.open();
    start(&store, "r").await;
    let holder = folder.outsider("BEGIN IMMEDIATE");
    assert_says(store.release("r", None).await, "locked");
    assert!(!record(&store, "r").await.driven);
    assert_eq!(ready(&store, 0).await, ["r"]);
    drop(holder);
    claim_in_time(other.backend(), "r").await;
}

#[tokio::test]
async fn a_lock_file_that_nobody_holds_is_a_dead_owner_and_is_cleared_away() {
    let folder = Folder::default();
    let owners = files::beside(&folder.file(), "-owners");
    let lock_files = || fs::read_dir(&owners).unwrap().map(|entry| entry.unwrap().path());
    let killed = folder.open();
    start(killed.backend(), "r").await;
    let stale = lock_files().next().unwrap();
    drop(killed);
    fs::write(&stale, "").unwrap();

    let heir = folder.open();
    assert_eq!(claim(heir.backend(), "r", 0).await, "taken");
    assert!(!stale.exists());
    drop(heir);
    assert_eq!(lock_files().count(), 0);
}

#[tokio::test]
async fn erased_text_leaves_the_files() {
    let folder = Folder::default();
    let store = folder.store(BUSY_TIMEOUT);
    let append = |name: &str, size, keep_from, now| {
        let text = format!("<{name}>").repeat(size);
        store.write(
            None,
            vec![Change::Append(Append { keep_from, ..append(name, &text, ten_seconds(now)) })],
        )
    };
    let names = [("erased", 5), ("kept", 5), ("expired", 0), ("trimmed", 5)];
    join_all((1..40).flat_map(|n| names.map(|(name, now)| append(name, n * n, 0, now)))).await;
    assert!(names.iter().all(|(name, _)| folder.holds(&format!("<{name}>"))));

    drop(append("trimmed", 0, 999, 5));
    store.write(None, erase("erased")).await.unwrap();
    assert!(!folder.holds("<erased>") && !folder.holds("<trimmed>"));
    store.prune(at(0), ten_seconds(10)).await.unwrap();
    assert!(!folder.holds("<expired>") && folder.holds("<kept>"));
}

#[tokio::test]
async fn a_pruned_run_leaves_the_files() {
    let folder = Folder::default();
    let store = folder.store(BUSY_TIMEOUT);
    let definition = Arc::new(Definition { id: "d".into(), text: "private".into() });
    let input = serde_json::json!("private").into();
    drop(store.create(NewRun { definition, input, ..new_run("r") }));
    drop(store.write(Some(("r", done("s", "private"))), Vec::new()));
    for run in ["r", "unstored"] {
        drop(store.open_input(InputRequest { prompt: "private".into(), ..question(run, run, 1) }));
    }
    store.finish(success("r"), at(1)).await.unwrap();
    assert!(folder.holds("private"));
    store.prune(at(2), forever()).await.unwrap();
    assert!(!folder.holds("private"));
}

#[tokio::test]
async fn a_file_is_stored_once() {
    let folder = Folder::default();
    let store = folder.open();
    let sql =
        "SELECT count(*) FROM (SELECT data AS text FROM blobs UNION ALL SELECT input FROM starts
        UNION ALL SELECT step FROM steps UNION ALL SELECT turn FROM turns) WHERE instr(text, ?)";
    let copies = |text: &str| {
        let rows: u32 = folder.outsider("").query_row(sql, [text], |row| row.get(0)).unwrap();
        assert_eq!(folder.holds(&text[100..200]), rows > 0);
        rows as usize
    };
    a_file_is_stored_once_until_its_last_use_is_erased(store.backend(), copies).await;
}

#[tokio::test]
async fn runs_share_one_copy_of_a_list_of_tools() {
    let folder = Folder::default();
    let store = folder.store(BUSY_TIMEOUT);
    let tools = vec![serde_json::json!({ "name": "refund", "description": "Pays back" }); 100];
    let step = Step { kind: crate::StepKind::ToolList, ..done("tools", &tools) };
    for run in ["a", "b"] {
        start(&store, run).await;
        store.write(Some((run, step.clone())), Vec::new()).await.unwrap();
        store.finish(success(run), at(1)).await.unwrap();
    }
    let sql = "SELECT (SELECT count(*) FROM blobs), max(length(step)) < 1000 FROM steps";
    assert_eq!(folder.outsider("").query_row(sql, [], |row| row.try_into()), Ok((1, true)));
    store.erase_run("a").await.unwrap();
    assert_eq!(serde_json::json!(store.steps("b").await.unwrap()), serde_json::json!([step]));
    store.prune(at(2), forever()).await.unwrap();
    assert!(!folder.holds("Pays back"));
}

#[tokio::test]
async fn pruning_shrinks_the_file_also_after_an_upgrade() {
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/format-3.db");
    for start in [Vec::new(), fs::read(released).unwrap()] {
        let folder = Folder::default();
        fs::write(folder.file(), start).unwrap();
        let store = folder.store(BUSY_TIMEOUT);
        let input = serde_json::json!("x".repeat(20 << 20)).into();
        drop(store.create(NewRun { input, ..new_run("r") }));
        store.finish(success("r"), at(1)).await.unwrap();
        let size = || folder.file().metadata().unwrap().len();
        assert!(size() > 20 << 20);
        while store.prune(at(2), forever()).await.unwrap() {}
        assert!(size() < 1 << 20, "{}", size());
    }
}

#[tokio::test]
async fn what_could_not_be_read_back_is_refused() {
    let folder = Folder::default();
    let store = folder.store(BUSY_TIMEOUT);
    let nested = |depth| (0..depth).fold(serde_json::json!(1), |inner, _| vec![inner].into());
    let create = |id, depth| store.create(NewRun { input: nested(depth).into(), ..new_run(id) });
    assert_eq!(create("fits", 400).await, Ok(Created::Owned));
    assert_says(create("deep", 401).await, "nested more than 400 deep");
    let request = InputRequest { context: nested(400), ..question("q", "fits", 100) };
    assert_says(store.open_input(request).await, "nested more than 400 deep");
    assert_eq!(store.list_runs(&RunFilter::default(), None, at(0)).await.unwrap().items.len(), 1);
}

/// The instructions that it takes to use every operation once.
async fn work_for_one_run(store: &SqliteStore, id: &str) -> i32 {
    let work_so_far = || store.submit(|_| Ok(WORK.take()));
    work_so_far().await.unwrap();
    store.create(NewRun { queue_key: Some(id.into()), ..keyed(id, id) }).await.unwrap();
    store.write(Some((id, intent("s"))), exchange(id, "hi", ten_seconds(0))).await.unwrap();
    store.history(&conversation(id), Some(id), ten_seconds(0)).await.unwrap();
    store
        .add_call(CallWrite {
            conversation: Some(access(id, ten_seconds(0))),
            ..call(id, "7", CallState::Sent)
        })
        .await
        .unwrap();
    store.signals().await.unwrap();
    wait(store, id).await;
    store.close_input(id, answered("approve")).await.unwrap();
    store.request_cancel(id).await.unwrap();
    assert_eq!(ready(store, 0).await, [id]);
    claim(store, id, 0).await;
    record(store, id).await;
    let all = RunFilter::default;
    for filter in [
        all().limit(1),
        all().tag("t"),
        all().status(RunStatus::Running),
        all().status(RunStatus::Failure).workflow("support"),
        all().workflow("other"),
        all().caller("other"),
        all().session(id),
        all().since(at(1)),
        all().id_prefix(id),
        all().session(id).before(id),
    ] {
        store.list_runs(&filter, None, at(0)).await.unwrap();
    }
    store.list_inputs(&InputFilter::default().id_prefix(id), None, at(0)).await.unwrap();
    store.finish(success(id), at(1)).await.unwrap();
    store.prune(at(2), ten_seconds(0)).await.unwrap();
    work_so_far().await.unwrap()
}

#[tokio::test]
async fn no_operation_scans_the_waiting_runs() {
    let folder = Folder::default();
    let store = folder.store(BUSY_TIMEOUT);
    let alone = work_for_one_run(&store, "first").await;
    for id in (0..1000).map(|id| id.to_string()) {
        drop(store.create(NewRun { queue_key: Some(id.clone()), ..keyed(&id, &id) }));
        drop(store.write(Some((&id, intent("s"))), exchange(&id, "hi", forever())));
        drop(store.add_call(CallWrite {
            conversation: Some(access(&id, forever())),
            ..call(&id, "7", CallState::Sent)
        }));
        drop(store.open_input(question(&id, &id, 100)));
        drop(store.park(&id, awaiting(&[&id])));
    }
    assert_eq!(ready(&store, 100).await.len(), 1000);
    let crowded = work_for_one_run(&store, "second").await;
    assert!(alone > 0 && crowded < alone + 500, "{alone} became {crowded}");
}
