//! `LlmActor`, against a server that shows what is on the wire, and against rmcp.

use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Addr};
use callboard::{
    Action, ActionResult, GetStatus, ListTools, LlmActor, Prompt, Reset, Runtime, SetToken, SetUrl,
    Settings, Value, json,
};
use parking_lot::Mutex;

use crate::support::*;

async fn pointed_at(server: &LlmServer, runtime: &Runtime, actor: LlmActor) -> Addr<LlmActor> {
    let llm = runtime.spawn(actor).unwrap();
    assert!(in_time(llm.send(SetUrl::new(&server.url))).await.unwrap().success);
    llm
}

async fn act(llm: &Addr<LlmActor>, name: &str, arguments: &str) -> ActionResult {
    in_time(llm.send(Action::new(name, arguments))).await.unwrap()
}

fn listening() -> (LlmActor, Arc<Mutex<Vec<String>>>) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let notes = heard.clone();
    (LlmActor::new().on_output(move |text| notes.lock().push(text.to_owned())), heard)
}

#[tokio::test]
async fn the_first_prompt_makes_the_handshake_and_later_ones_keep_its_session() {
    let server = LlmServer::start().await;
    let llm = runtime().spawn(LlmActor::new()).unwrap();
    let set = act(&llm, "setUrl", &server.url).await;
    assert_eq!(set, ActionResult::ok(format!("URL set to {}/mcp", server.url)));
    assert!(server.all().is_empty());

    assert_eq!(act(&llm, "prompt", "one").await, ActionResult::ok("re: one"));
    assert_eq!(act(&llm, "status", "ignored").await, ActionResult::ok("busy=false"));
    let tools: Value = act(&llm, "listTools", "").await.result.parse().unwrap();
    assert_eq!(tools["tools"][1]["name"], "getStatus");

    let seen = server.all();
    let wire = Vec::from_iter(seen.iter().map(|s| (&*s.method, s.header("mcp-session-id"))));
    let calls = [("tools/call", "s1"), ("tools/call", "s1"), ("tools/list", "s1")];
    assert_eq!(wire[..2], [("initialize", ""), ("notifications/initialized", "s1")]);
    assert_eq!(wire[2..], calls);
    for request in &seen {
        assert_eq!(request.header("content-type"), "application/json");
        assert_eq!(request.header("accept"), "application/json, text/event-stream");
    }
    assert_eq!(seen[0].params["protocolVersion"], "2025-03-26");
    assert_eq!(seen[0].params["capabilities"], json!({}));
    assert_eq!(seen[0].params["clientInfo"]["version"], "1.0.0");
    assert_eq!(seen[2].params["name"], "sendPrompt");
    assert_eq!(seen[2].params["arguments"], json!({ "prompt": "one", "model": "" }));
}

#[tokio::test]
async fn arguments_come_quoted_in_a_list_or_bare() {
    let server = LlmServer::start().await;
    let llm = runtime().spawn(LlmActor::new()).unwrap();
    for url in [json!(server.url).to_string(), json!([server.url]).to_string(), server.url.clone()]
    {
        assert!(act(&llm, "setUrl", &url).await.success);
        assert_eq!(act(&llm, "prompt", r#"["a\nb"]"#).await.result, "re: a\nb");
    }
    assert_eq!(act(&llm, "prompt", r#""To be" or not"#).await.result, r#"re: "To be" or not"#);
    assert_eq!(in_time(llm.send(Prompt::new(r#""x""#))).await.unwrap().result, r#"re: "x""#);
    assert_eq!(server.headers("mcp-session-id"), ["s1", "s2", "s3", "s3", "s3"]);
}

#[tokio::test]
async fn every_failure_is_a_result_and_the_actor_goes_on() {
    let server = LlmServer::start().await;
    let llm = pointed_at(&server, &runtime(), LlmActor::new()).await;
    for (name, argument, cause) in [
        ("setUrl", r#"[" "]"#, "URL is required"),
        ("setUrl", "localhost:1", "it must start with http:// or https://"),
        ("prompt", "[]", "Prompt text is required"),
        ("promt", "", "Unknown action: promt (did you mean 'prompt'?)"),
        ("setTool", "", "setTool takes a tool's name"),
        ("prompt", "isError", "MCP call failed: it broke"),
        ("prompt", "rpcError", "MCP call failed: no model (JSON-RPC error -32602)"),
        ("prompt", "status500", "HTTP 500: down"),
    ] {
        let ActionResult { success, result } = act(&llm, name, argument).await;
        assert!(!success && result.contains(cause), "{name} {argument}: {result}");
    }
    assert_eq!(act(&llm, "prompt", "blocks").await, ActionResult::ok("a\né"));
    assert_eq!(server.prompts().len(), 4);

    let deaf = pointed_at(&server, &runtime(), LlmActor::new().on_output(|_| panic!("ow"))).await;
    assert_eq!(act(&deaf, "prompt", "hi").await, ActionResult::failed("the listener panicked: ow"));
    let hasty = LlmActor::new().timeout(Duration::from_millis(50));
    let late = act(&pointed_at(&server, &runtime(), hasty).await, "prompt", "hold").await;
    assert!(!late.success && late.result.contains("timed out after 50ms"), "{late:?}");
}

#[tokio::test]
async fn the_listener_hears_progress_during_the_call_and_nothing_twice() {
    let server = LlmServer::start().await;
    let (actor, heard) = listening();
    let llm = pointed_at(&server, &runtime(), actor).await;
    let call = tokio::spawn(llm.send(Prompt::new("stream")));
    eventually(async || *heard.lock() == ["Hel"]).await;
    assert!(!call.is_finished());
    server.release();
    assert_eq!(in_time(call).await.unwrap().unwrap().result, "Hello!");
    in_time(llm.send(GetStatus)).await.unwrap();
    act(&llm, "prompt", "plain").await;
    assert_eq!(*heard.lock(), ["Hel", "lo", "!", "re: plain"]);
}

#[tokio::test]
async fn a_reply_from_before_set_url_does_not_bring_its_session_back() {
    let server = LlmServer::start().await;
    let llm = pointed_at(&server, &runtime(), LlmActor::new()).await;
    let old = tokio::spawn(llm.send(Prompt::new("hold")));
    eventually(async || server.prompts().len() == 1).await;
    act(&llm, "setUrl", &server.url).await;
    server.release();
    assert_eq!(in_time(old).await.unwrap().unwrap().result, "re: hold");
    act(&llm, "prompt", "new").await;
    assert_eq!(server.headers("mcp-session-id"), ["s1", "s2"]);
    eventually(async || server.seen("DELETE").len() == 1).await;
    assert_eq!(server.seen("DELETE")[0].header("mcp-session-id"), "s1");
}

#[tokio::test]
async fn actors_share_no_session_and_reset_and_shutdown_end_theirs() {
    let server = LlmServer::start().await;
    let runtime = runtime();
    let one = pointed_at(&server, &runtime, LlmActor::new()).await;
    let other = pointed_at(&server, &runtime, LlmActor::new()).await;
    act(&one, "prompt", "a").await;
    act(&other, "prompt", "b").await;
    one.do_send(Reset);
    act(&one, "prompt", "c").await;
    act(&other, "prompt", "d").await;
    runtime.reset().await.unwrap();
    let cut_off = tokio::spawn(other.send(Prompt::new("hold")));
    eventually(async || server.prompts().len() == 5).await;
    assert_eq!(server.headers("mcp-session-id"), ["s1", "s2", "s3", "s2", "s4"]);

    in_time(runtime.shutdown()).await;
    let shut_down = ActionResult::failed("the runtime has shut down");
    assert_eq!(in_time(cut_off).await.unwrap().unwrap(), shut_down);
    assert_eq!(act(&one, "prompt", "e").await, shut_down);
    eventually(async || server.seen("DELETE").len() == 4).await;
}

#[tokio::test]
async fn a_token_is_a_reference_stays_hidden_and_stays_with_its_origin() {
    let server = LlmServer::start().await;
    let elsewhere = LlmServer::start().await;
    let runtime = Runtime::builder().secret("llm.key", "s3cret-key").start().unwrap();
    let llm = pointed_at(&server, &runtime, LlmActor::new()).await;
    let literal = act(&llm, "setToken", "s3cret-key").await;
    assert!(!literal.success && !literal.result.contains("s3cret"));
    act(&llm, "setToken", "decrypted:absent").await;
    assert!(act(&llm, "prompt", "a").await.result.contains("Secret not found for key: absent"));

    act(&llm, "setToken", "decrypted:llm.key").await;
    act(&llm, "setUrl", &format!("{}/mcp", server.url)).await;
    assert_eq!(act(&llm, "prompt", "token").await.result, "Bearer [redacted]");
    assert_eq!(server.headers("authorization"), ["Bearer s3cret-key"]);
    act(&llm, "setUrl", &elsewhere.url).await;
    act(&llm, "prompt", "b").await;
    llm.do_send(SetToken::new("given-key"));
    act(&llm, "prompt", "c").await;
    assert_eq!(elsewhere.headers("authorization"), ["", "Bearer given-key"]);
}

#[tokio::test]
async fn the_runtimes_guards_apply() {
    let server = LlmServer::start().await;
    let mut settings = Settings::default();
    settings.set("egress.allowed-hosts", json!(["models.test"])).unwrap();
    let runtime = Runtime::builder().settings(settings).start().unwrap();
    let refused = act(&pointed_at(&server, &runtime, LlmActor::new()).await, "prompt", "a").await;
    assert!(refused.result.contains("egress.allowed-hosts"), "{refused:?}");
    assert!(server.all().is_empty());
}

#[tokio::test]
async fn a_caller_that_gives_up_cancels_its_call_and_frees_its_place() {
    let server = LlmServer::start().await;
    let llm = pointed_at(&server, &runtime(), LlmActor::new().concurrency(1)).await;
    let held = llm.send(Prompt::new("hold"));
    let next = llm.send(Prompt::new("next"));
    eventually(async || !server.prompts().is_empty()).await;
    act(&llm, "setTool", "sendPrompt").await;
    assert_eq!(server.prompts(), ["hold"]);
    drop(held);
    assert_eq!(in_time(next).await.unwrap().result, "re: next");
    eventually(async || server.seen("notifications/cancelled").len() == 1).await;
}

#[test]
fn started_in_an_actix_system_it_handles_all_it_was_sent_in_order() {
    actix_rt::System::new().block_on(async {
        let servers = [LlmServer::start().await, LlmServer::start().await];
        let (actor, heard) = listening();
        let llm = actor.concurrency(1).start();
        for (half, server) in servers.iter().enumerate() {
            llm.do_send(SetUrl::new(&server.url));
            (0..300).for_each(|n| llm.do_send(Prompt::new((half * 300 + n).to_string())));
        }
        drop(llm);
        eventually(async || servers.iter().all(|server| server.seen("DELETE").len() == 1)).await;
        assert_eq!(*heard.lock(), Vec::from_iter((0..600).map(|n| format!("re: {n}"))));
        assert_eq!(servers.map(|server| server.prompts().len()), [300, 300]);
    });
}

#[tokio::test]
async fn another_tool_of_an_rmcp_server_can_take_the_prompts() {
    let tools = ToolServer::start().await;
    let llm = runtime().spawn(LlmActor::new().tool("fail", "why")).unwrap();
    llm.do_send(SetUrl::new(&tools.url));
    assert_eq!(act(&llm, "prompt", "a").await, ActionResult::failed("MCP call failed: it broke"));
    act(&llm, "setTool", r#"["echo", "text"]"#).await;
    assert_eq!(act(&llm, "prompt", "b").await, ActionResult::ok("b"));
    assert_eq!(tools.calls()[1].arguments, json!({ "text": "b" }));
    assert!(in_time(llm.send(ListTools)).await.unwrap().result.contains("The refund tool"));
}
