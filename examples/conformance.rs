//! The client that the official MCP conformance suite drives, written on the public API alone.
//!
//! The suite passes its server's URL as the last argument, and names the scenario in
//! `MCP_CONFORMANCE_SCENARIO`. Run it with `scripts/interop conformance`.

use std::env;
use std::error::Error;

use callboard::{Answer, McpListTools, McpTool, McpToolCall, Responder, Runtime, Value, json};

type Outcome<T> = Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> Outcome<()> {
    let url = env::args().skip(1).next_back().ok_or("usage: conformance URL")?;
    let runtime = Runtime::builder().start()?;
    let played = tokio::select! {
        played = play(&runtime, &url) => played,
        failed = accept_every_form(&runtime) => failed,
    };
    runtime.shutdown().await;
    played
}

async fn play(runtime: &Runtime, url: &str) -> Outcome<()> {
    let tools = runtime.spawn(McpListTools::new(url))?.send(json!({})).await?.tools;
    let caller = McpToolCall::new(url, "${payload.name}").arguments("payload.arguments");
    let caller = runtime.spawn(caller)?;
    for call in calls_of(&env::var("MCP_CONFORMANCE_SCENARIO")?, &tools)? {
        println!("{}", caller.send(call).await?.text);
    }
    Ok(())
}

/// Unless a scenario wants something particular, each listed tool is called with no arguments.
fn calls_of(scenario: &str, tools: &[McpTool]) -> Outcome<Vec<Value>> {
    let call = |name: &str, arguments| json!({ "name": name, "arguments": arguments });
    let each = |arguments: Value| tools.iter().map(|t| call(&t.name, arguments.clone())).collect();
    Ok(match scenario {
        "initialize" | "json-schema-ref-no-deref" => Vec::new(),
        "tools_call" => vec![call("add_numbers", json!({ "a": 2, "b": 3 }))],
        "http-invalid-tool-headers" => each(json!({ "region": "north" })),
        "http-custom-headers" => {
            let mut context: Value = env::var("MCP_CONFORMANCE_CONTEXT")?.parse()?;
            serde_json::from_value(context["toolCalls"].take())?
        }
        "json-schema-2020-12-preservation" => {
            let tool = tools.iter().find(|tool| tool.name == "json_schema_2020_12_tool");
            let schema = &tool.ok_or("the tool is not listed")?.input_schema;
            vec![call("json_schema_echo", json!({ "schema": schema }))]
        }
        _ => each(json!({})),
    })
}

/// Plays the person. A field that is left out takes its default, so only switches are set.
async fn accept_every_form(runtime: &Runtime) -> Outcome<()> {
    let mut questions = runtime.subscribe_inputs();
    let person = Responder::new("suite").role("operator");
    loop {
        let question = questions.next().await?;
        let fields = question.context["schema"]["properties"].as_object().into_iter().flatten();
        let open =
            fields.filter(|(_, field)| field["type"] == "boolean" && field["default"].is_null());
        let form = open.map(|(name, _)| (name, true)).collect();
        runtime.answer(&question.id, Answer::new("accept").data(form), &person).await?;
    }
}
