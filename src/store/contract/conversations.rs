use super::samples::*;
use crate::llm::Role;
use crate::policy::calls::CallState;
use crate::report::RunStatus;
use crate::store::backend::*;
use crate::store::{Access, Append, ConversationFilter, ConversationId, Retention};

pub(super) async fn appends_land_in_order_and_are_trimmed(store: &dyn Backend) {
    assert_eq!(said(store, "c", forever()).await, "");
    for (text, keep_from) in [("one", 0), ("two", 0), ("three", 2), ("four", 0)] {
        drop(store.write(
            None,
            vec![Change::Append(Append { keep_from, ..append("c", text, forever()) })],
        ));
    }
    assert_eq!(said(store, "c", forever()).await, "two ok three ok four ok");
    let roles = [Role::User, Role::Assistant].repeat(3);
    assert_eq!(store.turn_roles(&conversation("c"), forever()).await, Ok((2, roles)));
    let past_the_end = Append { keep_from: 99, ..append("c", "five", forever()) };
    store.write(None, vec![Change::Append(past_the_end)]).await.unwrap();
    assert_eq!(said(store, "c", forever()).await, "five ok");
}

pub(super) async fn erasing_spares_other_conversations(store: &dyn Backend) {
    for change in [exchange("a", "A", forever()), exchange("b", "B", forever()), erase("b")] {
        store.write(None, change).await.unwrap();
    }
    store.write(None, erase("unknown")).await.unwrap();
    store.write(None, exchange("b", "anew", forever())).await.unwrap();
    assert_eq!(said(store, "a", forever()).await, "A ok");
    assert_eq!(said(store, "b", forever()).await, "anew ok");
}

pub(super) async fn ttl_counts_from_the_last_use(store: &dyn Backend) {
    store.write(None, exchange("c", "one", ten_seconds(0))).await.unwrap();
    assert_eq!(said(store, "c", ten_seconds(9)).await, "one ok");
    assert_eq!(said(store, "c", ten_seconds(18)).await, "one ok");
    assert_eq!(said(store, "c", ten_seconds(28)).await, "");
    assert_eq!(said(store, "c", forever()).await, "");

    store.write(None, exchange("c", "two", ten_seconds(30))).await.unwrap();
    store.write(None, exchange("c", "three", ten_seconds(40))).await.unwrap();
    assert_eq!(said(store, "c", ten_seconds(40)).await, "three ok");
    store.prune(at(0), ten_seconds(50)).await.unwrap();
    assert_eq!(said(store, "c", forever()).await, "");
}

pub(super) async fn the_least_recently_used_leave_first(store: &dyn Backend) {
    let two = Retention { max_conversations: Some(2), ..forever() };
    store.write(None, exchange("a", "A", two)).await.unwrap();
    store.write(None, exchange("b", "B", two)).await.unwrap();
    said(store, "a", two).await;
    store.write(None, exchange("c", "C", two)).await.unwrap();
    for (conversation, left) in [("a", "A ok"), ("b", ""), ("c", "C ok")] {
        assert_eq!(said(store, conversation, two).await, left);
    }
}

pub(super) async fn a_change_commits_with_its_step_or_not_at_all(store: &dyn Backend) {
    start(store, "r").await;
    let write = |run, text| store.write(Some((run, done(text, 1))), exchange("c", text, forever()));
    let results = tokio::join!(write("r", "one"), write("other", "two"), write("r", "three"));
    assert_eq!(results, (Ok(()), Err(StoreError::NotOwner), Ok(())));
    assert_eq!(said(store, "c", forever()).await, "one ok three ok");
    assert_eq!(step_keys(store, "r").await, ["one", "three"]);
}

pub(super) async fn a_turn_that_began_before_a_delete_is_not_added(store: &dyn Backend) {
    let read_at = async |epoch, text| {
        let to = Access { epoch: Some(epoch), ..access("c", forever()) };
        let append = Append { to, ..append("c", text, forever()) };
        store.write(None, vec![Change::Append(append)]).await.unwrap();
    };
    store.write(None, erase("c")).await.unwrap();
    store.prune(at(100), forever()).await.unwrap();
    read_at(0, "late").await;
    read_at(history(store, "c").await.epoch, "anew").await;
    assert_eq!(said(store, "c", forever()).await, "anew ok");
}

pub(super) async fn turns_stay_for_as_long_as_a_run_that_read_them(store: &dyn Backend) {
    store.write(None, exchange("c", "one", forever())).await.unwrap();
    start(store, "r").await;
    let range = store.history(&conversation("c"), Some("r"), forever()).await.unwrap().range;
    store.write(None, exchange("c", "two", forever())).await.unwrap();
    store.write(None, erase("c")).await.unwrap();
    assert_eq!(said(store, "c", forever()).await, "");
    assert_eq!(words(&store.turns(range).await.unwrap()), "one ok");

    store.finish(success("r"), at(1)).await.unwrap();
    store.prune(at(2), forever()).await.unwrap();
    assert_eq!(words(&store.turns(range).await.unwrap()), "");
}

pub(super) async fn forgetting_erases_the_text_of_ended_runs_and_names_the_others(
    store: &dyn Backend,
) {
    for run in ["ended", "waiting"] {
        store
            .create(NewRun { conversations: vec![conversation("c")], ..keyed(run, run) })
            .await
            .unwrap();
        store
            .write(Some((run, done("s", 1))), put(call(run, "7", CallState::Unknown)))
            .await
            .unwrap();
    }
    start(store, "other").await;
    store.write(Some(("other", done("s", 1))), exchange("d", "spared", forever())).await.unwrap();
    let usage = done("s", 1).usage;
    let failed = crate::RunReport { error: Some("private".into()), usage, ..success("ended") };
    store.finish(failed.clone(), at(1)).await.unwrap();
    wait(store, "waiting").await;

    let filter = ConversationFilter::session("c");
    for other in [filter.clone().caller("ann"), filter.clone().workflow("another")] {
        assert_eq!(store.forget(other).await, Ok(Erasure::default()));
    }
    let erasure = Erasure {
        conversations: 1,
        runs: vec!["ended".into()],
        unfinished: vec!["waiting".into()],
    };
    assert_eq!(store.forget(filter.clone().workflow("support")).await, Ok(erasure));
    let ended = record(store, "ended").await;
    assert_eq!((ended.report, ended.input), (failed.without_text(), Default::default()));
    assert_eq!(ended.idempotency_key.as_deref(), Some("ended"));
    assert!(step_keys(store, "ended").await.is_empty());
    assert!(store.calls("waiting").await.unwrap().iter().all(|call| call.record.text.is_none()));
    assert_eq!(record(store, "waiting").await.report.status, RunStatus::Waiting);

    claim(store, "waiting", 100).await;
    store.finish(success("waiting"), at(100)).await.unwrap();
    assert_eq!(store.forget(filter.clone()).await.unwrap().runs.len(), 1);
    assert_eq!(store.input("waiting").await, Ok(None));
    assert_eq!(store.forget(filter).await, Ok(Erasure::default()));
    assert_eq!(said(store, "d", forever()).await, "spared ok");
    assert_eq!(step_keys(store, "other").await, ["s"]);
}

pub(super) async fn a_conversation_is_handed_over_with_its_runs(store: &dyn Backend) {
    let anns = |session| ConversationId { caller: "ann".into(), ..conversation(session) };
    start(store, "r").await;
    store.write(Some(("r", done("s", 1))), exchange("c", "moved", forever())).await.unwrap();
    store.write(None, vec![Change::Delete(anns("c").into())]).await.unwrap();
    store.write(None, exchange("taken", "stays", forever())).await.unwrap();
    let to = Access { id: anns("taken").into(), ..access("taken", forever()) };
    store
        .write(None, vec![Change::Append(Append { to, ..append("taken", "hers", forever()) })])
        .await
        .unwrap();

    assert_eq!(store.hand_over(ConversationFilter::all(), "ann").await, Ok(1));
    for (session, operators, hers) in [("c", "", "moved ok"), ("taken", "stays ok", "hers ok")] {
        assert_eq!(said(store, session, forever()).await, operators);
        assert_eq!(
            words(&store.history(&anns(session), None, forever()).await.unwrap().turns),
            hers
        );
    }
    assert_eq!(record(store, "r").await.caller.as_deref(), Some("ann"));
}
