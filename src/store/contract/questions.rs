use super::samples::*;
use crate::report::RunStatus;
use crate::store::backend::*;

pub(super) async fn a_question_is_opened_once_and_closed_once(store: &dyn Backend) {
    assert_eq!(store.input("q").await, Ok(None));
    assert_eq!(store.close_input("q", InputState::Expired).await, Ok(None));
    let open = Input { request: question("q", "unstored", 10), state: InputState::Open };
    assert_eq!(store.open_input(open.request.clone()).await.unwrap(), open);
    assert_eq!(store.open_input(question("q", "unstored", 99)).await.unwrap(), open);

    let yes = answered("approve");
    assert_eq!(store.close_input("q", yes.clone()).await, Ok(Some((yes.clone(), true))));
    assert_eq!(store.close_input("q", answered("reject")).await, Ok(Some((yes.clone(), false))));
    let closed = Input { state: yes, ..open };
    assert_eq!(store.open_input(closed.request.clone()).await.unwrap(), closed);
    assert_eq!(store.input("q").await, Ok(Some(closed)));
}

pub(super) async fn open_questions_are_listed_oldest_first_until_their_deadlines(
    store: &dyn Backend,
) {
    start(store, "a").await;
    for (id, run, deadline) in [("z", "a", 20), ("y", "b", 30), ("x", "a", 10), ("w", "a", 30)] {
        store.open_input(question(id, run, deadline)).await.unwrap();
    }
    store.close_input("w", InputState::Withdrawn).await.unwrap();
    let open = async |run, now| -> String {
        store.open_inputs(run, at(now)).await.unwrap().into_iter().map(|open| open.id).collect()
    };
    assert_eq!(open(None, 9).await, "zyx");
    assert_eq!(open(None, 10).await, "zy");
    assert_eq!(open(Some("a"), 9).await, "zx");
    let record = store.run("a", at(10)).await.unwrap().unwrap();
    assert_eq!(record.report.inputs, [question("z", "a", 20)]);
}

pub(super) async fn a_run_keeps_its_closed_questions(store: &dyn Backend) {
    start(store, "r").await;
    for (id, run) in [("z", "r"), ("y", "unstored"), ("x", "r")] {
        store.open_input(question(id, run, 10)).await.unwrap();
    }
    store.close_input("z", answered("reject")).await.unwrap();
    let asked = |id, state| Input { request: question(id, "r", 10), state };
    let rejected = asked("z", answered("reject"));
    assert_eq!(
        store.inputs_of("r").await,
        Ok(vec![rejected.clone(), asked("x", InputState::Open)])
    );

    store.finish(success("r"), at(1)).await.unwrap();
    assert_eq!(store.inputs_of("r").await, Ok(vec![rejected, asked("x", InputState::Withdrawn)]));
    assert_eq!(store.inputs_of("unstored").await, Ok(Vec::new()));
}

pub(super) async fn a_parked_run_wakes_on_an_answer_or_a_deadline(store: &dyn Backend) {
    start(store, "late").await;
    store.open_input(question("sooner", "late", 50)).await.unwrap();
    store.open_input(question("later", "late", 60)).await.unwrap();
    store.park("late", awaiting(&["later", "sooner"])).await.unwrap();
    start(store, "r").await;
    wait(store, "r").await;
    let waiting = record(store, "r").await;
    assert_eq!((waiting.report.status, waiting.driven), (RunStatus::Waiting, false));
    assert_eq!(claim(store, "late", 49).await, "resting");
    assert!(ready(store, 49).await.is_empty());

    store.close_input("r", answered("approve")).await.unwrap();
    assert_eq!(ready(store, 50).await, ["r", "late"]);
    assert_eq!(claim(store, "r", 0).await, "taken");
    assert_eq!(claim(store, "late", 50).await, "taken");
    assert_eq!(record(store, "r").await.report.status, RunStatus::Running);
    assert!(ready(store, 999).await.is_empty());
}

pub(super) async fn parking_on_a_closed_question_leaves_the_run_ready(store: &dyn Backend) {
    start(store, "r").await;
    store.open_input(question("open", "r", 100)).await.unwrap();
    store.open_input(question("closed", "r", 100)).await.unwrap();
    store.close_input("closed", answered("approve")).await.unwrap();
    assert_eq!(claim(store, "r", 0).await, "busy");
    store.park("r", awaiting(&["open", "closed"])).await.unwrap();
    assert_eq!(claim(store, "r", 0).await, "taken");
    store.park("r", awaiting(&["open"])).await.unwrap();
    assert_eq!(claim(store, "r", 0).await, "resting");
}

pub(super) async fn cancelling_withdraws_questions_and_wakes_the_run(store: &dyn Backend) {
    store.request_cancel("unknown").await.unwrap();
    start(store, "r").await;
    wait(store, "r").await;
    store.request_cancel("r").await.unwrap();
    assert_eq!(store.input("r").await.unwrap().unwrap().state, InputState::Withdrawn);
    assert_eq!(claim(store, "r", 0).await, "taken to cancel");
    store.open_input(question("another", "r", 100)).await.unwrap();
    store.park("r", awaiting(&["another"])).await.unwrap();
    assert_eq!(claim(store, "r", 0).await, "taken to cancel");
}

pub(super) async fn a_parked_run_that_can_go_on_shows_as_running(store: &dyn Backend) {
    use crate::report::RunStatus::{Running, Waiting};
    start(store, "r").await;
    wait(store, "r").await;
    for (now, status, other) in [(99, Waiting, Running), (100, Running, Waiting)] {
        assert_eq!(store.run("r", at(now)).await.unwrap().unwrap().report.status, status);
        let listed = |status| store.runs(crate::RunFilter::default().status(status), at(now));
        assert_eq!(listed(status).await.unwrap()[0].report.status, status);
        assert_eq!(listed(other).await.unwrap(), []);
    }
}
