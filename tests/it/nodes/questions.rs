//! Questions from a model, from an MCP server and from the graph.

use std::sync::Arc;

use rmcp::model::*;
use rmcp::service::{RequestContext, RoleServer};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::from_value;

use super::{
    Answer, Event, InputKind, MockModel, ModelReply, Risk, RunResult, Runtime, Script, ToolServer,
    Value, alone, assert_has, error_of, hello, in_time, json, lifetime, merged, node, once,
    operator, result_of, run, runtime, runtime_with, serve, until_asked, workflow,
};

fn asking(tools: &ToolServer, more: Value) -> Value {
    tools.config("ask_for_input", merged(json!({ "allowAskInput": true }), more))
}

#[tokio::test]
async fn a_models_question_is_served_without_the_server() {
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let flow = alone("MCP_TOOL_CALL", asking(&tools, json!({})));
    let question = json!({ "prompt": "Which\u{1b}?", "options": ["red", "blue"], "risk": "LOW", "audience": ["me"] });
    let (run, asked) = until_asked(&runtime, &flow, question).await;
    assert_eq!(
        (asked.kind, asked.risk, asked.prompt.as_str()),
        (InputKind::Choice, Risk::Medium, "Which?")
    );
    assert_eq!((lifetime(&asked).as_secs(), asked.audience.len()), (3600, 0));
    runtime.answer(&asked.id, "green", &operator()).await.unwrap_err();
    runtime.answer(&asked.id, Answer::new("blue").text("calmer"), &operator()).await.unwrap();
    let report = in_time(run.finish()).await;
    let payload = &result_of(&report).payload;
    assert_eq!(
        [&payload["text"], &payload["structured"]["responder"]],
        ["blue: calmer", "operator:tester"]
    );
    assert_eq!(tools.calls(), []);

    let unserved = once("MCP_TOOL_CALL", tools.config("ask_for_input", json!({})), hello()).await;
    assert_has(unserved.unwrap_err(), "no such tool");
}

#[tokio::test]
async fn the_node_sets_the_risk_floor_the_ttl_the_audience_and_the_route() {
    let tools = ToolServer::start().await;
    let bounds = json!({ "inputRiskFloor": "HIGH", "inputTtlSeconds": 600, "inputAudience": ["ann"], "inputRoute": "desk" });
    let flow = alone("MCP_TOOL_CALL", asking(&tools, bounds));
    assert_has(runtime().prepare(&flow).unwrap_err(), "route 'desk' is not in input.routes");
    let runtime = runtime_with(json!({ "input.routes.desk": [{ "responders": ["role:desk"] }] }));
    let (_run, asked) = until_asked(&runtime, &flow, json!({ "prompt": "Go?" })).await;
    assert_eq!((asked.risk, lifetime(&asked).as_secs()), (Risk::High, 600));
    assert_eq!(json!([asked.audience, asked.route[0].responders]), json!([["ann"], ["role:desk"]]));
}

#[tokio::test]
async fn silence_is_a_tool_error_or_a_failed_node_and_questions_are_counted() {
    let tools = ToolServer::start().await;
    let question = json!({ "prompt": "Go?" });
    let brief = |more| asking(&tools, merged(json!({ "inputTtlSeconds": 0.01 }), more));
    let reply = once("MCP_TOOL_CALL", brief(json!({})), question.clone()).await.unwrap();
    assert_eq!(reply.payload["error"], "Nobody answered within 0.01 s");
    let failing = brief(json!({ "inputOnTimeout": "FAIL", "failureMode": "CONTINUE" }));
    assert_has(
        once("MCP_TOOL_CALL", failing, question.clone()).await.unwrap_err(),
        "Nobody answered",
    );

    for (most, asked) in [(json!(null), 3), (json!(1), 1)] {
        let config = brief(json!({ "inputMaxAsks": most, "failureMode": "CONTINUE" }));
        let nodes = [node("split", "SPLITTER", json!({})), node("it", "MCP_TOOL_CALL", config)];
        let report =
            run(&runtime(), &workflow(json!({ "nodes": nodes })), json!(vec![&question; 5])).await;
        let too_many = format!("The node already asked {asked} questions in this run");
        assert_eq!(
            report.results.iter().filter(|r| r.payload["error"] == too_many).count(),
            5 - asked
        );
    }
}

/// Its one tool asks for a name, and returns the answer.
struct Curious;

impl rmcp::ServerHandler for Curious {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![Tool::new(
            "2025-06-18",
            "Asks",
            JsonObject::new(),
        )]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let schema = json!({ "type": "object", "properties": { "name": { "type": "string" } }, "required": ["name"] });
        let form = json!({ "mode": "form", "message": "Who?", "requestedSchema": schema });
        let answer = match (&*call.name, call.input_responses) {
            (_, Some(answers)) => answers["who"].clone(),
            ("2025-06-18", None) => {
                json!(context.peer.create_elicitation(from_value(form).unwrap()).await.unwrap())
            }
            (_, None) => {
                let asks = json!({ "who": { "method": "elicitation/create", "params": form } });
                return Ok(InputRequiredResult::new(from_value(asks).unwrap(), None).into());
            }
        };
        Ok(CallToolResult::structured(answer).into())
    }
}

#[tokio::test]
async fn a_servers_elicitation_becomes_an_input_request_in_both_eras() {
    let sessions = Arc::new(LocalSessionManager::default());
    let config = StreamableHttpServerConfig::default();
    let service = StreamableHttpService::new(|| Ok(Curious), sessions, config);
    let url = serve(axum::Router::new().route_service("/mcp", service)).await + "/mcp";
    let runtime = runtime();
    let model = MockModel::replying([ModelReply::call("2025-06-18", json!({}))]).await;
    let server = json!({ "url": url, "protocolVersion": "2025-06-18" });
    let strict = json!({ "servers": { "its": server }, "inputRiskFloor": "HIGH" });
    let (_run, asked) = until_asked(&runtime, &alone("AGENT", model.config(strict)), hello()).await;
    assert_eq!(asked.risk, Risk::High, "an agent's options hold for its servers");

    let impatient =
        json!({ "tool": "2025-06-18", "inputTtlSeconds": 0.01, "inputOnTimeout": "FAIL" });
    let machine = workflow(json!({
        "nodes": [node("it", "MCP_TOOL_CALL", merged(server, impatient))],
        "steps": [{ "states": [0, "end"], "actions": [{ "actor": "it", "method": "call" }] }, { "states": [0, 0] }],
    }));
    let mut retrying = runtime.start(&machine, json!({})).await.unwrap();
    while !matches!(in_time(retrying.next()).await.unwrap(), Event::Input { input, .. } if input.kind == InputKind::Approval)
    {
    }

    for version in ["2025-06-18", "2026-07-28"] {
        let flow = alone(
            "MCP_TOOL_CALL",
            json!({ "url": url, "tool": version, "protocolVersion": version }),
        );
        for (answer, expected) in [
            (
                Answer::new("accept").text("Ada"),
                json!({ "action": "accept", "content": { "name": "Ada" } }),
            ),
            (Answer::new("decline"), json!({ "action": "decline" })),
        ] {
            let (run, asked) = until_asked(&runtime, &flow, json!({})).await;
            assert_eq!((asked.kind, asked.risk), (InputKind::Structured, Risk::Medium));
            assert_has(&asked.prompt, "asks: Who?");
            assert_has(
                runtime.answer(&asked.id, "accept", &operator()).await.unwrap_err(),
                "does not fit",
            );
            runtime.answer(&asked.id, answer, &operator()).await.unwrap();
            assert_eq!(result_of(&in_time(run.finish()).await).payload["structured"], expected);
        }
    }
}

fn ask_input(more: Value) -> Value {
    merged(json!({ "prompt": "Say ${payload.message}?" }), more)
}

#[tokio::test]
async fn ask_input_puts_each_kind_of_answer_into_the_metadata() {
    let runtime = runtime();
    let form = json!({ "n": 1 });
    let schema = json!({ "type": "object", "properties": { "n": { "type": "integer" } } });
    for (more, kind, answer) in [
        (json!({}), InputKind::Approval, Answer::new("reject")),
        (json!({ "options": ["a", "b"] }), InputKind::Choice, Answer::new("b")),
        (json!({ "kind": "TEXT" }), InputKind::Text, Answer::new("free").text("free")),
        (
            json!({ "responseSchema": schema }),
            InputKind::Structured,
            Answer::new("accept").data(form),
        ),
    ] {
        let labelled =
            merged(more, json!({ "name": "check", "context": { "about": "${payload.message}" } }));
        let flow = alone("ASK_INPUT", ask_input(labelled));
        let (run, asked) = until_asked(&runtime, &flow, hello()).await;
        assert_eq!(
            (asked.kind, asked.risk, asked.prompt.as_str()),
            (kind, Risk::Medium, "Say hello?")
        );
        assert_eq!([&asked.context["name"], &asked.context["about"]], ["check", "hello"]);
        runtime.answer(&asked.id, answer.clone(), &operator()).await.unwrap();
        let report = in_time(run.finish()).await;
        let RunResult { payload, metadata, .. } = result_of(&report);
        let mut expected = json!({
            "input.requestId": asked.id, "input.responder": "operator:tester",
            "input.decision": answer.decision, "input.text": answer.text, "input.data": answer.data,
        });
        if answer.decision == "reject" {
            expected["rejectedAt"] = "it".into();
            expected["input.rejected"] = true.into();
        }
        assert_eq!((&**payload, &**metadata), (&hello(), &expected));
    }
}

#[tokio::test]
async fn ask_input_fails_goes_on_or_takes_the_default_when_nobody_answers() {
    let brief = |more| ask_input(merged(json!({ "ttlSeconds": 0.01 }), more));
    let failed = run(&runtime(), &alone("ASK_INPUT", brief(json!({}))), hello()).await;
    assert_has(error_of(&failed), "Nobody answered within 0.01 s");
    for (more, decision) in [
        (json!({ "onTimeout": "CONTINUE" }), json!(null)),
        (json!({ "onTimeout": "USE_DEFAULT", "defaultDecision": "reject" }), json!("reject")),
    ] {
        assert_eq!(
            once("ASK_INPUT", brief(more), hello()).await.unwrap().metadata["input.decision"],
            decision
        );
    }
}

#[tokio::test]
async fn a_reject_that_no_branch_reads_stops_the_tool_behind_it() {
    let runtime = runtime();
    let tools = ToolServer::start().await;
    for (text, decision, calls) in
        [("paid", "reject", 0), ("paid", "approve", 1), ("${metadata.input.decision}", "reject", 1)]
    {
        let tool = tools.config("echo", json!({ "arguments": { "text": text } }));
        let ask = node("ask", "ASK_INPUT", json!({ "prompt": "Pay?" }));
        let nodes = [ask, node("pay", "MCP_TOOL_CALL", tool)];
        let flow = workflow(json!({ "description": "Mind input.decision", "nodes": nodes }));
        let (run, question) = until_asked(&runtime, &flow, hello()).await;
        runtime.answer(&question.id, decision, &operator()).await.unwrap();
        let error = in_time(run.finish()).await.error.unwrap_or_default();
        assert_eq!(
            (tools.calls().len(), error.contains("after a reject")),
            (calls, decision == "reject")
        );
    }
}

#[tokio::test]
async fn an_unread_reject_holds_past_an_aggregate_another_question_and_a_default() {
    let tools = ToolServer::start().await;
    let ask = |id, more| node(id, "ASK_INPUT", merged(json!({ "prompt": "Pay?" }), more));
    let pay = node("pay", "MCP_TOOL_CALL", tools.config("echo", json!({ "arguments": {} })));
    let split = node("split", "SPLITTER", json!({}));
    let gather = node("all", "AGGREGATE", json!({}));
    let error_with = async |runtime: Runtime, nodes: Value| {
        let flow = workflow(json!({ "nodes": nodes }));
        run(&runtime, &flow, json!([1, 2])).await.error.unwrap_or_default()
    };
    let answering = || {
        let script = Script::from_json(json!({ "answers": ["reject", "approve"] })).unwrap();
        Runtime::builder().script(script).start().unwrap()
    };
    let first = ask("first", json!({}));
    let second = ask("second", json!({}));
    let capitals = ask("ask", json!({ "kind": "APPROVAL", "options": ["Approve", "Reject"] }));
    assert_has(error_with(answering(), json!([capitals, pay])).await, "after a reject");
    assert_has(error_with(answering(), json!([split, first, gather, pay])).await, "after a reject");
    assert_has(error_with(answering(), json!([first, second, pay])).await, "after a reject");
    for (default, error) in
        [("REJECT", "after a reject"), ("${payload[0]}", "defaultDecision: '1' is not")]
    {
        let silence =
            json!({ "ttlSeconds": 0.01, "onTimeout": "USE_DEFAULT", "defaultDecision": default });
        assert_has(error_with(runtime(), json!([ask("ask", silence), pay])).await, error);
    }
    let declining = Script::from_json(json!({ "answers": ["decline"] })).unwrap();
    let declining = Runtime::builder().script(declining).start().unwrap();
    let form = ask("form", json!({ "responseSchema": { "type": "object" } }));
    assert_has(error_with(declining, json!([form, pay])).await, "after a reject");
    assert_eq!(tools.calls().len(), 0);

    let cases = json!({ "metadata['input.decision'] == 'reject'": "tell" });
    let branch = node("branch", "BRANCH", json!({ "mode": "EXPRESSION", "cases": cases }));
    assert_eq!(error_with(answering(), json!([first, branch, pay])).await, "");
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn a_form_holds_an_answer_to_its_formats() {
    let schema = json!({ "properties": { "day": { "type": "string", "format": "date" } } });
    let ask = node("ask", "ASK_INPUT", json!({ "prompt": "When?", "responseSchema": schema }));
    let runtime = runtime();
    let flow = workflow(ask);
    let (_run, question) = until_asked(&runtime, &flow, hello()).await;
    for (day, fits) in [("next tuesday", false), ("2027-01-05", true)] {
        let answered =
            runtime.answer(&question.id, Answer::new("accept").text(day), &operator()).await;
        assert_eq!(answered.is_ok(), fits, "{day}");
    }
}
