use super::samples::*;
use crate::store::backend::*;
use crate::store::{Entry, EntryFilter, Swap};

async fn keys(store: &dyn Backend, filter: EntryFilter, limit: usize) -> Vec<String> {
    store.entries("k", filter, limit).await.unwrap().into_iter().map(|entry| entry.key).collect()
}

pub(super) async fn a_swap_is_made_whole_and_only_on_the_expected_values(store: &dyn Backend) {
    let swap = async |swaps: &[Swap]| store.swap(swaps.to_vec()).await.unwrap();
    let stored = async |key| store.entry("k", key).await.unwrap();
    assert!(swap(&[put_entry(entry("a", "1"), None)]).await);
    assert!(!swap(&[put_entry(entry("a", "2"), None)]).await);
    assert!(
        !swap(&[put_entry(entry("b", "1"), None), put_entry(entry("a", "2"), Some("0"))]).await
    );
    assert!(!swap(&[Swap::Delete(entry("a", "2"))]).await);
    assert_eq!((stored("a").await, stored("b").await), (Some(entry("a", "1")), None));

    let due = Entry { due_at: Some(at(5)), ..entry("b", r#""\u0000 é""#) };
    assert!(swap(&[put_entry(due.clone(), None), Swap::Delete(entry("a", "1"))]).await);
    assert_eq!((stored("a").await, stored("b").await), (None, Some(due.clone())));
    assert!(!swap(&[put_entry(entry("a", "2"), Some("1"))]).await);
    assert!(swap(&[put_entry(entry("b", "2"), Some(&due.value))]).await);
    assert!(keys(store, EntryFilter::DueBy(at(5)), 9).await.is_empty());

    let odd = entry(&"#\0".repeat(5000), "1");
    assert!(swap(&[put_entry(odd.clone(), None)]).await);
    assert_eq!(store.entry("k", &odd.key).await, Ok(Some(odd.clone())));
}

pub(super) async fn entries_are_listed_by_prefix_or_by_due_time(store: &dyn Backend) {
    let timed = [("a/é", 2), ("a/B", 3), ("a/a", 1), ("a0", 4), ("a", 5)];
    let mut all =
        timed.map(|(key, due)| Entry { due_at: Some(at(due)), ..entry(key, "0") }).to_vec();
    all.push(entry("b", "0"));
    all.push(Entry { kind: "l", due_at: Some(at(0)), ..entry("a/a", "0") });
    assert!(store.swap(all.into_iter().map(|it| put_entry(it, None)).collect()).await.unwrap());

    let prefix = |text: &str| EntryFilter::Prefix(text.into());
    assert_eq!(keys(store, prefix("a/"), usize::MAX).await, ["a/B", "a/a", "a/é"]);
    assert_eq!(keys(store, prefix(""), 2).await, ["a", "a/B"]);
    assert_eq!(keys(store, prefix(""), 9).await.len(), 6);
    assert_eq!(keys(store, EntryFilter::DueBy(at(3)), 9).await, ["a/a", "a/é", "a/B"]);
    assert_eq!(keys(store, EntryFilter::DueBy(at(9)), 1).await, ["a/a"]);
}

pub(super) async fn entries_are_added_with_the_change_that_causes_them(store: &dyn Backend) {
    let one = |key| vec![entry(key, "1")];
    start(store, "r").await;
    for key in ["opened", "opened again"] {
        store.open_input_with(question("q", "r", 100), one(key)).await.unwrap();
    }
    for key in ["closed", "closed again"] {
        store.close_input_with("q", InputState::Expired, one(key)).await.unwrap();
    }
    store.release_with("r", None, one("released")).await.unwrap();
    store.release_with("r", None, one("released again")).await.unwrap_err();
    store.finish_with(success("r"), at(1), one("not owned")).await.unwrap_err();
    assert_eq!(claim(store, "r", 0).await, "taken");
    let last = vec![entry("finished", "1"), entry("opened", "2")];
    store.finish_with(success("r"), at(1), last).await.unwrap();

    let all = store.entries("k", EntryFilter::Prefix(String::new()), 9).await.unwrap();
    assert_eq!(all, ["closed", "finished", "opened", "released"].map(|key| entry(key, "1")));
}

pub(super) async fn a_run_is_added_with_its_swaps_or_not_at_all(store: &dyn Backend) {
    let create = |id, value| {
        store.create(NewRun { swaps: vec![put_entry(entry("a", value), None)], ..new_run(id) })
    };
    assert_eq!(create("first", "1").await, Ok(Created::Owned));
    assert_eq!(create("second", "2").await, Ok(Created::Declined));
    assert_eq!(store.entry("k", "a").await, Ok(Some(entry("a", "1"))));
    assert_eq!(store.run("second", at(0)).await, Ok(None));
}
