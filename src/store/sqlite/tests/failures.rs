//! A full disk, a lock that another process holds, and an owner that has died.

use super::*;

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
