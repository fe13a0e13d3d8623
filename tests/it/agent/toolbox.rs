use std::sync::Arc;

use rmcp::model::*;
use rmcp::service::{RequestContext, RoleServer};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};

use super::*;

/// A server with any tools, each of which answers `<label> ran <tool>`.
#[derive(Clone)]
struct Labelled(&'static str, Vec<Tool>);

async fn server(label: &'static str, names: &[&str], schema: Value) -> Value {
    let tool =
        |name| serde_json::from_value(json!({ "name": name, "inputSchema": schema })).unwrap();
    let handler = Labelled(label, names.iter().map(tool).collect());
    let sessions = Arc::new(LocalSessionManager::default());
    let config = StreamableHttpServerConfig::default();
    let service = StreamableHttpService::new(move || Ok(handler.clone()), sessions, config);
    json!({ "url": serve(axum::Router::new().route_service("/mcp", service)).await + "/mcp" })
}

impl rmcp::ServerHandler for Labelled {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.1.clone()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let text = format!("{} ran {}", self.0, call.name);
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }
}

async fn model_that_calls_every_tool() -> MockModel {
    MockModel::with(|request, number| match number {
        0 => {
            let names = offered(request).into_iter().filter(|name| name != "read_result");
            ModelReply::Calls(names.map(|name| (name, json!({}))).collect())
        }
        _ => done(),
    })
    .await
}

#[tokio::test]
async fn dotted_long_and_clashing_names_each_reach_their_own_tool() {
    let long = ["a", "b"].map(|end| "x".repeat(100) + end);
    let names = ["plain", "files.read", "files_read", &long[0], &long[1], "search", "web__search"];
    let any = json!({ "type": "object" });
    let servers = json!({
        "docs.v2": server("docs", &names, any.clone()).await,
        "web": server("web", &["search"], any).await,
    });
    let model = model_that_calls_every_tool().await;
    let answer = payload(&run(&agent(&model, json!({ "servers": servers }))).await);

    let mut on_wire = offered(&model.requests()[0].body);
    assert_eq!(on_wire.pop().unwrap(), "read_result");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
    assert!(
        on_wire.iter().all(|name| name.len() <= 64 && name.chars().all(is_plain)),
        "{on_wire:?}"
    );
    assert_eq!(
        [3, 2, 4, 5].map(|n| &on_wire[n]),
        ["plain", "files_read", "web__search", "web__search_"]
    );
    assert_eq!(last_heard(&model)[1], format!("assistant: {}", on_wire.join(", ")));
    // By the names that they are offered under.
    let mut owners = Vec::from_iter([5, 1, 2, 0, 6, 3, 4].map(|n| ("docs", names[n])));
    owners.insert(5, ("web", "search"));
    let expected = owners.into_iter().map(|(owner, tool)| {
        json!({ "tool": tool, "arguments": {}, "text": format!("{owner} ran {tool}"), "success": true })
    });
    assert_eq!(answer["toolCalls"], Value::from_iter(expected));
}

#[tokio::test]
async fn approval_follows_the_server_when_names_clash() {
    let any = json!({ "type": "object" });
    let careful = merged(
        server("prod", &["drop"], any.clone()).await,
        json!({ "requireApproval": ["drop"] }),
    );
    let servers = json!({ "lab": server("lab", &["drop"], any).await, "prod": careful });
    let model = model_that_calls_every_tool().await;
    let runtime = runtime();
    let (run, waiting) =
        run_to_question(&runtime, &agent(&model, json!({ "servers": servers }))).await;
    runtime.answer(&waiting.inputs[0].id, "reject", &operator()).await.unwrap();
    payload(&in_time(run.finish()).await);
    let heard = last_heard(&model);
    assert_eq!(heard[1..3], ["assistant: lab__drop, prod__drop", "tool: lab ran drop"]);
    assert!(heard[3].contains("rejected"), "{heard:?}");
}

#[tokio::test]
async fn a_schema_is_a_plain_object_for_the_model_and_whole_for_the_check() {
    let by = |key: &str| json!({ "properties": { key: { "type": "string" } }, "required": [key] });
    let schema = json!({ "type": "object", "oneOf": [by("id"), by("name")] });
    let servers = json!({ "people": server("people", &["find"], schema).await });
    let model = model_that_calls_every_tool().await;
    payload(&run(&agent(&model, json!({ "servers": servers }))).await);
    assert_eq!(
        model.requests()[0].body["tools"][0]["function"]["parameters"],
        json!({ "type": "object", "properties": { "id": { "type": "string" }, "name": { "type": "string" } } })
    );
    assert!(last_heard(&model)[2].contains("break the tool's schema"));
}

#[tokio::test]
async fn bound_arguments_are_hidden_keep_their_type_and_beat_the_models() {
    let tools = ToolServer::start().await;
    let both = calls([("refund", json!({ "customer": "bob" })), ("echo", json!({ "text": "x" }))]);
    let model = MockModel::with(move |_, number| [both.clone(), done()][number % 2].clone()).await;
    let bind = json!({ "bind": { "customer": "${start.user}", "order": "${start.order}" } });
    let flow = agent(&model, shop(&tools, bind));
    let runtime = runtime();
    for (user, order) in [("ada", 7), ("${start.order}", 8)] {
        let input = json!({ "message": "Help", "user": user, "order": order });
        payload(&in_time(runtime.run(&flow, input)).await.unwrap());
        let last =
            |tool| tools.calls().into_iter().rfind(|call| call.tool == tool).unwrap().arguments;
        assert_eq!(last("refund"), json!({ "customer": user, "order": order }));
        assert_eq!(last("echo"), json!({ "text": "x" }));
    }
    let schema = &model.requests()[0].body["tools"][2]["function"]["parameters"];
    assert_eq!(*schema, json!({ "type": "object", "properties": {}, "required": [] }));
    assert!(!model.requests()[1].body.to_string().contains("ada"));
}

#[tokio::test]
async fn a_mistake_that_would_weaken_a_rule_fails_before_the_model_is_called() {
    let tools = ToolServer::start().await;
    let model = MockModel::replying([refund()]).await;
    let of_the_agent = merged(shop(&tools, json!({})), json!({ "requireApproval": ["refnud"] }));
    for (options, cause) in [
        (shop(&tools, json!({ "bind": { "custmer": "ada" } })), "bind names 'custmer'"),
        (shop(&tools, json!({ "bind": { "customer": "${start.nobody}" } })), "start.nobody"),
        (shop(&tools, json!({ "requireApproval": ["refnud"] })), "requireApproval names 'refnud'"),
        (of_the_agent, "requireApproval names 'refnud'"),
    ] {
        assert_fails(&run(&agent(&model, options)).await, cause);
    }
    assert_eq!((model.calls(), tools.calls().len()), (0, 0));
}
