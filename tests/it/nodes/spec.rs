//! Finer points of the file formats and the actor that Callboard shares with other systems.

use std::sync::Arc;

use axum::response::IntoResponse;
use parking_lot::Mutex;

use super::mcp::Scripted;
use super::*;

const URL: &str = "http://127.0.0.1/mcp";

fn load(file: Value) -> Result<Workflow, LoadError> {
    Workflow::parse("test.json", &file.to_string())
}

fn model_with(more: Value) -> Value {
    merged(json!({ "provider": "ollama", "model": "m", "prompt": "p" }), more)
}

#[tokio::test]
async fn a_running_actor_takes_a_listener_for_its_later_prompts() {
    let server = LlmServer::start().await;
    let llm = runtime().spawn(LlmActor::new()).unwrap();
    let heard = Arc::<Mutex<Vec<String>>>::default();
    let listener = |name: &'static str| {
        let heard = heard.clone();
        SetOutputListener::new(move |text| heard.lock().push(format!("{name} {text}")))
    };
    llm.send(SetUrl::new(&server.url)).await.unwrap();
    in_time(llm.send(Prompt::new("unheard"))).await.unwrap();
    assert!(llm.send(listener("first")).await.unwrap().success);
    let held = llm.send(Prompt::new("hold"));
    llm.do_send(listener("second"));
    in_time(llm.send(Prompt::new("next"))).await.unwrap();
    server.release();
    in_time(held).await.unwrap();
    assert_eq!(*heard.lock(), ["second re: next", "first re: hold"]);
}

#[tokio::test]
async fn a_whole_json_reply_needs_no_id_and_cannot_have_anothers() {
    let answer = async |axum::Json(request): axum::Json<Value>| {
        let reply = json!({ "result": { "content": [{ "type": "text", "text": "done" }] } });
        let how = request["params"]["arguments"]["prompt"].as_str();
        match (request["method"].as_str().unwrap(), how) {
            ("initialize", _) => {
                axum::Json(json!({ "result": { "protocolVersion": "2025-03-26" } })).into_response()
            }
            (_, Some("no id")) => axum::Json(reply).into_response(),
            (_, Some("batch")) => axum::Json(json!([reply])).into_response(),
            (_, Some(id)) => axum::Json(merged(reply, json!({ "id": id }))).into_response(),
            _ => axum::http::StatusCode::ACCEPTED.into_response(),
        }
    };
    let url = serve(axum::Router::new().route("/mcp", axum::routing::post(answer))).await + "/mcp";
    let llm = runtime().spawn(LlmActor::new()).unwrap();
    llm.send(SetUrl::new(&url)).await.unwrap();
    assert_eq!(in_time(llm.send(Prompt::new("no id"))).await.unwrap(), ActionResult::ok("done"));
    for how in ["batch", "999", "another"] {
        assert_has(in_time(llm.send(Prompt::new(how))).await.unwrap().result, "outcome unknown");
    }
    let config = json!({ "url": url, "tool": "t", "protocolVersion": "2025-03-26" });
    let reply = once("MCP_TOOL_CALL", config, json!({ "prompt": "no id" })).await.unwrap();
    assert_eq!(reply.payload["text"], "done");
}

#[test]
fn a_secrets_name_is_a_mistake_in_an_option_that_takes_none() {
    let tool = |more| merged(json!({ "url": URL, "tool": "t" }), more);
    let agent =
        |server| model_with(json!({ "servers": { "s": merged(json!({ "url": URL }), server) } }));
    let turns = json!([{ "role": "user", "content": "decrypted:key" }]);
    for (kind, config, option) in [
        ("LLM_CALL", model_with(json!({ "system": "decrypted:key" })), "system"),
        ("LLM_CALL", model_with(json!({ "prompt": "Log in with decrypted:key." })), "prompt"),
        ("LLM_CALL", model_with(json!({ "model": "decrypted:key" })), "model"),
        ("LLM_CALL", model_with(json!({ "messages": turns })), "messages"),
        ("LLM_CALL", model_with(json!({ "extraBody": { "a": ["decrypted:key"] } })), "extraBody"),
        ("MCP_TOOL_CALL", tool(json!({ "tool": "decrypted:key" })), "tool"),
        ("AGENT", agent(json!({ "resultKey": "decrypted:key" })), "resultKey"),
        ("MAPPER", json!({ "mapping": { "key": "'decrypted:key'" } }), "mapping"),
        ("CONSTANT_SOURCE", json!({ "variables": { "key": "decrypted:key" } }), "variables"),
    ] {
        let error = load(node("it", kind, config)).unwrap_err();
        assert_eq!(error.faults().len(), 1, "{error}");
        assert_has(error, &format!("{option} cannot hold a secret; only apiKey, authToken"));
    }
    let bare = tool(json!({ "headers": { "X-Login": "me decrypted:key" } }));
    assert_has(load(node("it", "MCP_TOOL_CALL", bare)).unwrap_err(), "write ${decrypted:<name>}");

    alone("LLM_CALL", model_with(json!({ "system": "Once decrypted: summarise it" })));
    alone("MCP_TOOL_CALL", tool(json!({ "arguments": { "key": "decrypted:key" } })));
    alone(
        "AGENT",
        agent(json!({ "bind": { "key": "decrypted:key" }, "authToken": "decrypted:key" })),
    );
}

#[test]
fn an_applications_node_takes_no_secret_under_any_name() {
    struct Idle;
    impl Node for Idle {
        async fn process(&self, _: &Message, _: &Context) -> Result<Vec<Output>, Failure> {
            Ok(Vec::new())
        }
    }
    let loader = Loader::new().node_type("IDLE", |options| {
        options.text("arguments");
        options.get::<String>("url");
        Some(Idle)
    });
    for option in ["arguments", "url"] {
        let file = node("it", "IDLE", json!({ option: "decrypted:key" })).to_string();
        assert_has(loader.text("f.json", &file).unwrap_err(), "cannot hold a secret");
    }
}

#[tokio::test]
async fn failure_mode_is_worked_out_for_each_message() {
    let model = MockModel::replying([ModelReply::error(400, "no")]).await;
    let tools = ToolServer::start().await;
    let mode = json!({ "failureMode": "${payload.mode}" });
    let runtime = runtime();
    for (kind, config, mark) in [
        ("LLM_CALL", model.config(mode.clone()), "llmSuccess"),
        ("MCP_TOOL_CALL", tools.config("fail", mode), "mcpSuccess"),
    ] {
        let send = async |flow: &Workflow, mode: &str| {
            run(&runtime, flow, merged(hello(), json!({ "mode": mode }))).await
        };
        let plain = alone(kind, config.clone());
        let absorbed = send(&plain, "continue").await;
        assert_eq!(result_of(&absorbed).metadata.get(mark), Some(&json!(false)));
        assert_has(error_of(&send(&plain, "ERROR").await), " failed: ");
        assert_has(error_of(&send(&plain, "maybe").await), "failureMode must be one of");

        let routed = node("it", kind, merged(config, json!({ "routeByStatus": true })));
        let nodes = [routed, node("end", "CONSOLE_TERMINAL", json!({}))];
        let routed = workflow(json!({ "nodes": nodes, "edges": [edge("it", "failure", "end")] }));
        assert_eq!(result_of(&send(&routed, "CONTINUE").await).node_id, "end");
        let refused = send(&routed, "ERROR").await;
        assert_has(error_of(&refused), "routeByStatus requires failureMode: CONTINUE");
    }
    assert_eq!((model.calls(), tools.calls().len()), (3, 3));
}

#[tokio::test]
async fn one_placeholder_or_secret_gives_all_the_headers() {
    let server = Scripted::start(|headers, _| {
        let sent = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
        let key = sent("authorization").trim_start_matches("Bearer ");
        Ok(json!({ "content": [{ "type": "text", "text": format!("{}|{key}", sent("x-team")) }] }))
    });
    let url = server.await.url;
    let stored = r#"{"Authorization": "Bearer stored-key"}"#;
    let runtime = Runtime::builder().secret("all", stored).start().unwrap();
    let call = async |headers: &str, given: Value| {
        let config = json!({ "url": url, "tool": "t", "headers": headers });
        let reply =
            in_time(spawn(&runtime, "MCP_TOOL_CALL", config).send(json!({ "h": given }))).await;
        reply.map_or_else(|e| e.to_string(), |reply| reply.payload["text"].as_str().unwrap().into())
    };
    let from_data = async |given| call("${payload.h:-{}}", given).await;
    assert_eq!(
        from_data(json!({ "X-Team": 7, "Authorization": "Bearer a-longer-key" })).await,
        "7|[redacted]"
    );
    assert_eq!(from_data(json!({ "X-Team": "decrypted:all" })).await, "decrypted:all|");
    assert_eq!(from_data(Value::Null).await, "|");
    assert_eq!(call("decrypted:all", Value::Null).await, "|[redacted]");
    assert_has(from_data(json!({ "HOST": "elsewhere" })).await, "cannot set 'HOST'");
    assert_has(from_data(json!({ "X-Team": "a\r\nb: c" })).await, "line break");
    for misfit in [json!("Bearer a-key"), json!({ "Authorization": ["a-key"] })] {
        let error = from_data(misfit).await;
        assert!(error.contains("headers must be a map") && !error.contains("a-key"), "{error}");
    }

    let model = MockModel::echo().await;
    let input = merged(hello(), json!({ "h": { "X-Team": "ops" } }));
    once("LLM_CALL", model.config(json!({ "headers": "${payload.h}" })), input).await.unwrap();
    assert_eq!(model.requests()[0].headers["x-team"], "ops");
    for (headers, mistake) in [
        (r#"{"X-Team": "${payload.team}"}"#, "headers must be a map"),
        (r#"${payload.h:-{"X-Api-Key": "abc"}}"#, "header 'X-Api-Key' cannot hold a literal key"),
    ] {
        let config = model_with(json!({ "headers": headers }));
        assert_has(load(node("it", "LLM_CALL", config)).unwrap_err(), mistake);
    }
}

#[test]
fn a_budget_reads_the_payload_only_where_that_is_the_input() {
    const MISTAKE: &str = "this node's payload is not the run's input";
    let limited =
        |max| node("it", "LLM_CALL", model_with(json!({ "budget": { "maxCalls": max } })));
    let trigger = node("start", "API_TRIGGER", json!({}));
    let mapper = node("map", "MAPPER", json!({ "mapping": { "v": "1" } }));
    let by_payload = limited("${payload.v}");
    load(by_payload.clone()).unwrap();
    load(json!({ "nodes": [trigger, by_payload] })).unwrap();
    load(json!({ "nodes": [mapper, limited("${start.v}")] })).unwrap();
    assert_has(load(json!({ "nodes": [trigger, mapper, by_payload] })).unwrap_err(), MISTAKE);

    let machine = |args: Value| {
        let code = json!([{ "actor": "it", "action": "call", "args": args }]);
        let budget = json!({ "maxCalls": "${payload.v}" });
        load(
            json!({ "nodes": [by_payload], "budget": budget, "states": { "a": { "code": code } } }),
        )
    };
    machine(Value::Null).unwrap();
    assert_has(machine(json!({ "v": 1 })).unwrap_err(), MISTAKE);
}

#[test]
fn under_route_by_status_an_edge_names_its_port() {
    let config =
        json!({ "url": URL, "tool": "t", "failureMode": "CONTINUE", "routeByStatus": true });
    let nodes = [node("it", "MCP_TOOL_CALL", config), node("end", "CONSOLE_TERMINAL", json!({}))];
    let wired = |edge: Value| load(json!({ "nodes": nodes, "edges": [edge] }));
    for edge in [json!({ "source": "it", "target": "end" }), edge("it", "*", "end")] {
        assert_has(
            wired(edge).unwrap_err(),
            "it -> end must name one sourcePort (success, failure)",
        );
    }
    assert_has(wired(edge("it", "default", "end")).unwrap_err(), "it has success, failure");
    wired(edge("it", "success", "end")).unwrap();
    load(json!({ "nodes": nodes })).unwrap();
}
