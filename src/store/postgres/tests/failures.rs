//! Workers that lose touch, and a database that goes away.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use tokio::time::sleep;

use super::gate::{Gate, Traffic};
use super::{Database, next_notice, subscribe};
use crate::store::contract::Site;
use crate::store::contract::samples::*;
use crate::store::{InputState, Notice, StoreError};

const LAPSE: &str = "UPDATE pgmq.q_callboard_runs SET vt = now() - interval '1 minute'";

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < Duration::from_secs(60), "it never came to pass");
        sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn a_worker_whose_run_was_delivered_again_can_change_nothing() {
    let database = Database::default();
    let gate = Gate::to(&database.url).await;
    let stale = gate.open();
    let heir = database.open();
    let mut notices = subscribe(&stale);
    let stale = stale.backend();
    let heir = heir.backend();
    start(stale, "r").await;
    stale.open_input(question("q", "r", 100)).await.unwrap();
    gate.set(Traffic::Cut);
    let intent = stale.write(Some(("r", intent("pay"))), Vec::new());
    until(async || database.execute(LAPSE).is_empty() && ready(heir, 0).await == ["r"]).await;
    gate.set(Traffic::Flows);

    assert_eq!(intent.await, Err(StoreError::NotOwner));
    assert_eq!(next_notice(&mut notices).await, Notice::Lost("r".into()));
    assert_eq!(claim(heir, "r", 0).await, "taken");
    assert_eq!(stale.close_input("q", InputState::Withdrawn).await, Err(StoreError::NotOwner));
    assert_eq!(stale.open_input(question("new", "r", 100)).await, Err(StoreError::NotOwner));
    assert_eq!(stale.finish(success("r"), at(1)).await, Err(StoreError::NotOwner));
    assert!(step_keys(heir, "r").await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn in_an_outage_runs_wait_and_requests_fail_and_no_lease_is_lost() {
    let database = Database::default();
    let gate = Gate::to(&database.url).await;
    let rivals_gate = Gate::to(&database.url).await;
    let store = gate.open();
    let rival = rivals_gate.open();
    let _subscribed = subscribe(&store);
    let store = store.backend();
    let rival = rival.backend();
    start(store, "r").await;
    [&gate, &rivals_gate].iter().for_each(|gate| gate.set(Traffic::Cut));
    let mut outcome = store.write(Some(("r", done("pay", 1))), Vec::new());
    assert!(matches!(store.create(new_run("refused")).await, Err(StoreError::Storage(_))));
    assert!(matches!(store.run("r", at(0)).await, Err(StoreError::Storage(_))));
    assert_eq!((&mut outcome).now_or_never(), None);

    database.execute(LAPSE);
    database.execute("UPDATE callboard.workers SET renewed_at = now() - interval '1 minute'");
    rivals_gate.set(Traffic::Flows);
    let renewed = "SELECT '' FROM callboard.workers WHERE renewed_at > now() - interval '30s'";
    until(async || !database.execute(renewed).is_empty() && rival.signals().await.is_ok()).await;
    assert!(ready(rival, 0).await.is_empty());
    assert_eq!(claim(rival, "r", 0).await, "busy");
    gate.set(Traffic::Flows);
    assert_eq!(outcome.await, Ok(()));
    assert_eq!(rival.run("refused", at(0)).await, Ok(None));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn a_commit_whose_reply_is_lost_takes_effect_once() {
    let database = Database::default();
    let gate = Gate::to(&database.url).await;
    let store = gate.open();
    let _subscribed = subscribe(&store);
    let store = store.backend();
    start(store, "r").await;
    gate.set(Traffic::OneWay);
    let appended = store.write(Some(("r", done("s", 1))), exchange("c", "once", forever()));
    until(async || !database.execute("SELECT key FROM callboard.steps").is_empty()).await;
    gate.set(Traffic::Cut);
    assert!(store.signals().await.is_err());
    gate.set(Traffic::Flows);
    assert_eq!(appended.await, Ok(()));
    assert_eq!(said(store, "c", forever()).await, "once ok");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn a_run_stops_waiting_for_the_database_when_its_runtime_closes() {
    let database = Database::default();
    let gate = Gate::to(&database.url).await;
    let store = gate.open();
    let subscribed = subscribe(&store);
    let store = store.backend();
    start(store, "r").await;
    gate.set(Traffic::Cut);
    let released = store.release("r", None);
    drop(subscribed);
    assert!(matches!(released.await, Err(StoreError::Storage(_))));
}

#[tokio::test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn a_refused_write_stops_its_own_run_and_no_other() {
    let database = Database::default();
    let store = database.open();
    let store = store.backend();
    database.execute("ALTER TABLE callboard.steps ADD CHECK (key <> 'bad')");
    tokio::join!(start(store, "r"), start(store, "other"));
    let write = |run, key| store.write(Some((run, done(key, 1))), Vec::new());
    let (bad, later, other) = tokio::join!(write("r", "bad"), write("r", "a"), write("other", "a"));
    assert!(matches!(bad, Err(StoreError::Storage(_))));
    assert_eq!((later, other), (bad.clone(), Ok(())));
    assert_eq!(store.finish(success("r"), at(1)).await.map(drop), bad);
    assert_eq!(claim(store, "r", 0).await, "taken");
    assert_eq!(write("r", "b").await, Ok(()));
    assert_eq!(step_keys(store, "r").await, ["b"]);
}

#[tokio::test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn a_write_renews_the_lease_that_it_locks() {
    let database = Database::default();
    let store = database.open();
    start(store.backend(), "r").await;
    // One transaction, so that no renewal comes between.
    let is_held = database.execute(&format!(
        "{LAPSE}; DO $$ BEGIN PERFORM callboard.fence(owner, id) FROM callboard.runs; END $$;
        SELECT (vt > now())::text FROM pgmq.q_callboard_runs"
    ));
    assert_eq!(is_held, ["true"]);
}

#[tokio::test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn a_run_that_one_worker_declines_is_there_for_the_next() {
    let database = Database::default();
    let unfit = database.open();
    let fit = database.open();
    let unfit = unfit.backend();
    let fit = fit.backend();
    start(unfit, "r").await;
    unfit.release("r", None).await.unwrap();
    assert_eq!(ready(unfit, 0).await, ["r"]);
    unfit.relay().unwrap().decline(vec!["r".into()]).await.unwrap();
    assert_eq!(ready(fit, 0).await, ["r"]);
}

#[test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
fn a_batch_of_notifications_is_known_when_it_is_sent_again() {
    let database = Database::default();
    drop(database.open());
    let notify = r#"{"op":"notify","channel":"c","parts":["text"]}"#;
    database.execute(&format!("SELECT callboard.apply(7, 1, ARRAY['{notify}'::jsonb])::text"));
    assert_eq!(
        database.execute("SELECT number::text FROM callboard.batches WHERE worker = 7"),
        ["1"]
    );
}
