//! The client that the official MCP conformance suite drives, written on the public API alone.
//!
//! The suite passes its server's URL as the last argument, and names the scenario in
//! `MCP_CONFORMANCE_SCENARIO`. Run it with `scripts/interop conformance`.

use std::env;
use std::error::Error;

use callboard::{
    Answer, ClientCredentials, Failure, LoginOptions, McpListTools, McpTool, McpToolCall,
    Responder, Runtime, Value, json,
};

const REDIRECT_URI: &str = "http://127.0.0.1/callback";
/// The suite only compares it, as a client's id.
const CLIENT_METADATA_URL: &str = "https://conformance-test.local/client-metadata.json";
const MOST_LOGINS_FOR_A_CALL: usize = 3;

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
    let scenario = env::var("MCP_CONFORMANCE_SCENARIO")?;
    let context: Value = env::var("MCP_CONFORMANCE_CONTEXT").as_deref().unwrap_or("{}").parse()?;
    let mut lister = McpListTools::new(url);
    let mut caller = McpToolCall::new(url, "${payload.name}").arguments("payload.arguments");
    let mut login = LoginOptions::new(url, REDIRECT_URI);
    match (scenario.as_str(), context["client_id"].as_str().zip(context["client_secret"].as_str()))
    {
        ("auth/client-credentials-basic", Some((id, secret))) => {
            lister = lister.auth(ClientCredentials::new(id, secret.to_owned()));
            caller = caller.auth(ClientCredentials::new(id, secret.to_owned()));
        }
        ("auth/basic-cimd", _) => login = login.client_metadata_url(CLIENT_METADATA_URL),
        (_, Some((id, secret))) => login = login.client_id(id).client_secret(secret.to_owned()),
        (_, None) => {}
    }

    let (lister, caller) = (runtime.spawn(lister)?, runtime.spawn(caller)?);
    let tools = logging_in(runtime, &login, async || lister.send(json!({})).await).await?.tools;
    for call in calls_of(&scenario, &context, &tools)? {
        let reply = logging_in(runtime, &login, async || caller.send(call.clone()).await).await?;
        println!("{}", reply.text);
    }
    Ok(())
}

/// Makes `call`, and plays the person and the browser whenever it needs a login.
async fn logging_in<T>(
    runtime: &Runtime,
    options: &LoginOptions,
    call: impl AsyncFn() -> Result<T, Failure>,
) -> Outcome<T> {
    for _ in 0..MOST_LOGINS_FOR_A_CALL {
        match call().await {
            Err(failure) if failure.needs_login().is_some() => {}
            outcome => return Ok(outcome?),
        }
        let login = runtime.login(options.clone()).await?;
        let browser = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let page = browser.no_proxy().build()?.get(login.url()).send().await?;
        login.finish(page.headers().get("location").ok_or("no redirect")?.to_str()?).await?;
    }
    Ok(call().await?)
}

/// Unless a scenario wants something particular, each listed tool is called with no arguments.
fn calls_of(scenario: &str, context: &Value, tools: &[McpTool]) -> Outcome<Vec<Value>> {
    let call = |name: &str, arguments| json!({ "name": name, "arguments": arguments });
    let each = |arguments: Value| tools.iter().map(|t| call(&t.name, arguments.clone())).collect();
    Ok(match scenario {
        "initialize" | "json-schema-ref-no-deref" => Vec::new(),
        "tools_call" => vec![call("add_numbers", json!({ "a": 2, "b": 3 }))],
        "http-invalid-tool-headers" => each(json!({ "region": "north" })),
        "http-custom-headers" => serde_json::from_value(context["toolCalls"].clone())?,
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
