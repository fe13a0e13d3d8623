use futures_util::TryStreamExt;
use serde_json::{Value, json};

use super::samples::*;
use crate::policy::input::InputRequest;
use crate::report::{RunReport, RunResult, RunStatus};
use crate::store::backend::*;
use crate::store::listing::{self, PAGE_BYTES, PAGE_ROWS};
use crate::store::{ConversationFilter, InputFilter, RunFilter};
use crate::usage::Usage;

fn all() -> RunFilter {
    RunFilter::default()
}

async fn found(store: &dyn Backend, filter: RunFilter) -> String {
    let runs = store.runs(filter, at(0)).await.unwrap();
    Vec::from_iter(runs.into_iter().map(|run| run.report.run_id)).join(" ")
}

fn given(id: &str, input: Value) -> NewRun {
    NewRun { input: input.into(), ..new_run(id) }
}

fn giving(id: &str, output: Value) -> RunReport {
    let result = RunResult {
        node_id: "n".into(),
        port: "default".into(),
        payload: output.into(),
        metadata: Default::default(),
    };
    RunReport { results: vec![result], usage: Usage::ONE_CALL, ..success(id) }
}

pub(super) async fn runs_are_found_by_workflow_session_caller_time_and_id(store: &dyn Backend) {
    for run in [
        NewRun { conversations: vec![conversation("s")], started_at: at(5), ..new_run("a1") },
        NewRun { workflow_id: "#other".into(), ..given("b1", json!({ "sessionId": "s" })) },
        NewRun { caller: "ann".into(), started_at: at(9), ..new_run("a2") },
        NewRun { started_at: at(4), ..given("c1", json!({ "sessionId": 7 })) },
    ] {
        store.create(run).await.unwrap();
    }
    store.finish(success("a1"), at(10)).await.unwrap();
    for (filter, expected) in [
        (all().workflow("support"), "c1 a2 a1"),
        (all().workflow("#other"), "b1"),
        (all().workflow("support").status(RunStatus::Success), "a1"),
        (all().session("s"), "b1 a1"),
        (all().session("s").workflow("support"), "a1"),
        (all().session("s").status(RunStatus::Running), "b1"),
        (all().session("7"), "c1"),
        (all().caller("ann"), "a2"),
        (all().caller(""), "c1 b1 a1"),
        (all().since(at(5)), "a2 a1"),
        (all().since(at(10)), ""),
        (all().id_prefix("a"), "a2 a1"),
        (all().id_prefix("d"), ""),
        (all().before("a2"), "b1 a1"),
        (all().before("c1").since(at(5)).limit(1), "a2"),
        (all().before("b1").since(at(9)), ""),
        (all().before("a1"), ""),
        (all().before("unknown"), ""),
        (all().workflow("\0").session("\0").caller("\0").id_prefix("\0").search("\0"), ""),
    ] {
        assert_eq!(found(store, filter.clone()).await, expected, "{filter:?}");
    }
}

pub(super) async fn a_search_reads_what_was_said_until_it_is_forgotten(store: &dyn Backend) {
    let input = json!({ "message": "Grüße, \"Zoë\"", "sessionId": "s" });
    store
        .create(NewRun { conversations: vec![conversation("s")], ..given("a", input) })
        .await
        .unwrap();
    store.finish(giving("a", json!({ "order": 4711, "off": "50%" })), at(1)).await.unwrap();
    start(store, "b").await;
    store
        .finish(RunReport { error: Some("No quota".into()), ..success("b") }, at(1))
        .await
        .unwrap();
    start(store, "c").await;
    wait(store, "c").await;
    for (text, expected) in [
        ("GRÜßE, \"zoË", "a"),
        ("Ë", "a"),
        ("471", "a"),
        ("%", "a"),
        ("QUOTA", "b"),
        ("refund?", "c"),
        ("héllo\0", "c b"),
        ("", "c b a"),
        ("message", ""),
        ("default", ""),
        ("support", ""),
    ] {
        assert_eq!(found(store, all().search(text).abridged()).await, expected, "{text}");
    }
    assert_eq!(found(store, all().search("zoë").limit(1)).await, "a");

    store.forget(ConversationFilter::session("s")).await.unwrap();
    for filter in [all().search("zoë"), all().search("4711"), all().session("s")] {
        assert_eq!(found(store, filter).await, "");
    }
}

pub(super) async fn large_parts_are_left_out_on_request(store: &dyn Backend) {
    let large = json!("x".repeat(20_000) + "end");
    store.create(given("input", large.clone())).await.unwrap();
    for id in ["results", "question", "small"] {
        start(store, id).await;
    }
    store.finish(giving("results", large.clone()), at(1)).await.unwrap();
    store
        .open_input(InputRequest { context: large, ..question("q", "question", 9) })
        .await
        .unwrap();

    let mut expected = store.runs(all(), at(0)).await.unwrap();
    assert!(expected.iter().all(|run| !run.abridged));
    expected[1].report.inputs.pop().unwrap();
    expected[2].report.results.pop().unwrap();
    expected[3].input = Value::Null.into();
    expected[1..].iter_mut().for_each(|run| run.abridged = true);
    assert_eq!(store.runs(all().abridged(), at(0)).await.unwrap(), expected);
    assert_eq!(store.runs(all().abridged().search("xend"), at(0)).await.unwrap(), expected[1..]);
}

pub(super) async fn a_page_is_bounded_in_rows_and_in_bytes(store: &dyn Backend) {
    let ids = Vec::from_iter((0..PAGE_ROWS + 20).map(|id| id.to_string()));
    ids.iter().for_each(|id| drop(store.create(given(id, json!(format!("<{id}>"))))));
    let first = store.list_runs(&all(), None, at(0)).await.unwrap();
    assert!(first.items.len() == PAGE_ROWS && first.rest.is_some());
    assert_eq!(found(store, all()).await, Vec::from_iter(ids.into_iter().rev()).join(" "));
    assert_eq!(found(store, all().search("<0>")).await, "0");

    for id in ["a", "b", "c"] {
        store.create(given(id, json!("x".repeat(PAGE_BYTES / 2)))).await.unwrap();
    }
    assert_eq!(store.list_runs(&all().search("x"), None, at(0)).await.unwrap().items.len(), 2);
    assert_eq!(found(store, all().search("x")).await, "c b a");
}

pub(super) async fn questions_are_listed_in_pages(store: &dyn Backend) {
    start(store, "r").await;
    let context = json!("x".repeat(PAGE_BYTES / 2));
    for (id, deadline) in [("a1", 9), ("b1", 9), ("closed", 9), ("late", 1), ("a2", 9), ("c1", 9)] {
        let request = InputRequest { context: context.clone(), ..question(id, "r", deadline) };
        store.open_input(request).await.unwrap();
    }
    store.close_input("closed", InputState::Withdrawn).await.unwrap();
    let all = InputFilter::default;
    for (filter, expected) in [
        (all(), "c1 a2 b1 a1"),
        (all().oldest_first(), "a1 b1 a2 c1"),
        (all().limit(3), "c1 a2 b1"),
        (all().before("closed").limit(1), "b1"),
        (all().before("unknown"), ""),
        (all().id_prefix("a"), "a2 a1"),
    ] {
        let open = listing::items(filter.limit, |span| store.list_inputs(&filter, span, at(1)));
        let ids: Vec<_> = open.map_ok(|input| input.id).try_collect().await.unwrap();
        assert_eq!(ids.join(" "), expected, "{filter:?}");
    }
}
