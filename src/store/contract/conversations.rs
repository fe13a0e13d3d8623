use super::samples::*;
use crate::store::backend::*;

pub(super) async fn appends_land_in_order_and_are_trimmed(store: &dyn Backend) {
    assert_eq!(said(store, "c", forever()).await, "");
    for text in ["one", "two", "three"] {
        drop(store.write(None, exchange("c", text, 5, forever())));
    }
    assert_eq!(said(store, "c", forever()).await, "two ok three ok");
    store.write(None, exchange("c", "four", 1, forever())).await.unwrap();
    assert_eq!(said(store, "c", forever()).await, "");
}

pub(super) async fn erasing_spares_other_conversations(store: &dyn Backend) {
    for change in [exchange("a", "A", 9, forever()), exchange("b", "B", 9, forever()), erase("b")] {
        store.write(None, change).await.unwrap();
    }
    store.write(None, erase("unknown")).await.unwrap();
    store.write(None, exchange("b", "anew", 9, forever())).await.unwrap();
    assert_eq!(said(store, "a", forever()).await, "A ok");
    assert_eq!(said(store, "b", forever()).await, "anew ok");
}

pub(super) async fn ttl_counts_from_the_last_use(store: &dyn Backend) {
    store.write(None, exchange("c", "one", 9, ten_seconds(0))).await.unwrap();
    assert_eq!(said(store, "c", ten_seconds(9)).await, "one ok");
    assert_eq!(said(store, "c", ten_seconds(18)).await, "one ok");
    assert_eq!(said(store, "c", ten_seconds(28)).await, "");
    assert_eq!(said(store, "c", forever()).await, "");

    store.write(None, exchange("c", "two", 9, ten_seconds(30))).await.unwrap();
    store.write(None, exchange("c", "three", 9, ten_seconds(40))).await.unwrap();
    assert_eq!(said(store, "c", ten_seconds(40)).await, "three ok");
    store.prune(at(0), ten_seconds(50)).await.unwrap();
    assert_eq!(said(store, "c", forever()).await, "");
}

pub(super) async fn the_least_recently_used_leave_first(store: &dyn Backend) {
    let two = Retention { max_conversations: Some(2), ..forever() };
    store.write(None, exchange("a", "A", 9, two)).await.unwrap();
    store.write(None, exchange("b", "B", 9, two)).await.unwrap();
    said(store, "a", two).await;
    store.write(None, exchange("c", "C", 9, two)).await.unwrap();
    for (conversation, left) in [("a", "A ok"), ("b", ""), ("c", "C ok")] {
        assert_eq!(said(store, conversation, two).await, left);
    }
}

pub(super) async fn a_change_commits_with_its_step_or_not_at_all(store: &dyn Backend) {
    start(store, "r").await;
    let write =
        |run, text| store.write(Some((run, done(text, 1))), exchange("c", text, 9, forever()));
    let results = tokio::join!(write("r", "one"), write("other", "two"), write("r", "three"));
    assert_eq!(results, (Ok(()), Err(StoreError::NotOwner), Ok(())));
    assert_eq!(said(store, "c", forever()).await, "one ok three ok");
    assert_eq!(step_keys(store, "r").await, ["one", "three"]);
}

pub(super) async fn a_stand_in_shows_while_its_run_is_stopped(store: &dyn Backend) {
    start(store, "r").await;
    for (id, text) in [("one", "old"), ("one", "one"), ("two", "two")] {
        store.write(Some(("r", intent(text))), stand_in("c", id, text)).await.unwrap();
    }
    store.write(None, exchange("c", "later", 2, forever())).await.unwrap();
    assert_eq!(said(store, "c", forever()).await, "later ok");
    store.release("r").await.unwrap();
    assert_eq!(said(store, "c", forever()).await, "later ok one ? two ?");
    assert_eq!(said(store, "other", forever()).await, "");

    assert_eq!(claim(store, "r", 0).await, "taken");
    store.write(None, exchange("c", "one", 9, forever())).await.unwrap();
    wait(store, "r").await;
    assert_eq!(said(store, "c", forever()).await, "later ok one ok two ?");

    assert_eq!(claim(store, "r", 100).await, "taken");
    store.finish(success("r"), at(100)).await.unwrap();
    store.prune(at(200), forever()).await.unwrap();
    assert_eq!(said(store, "c", forever()).await, "later ok one ok two ?");
    store.write(None, exchange("c", "next", 6, forever())).await.unwrap();
    assert_eq!(said(store, "c", forever()).await, "one ok two ? next ok");
}

pub(super) async fn a_stand_in_leaves_with_its_conversation(store: &dyn Backend) {
    start(store, "r").await;
    for name in ["erased", "expired"] {
        store.write(Some(("r", intent(name))), stand_in(name, name, "one")).await.unwrap();
    }
    store.release("r").await.unwrap();
    store.write(None, erase("erased")).await.unwrap();
    store.write(None, exchange("erased", "anew", 9, forever())).await.unwrap();
    assert_eq!(said(store, "erased", forever()).await, "anew ok");
    assert_eq!(said(store, "expired", ten_seconds(9)).await, "one ?");
    assert_eq!(said(store, "expired", ten_seconds(19)).await, "");
}
