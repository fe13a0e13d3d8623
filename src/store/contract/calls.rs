use super::samples::*;
use crate::policy::calls::CallState::*;
use crate::policy::calls::{Relation, Review};
use crate::store::backend::*;
use crate::store::{Append, CallWrite, ConversationFilter};

pub(super) async fn a_call_is_told_of_the_open_and_the_equal_calls_of_its_conversation(
    store: &dyn Backend,
) {
    for run in ["a", "b"] {
        start(store, run).await;
    }
    for (order, state) in [("7", Done), ("8", Done), ("9", Unknown), ("10", Sent), ("10", Failed)] {
        store.write(Some(("a", done(order, 1))), put(call("a", order, state))).await.unwrap();
    }
    let elsewhere =
        CallWrite { conversation: Some(access("d", forever())), ..call("x", "7", Unknown) };
    store.write(None, put(elsewhere)).await.unwrap();
    store.write(None, vec![Change::Review("a/9".into(), Review::Repeated)]).await.unwrap();
    store.write(None, vec![Change::Review("a/9".into(), Review::Seen)]).await.unwrap();

    let earlier = store.add_call(call("b", "7", Proposed)).await.unwrap();
    assert_eq!(described(&earlier), ["a/7 Driven", "a/9 Driven"]);
    assert_eq!(earlier[1].record, call("a", "9", Unknown).record);
    assert_eq!(
        (earlier[1].review, earlier[1].relation),
        (Review::Repeated, Relation::Conversation)
    );
    assert_eq!(described(&store.calls("b").await.unwrap()), ["b/7 Driven"]);

    store.write(None, erase("c")).await.unwrap();
    assert_eq!(store.add_call(call("b", "9", Proposed)).await, Ok(Vec::new()));
}

pub(super) async fn pending_turns_stay_until_they_are_replaced(store: &dyn Backend) {
    let replacing = |order: &str, text| {
        let replaces = vec![format!("r/{order}")];
        vec![Change::Append(Append {
            replaces,
            only_if_pending: true,
            ..append("c", text, forever())
        })]
    };
    start(store, "r").await;
    for order in ["7", "8"] {
        store.write(Some(("r", intent(order))), put(call("r", order, Sent))).await.unwrap();
    }
    assert_eq!(pending(store).await, ["r/7 Driven", "r/8 Driven"]);
    store.write(None, replacing("7", "first")).await.unwrap();
    store.write(None, put(call("r", "7", Done))).await.unwrap();
    store.write(None, replacing("7", "second")).await.unwrap();
    assert_eq!(said(store, "c", forever()).await, "first ok");

    wait(store, "r").await;
    assert_eq!(pending(store).await, ["r/8 Stopped"]);
    claim(store, "r", 100).await;
    store.finish(success("r"), at(100)).await.unwrap();
    store.prune(at(200), forever()).await.unwrap();
    assert_eq!(pending(store).await, ["r/8 Ended"]);
    said(store, "c", ten_seconds(99)).await;
    assert!(pending(store).await.is_empty());
}

pub(super) async fn a_once_key_outlasts_its_run_and_its_conversation(store: &dyn Backend) {
    let keyed = |run, state| {
        let mut call = call(run, "7", state);
        call.record.facts.once_key = Some("key".into());
        call
    };
    let from_elsewhere = async || {
        let earlier = store.add_call(CallWrite { conversation: None, ..keyed("later", Proposed) });
        earlier.await.unwrap()
    };
    start(store, "r").await;
    store.write(None, put(keyed("refused", Refused))).await.unwrap();
    store.write(Some(("r", done("s", 1))), put(keyed("r", Done))).await.unwrap();
    store.finish(success("r"), at(1)).await.unwrap();
    store.prune(at(100), ten_seconds(100)).await.unwrap();

    let holders = from_elsewhere().await;
    assert_eq!(described(&holders), ["r/7 Ended"]);
    assert_eq!((holders[0].relation, holders[0].record.text.is_some()), (Relation::Key, true));
    assert_eq!(store.forget(ConversationFilter::session("c")).await.unwrap().conversations, 1);
    assert_eq!(from_elsewhere().await[0].record.text, None);
}
