//! An application's own node that calls models and tools, takes steps and asks people.

use tokio::sync::Semaphore;

use super::*;

/// Drafts twice, asks, books and pays.
#[derive(Clone)]
struct Clerk {
    model: LlmCall,
    booked: Arc<AtomicUsize>,
    /// Booking ends once this has a permit.
    ledger: Arc<Semaphore>,
    side_effects: SideEffects,
}

impl Clerk {
    fn of(model: &MockModel) -> Self {
        let ledger = Arc::new(Semaphore::new(1));
        Self {
            model: model.node(),
            booked: Arc::default(),
            ledger,
            side_effects: SideEffects::Steps,
        }
    }
}

impl Node for Clerk {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let mut draft = String::from(cx.caller());
        for _ in 0..2 {
            draft = cx.call("draft", self.model.clone(), says(&draft)).await?.content;
        }
        let is_approved = cx.ask("check", AskInput::approval(&draft)).await?.is_approved();
        let booking = cx.step("book", &draft, async |_| {
            let number = self.booked.fetch_add(1, SeqCst);
            drop(self.ledger.acquire().await);
            Ok(number)
        });
        let number = booking.await?;
        let pay = RustToolCall::new("pay").require_approval(["pay"]).once("pay", ["order"]);
        let paid = cx.call("pay", pay, json!({ "order": 7 })).await?.text;
        Ok(message.with_payload(json!([draft, is_approved, number, paid])).into())
    }

    fn side_effects(&self) -> SideEffects {
        self.side_effects
    }
}

fn process(store: &TestStore, pay: &Function, flow: &Workflow) -> Runtime {
    let runtime = Runtime::builder().store(store.open()).function(pay.clone()).start().unwrap();
    runtime.prepare(flow).unwrap();
    runtime
}

async fn start_for_ada(runtime: &Runtime, flow: &Workflow) -> RunReport {
    let run = runtime.start_with(flow, says(""), RunOptions::default().caller("ada")).await;
    in_time(run.unwrap().settle()).await
}

#[tokio::test]
async fn its_effects_happen_once_across_processes_and_count_in_the_run() {
    let store = TestStore::postgres_or_memory();
    let model = MockModel::echo().await;
    let (pay, paid) = counted_pay();
    let clerk = Clerk::of(&model);
    let flow = only(NodeSpec::custom(clerk.clone()).concurrency(1));

    let mut runtime = process(&store, &pay, &flow);
    let mut report = start_for_ada(&runtime, &flow).await;
    for asker in ["it.check", "it.pay"] {
        assert_eq!(report.inputs[0].node_id, asker, "{report:?}");
        runtime.shutdown().await;
        runtime = process(&store, &pay, &flow);
        report = approve(&runtime, &report).await;
    }
    assert_eq!(report.data::<Value>().unwrap(), json!(["echo: echo: ada", true, 0, "paid"]));
    assert_eq!((model.calls(), clerk.booked.load(SeqCst), paid.load(SeqCst)), (2, 1, 1));
    assert_eq!(report.usage.calls, 4);

    assert!(assert_replays(&runtime, &flow, &report).await.contains("name: book"));
    assert_eq!((model.calls(), clerk.booked.load(SeqCst), paid.load(SeqCst)), (2, 1, 1));

    let again = approve(&runtime, &start_for_ada(&runtime, &flow).await).await;
    assert_eq!((again.status, paid.load(SeqCst)), (RunStatus::Success, 1));
}

#[tokio::test]
async fn a_step_that_was_cut_off_is_left_to_a_person() {
    let store = TestStore::postgres_or_memory();
    let (pay, _) = counted_pay();
    let clerk =
        Clerk { ledger: Arc::new(Semaphore::new(0)), ..Clerk::of(&MockModel::echo().await) };
    let flow = only(clerk.clone());
    let first = process(&store, &pay, &flow);
    let waiting = start_for_ada(&first, &flow).await;
    first.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
    eventually(async || clerk.booked.load(SeqCst) == 1).await;
    first.shutdown().await;

    let second = process(&store, &pay, &flow);
    let question =
        in_time(second.join(&waiting.run_id).await.unwrap().settle()).await.inputs.remove(0);
    assert_eq!(question.topic, Some(InputTopic::UnknownOutcome));
    let run = second.answer(&question.id, Answer::new("done").text("41"), &operator()).await;
    let report = approve(&second, &in_time(run.unwrap().unwrap().settle()).await).await;
    assert_eq!((&report.output().unwrap()[2], clerk.booked.load(SeqCst)), (&json!(41), 1));
}

#[tokio::test]
async fn its_budget_stops_its_calls() {
    let model = MockModel::echo().await;
    let node = NodeSpec::custom(Clerk::of(&model)).budget(Budget::new().max_calls(1));
    let report = start_for_ada(&runtime(), &only(node)).await;
    assert_eq!((report.error_kind, model.calls()), (Some(FailureKind::BudgetSpent), 1));
}

#[tokio::test]
async fn what_would_repeat_its_effects_or_be_ignored_is_refused() {
    let model = MockModel::echo().await;
    let clerk = Clerk::of(&model);
    let error_of =
        async |clerk: Clerk| start_for_ada(&runtime(), &only(clerk)).await.error.unwrap();
    let as_one_step = Clerk { side_effects: SideEffects::Once, ..clerk.clone() };
    assert_says(error_of(as_one_step).await, "must be `SideEffects::Steps`");
    let budgeted =
        Clerk { model: model.node().budget(Budget::new().max_calls(1)), ..clerk.clone() };
    assert_says(error_of(budgeted).await, "set budget on the node that calls it");
    let retrying = NodeSpec::custom(clerk).max_attempts(2);
    assert_says(runtime().spawn(retrying).unwrap_err(), "would take the node's steps again");
    assert_eq!(model.calls(), 0);
}

/// Asks while a step is at work, and ignores what goes wrong afterwards.
#[derive(Clone)]
struct Juggler(Clerk);

impl Node for Juggler {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let Self(Clerk { model, booked, ledger, .. }) = self;
        let booking = cx.step("book", (), async |_| {
            drop(ledger.acquire().await);
            Ok(booked.fetch_add(1, SeqCst))
        });
        tokio::try_join!(booking, cx.ask("check", AskInput::approval("?")))?;
        let _ignored = cx.call("draft", model.clone(), says("hi")).await;
        Ok(message.clone().into())
    }

    fn side_effects(&self) -> SideEffects {
        SideEffects::Steps
    }
}

#[tokio::test]
async fn a_question_does_not_cut_off_a_step_and_a_hard_stop_cannot_be_ignored() {
    let store = TestStore::postgres_or_memory();
    let clerk =
        Clerk { ledger: Arc::new(Semaphore::new(0)), ..Clerk::of(&MockModel::echo().await) };
    let budget = Budget::new().max_calls(1).hard_stop();
    let flow = only(NodeSpec::custom(Juggler(clerk.clone())).budget(budget));
    let runtime = process(&store, &counted_pay().0, &flow);
    let mut run = runtime.start(&flow, says("")).await.unwrap();
    while !matches!(in_time(run.next()).await.unwrap(), Event::Input { .. }) {}
    clerk.ledger.add_permits(1);
    let report = approve(&runtime, &in_time(run.settle()).await).await;
    assert_eq!((report.error_kind, clerk.booked.load(SeqCst)), (Some(FailureKind::HardStop), 1));
}
