//! Two handles on one store, which must behave as two processes would.

use futures_util::future::join_all;

use super::Site;
use super::runs::assert_fenced;
use super::samples::*;
use crate::policy::calls::CallState;
use crate::store::RunFilter;
use crate::store::backend::*;

const ROUNDS: usize = 20;

pub(super) async fn a_live_owner_fences_others_out(site: &impl Site) {
    let owner = site.open();
    let other = site.open();
    let owner = owner.backend();
    let other = other.backend();
    start(owner, "r").await;
    assert_fenced(other, "r").await;
    assert_eq!(claim(other, "r", 0).await, "busy");
    assert!(record(other, "r").await.driven && ready(other, 0).await.is_empty());
    owner.release("r", None).await.unwrap();
    assert_eq!(claim(other, "r", 0).await, "taken");
    assert_fenced(owner, "r").await;
}

pub(super) async fn a_dead_owners_runs_are_claimable(site: &impl Site) {
    let owner = site.open();
    let heir = site.open();
    let heir = heir.backend();
    join_all(["r", "next"].map(|id| owner.backend().create(queued(id, "k")))).await;
    start(owner.backend(), "waiting").await;
    wait(owner.backend(), "waiting").await;
    owner
        .backend()
        .write(Some(("r", intent("call"))), put(call("r", "7", CallState::Sent)))
        .await
        .unwrap();
    assert_eq!(claim(heir, "next", 0).await, "busy");
    assert_eq!(pending(heir).await, ["r/7 Driven"]);
    drop(owner);
    assert_eq!(pending(heir).await, ["r/7 Stopped"]);
    assert!(!record(heir, "r").await.driven);
    assert_eq!(ready(heir, 0).await, ["r"]);
    assert_eq!(claim(heir, "next", 0).await, "resting");
    assert_eq!(claim(heir, "r", 0).await, "taken");
}

pub(super) async fn dropping_a_handle_flushes_its_writes(site: &impl Site) {
    let store = site.open();
    drop(store.backend().create(new_run("r")));
    let keys: Vec<_> = (0..ROUNDS).map(|key| key.to_string()).collect();
    keys.iter().for_each(|key| drop(store.backend().write(Some(("r", intent(key))), Vec::new())));
    drop(store);
    assert_eq!(step_keys(site.open().backend(), "r").await, keys);
}

pub(super) async fn a_question_outside_any_run_goes_with_its_asker(site: &impl Site) {
    let asker = site.open();
    let other = site.open();
    let other = other.backend();
    asker.backend().open_input(question("q", "not stored", 100)).await.unwrap();
    assert_eq!(other.open_inputs(None, at(0)).await.unwrap().len(), 1);
    drop(asker);
    assert_eq!(other.open_inputs(None, at(0)).await, Ok(Vec::new()));
    assert_eq!(other.input("q").await.unwrap().unwrap().state, InputState::Withdrawn);
    let late = other.close_input("q", answered("approve")).await;
    assert_eq!(late, Ok(Some((InputState::Withdrawn, false))));
}

pub(super) async fn one_of_two_racing_claims_wins(site: &impl Site) {
    let stores = [site.open(), site.open()];
    for run in (0..ROUNDS).map(|run| run.to_string()) {
        start(stores[0].backend(), &run).await;
        stores[0].backend().release(&run, None).await.unwrap();
        let mut claims = join_all(stores.iter().map(|store| claim(store.backend(), &run, 0))).await;
        claims.sort();
        assert_eq!(claims, ["busy", "taken"]);
    }
}

pub(super) async fn one_of_two_racing_answers_wins(site: &impl Site) {
    let a = site.open();
    let b = site.open();
    for id in (0..ROUNDS).map(|id| id.to_string()) {
        a.backend().open_input(question(&id, "r", 100)).await.unwrap();
        let (yes, no) = tokio::join!(
            a.backend().close_input(&id, answered("approve")),
            b.backend().close_input(&id, answered("reject")),
        );
        let yes = yes.unwrap().unwrap();
        let no = no.unwrap().unwrap();
        assert_eq!(yes.0, no.0);
        assert_ne!(yes.1, no.1);
    }
}

pub(super) async fn one_of_two_racing_swaps_wins(site: &impl Site) {
    let stores = [site.open(), site.open()];
    let mut expected: Option<String> = None;
    for round in 0..ROUNDS {
        let values = [0, 1].map(|n| format!("[{round},{n}]"));
        let swap = |n: usize| {
            stores[n].backend().swap(vec![put_entry(entry("a", &values[n]), expected.as_deref())])
        };
        let (first, second) = tokio::join!(swap(0), swap(1));
        assert_ne!(first.unwrap(), second.clone().unwrap());
        expected = Some(values[usize::from(second.unwrap())].clone());
    }
}

pub(super) async fn racing_creates_share_one_queue_and_one_key(site: &impl Site) {
    let stores = [site.open(), site.open()];
    for make in [keyed, queued] {
        let create = |n: usize| {
            let run = make("", "k");
            let id = format!("{n}{:?}", run.queue_key);
            stores[n % 2].backend().create(NewRun { id, ..run })
        };
        let created = join_all((0..ROUNDS).map(create)).await.into_iter().map(Result::unwrap);
        assert_eq!(created.filter(|created| *created == Created::Owned).count(), 1);
    }
    let stored = stores[0].backend().runs(RunFilter::default(), at(0)).await.unwrap();
    assert_eq!(stored.len(), 1 + ROUNDS);
}

pub(super) async fn racing_appends_all_land(site: &impl Site) {
    let stores = [site.open(), site.open()];
    let append = |n: usize| stores[n % 2].backend().write(None, exchange("c", "hi", forever()));
    assert!(join_all((0..ROUNDS).map(append)).await.iter().all(Result::is_ok));
    assert_eq!(said(stores[0].backend(), "c", forever()).await, ["hi ok"; ROUNDS].join(" "));
}

pub(super) async fn signals_reach_the_owner_alone(site: &impl Site) {
    let owner = site.open();
    let other = site.open();
    let owner = owner.backend();
    let other = other.backend();
    for run in ["asked", "cancelled", "quiet"] {
        start(owner, run).await;
        owner.open_input(question(run, run, 100)).await.unwrap();
    }
    other.close_input("asked", answered("approve")).await.unwrap();
    other.request_cancel("cancelled").await.unwrap();
    let answered = vec![("asked".into(), answered("approve"))];
    assert_eq!(owner.signals().await, Ok(Signals { cancel: vec!["cancelled".into()], answered }));
    assert_eq!(other.signals().await, Ok(Signals::default()));
}

pub(super) async fn one_of_two_racing_calls_sees_the_other(site: &impl Site) {
    let stores = [site.open(), site.open()];
    for key in (0..20).map(|key| key.to_string()) {
        let add = |n: usize| {
            let mut call = call(&format!("run{n}"), &key, CallState::Proposed);
            call.record.facts.once_key = Some(key.clone());
            call.conversation = None;
            stores[n].backend().add_call(call)
        };
        let (first, second) = tokio::join!(add(0), add(1));
        assert_eq!(first.unwrap().len() + second.unwrap().len(), 1);
    }
}
