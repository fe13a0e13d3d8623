//! Big results, long jobs and overflows, against a model that refuses what does not fit.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use callboard::{Event, Function, Listen, RunOptions, StepKind};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::*;

const SUMMARY: &str = "Notes of the model.";

#[derive(Deserialize, JsonSchema)]
struct Page {
    number: usize,
}

/// The tool `page`, whose results have `tokens` and a fact in the middle, and the pages it was asked for.
fn pages(tokens: usize) -> (Function, Arc<Mutex<Vec<usize>>>) {
    let asked = Arc::<Mutex<Vec<usize>>>::default();
    let log = asked.clone();
    let function = Function::new("page", "Gives a page", move |Page { number }, _| {
        log.lock().push(number);
        let half = "some more words\n".repeat(tokens / 8);
        async move { Ok::<_, Infallible>(format!("{half}FACT {number} is {}\n{half}", number * 7)) }
    });
    (function, asked)
}

fn page(number: usize) -> ModelReply {
    ModelReply::call("page", json!({ "number": number }))
}

fn turns(request: &Value) -> Vec<&str> {
    let turns = request["messages"].as_array().unwrap().iter();
    turns.map(|turn| turn["content"].as_str().unwrap_or_default()).collect()
}

fn tokens(request: &Value) -> usize {
    request.to_string().len() / 4
}

fn id_in(note: &str) -> Option<&str> {
    note.split(r#"read_result {"id": ""#).nth(1)?.split('"').next()
}

fn too_long(window: Option<usize>) -> ModelReply {
    let stated = window.map(|it| format!("This model's maximum context length is {it} tokens."));
    let message = stated.unwrap_or("the input length exceeds the context length".into());
    ModelReply::error(400, &message)
}

fn asks_for_a_summary(request: &Value) -> bool {
    turns(request)[0].starts_with("<conversation>")
}

/// Reads `count` pages, and then answers with the first one's fact, reading it back if it has to.
async fn reader_of(count: usize, window: usize, states_window: bool) -> MockModel {
    let read = AtomicUsize::new(0);
    MockModel::with(move |request, _| {
        let turns = turns(request);
        if tokens(request) > window {
            return too_long(states_window.then_some(window));
        } else if read.load(SeqCst) < count {
            return page(read.fetch_add(1, SeqCst) + 1);
        }
        match turns.iter().flat_map(|turn| turn.lines()).find(|it| it.starts_with("FACT 1 ")) {
            Some(fact) => ModelReply::text(fact),
            None => {
                let id = turns.iter().find_map(|turn| id_in(turn));
                ModelReply::call("read_result", json!({ "id": id, "find": "fact" }))
            }
        }
    })
    .await
}

/// Talks at length, and refuses what does not fit 3,000 tokens.
async fn talker(summary: ModelReply) -> MockModel {
    MockModel::with(move |request, _| match () {
        () if tokens(request) > 3_000 => too_long(Some(3_000)),
        () if asks_for_a_summary(request) => summary.clone(),
        () => ModelReply::text("word ".repeat(400)),
    })
    .await
}

fn paging_agent(model: &MockModel, options: Value) -> Workflow {
    agent(model, merged(json!({ "functions": ["page"], "maxRounds": 100 }), options))
}

fn runtime_with(function: &Function, store: &TestStore) -> Runtime {
    Runtime::builder().function(function.clone()).store(store.open()).start().unwrap()
}

fn memory() -> Value {
    json!({ "memory": { "sessionId": "s" } })
}

async fn says(runtime: &Runtime, flow: &Workflow, message: &str) -> RunReport {
    in_time(runtime.run(flow, json!({ "message": message }))).await.unwrap()
}

#[tokio::test]
async fn a_huge_result_is_read_back_in_a_round_that_does_not_count_and_is_reported_whole() {
    let (function, asked) = pages(500_000);
    let model = reader_of(1, 3_000, true).await;
    let store = TestStore::postgres_or_memory();
    let runtime = runtime_with(&function, &store);
    let reply = payload(&run_on(&runtime, &paging_agent(&model, json!({ "maxRounds": 2 }))).await);

    assert_eq!((&reply["content"], &reply["rounds"]), (&json!("FACT 1 is 7"), &json!(3)));
    assert_eq!(reply["toolCalls"][0]["text"].as_str().unwrap().len(), 2_000_012);
    assert_eq!(offered(&model.requests()[0].body), ["page", "read_result"]);
    assert_eq!(*asked.lock(), [1]);
}

#[tokio::test]
async fn a_long_job_finishes_in_a_window_that_is_set_stated_or_only_run_into() {
    let set = json!({ "context": { "window": 7_000 } });
    for (options, states_window, most_refused) in
        [(set, false, 0), (json!({}), true, 2), (json!({}), false, 3)]
    {
        let (function, asked) = pages(900);
        let model = reader_of(20, 8_000, states_window).await;
        let runtime = Runtime::builder().function(function).start().unwrap();
        let reply = payload(&run_on(&runtime, &paging_agent(&model, options)).await);
        assert_eq!(reply["content"], "FACT 1 is 7");
        assert_eq!(*asked.lock(), Vec::from_iter(1..=20));
        let refused = model.requests().iter().filter(|it| tokens(&it.body) > 8_000).count();
        assert!(refused <= most_refused, "{refused}");
    }
}

#[tokio::test]
async fn the_options_say_what_stays_whole() {
    let raised = json!({ "maxResultTokens": 7_000, "keepRounds": 30 });
    for (context, tools) in [(json!(false), 1), (raised, 2)] {
        let model = reader_of(20, usize::MAX, false).await;
        let runtime = Runtime::builder().function(pages(6_000).0).start().unwrap();
        payload(&run_on(&runtime, &paging_agent(&model, json!({ "context": context }))).await);
        let last = model.requests().pop().unwrap().body;
        assert_eq!(turns(&last).iter().filter(|turn| turn.contains("FACT")).count(), 20);
        assert_eq!(offered(&last).len(), tools);
    }
}

#[tokio::test]
async fn a_tool_that_is_named_read_result_keeps_its_name() {
    let own = Function::new("read_result", "Ours", |_: Page, _| async {
        Ok::<_, Infallible>("x".repeat(30_000))
    });
    let call = ModelReply::call("read_result", json!({ "number": 1 }));
    let model = MockModel::replying([call, done()]).await;
    let runtime = Runtime::builder().function(own).start().unwrap();
    payload(&run_on(&runtime, &agent(&model, json!({ "functions": ["read_result"] }))).await);
    assert_eq!(offered(&model.requests()[0].body), ["read_result", "read_result_"]);
    assert!(last_heard(&model)[2].contains(r#"read_result_ {"id""#));
}

#[tokio::test]
async fn a_result_can_be_read_in_a_later_message_of_its_conversation_and_in_no_other() {
    let model =
        MockModel::with(|request, number| match (number, *turns(request).last().unwrap()) {
            (0, _) => page(1),
            (_, id) if id.len() == 12 => {
                ModelReply::call("read_result", json!({ "id": id, "find": "FACT" }))
            }
            (_, last) => ModelReply::text(last),
        })
        .await;
    let store = TestStore::postgres_or_memory();
    let runtime = runtime_with(&pages(9_000).0, &store);
    let in_session = |id: &str| paging_agent(&model, json!({ "memory": { "sessionId": id } }));
    let first = payload(&says(&runtime, &in_session("s"), "go").await);
    let id = id_in(first["content"].as_str().unwrap()).unwrap();

    for (session, told) in [("s", "FACT 1 is 7"), ("t", "has no result with the id")] {
        let reply = payload(&says(&runtime, &in_session(session), id).await);
        assert!(reply["content"].as_str().unwrap().contains(told), "{session}");
    }
}

#[tokio::test]
async fn a_model_that_only_reads_back_still_reaches_max_rounds() {
    let model = MockModel::replying([ModelReply::call("read_result", json!({ "id": "x" }))]).await;
    let runtime = Runtime::builder().function(pages(1).0).start().unwrap();
    let report = run_on(&runtime, &paging_agent(&model, json!({ "maxRounds": 3 }))).await;
    assert_fails(&report, "maxRounds (3)");
    assert_eq!(model.calls(), 6);
}

#[tokio::test]
async fn a_prompt_that_cannot_fit_fails_once_with_its_size_and_the_conversation_goes_on() {
    for (context, calls) in [(json!({}), 1), (json!({ "window": 3_000 }), 0)] {
        let model = talker(done()).await;
        let flow = agent(&model, merged(memory(), json!({ "context": context })));
        let runtime = runtime();
        let report = says(&runtime, &flow, &"x".repeat(40_000)).await;
        assert_fails(
            &report,
            "has about 10005 tokens, and does not fit the model's window of 3000",
        );
        assert_eq!(model.calls(), calls);
        payload(&says(&runtime, &flow, "hello").await);
    }
}

#[tokio::test]
async fn a_server_that_calls_everything_too_long_is_not_asked_for_ever() {
    let model = MockModel::with(|_, number| if number < 5 { page(number) } else { too_long(None) });
    let model = model.await;
    let runtime = Runtime::builder().function(pages(1_500).0).start().unwrap();
    let report = run_on(&runtime, &paging_agent(&model, json!({}))).await;
    assert_fails(&report, "does not fit the model's window of unknown size");
    assert!(model.calls() < 14, "{}", model.calls());
}

#[tokio::test]
async fn a_summary_is_paid_for_once_is_counted_and_is_not_streamed() {
    let model = talker(ModelReply::text(SUMMARY)).await;
    let store = TestStore::postgres_or_memory();
    let runtime = runtime_with(&pages(1).0, &store);
    let flow = agent(&model, memory());
    let (mut heard, mut calls) = (String::new(), 0);
    for number in 0..16 {
        let input = json!({ "message": format!("message {number}") });
        let options = RunOptions::default().listen(Listen::Stream);
        let mut run = runtime.start_with(&flow, input, options).await.unwrap();
        while let Some(event) = in_time(run.next()).await {
            if let Event::Text { text, .. } = event {
                heard += &text;
            }
        }
        let report = run.finish().await;
        payload(&report);
        calls += report.usage.calls;
        assert!(last_heard(&model).last().unwrap().ends_with(&format!("message {number}")));
    }
    let summaries = model.requests().iter().filter(|it| asks_for_a_summary(&it.body)).count();
    assert!((2..=4).contains(&summaries), "{summaries}");
    // One request was refused, and the window was known from then on.
    assert_eq!((model.calls(), calls as usize), (17 + summaries, 17 + summaries));
    assert!(last_heard(&model)[0].contains(SUMMARY));
    assert_eq!(heard, "word ".repeat(400 * 16));
}

#[tokio::test]
async fn a_summary_that_the_model_fails_to_write_is_made_of_excerpts() {
    let model = talker(ModelReply::error(400, "no")).await;
    let (runtime, flow) = (runtime(), agent(&model, memory()));
    for number in 0..8 {
        payload(&says(&runtime, &flow, &format!("message {number}")).await);
    }
    let opening = &last_heard(&model)[0];
    assert!(opening.contains("in short]\nUser: message 0"), "{opening}");
}

#[tokio::test]
async fn a_conversation_that_is_stuck_without_compaction_recovers_with_it() {
    let model = reader_of(1, 8_000, true).await;
    let store = TestStore::postgres_or_memory();
    let runtime = runtime_with(&pages(20_000).0, &store);
    let stuck = paging_agent(&model, merged(memory(), json!({ "context": false })));
    for message in ["read", "and?"] {
        assert_fails(&says(&runtime, &stuck, message).await, "maximum context length");
    }
    let reply = payload(&says(&runtime, &paging_agent(&model, memory()), "and?").await);
    assert_eq!(reply["content"], "FACT 1 is 7");
}

#[tokio::test]
async fn memory_is_bounded_by_size_and_not_by_count() {
    let model = MockModel::replying([done()]).await;
    let (runtime, flow) = (runtime(), agent(&model, memory()));
    for _ in 0..15 {
        says(&runtime, &flow, "hi").await;
    }
    assert_eq!(last_heard(&model).len(), 29);

    let model = MockModel::with(|_, number| if number % 2 == 0 { page(number) } else { done() });
    let model = model.await;
    let runtime = Runtime::builder().function(pages(750_000).0).start().unwrap();
    let flow = paging_agent(&model, memory());
    let mut lengths = Vec::new();
    for _ in 0..8 {
        payload(&says(&runtime, &flow, "hi").await);
        lengths.push(last_heard(&model).len().div_ceil(4));
    }
    assert_eq!(lengths, [1, 2, 3, 4, 5, 6, 3, 4]);
}

#[tokio::test]
async fn a_run_that_is_stopped_in_any_round_goes_on_with_the_same_request() {
    let folder = tempfile::tempdir().unwrap();
    let store = TestStore::postgres_or_sqlite(folder.path().join("runs.db"));
    let (function, asked) = pages(900);
    // Each request is first told to wait, and the run is stopped meanwhile.
    let (turned_away, rounds) = (Mutex::new(None), AtomicUsize::new(0));
    let model = MockModel::with(move |request, _| {
        let mut turned_away = turned_away.lock();
        let Some(first) = turned_away.take() else {
            *turned_away = Some(request.clone());
            return ModelReply::Raw(429, vec![("retry-after", "100".into())], String::new());
        };
        match rounds.load(SeqCst) {
            _ if first != *request => ModelReply::error(400, "the request differs"),
            _ if tokens(request) > 2_500 => too_long(Some(2_500)),
            _ if asks_for_a_summary(request) => ModelReply::text(SUMMARY),
            14 => done(),
            _ => {
                let number = rounds.fetch_add(1, SeqCst);
                ModelReply::call("page", json!({ "number": number, "why": "so ".repeat(200) }))
            }
        }
    })
    .await;
    let flow = paging_agent(&model, json!({ "retries": 1 }));

    let mut runtime = runtime_with(&function, &store);
    let options = RunOptions::default().listen(Listen::Outcome);
    let id = runtime.start_with(&flow, input(), options).await.unwrap().detach();
    let mut stopped_at = 0;
    let report = loop {
        let has_ended = async || runtime.report(&id).await.unwrap().status.has_ended();
        let is_waiting = || model.calls() % 2 == 1 && model.calls() > stopped_at;
        eventually(async || is_waiting() || has_ended().await).await;
        if has_ended().await {
            break runtime.report(&id).await.unwrap();
        }
        stopped_at = model.calls();
        runtime.shutdown().await;
        runtime = runtime_with(&function, &store);
        runtime.join_with(&id, Listen::Outcome).await.unwrap().detach();
    };
    payload(&report);
    assert_eq!(*asked.lock(), Vec::from_iter(0..14));
    let steps = runtime.steps(&id).await.unwrap();
    let decisions = steps.iter().filter(|step| step.kind == StepKind::Custom);
    let decisions = String::from_iter(decisions.map(|step| step.output.as_ref().unwrap().get()));
    assert!(decisions.contains("\"clear\"") && decisions.contains(SUMMARY), "{decisions}");
}

#[tokio::test]
async fn a_chain_with_session_memory_leaves_out_old_exchanges_after_an_overflow() {
    let model = talker(done()).await;
    let load = json!({ "mode": "load", "sessionId": "s", "message": "${payload.message}" });
    let flow = workflow(json!({ "nodes": [
        { "nodeId": "load", "type": "SESSION_MEMORY", "config": load },
        { "nodeId": "llm", "type": "LLM_CALL", "config": model.config(json!({ "messages": "payload.history" })) },
        { "nodeId": "save", "type": "SESSION_MEMORY", "config": { "mode": "append" } },
    ] }));
    let runtime = runtime();
    for number in 0..12 {
        payload(&says(&runtime, &flow, &format!("message {number}")).await);
    }
    let heard = last_heard(&model);
    assert_eq!(heard[heard.len() - 3], "user: message 10");
    assert!(heard[0].starts_with("user: message") && heard.len() > 6, "{}", heard.len());
    assert_fails(&says(&runtime, &flow, &"x".repeat(40_000)).await, "maximum context length");
}

#[tokio::test]
async fn a_run_that_overflowed_and_read_back_is_replayed() {
    let (function, asked) = pages(1_000);
    let model = reader_of(6, 3_000, true).await;
    let store = TestStore::postgres_or_memory();
    let runtime = runtime_with(&function, &store);
    let flow = paging_agent(&model, json!({}));
    let report = says(&runtime, &flow, "Read").await;
    assert_eq!(report.output().unwrap()["content"], "FACT 1 is 7");
    let calls = model.calls();
    let text = assert_replays(&runtime, &flow, &report).await;
    assert!(text.contains("description: Gives a page"), "a function's schema is kept");
    assert_eq!((model.calls(), asked.lock().len()), (calls, 6));
}

#[tokio::test]
async fn runs_that_summarise_or_know_the_window_from_earlier_ones_are_replayed() {
    let model = talker(ModelReply::text(SUMMARY)).await;
    let store = TestStore::postgres_or_memory();
    let runtime = runtime_with(&pages(8).0, &store);
    let flow = paging_agent(&model, memory());
    for turn in 0..10 {
        let report = says(&runtime, &flow, &format!("Turn {turn}")).await;
        assert_replays(&runtime, &flow, &report).await;
    }
    assert!(model.requests().iter().any(|request| asks_for_a_summary(&request.body)));
}
