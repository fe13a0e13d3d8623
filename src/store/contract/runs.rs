use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::json;

use super::samples::*;
use crate::failure::Failure;
use crate::report::{RunRecord, RunReport, RunResult, RunStatus, Step};
use crate::store::backend::*;
use crate::store::{Retention, RunFilter};
use crate::usage::Usage;

pub(super) async fn a_run_is_claimed_with_all_that_it_started_with(store: &dyn Backend) {
    assert_eq!(claim(store, "r", 0).await, "unknown");
    let run = NewRun { tag: Some("t".into()), queue_key: Some("q".into()), ..keyed("r", "k") };
    assert_eq!(store.create(run.clone()).await, Ok(Created::Owned));
    let failed = Step { failure: Some(Failure::transient("busy")), ..intent("c") };
    let written = [done("a", ()), intent("b"), failed];
    written.iter().for_each(|step| drop(store.write(Some(("r", step.clone())), Vec::new())));
    store.release("r", None).await.unwrap();
    assert!(!record(store, "r").await.driven);

    let Ok(Some(Claim::Taken { run: taken, steps, .. })) = store.claim("r", at(0)).await else {
        panic!("not taken");
    };
    assert_eq!(format!("{taken:?}"), format!("{run:?}"));
    assert_eq!(format!("{steps:?}"), format!("{written:?}"));
    assert!(record(store, "r").await.driven);
}

pub(super) async fn a_footprint_is_of_a_run_that_a_claim_would_load(store: &dyn Backend) {
    let text = "x".repeat(10_000);
    let run =
        NewRun { input: serde_json::json!(text).into(), caller: "ann".into(), ..new_run("r") };
    let workflow_id = run.workflow_id.clone();
    store.create(run).await.unwrap();
    store.write(Some(("r", done("s", &text))), Vec::new()).await.unwrap();
    assert_eq!(store.footprint("r", at(0)).await, Ok(None));
    store.release("r", None).await.unwrap();
    let footprint = store.footprint("r", at(0)).await.unwrap().unwrap();
    assert_eq!((footprint.workflow_id, &*footprint.caller), (workflow_id, "ann"));
    assert!((20_000..21_000).contains(&footprint.bytes), "{}", footprint.bytes);
    store.request_cancel("r").await.unwrap();
    for run in ["r", "unknown"] {
        assert_eq!(store.footprint(run, at(0)).await, Ok(None));
    }
}

pub(super) async fn checking_for_writes_changes_nothing(store: &dyn Backend) {
    start(store, "r").await;
    let before = record(store, "r").await;
    store.check_writable().await.unwrap();
    assert_eq!(record(store, "r").await, before);
}

pub(super) async fn a_step_replaces_its_namesake_in_place(store: &dyn Backend) {
    start(store, "r").await;
    for step in [intent("z"), intent("a"), done("z", "paid")] {
        store.write(Some(("r", step)), Vec::new()).await.unwrap();
    }
    assert_eq!(step_keys(store, "r").await, ["z", "a"]);
    assert_eq!(store.steps("r").await.unwrap()[0].output.as_ref().unwrap().get(), "\"paid\"");
    let sum = Usage {
        input_tokens: 20,
        output_tokens: 4,
        cache_read_tokens: 12,
        cache_write_tokens: 6,
        calls: 2,
        cost: 0.5,
    };
    assert_eq!(record(store, "r").await.report.usage, sum);
}

pub(super) async fn only_the_owner_may_change_a_run(store: &dyn Backend) {
    join_all(["released", "parked", "finished"].map(|run| start(store, run))).await;
    store.release("released", None).await.unwrap();
    wait(store, "parked").await;
    store.finish(success("finished"), at(1)).await.unwrap();
    for run in ["released", "parked", "finished", "unknown"] {
        assert_fenced(store, run).await;
    }
}

pub(super) async fn assert_fenced(store: &dyn Backend, run: &str) {
    assert_eq!(store.write(Some((run, done("s", 1))), Vec::new()).await, Err(StoreError::NotOwner));
    assert_eq!(store.park(run, awaiting(&[])).await, Err(StoreError::NotOwner));
    assert_eq!(store.release(run, None).await, Err(StoreError::NotOwner));
    assert_eq!(store.finish(success(run), at(1)).await, Err(StoreError::NotOwner));
}

pub(super) async fn a_finished_run_keeps_its_report(store: &dyn Backend) {
    store.create(NewRun { tag: Some("t".into()), ..keyed("r", "k") }).await.unwrap();
    store.write(Some(("r", done("s", 1))), Vec::new()).await.unwrap();
    store.open_input(question("q", "r", 100)).await.unwrap();
    let deep = (0..128).fold(json!(1), |inner, _| json!([inner]));
    let node_id = "n".into();
    let port = "default".into();
    let metadata = Default::default();
    let report = RunReport {
        status: RunStatus::Failure,
        error: Some("no".into()),
        results: vec![RunResult { node_id, port, payload: deep.into(), metadata }],
        usage: Usage::ONE_CALL,
        ..success("r")
    };
    assert_eq!(store.finish(report.clone(), at(5)).await, Ok(None));
    store.request_cancel("r").await.unwrap();
    let expected = RunRecord {
        report,
        input: new_run("r").input,
        caller: None,
        tag: Some("t".into()),
        idempotency_key: Some("k".into()),
        started_at: at(0),
        ended_at: Some(at(5)),
        driven: false,
        retry_of: None,
        abridged: false,
    };
    assert_eq!(record(store, "r").await, expected);
    assert_eq!(store.input("q").await.unwrap().unwrap().state, InputState::Withdrawn);
    assert_eq!(claim(store, "r", 999).await, "resting");
}

pub(super) async fn an_idempotency_key_admits_one_run(store: &dyn Backend) {
    assert_eq!(store.create(keyed("a", "k")).await, Ok(Created::Owned));
    for id in ["b", "a"] {
        assert_eq!(store.create(keyed(id, "k")).await, Ok(Created::Existing("a".into())));
    }
    assert_eq!(store.run("b", at(0)).await, Ok(None));
    let (twin, other) = tokio::join!(store.create(keyed("a", "j")), store.create(keyed("c", "j")));
    assert!(matches!(twin, Err(StoreError::Storage(_))));
    assert_eq!(other, Ok(Created::Owned));
}

pub(super) async fn a_queue_goes_in_order_of_arrival(store: &dyn Backend) {
    let ids: Vec<_> = (0..20).rev().map(|id| id.to_string()).collect();
    let created = join_all(ids.iter().map(|id| store.create(queued(id, "ann")))).await;
    assert_eq!(created[0], Ok(Created::Owned));
    assert!(created[1..].iter().all(|created| *created == Ok(Created::Queued)));
    assert_eq!(store.create(queued("other", "bob")).await, Ok(Created::Owned));
    for pair in ids.windows(2) {
        assert_eq!(record(store, &pair[1]).await.report.status, RunStatus::Queued);
        assert_eq!(store.finish(success(&pair[0]), at(1)).await, Ok(Some(pair[1].clone())));
        assert_eq!(ready(store, 0).await, pair[1..]);
        assert_eq!(claim(store, &pair[1], 0).await, "taken");
    }
    assert_eq!(store.finish(success("0"), at(1)).await, Ok(None));
    assert_eq!(store.create(queued("again", "ann")).await, Ok(Created::Owned));
}

pub(super) async fn a_queued_run_is_told_what_holds_it_up(store: &dyn Backend) {
    join_all(["a", "b", "c"].map(|id| store.create(queued(id, "k")))).await;
    assert_eq!(claim(store, "c", 0).await, "busy");
    store.release("a", None).await.unwrap();
    assert_eq!(claim(store, "c", 0).await, "resting");
    claim(store, "a", 0).await;
    wait(store, "a").await;
    assert_eq!(claim(store, "c", 0).await, "resting");
    assert_eq!(claim(store, "c", 100).await, "behind a");
    claim(store, "a", 100).await;
    store.finish(success("a"), at(100)).await.unwrap();
    assert_eq!(claim(store, "c", 100).await, "behind b");
    assert_eq!(claim(store, "a", 100).await, "resting");
}

pub(super) async fn cancelling_a_queued_run_spares_the_rest(store: &dyn Backend) {
    join_all(["a", "b", "c"].map(|id| store.create(queued(id, "k")))).await;
    store.request_cancel("b").await.unwrap();
    assert_eq!(claim(store, "b", 0).await, "taken to cancel");
    assert_eq!(store.finish(success("b"), at(1)).await, Ok(None));
    assert_eq!(claim(store, "c", 0).await, "busy");
    assert_eq!(store.finish(success("a"), at(1)).await, Ok(Some("c".into())));
}

pub(super) async fn a_cancelled_run_records_outcomes_but_starts_nothing(store: &dyn Backend) {
    start(store, "r").await;
    store.request_cancel("r").await.unwrap();
    assert_eq!(
        store.write(Some(("r", intent("new"))), Vec::new()).await,
        Err(StoreError::Cancelled)
    );
    store.write(Some(("r", done("old", 1))), Vec::new()).await.unwrap();
    assert_eq!(step_keys(store, "r").await, ["old"]);
    assert_eq!(store.finish(success("r"), at(1)).await, Ok(None));
}

pub(super) async fn runs_are_filtered_and_listed_newest_first(store: &dyn Backend) {
    for (id, tag) in [("c", Some("t")), ("a", None), ("d", Some("t")), ("b", Some("u"))] {
        store.create(NewRun { tag: tag.map(Into::into), ..new_run(id) }).await.unwrap();
    }
    store.finish(success("d"), at(1)).await.unwrap();
    let all = RunFilter::default;
    for (filter, expected) in [
        (all(), "bdac"),
        (all().limit(2), "bd"),
        (all().limit(0), ""),
        (all().tag("t"), "dc"),
        (all().status(RunStatus::Running), "bac"),
        (all().tag("t").status(RunStatus::Running).limit(1), "c"),
    ] {
        let runs = store.runs(filter, at(0)).await.unwrap();
        assert_eq!(runs.into_iter().map(|run| run.report.run_id).collect::<String>(), expected);
    }
}

pub(super) async fn claimable_keeps_to_its_group_and_limit(store: &dyn Backend) {
    store.create(NewRun { group: "cli".into(), ..new_run("elsewhere") }).await.unwrap();
    join_all(["owned", "c", "b", "a"].map(|run| start(store, run))).await;
    join_all(["a", "b", "c", "elsewhere"].map(|run| store.release(run, None))).await;
    assert_eq!(store.claimable(GROUP, at(0), 2).await.unwrap(), ["c", "b"]);
    assert_eq!(store.claimable("cli", at(0), 9).await.unwrap(), ["elsewhere"]);
    assert_eq!(store.signals().await, Ok(Signals::default()));
}

pub(super) async fn pruning_takes_old_runs_and_all_that_is_theirs(store: &dyn Backend) {
    start(store, "unfinished").await;
    let definition = Arc::new(Definition { id: "v2".into(), text: "states: []".into() });
    store.create(NewRun { definition, ..new_run("recent") }).await.unwrap();
    store.create(keyed("old", "k")).await.unwrap();
    store.write(Some(("old", done("s", 1))), Vec::new()).await.unwrap();
    store.open_input(question("q", "old", 100)).await.unwrap();
    store.finish(success("old"), at(9)).await.unwrap();
    store.finish(success("recent"), at(10)).await.unwrap();

    store.prune(at(10), forever()).await.unwrap();
    assert_eq!(store.run("old", at(0)).await, Ok(None));
    assert_eq!(store.input("q").await, Ok(None));
    assert_eq!(record(store, "recent").await.ended_at, Some(at(10)));
    store.release("unfinished", None).await.unwrap();
    assert_eq!(claim(store, "unfinished", 0).await, "taken");
    assert_eq!(store.create(keyed("old", "k")).await, Ok(Created::Owned));
    assert!(step_keys(store, "old").await.is_empty());
}

pub(super) async fn a_run_is_kept_for_its_own_retention(store: &dyn Backend) {
    for (id, seconds) in [("long", 100), ("short", 10)] {
        let retention = Some(Duration::from_secs(seconds));
        store.create(NewRun { retention, ..new_run(id) }).await.unwrap();
        store.finish(success(id), at(5)).await.unwrap();
    }
    for (now, pruners_cutoff, left) in [(15, 15, 2), (16, 0, 1), (105, 105, 1), (106, 0, 0)] {
        store.prune(at(pruners_cutoff), Retention { now: at(now), ..forever() }).await.unwrap();
        assert_eq!(store.runs(RunFilter::default(), at(0)).await.unwrap().len(), left, "at {now}");
    }
}

pub(super) async fn pruning_goes_in_batches(store: &dyn Backend) {
    for id in (0..=crate::store::PRUNE_BATCH).map(|id| id.to_string()) {
        drop((store.create(new_run(&id)), store.finish(success(&id), at(1))));
    }
    for (more, left) in [(true, 1), (false, 0)] {
        assert_eq!(store.prune(at(2), forever()).await, Ok(more));
        assert_eq!(store.runs(Default::default(), at(2)).await.unwrap().len(), left);
    }
}

pub(super) async fn a_paused_run_says_why_until_it_is_claimed(store: &dyn Backend) {
    store.create(queued("a", "key")).await.unwrap();
    store.create(queued("b", "key")).await.unwrap();
    store.release("a", Some("no key".into())).await.unwrap();
    let paused = store.runs(RunFilter::default().status(RunStatus::Paused), at(0)).await.unwrap();
    assert_eq!(
        Vec::from_iter(paused.iter().map(|run| run.report.error.as_deref())),
        [Some("no key")]
    );
    assert_eq!(
        store.runs(RunFilter::default().status(RunStatus::Running), at(0)).await,
        Ok(Vec::new())
    );
    assert_eq!(claim(store, "b", 0).await, "resting");
    assert_eq!(claim(store, "a", 0).await, "taken");
    let report = record(store, "a").await.report;
    assert_eq!((report.status, report.error), (RunStatus::Running, None));
}

pub(super) async fn a_run_that_has_ended_is_found_by_its_key_until_it_is_erased(
    store: &dyn Backend,
) {
    store.create(keyed("r", "k")).await.unwrap();
    store.erase_run("r").await.unwrap();
    store
        .finish_with(RunReport::new("r", "w", RunStatus::Failure), at(1), Vec::new())
        .await
        .unwrap();
    assert_eq!(store.run_with_key("k").await, Ok(Some("r".into())));
    let start = store.start_of("r").await.unwrap().unwrap();
    let given = keyed("r", "k");
    assert_eq!(
        (start.definition, start.input, start.setup),
        (given.definition, given.input, given.setup)
    );

    store.erase_run("r").await.unwrap();
    assert_eq!(store.run_with_key("k").await, Ok(None));
    assert!(store.start_of("r").await.unwrap().is_none());
}

pub(super) async fn a_run_that_is_parked_until_a_time_wakes_then(store: &dyn Backend) {
    store.create(new_run("r")).await.unwrap();
    store.park("r", Awaited { inputs: Vec::new(), until: Some(at(60)) }).await.unwrap();
    assert!(matches!(store.claim("r", at(50)).await, Ok(Some(Claim::NotRunnable))));
    assert!(matches!(store.claim("r", at(70)).await, Ok(Some(Claim::Taken { .. }))));
}
