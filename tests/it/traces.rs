//! Traces, as a collector gets them.

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use callboard::{
    Agent, Collector, Provider, RunOptions, RunStatus, Runtime, TraceContext, Value, Workflow, json,
};
use parking_lot::Mutex;

use crate::server::harness::{OPERATOR, Project, Served, runs_of};
use crate::support::*;

const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
const PARENT: &str = "b7ad6b7169203331";

#[derive(Clone)]
struct Receiver {
    url: String,
    requests: Arc<Mutex<Vec<(HeaderMap, Value)>>>,
    refusals: Arc<Mutex<std::ops::Range<usize>>>,
}

impl Receiver {
    /// It turns the first `refusals` requests away.
    async fn start(refusals: usize) -> Self {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let refusals = Arc::new(Mutex::new(0..refusals));
        let (log, left) = (requests.clone(), refusals.clone());
        let take = async move |headers: HeaderMap, body: String| {
            if left.lock().next().is_some() {
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            log.lock().push((headers, serde_json::from_str(&body).unwrap()));
            StatusCode::OK
        };
        let router = axum::Router::new().route("/v1/traces", axum::routing::post(take));
        Self { url: serve(router).await, requests, refusals }
    }

    fn collector(&self) -> Collector {
        Collector::new(&format!("{}/v1/traces", self.url)).unwrap()
    }

    /// The spans so far, once there are any.
    async fn spans(&self) -> Vec<Value> {
        eventually(async || !self.requests.lock().is_empty()).await;
        let of_request = |(_, body): &(_, Value)| {
            body["resourceSpans"][0]["scopeSpans"][0]["spans"].as_array().unwrap().clone()
        };
        self.requests.lock().iter().flat_map(of_request).collect()
    }
}

fn attribute<'a>(span: &'a Value, key: &str) -> &'a Value {
    let found = span["attributes"].as_array().unwrap().iter().find(|it| it["key"] == key);
    found.and_then(|it| it["value"].as_object()?.values().next()).unwrap_or(&Value::Null)
}

fn named<'a>(spans: &'a [Value], start: &str) -> &'a Value {
    let found = spans.iter().find(|span| span["name"].as_str().unwrap().starts_with(start));
    found.unwrap_or_else(|| panic!("no {start} in {spans:#?}"))
}

fn parent(flags: &str) -> String {
    format!("00-{TRACE}-{PARENT}-{flags}")
}

/// An agent that echoes a private word through a tool, and then says another.
async fn desk(tools: &ToolServer, server: Value) -> Value {
    let call = ModelReply::call("echo", json!({ "text": "private-argument" }));
    let model = MockModel::replying([call, ModelReply::text("private-reply")]).await;
    let shop = merged(json!({ "url": tools.url }), server);
    let config = model.config(json!({ "servers": { "shop": shop } }));
    json!({ "workflowId": "traced", "nodes": [{ "nodeId": "clerk", "type": "AGENT", "config": config }] })
}

fn private_input() -> Value {
    json!({ "message": "private-question", "sessionId": "s" })
}

async fn run_under(runtime: &Runtime, flow: &Workflow, flags: &str) -> RunStatus {
    let options =
        RunOptions::default().trace_parent(TraceContext::parse(&parent(flags), None).unwrap());
    in_time(runtime.start_with(flow, private_input(), options).await.unwrap().finish()).await.status
}

#[tokio::test]
async fn a_run_that_is_killed_and_resumed_is_one_trace_under_the_callers_span() {
    let (receiver, tools) = (Receiver::start(0).await, ToolServer::start().await);
    let project = Project::new().await;
    let flow = desk(&tools, json!({ "requireApproval": "*" })).await;
    std::fs::write(project.folder.path().join("traced.json"), flow.to_string()).unwrap();
    let variables = [
        ("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url.as_str()),
        ("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b"),
        ("OTEL_SERVICE_NAME", "shop"),
    ];
    let serve = async || Served::by(project.serve_command(&[]).envs(variables)).await;

    let mut first = serve().await;
    let start =
        first.request(OPERATOR, &format!("POST {}", runs_of("traced"))).json(&private_input());
    let start = start.header("traceparent", parent("01")).header("tracestate", "vendor=1");
    let waiting = first.send(start).await.expect(200);
    first.child.kill().await.unwrap();
    let second = serve().await;
    second.answer(OPERATOR, &waiting, "approve").await.expect(200);

    let spans = receiver.spans().await;
    assert!(spans.len() == 6 && spans.iter().all(|span| span["traceId"] == TRACE), "{spans:#?}");
    let [run, agent, chat, ask, tool] =
        ["invoke_workflow traced", "invoke_agent clerk", "chat ", "ask clerk", "execute_tool echo"]
            .map(|name| named(&spans, name));
    assert_eq!((&run["parentSpanId"], &agent["parentSpanId"]), (&json!(PARENT), &run["spanId"]));
    assert!([chat, ask, tool].iter().all(|span| span["parentSpanId"] == agent["spanId"]));
    assert_eq!(attribute(chat, "gen_ai.provider.name"), "openai");
    assert_eq!(attribute(chat, "gen_ai.usage.input_tokens"), "10");
    assert_eq!(attribute(run, "gen_ai.conversation.id"), "s");

    let sent = format!("00-{TRACE}-{}-01", tool["spanId"].as_str().unwrap());
    assert_eq!(tools.trace_contexts(), [json!([sent, "vendor=1"])]);
    let (headers, body) = receiver.requests.lock().pop().unwrap();
    assert_eq!(headers["x-key"], "a b");
    assert_eq!(attribute(&body["resourceSpans"][0]["resource"], "service.name"), "shop");
    assert!(!body.to_string().contains("private"), "{body}");
}

#[tokio::test]
async fn content_is_exported_on_request_also_without_a_store_and_after_a_refusal() {
    let (receiver, tools) = (Receiver::start(1).await, ToolServer::start().await);
    let runtime = Runtime::builder().traces(receiver.collector().content(true)).start().unwrap();
    in_time(runtime.run(&workflow(desk(&tools, json!({})).await), private_input())).await.unwrap();
    let spans = receiver.spans().await;
    assert!(named(&spans, "invoke_workflow")["parentSpanId"].is_null());
    let sent = attribute(named(&spans, "chat"), "gen_ai.input.messages").as_str().unwrap();
    let expected =
        json!([{ "role": "user", "parts": [{ "type": "text", "content": "private-question" }] }]);
    assert_eq!(sent, expected.to_string());
    assert_eq!(
        attribute(named(&spans, "execute_tool"), "gen_ai.tool.call.result"),
        "private-argument"
    );
    assert!(json!(spans).to_string().contains("private-reply"));
}

#[tokio::test]
async fn a_trace_that_one_process_could_not_send_is_sent_by_the_next_with_that_collector() {
    let (receiver, other) = (Receiver::start(usize::MAX).await, Receiver::start(0).await);
    let store = TestStore::postgres_or_memory();
    let start = |to: &Receiver| {
        Runtime::builder().store(store.open()).traces(to.collector()).start().unwrap()
    };
    let flow = workflow(json!({ "type": "MAPPER", "config": { "mapping": { "a": "1" } } }));
    let first = start(&receiver);
    run_under(&first, &flow, "01").await;
    in_time(first.shutdown()).await;
    in_time(start(&other).shutdown()).await;
    assert!(other.requests.lock().is_empty());

    *receiver.refusals.lock() = 0..0;
    for _ in 0..2 {
        in_time(start(&receiver).shutdown()).await;
        assert_eq!(receiver.spans().await.len(), 1);
    }
}

#[tokio::test]
async fn a_failure_is_marked_without_its_text_and_an_unsampled_run_is_left_out() {
    let receiver = Receiver::start(0).await;
    let model = MockModel::replying([ModelReply::error(400, "private-error")]).await;
    let flow = workflow(json!({ "type": "LLM_CALL", "config": model.config(json!({})) }));
    let runtime = Runtime::builder().traces(receiver.collector()).start().unwrap();
    for flags in ["00", "01"] {
        assert_eq!(run_under(&runtime, &flow, flags).await, RunStatus::Failure);
    }
    let spans = receiver.spans().await;
    assert_eq!(
        Vec::from_iter(spans.iter().map(|it| attribute(it, "error.type"))),
        ["FAILURE", "FAILED"]
    );
    assert!(spans.iter().all(|span| span["status"] == json!({ "code": 2 })));
}

#[tokio::test]
async fn without_a_collector_the_callers_context_goes_on_as_it_came() {
    let tools = ToolServer::start().await;
    let config = tools.config("echo", json!({ "arguments": { "text": "hi" } }));
    let flow = workflow(json!({ "type": "MCP_TOOL_CALL", "config": config }));
    let runtime = runtime();
    run_under(&runtime, &flow, "01").await;
    in_time(runtime.run(&flow, json!({}))).await.unwrap();
    assert_eq!(tools.trace_contexts(), [json!([parent("01"), null]), json!([null, null])]);
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_neither_runs_nor_a_shutdown() {
    let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let collector = Collector::new(&format!("http://{}", silent.local_addr().unwrap())).unwrap();
    let runtime = Runtime::builder().traces(collector).start().unwrap();
    let flow = workflow(json!({ "type": "MAPPER", "config": { "mapping": { "a": "1" } } }));
    run_under(&runtime, &flow, "01").await;
    let _unanswered = in_time(silent.accept()).await.unwrap();
    for _ in 0..300 {
        assert_eq!(run_under(&runtime, &flow, "01").await, RunStatus::Success);
    }
    in_time(runtime.shutdown()).await;
}

#[tokio::test]
async fn a_sub_agents_spans_are_under_the_agent_that_called_it() {
    let (receiver, tools) = (Receiver::start(0).await, ToolServer::start().await);
    let call = ModelReply::call("shop", json!({ "message": "Help" }));
    let model = MockModel::replying([call, ModelReply::text("Done.")]).await;
    let front = Agent::new(Provider::OpenAi, "m").base_url(&model.url).prompt("Help");
    let front = front.sub_agent("shop", "Sells", &workflow(desk(&tools, json!({})).await));
    let flow = Workflow::builder("outer").node("front", front).build().unwrap();
    let store = TestStore::postgres_or_memory();
    let builder = Runtime::builder().store(store.open());
    let runtime = builder.traces(receiver.collector()).start().unwrap();
    assert_eq!(run_under(&runtime, &flow, "01").await, RunStatus::Success);

    let spans = receiver.spans().await;
    let parent_of = |span: &&Value| spans.iter().find(|it| it["spanId"] == span["parentSpanId"]);
    let upwards = std::iter::successors(Some(named(&spans, "execute_tool echo")), parent_of);
    assert_eq!(
        Vec::from_iter(upwards.skip(1).map(|span| span["name"].as_str().unwrap())),
        [
            "invoke_agent front/shop/clerk",
            "invoke_workflow front/shop",
            "invoke_agent front",
            "invoke_workflow outer"
        ]
    );
}
