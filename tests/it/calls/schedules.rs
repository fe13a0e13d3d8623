//! Scheduled runs, and what `skipIfUnchanged` spares them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use callboard::{Function, McpToolCall, RunFilter, RunRecord, Schedule, ScheduleStatus, Timestamp};
use parking_lot::Mutex;

use super::desk::latest_exchange;
use super::*;

/// An agent that reads a queue, and calls `notify` if it holds an alarm.
struct Watch {
    desk: Desk,
    model: MockModel,
    queue: Arc<Mutex<String>>,
    reads: Arc<Mutex<usize>>,
}

impl Watch {
    async fn start(skip: Value) -> Self {
        let queue = Arc::new(Mutex::new(String::from("calm")));
        let reads = Arc::<Mutex<usize>>::default();
        let (shared, count) = (queue.clone(), reads.clone());
        let look = Function::new("look", "Reads the queue", move |_: Value, _| {
            let queue = shared.lock();
            *count.lock() += 1;
            let text = queue.replace("NOW", &format!("at {}", count.lock()));
            async { Ok::<_, String>(text) }
        });
        let desk = Desk::with(|builder| builder.function(look.read_only())).await;
        let model = MockModel::with(|request, _| match latest_exchange(&request.clone()).1 {
            [] => ModelReply::call("look", json!({})),
            [_, seen] if seen["content"] == "alarm" => ModelReply::call("notify", json!({})),
            [_, seen, ..] => ModelReply::text(format!("saw {}", seen["content"].as_str().unwrap())),
            _ => unreachable!(),
        })
        .await;
        let tools =
            json!({ "functions": ["look"], "servers": { "bank": { "url": desk.bank.urls[0] } } });
        let schedule =
            json!({ "every": "100ms", "input": { "message": "Look" }, "skipIfUnchanged": skip });
        let flow = json!({ "type": "AGENT", "config": model.config(tools), "schedule": schedule });
        desk.runtime.schedule(&workflow(flow)).unwrap();
        Self { desk, model, queue, reads }
    }

    /// Changes the queue, and waits until `runs` runs have read it and ended.
    async fn has(&self, queue: &str, runs: usize) {
        let reads = {
            let mut current = self.queue.lock();
            *current = queue.into();
            *self.reads.lock()
        };
        eventually(async || *self.reads.lock() > reads + runs).await;
    }

    async fn ended_runs(&self) -> Vec<RunRecord> {
        self.desk.runtime.runs(RunFilter::default().status(RunStatus::Success)).await.unwrap()
    }
}

async fn status_of(desk: &Desk) -> ScheduleStatus {
    desk.runtime.schedules().await.unwrap().remove(0)
}

fn scheduled(node: Value, input: Value) -> Workflow {
    let schedule = json!({ "every": "100ms", "input": input });
    workflow(json!({ "workflowId": "desk", "nodes": [node], "schedule": schedule }))
}

#[tokio::test]
async fn the_model_is_asked_only_from_the_first_result_that_differs() {
    let watch = Watch::start(json!(true)).await;
    watch.has("calm", 4).await;
    assert_eq!(watch.model.calls(), 2);
    for (queue, calls) in [("busy", 3), ("calm", 4)] {
        watch.has(queue, 3).await;
        assert_eq!(watch.model.calls(), calls);
    }

    let summary = |run: &RunRecord| {
        let report = &run.report;
        (report.output().unwrap()["content"].clone(), report.unchanged, report.usage.output_tokens)
    };
    let expected = [("calm", true, 0), ("calm", false, 5), ("busy", false, 5), ("calm", false, 10)];
    let expected =
        expected.map(|(seen, same, tokens)| (json!(format!("saw {seen}")), same, tokens));
    eventually(async || watch.ended_runs().await.iter().map(summary).eq(expected.clone())).await;
}

#[tokio::test]
async fn a_reply_that_asks_to_act_is_never_reused() {
    let watch = Watch::start(json!(true)).await;
    watch.has("calm", 2).await;
    watch.has("alarm", 3).await;
    watch.has("calm", 2).await;
    let acts = watch.desk.bank.count();
    assert!(acts >= 3, "{acts}");
    assert_eq!(watch.model.calls(), 2 + 2 * acts + 1);
}

#[tokio::test]
async fn only_what_is_ignored_may_differ() {
    let watch = Watch::start(json!({ "ignore": [r"at \d+"] })).await;
    watch.has("calm", 1).await;
    for (queue, calls) in [("calm NOW", 3), ("busy NOW", 4)] {
        watch.has(queue, 3).await;
        assert_eq!(watch.model.calls(), calls);
    }
}

#[tokio::test]
async fn a_whole_run_is_made_at_least_as_often_as_asked() {
    let watch = Watch::start(json!({ "atLeastEvery": "500ms" })).await;
    eventually(async || watch.model.calls() >= 6).await;
    let runs = watch.ended_runs().await;
    let due = |run: &RunRecord| serde_json::from_value::<Timestamp>(run.input["dueAt"].clone());
    let whole = Vec::from_iter(runs.iter().filter(|run| !run.report.unchanged).map(due));
    let [.., later, earlier] = whole.as_slice() else { panic!("{runs:?}") };
    assert!(
        later.as_ref().unwrap().since(*earlier.as_ref().unwrap()) >= Duration::from_millis(500)
    );
}

#[tokio::test]
async fn a_tool_node_counts_as_a_read_by_its_servers_mark() {
    let desk = Desk::open().await;
    let read = McpToolCall::new(&desk.bank.urls[0], "statement").arguments(json!({}));
    let flow = Workflow::builder("watch")
        .node("read", read)
        .node("tell", desk.model.node().prompt("Sum up ${payload.text}"))
        .schedule(Schedule::every(Duration::from_millis(100)).skip_if_unchanged());
    desk.runtime.schedule(&flow.build().unwrap()).unwrap();
    eventually(async || desk.bank.count() > 3).await;
    assert_eq!(desk.model.calls(), 1);
}

#[tokio::test]
async fn two_processes_start_one_run_for_each_time() {
    let desk = Desk::open().await;
    let other = desk.builder().start().unwrap();
    let flow =
        scheduled(desk.tool_node(json!({ "tool": "notify", "arguments": "start" })), json!({}));
    [&desk.runtime, &other].iter().for_each(|runtime| runtime.schedule(&flow).unwrap());
    desk.bank.has_had(12).await;
    let calls = desk.bank.calls();
    let times =
        HashSet::<_>::from_iter(calls.iter().map(|it| it["arguments"]["dueAt"].to_string()));
    assert_eq!(times.len(), calls.len(), "{calls:?}");
}

#[tokio::test]
async fn times_are_skipped_while_the_last_run_waits_and_failures_are_counted() {
    let desk = Desk::open().await;
    desk.runtime.schedule(&scheduled(desk.tool_node(approval_of("pay")), pay(1, 5))).unwrap();
    for failures in 0..2 {
        let skipped = status_of(&desk).await.skipped;
        eventually(async || {
            let status = status_of(&desk).await;
            let is_waiting = status.last_run.is_some_and(|run| run.status == RunStatus::Waiting);
            is_waiting && status.skipped > skipped + 2
        })
        .await;
        assert_eq!(status_of(&desk).await.failures_in_a_row, failures);
        let [question] = <[_; 1]>::try_from(desk.runtime.inputs().await.unwrap()).unwrap();
        desk.answer_to(&question, "reject").await;
    }
}

#[tokio::test]
async fn an_unknown_outcome_holds_up_the_next_runs_call() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Lost]);
    desk.runtime.schedule(&scheduled(desk.tool_node(json!({})), pay(1, 5))).unwrap();
    let question = in_time(desk.runtime.subscribe_inputs().next()).await.unwrap();
    assert!(question.prompt.starts_with("The outcome of an earlier call"), "{question:?}");
    assert_eq!(desk.bank.count(), 1);
    desk.answer_to(&question, "approve").await;
    desk.bank.has_had(4).await;
}

#[tokio::test]
async fn a_long_delay_is_a_deadline_in_the_store() {
    let desk = Desk::with(|builder| builder.resume_unfinished(true)).await;
    let text = "steps: [{states: ['0', end], delay: 3600000, actions: [{actor: out, method: print, arguments: hi}]}]";
    let waiting = desk.send(&Workflow::parse("night.yaml", text).unwrap(), json!({})).await;
    assert_eq!((waiting.status, waiting.inputs.len()), (RunStatus::Waiting, 0));
    eventually(async || desk.runtime.stats().await == Default::default()).await;

    let steps = desk.runtime.steps(&waiting.run_id).await.unwrap();
    let wakes_at = steps[0].output.as_ref().unwrap().get().trim_matches('"');
    let earlier = "2001-01-01T00:00:00.000Z";
    desk.store
        .execute(&format!("UPDATE steps SET step = replace(step, '{wakes_at}', '{earlier}')"));
    assert_eq!(desk.resume(&waiting.run_id).await.status, RunStatus::Waiting);
    desk.store.execute("UPDATE runs SET wake_at = wake_at - 3600000");
    let status = async || desk.runtime.report(&waiting.run_id).await.unwrap().status;
    eventually(async || status().await == RunStatus::Success).await;
}

#[test]
fn skipping_is_refused_where_it_could_never_apply() {
    let agent =
        json!({ "provider": "ollama", "model": "m", "prompt": "Look", "functions": ["look"] });
    for (kind, config, why) in [
        ("AGENT", merged(agent.clone(), json!({ "memory": { "sessionId": "s" } })), "has memory"),
        ("AGENT", merged(agent.clone(), json!({ "prompt": "At ${start.dueAt}" })), "is told dueAt"),
        ("AGENT", merged(agent.clone(), json!({ "prompt": "${payload}" })), "is told dueAt"),
        (
            "LLM_CALL",
            json!({ "provider": "ollama", "model": "m", "prompt": "A poem" }),
            "no node has a tool",
        ),
        ("MCP_TOOL_CALL", json!({ "command": "server", "tool": "look" }), "no node calls a model"),
    ] {
        let schedule = json!({ "every": "5m", "skipIfUnchanged": true });
        let file = json!({ "type": kind, "config": config, "schedule": schedule });
        let error = Workflow::parse("a.json", &file.to_string()).unwrap_err().to_string();
        assert!(error.contains("skipIfUnchanged cannot apply") && error.contains(why), "{error}");
    }
}
