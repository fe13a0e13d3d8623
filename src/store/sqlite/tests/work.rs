//! How much work SQLite does for an operation, however many runs wait.

use std::cell::Cell;

use rusqlite::{Statement, StatementStatus};

use super::*;
use crate::policy::calls::CallState;
use crate::report::RunStatus;

thread_local! {
    /// The instructions that SQLite has run on this thread.
    static WORK: Cell<i32> = const { Cell::new(0) };
}

pub(in crate::store::sqlite) fn count_work(statement: &Statement) {
    WORK.set(WORK.get().saturating_add(statement.reset_status(StatementStatus::VmStep)));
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
