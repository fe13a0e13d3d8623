//! Dropping and joining runs, their keys, their results and their log.

use futures_util::StreamExt;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::Semaphore;

use super::*;

/// Streams `one `, and then `two` once its gate has a permit.
#[derive(Clone)]
struct Speaker(Arc<Semaphore>);

impl Node for Speaker {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        cx.send_text("one ");
        drop(self.0.acquire().await);
        cx.send_text("two");
        Ok(message.clone().into())
    }
}

fn stored(store: &TestStore) -> RuntimeBuilder {
    Runtime::builder().store(store.open())
}

async fn paying_model() -> MockModel {
    MockModel::replying([ModelReply::call("pay", json!({})), ModelReply::text("done")]).await
}

/// The text of the run's events, with `<gap>` for a gap.
async fn heard(run: Run) -> String {
    let text = run.map(|event| match event {
        Event::Text { text, .. } => text,
        Event::Gap { .. } => "<gap>".into(),
        _ => String::new(),
    });
    in_time(text.collect()).await
}

#[tokio::test]
async fn a_stored_run_outlives_its_handle_while_it_waits_and_while_it_acts() {
    let store = TestStore::postgres_or_memory();
    let gate = Arc::new(Semaphore::new(0));
    let stage = Arc::new(AtomicUsize::new(0));
    let shared = (gate.clone(), stage.clone());
    let pay = Function::new("pay", "Pays", move |_: Value, _| {
        let (gate, stage) = shared.clone();
        async move {
            stage.fetch_add(1, SeqCst);
            drop(gate.acquire().await);
            Ok::<_, FunctionError>(stage.fetch_add(1, SeqCst))
        }
    });
    let runtime = stored(&store).function(pay).start().unwrap();
    let agent = async || agent_of(&paying_model().await).functions(["pay"]);

    let run = runtime.start(&only(agent().await), says("pay")).await.unwrap();
    let id = run.id().to_owned();
    eventually(async || stage.load(SeqCst) == 1).await;
    drop(run);
    gate.add_permits(1);
    assert_eq!(in_time(runtime.join(&id).await.unwrap().finish()).await.text(), Some("done"));
    assert_eq!(stage.load(SeqCst), 2);

    let asking = only(agent().await.require_approval(["pay"]));
    let waiting = in_time(runtime.start(&asking, says("pay")).await.unwrap().settle()).await;
    assert_eq!(approve(&runtime, &waiting).await.status, RunStatus::Success);

    let run = runtime.start(&only(AskInput::approval("?")), says("")).await.unwrap();
    let id = in_time(run.cancel_on_drop().settle()).await.run_id;
    eventually(async || runtime.report(&id).await.unwrap().status == RunStatus::Cancelled).await;
}

#[tokio::test]
async fn a_late_handle_gets_the_text_so_far_or_hears_of_the_gap() {
    let runtime = Runtime::builder().store(Store::memory()).start().unwrap();
    let gate = Arc::new(Semaphore::new(0));
    let mut first = runtime.start(&only(Speaker(gate.clone())), says("")).await.unwrap();
    let id = first.id().to_owned();
    assert!(matches!(in_time(first.next()).await, Some(Event::Text { .. })));
    drop(first);

    let late = runtime.join(&id).await.unwrap();
    gate.add_permits(1);
    assert_eq!(heard(late).await, "one two");
    assert_eq!(heard(runtime.join(&id).await.unwrap()).await, "<gap>");
}

#[tokio::test]
async fn an_idempotency_key_belongs_to_one_input_and_one_caller() {
    let store = TestStore::postgres_or_memory();
    let runtime = stored(&store).start().unwrap();
    let flow = only(Mapper::new().field("n", "1"));
    let start = async |message, caller| {
        let options = RunOptions::default().idempotency_key("k").caller(caller);
        runtime.start_with(&flow, says(message), options).await
    };
    let id = in_time(start("a", "ada").await.unwrap().finish()).await.run_id;
    assert_eq!(start("a", "ada").await.unwrap().id(), id);
    for (message, caller) in [("b", "ada"), ("a", "bob")] {
        assert!(matches!(start(message, caller).await, Err(Error::KeyReused(run)) if run == id));
    }
}

#[tokio::test]
async fn a_report_a_function_and_a_question_have_types_and_names() {
    #[derive(Debug, PartialEq, Deserialize, schemars::JsonSchema)]
    struct Note {
        message: String,
    }
    let store = TestStore::postgres_or_memory();
    let pay = Function::new("pay", "Pays", async |_: Value, call: FunctionCall| {
        Ok::<_, FunctionError>(format!("{}: {}", call.caller, call.input::<Note>()?.message))
    });
    let runtime = stored(&store).function(pay).start().unwrap();
    let replies = [ModelReply::call("pay", json!({})), ModelReply::text(says("ok").to_string())];
    let model = MockModel::replying(replies).await;
    let agent = agent_of(&model).functions(["pay"]).require_approval(["pay"]).output::<Note>();
    let options = RunOptions::default().caller("ada").tag("web");
    let run = runtime.start_with(&only(agent), says("hi"), options).await;
    let waiting = in_time(run.unwrap().settle()).await;
    let InputRequest { workflow_id, caller, tag, .. } = runtime.inputs().await.unwrap().remove(0);
    assert_eq!(json!([workflow_id, caller, tag]), json!(["test", "ada", "web"]));
    assert!(matches!(waiting.data::<Note>(), Err(DataError::Unfinished(RunStatus::Waiting))));

    let report = approve(&runtime, &waiting).await;
    assert_eq!(report.data::<Note>().unwrap(), Note { message: "ok".into() });
    assert_eq!(report.output().unwrap()["toolCalls"][0]["text"], "ada: hi");
    assert!(matches!(report.data::<u8>(), Err(DataError::Shape(_))));

    let broke =
        agent_of(&paying_model().await).functions(["pay"]).budget(Budget::new().max_calls(1));
    let id = in_time(runtime.run(&only(broke), says("hi"))).await.unwrap().run_id;
    let report = runtime.record(&id).await.unwrap().report;
    assert_eq!(report.error_kind, Some(FailureKind::BudgetSpent));
    assert_says(report.data::<Note>().unwrap_err(), "budget exceeded");
}

#[tokio::test]
async fn server_sent_events_end_at_a_question_and_leave_the_run_waiting() {
    let runtime = runtime();
    let run = runtime.start(&only(AskInput::approval("Go\non?")), says("")).await.unwrap();
    let chunks: Vec<_> = in_time(run.into_sse().collect()).await;
    let data = chunks.iter().flatten().filter_map(|chunk| chunk.strip_prefix(b"data: "));
    let events = Vec::from_iter(data.map(|json| serde_json::from_slice::<Event>(json).unwrap()));
    let [Event::Input { .. }, Event::Waiting { report, .. }] = &events[..] else {
        panic!("{events:?}");
    };
    assert_eq!(approve(&runtime, report).await.status, RunStatus::Success);
}

struct Lines(Mutex<Vec<String>>);

impl log::Log for Lines {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0.lock().push(record.args().to_string());
    }

    fn flush(&self) {}
}

/// It runs in a process of its own, for the sake of the logger.
#[tokio::test]
async fn the_log_names_the_run_through_an_interruption_a_resume_and_a_budget_stop() {
    const IS_ALONE: &str = "TEST_IS_ALONE";
    if std::env::var_os(IS_ALONE).is_none() {
        let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("library::handles::the_log").env(IS_ALONE, "1").output().await;
        return assert_says(String::from_utf8_lossy(&output.unwrap().stdout), "ok. 1 passed");
    }
    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    log::set_logger(&LINES).unwrap();
    log::set_max_level(log::LevelFilter::Info);
    let store = TestStore::postgres_or_memory();
    let model = MockModel::replying([ModelReply::call("pay", json!({}))]).await;
    let flow = only(agent_of(&model).functions(["pay"]).budget(Budget::new().max_calls(3)));
    let start = || stored(&store).function(counted_pay().0).start().unwrap();
    let first = start();
    model.hold();
    let id = first.start(&flow, says("pay")).await.unwrap().detach();
    eventually(async || model.calls() == 1).await;
    first.shutdown().await;
    model.release();
    in_time(start().join(&id).await.unwrap().finish()).await;

    let lines = LINES.0.lock();
    let mut lines = lines.iter().filter(|line| line.starts_with(&format!("run {id}")));
    for news in ["starts", "interrupted", "is resumed", "cut off", "budget exceeded", "has ended"] {
        assert!(lines.any(|line| line.contains(news)), "{news}");
    }
}
