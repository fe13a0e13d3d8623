//! Logins and client credentials, through the library.

use callboard::{
    Agent, ClientCredentials, FailureKind, LoginOptions, McpListTools, McpToolCall, NodeSpec,
    ProtocolVersion, Provider, RunReport, RunStatus, Runtime, RuntimeBuilder, Settings, Store,
    Value, Workflow, json,
};
use futures_util::future::join_all;

use crate::support::*;

fn on(store: &Store) -> RuntimeBuilder {
    Runtime::builder().store(store.clone()).secret("login.key", "k".repeat(32))
}

fn echo(server: &OAuthServer) -> McpToolCall {
    McpToolCall::new(&server.url, "echo").protocol_version(ProtocolVersion::V2025_11_25)
}

fn hello() -> Value {
    json!({ "text": "hello" })
}

async fn settle(runtime: &Runtime, flow: &Workflow, input: Value) -> RunReport {
    let mut run = runtime.start(flow, input).await.unwrap();
    let report = in_time(run.settle()).await;
    run.detach();
    report
}

async fn go_on(runtime: &Runtime, run: &str) -> RunReport {
    in_time(runtime.join(run).await.unwrap().finish()).await
}

#[tokio::test]
async fn two_processes_share_each_refresh_and_keep_their_sessions() {
    let (server, store) = (OAuthServer::start().await, TestStore::postgres_or_memory());
    let runtimes = [(); 2].map(|()| on(&store.open()).start().unwrap());
    assert_eq!(server.log_in(&runtimes[0]).await.scopes, ["read"]);
    let nodes = runtimes.each_ref().map(|runtime| runtime.spawn(echo(&server)).unwrap());
    for _ in 0..4 {
        let calls = nodes.iter().cycle().take(16).map(|node| node.send(hello()));
        for reply in in_time(join_all(calls)).await {
            assert_eq!(reply.unwrap().text, "hello");
        }
        server.expire_tokens();
    }
    assert_eq!(server.tools.calls().len(), 64);
    assert_eq!(server.authority().sessions.len(), 2);
    assert_eq!(server.authority().grants[1..], ["refresh_token"; 3]);
}

#[tokio::test]
async fn a_login_outlives_an_outage_and_a_call_that_is_given_up_during_a_refresh() {
    let (server, runtime) = (OAuthServer::start().await, runtime());
    server.log_in(&runtime).await;
    let node = runtime.spawn(echo(&server)).unwrap();
    node.send(hello()).await.unwrap();
    server.expire_tokens();
    server.authority().is_down = true;
    let failure = node.send(hello()).await.unwrap_err();
    assert_eq!((failure.kind(), failure.needs_login()), (FailureKind::Transient, None));

    server.authority().is_down = false;
    server.holds_tokens.send_replace(true);
    let lister = runtime.spawn(McpListTools::new(&server.url)).unwrap();
    tokio::select! {
        listed = lister.send(json!({})) => panic!("{listed:?}"),
        () = eventually(async || server.authority().grants.len() == 2) => {}
    }
    in_time(runtime.idle()).await;
    server.holds_tokens.send_replace(false);
    assert_eq!(in_time(node.send(hello())).await.unwrap().text, "hello");
    assert_eq!(server.authority().grants.len(), 2);
}

#[tokio::test]
async fn a_token_that_a_server_repeats_is_masked() {
    let (server, runtime) = (OAuthServer::start().await, runtime());
    server.log_in(&runtime).await;
    let node = runtime.spawn(echo(&server)).unwrap();
    let reply = node.send(json!({ "text": "it is planted-access-1." })).await.unwrap();
    assert_eq!(reply.text, "it is [redacted]");
    server.revoke();
    let failure = in_time(node.send(hello())).await.unwrap_err();
    assert_eq!(failure.needs_login(), Some(server.url.as_str()));
    assert!(failure.cause().contains("invalid_grant: [redacted]"), "{failure}");
}

#[tokio::test]
async fn a_key_that_is_refused_is_no_reason_to_log_in() {
    let (server, runtime) = (OAuthServer::start().await, runtime());
    let with_key = runtime.spawn(echo(&server).secret_header("x-api-key", "a-wrong-key")).unwrap();
    let without_login = with_key.send(hello()).await.unwrap_err();
    server.log_in(&runtime).await;
    let with_token = runtime.spawn(echo(&server).auth_token("a-wrong-token")).unwrap();
    for failure in [without_login, with_token.send(hello()).await.unwrap_err()] {
        assert!(failure.needs_login().is_none() && failure.cause().contains("401"), "{failure}");
    }
}

#[tokio::test]
async fn an_agent_waits_for_a_first_login_and_then_for_a_wider_one() {
    let (server, store) = (OAuthServer::start().await, TestStore::postgres_or_memory());
    let authority = server.clone();
    let model = MockModel::with(move |request, _| {
        authority.authority().needed_scope = Some("write");
        match request["messages"].as_array().unwrap().last().unwrap()["role"] == "tool" {
            true => ModelReply::text("Done."),
            false => ModelReply::call("echo", hello()),
        }
    })
    .await;
    let config = model.config(json!({ "servers": { "crm": { "url": server.url } } }));
    let flow = workflow(json!({ "type": "AGENT", "config": config }));
    let runtime = on(&store.open()).start().unwrap();
    let waiting = settle(&runtime, &flow, json!({ "message": "Hi" })).await;
    assert!(waiting.inputs[0].prompt.ends_with(&format!("callboard login {}", server.url)));
    assert_eq!(server.log_in(&runtime).await.runs, [waiting.run_id.as_str()]);

    let asks_for_more = |prompt: &str| prompt.contains("lacks the scope write");
    eventually(async || runtime.inputs().await.unwrap().iter().any(|it| asks_for_more(&it.prompt)))
        .await;
    assert_eq!(server.log_in(&runtime).await.scopes, ["read", "write"]);
    let report = go_on(&runtime, &waiting.run_id).await;
    assert_eq!((report.status, report.usage.calls), (RunStatus::Success, 3), "{report:?}");
    assert_eq!(server.tools.calls().len(), 1);
}

#[tokio::test]
async fn a_sub_agents_wait_for_a_login_is_its_parents() {
    let (server, store) = (OAuthServer::start().await, TestStore::postgres_or_memory());
    let calling = |tool, arguments| [ModelReply::call(tool, arguments), ModelReply::text("Done.")];
    let clerk = MockModel::replying(calling("echo", hello())).await;
    let config = clerk.config(json!({ "servers": { "crm": { "url": server.url } } }));
    let child = workflow(json!({ "type": "AGENT", "config": config }));
    let model = MockModel::replying(calling("clerk", json!({ "message": "Hi" }))).await;
    let front = Agent::new(Provider::OpenAi, "m").base_url(&model.url).prompt("Hi");
    let front = front.sub_agent("clerk", "Echoes", &child);
    let flow = Workflow::builder("desk").node("front", front).build().unwrap();
    let runtime = on(&store.open()).start().unwrap();

    let waiting = settle(&runtime, &flow, json!({})).await;
    assert_eq!(waiting.inputs[0].node_id, "front/clerk/agent", "{waiting:?}");
    assert_eq!(server.log_in(&runtime).await.runs, [waiting.run_id.as_str()]);
    assert_eq!(go_on(&runtime, &waiting.run_id).await.status, RunStatus::Success);
    assert_eq!((model.calls(), clerk.calls(), server.tools.calls().len()), (2, 2, 1));
}

#[tokio::test]
async fn a_person_may_have_the_call_tried_again_or_let_it_fail() {
    let (server, store) = (OAuthServer::start().await, TestStore::postgres_or_memory());
    let runtime = on(&store.open()).start().unwrap();
    let node = NodeSpec::from(echo(&server).require_approval(["*"]));
    let flow = Workflow::builder("flow").node("call", node).build().unwrap();
    let mut report = settle(&runtime, &flow, hello()).await;
    for decision in ["approve", "retry", "fail"] {
        assert_eq!(report.status, RunStatus::Waiting, "before {decision}: {report:?}");
        let run = runtime.answer(&report.inputs[0].id, decision, &operator()).await.unwrap();
        report = in_time(run.unwrap().settle()).await;
    }
    assert!(report.error.unwrap().contains("needs a login"));
    assert_eq!((report.status, report.unknown_calls), (RunStatus::Failure, Vec::new()));
}

#[tokio::test]
async fn an_llm_actor_uses_the_login_and_its_machine_waits_for_one() {
    let (server, store) = (OAuthServer::start().await, TestStore::postgres_or_memory());
    let runtime = on(&store.open()).start().unwrap();
    let code = json!([
        { "action": "setUrl", "args": [server.url] },
        { "action": "setTool", "args": ["echo", "text"] },
        { "action": "prompt", "args": ["hello"] },
    ]);
    let machine = workflow(json!({ "states": { "ask": { "code": code } } }));
    let waiting = settle(&runtime, &machine, json!({})).await;
    assert_eq!(waiting.status, RunStatus::Waiting, "{waiting:?}");
    server.log_in(&runtime).await;
    let report = go_on(&runtime, &waiting.run_id).await;
    assert_eq!((report.status, report.usage.calls), (RunStatus::Success, 1), "{report:?}");
    assert_eq!(server.tools.calls()[0].arguments, hello());
}

#[tokio::test]
async fn client_credentials_need_no_person() {
    let (server, runtime) = (OAuthServer::start().await, runtime());
    let client = |secret: &'static str| ClientCredentials::new("robot", secret).scopes(["jobs"]);
    let call = async |client: ClientCredentials| {
        runtime.spawn(echo(&server).auth(client)).unwrap().send(hello()).await
    };
    let pinned = client("planted-secret").issuer(server.issuer());
    assert!(!format!("{:?}", echo(&server).auth(pinned.clone())).contains("planted"));
    for _ in 0..2 {
        server.expire_tokens();
        for _ in 0..2 {
            assert_eq!(call(pinned.clone()).await.unwrap().text, "hello");
        }
    }
    assert_eq!(server.authority().grants, ["client_credentials"; 2]);
    assert_eq!(server.authority().sessions.len(), 1);

    let elsewhere = call(client("planted-secret").issuer(&server.url)).await.unwrap_err();
    assert!(elsewhere.cause().contains("authorization server should be"), "{elsewhere}");
    assert_eq!(server.authority().grants.len(), 2);
    let wrong = call(client("a-wrong-secret")).await.unwrap_err();
    assert!(wrong.needs_login().is_none() && wrong.cause().contains("invalid_grant"), "{wrong}");
}

#[test]
fn mistakes_in_auth_are_found_at_load() {
    let good = json!({ "clientId": "robot", "clientSecret": "decrypted:crm" });
    let auth = |more| json!({ "auth": merged(good.clone(), more) });
    for (options, fault) in [
        (auth(json!({ "clientSecret": "literal" })), "clientSecret must be decrypted:"),
        (auth(json!({ "clientSecret": null })), "auth.clientSecret is mandatory"),
        (auth(json!({ "clientId": "${payload.id}" })), "cannot use message data"),
        (auth(json!({ "scope": ["a"] })), "unknown option 'auth.scope'"),
        (json!({ "auth": good, "authToken": "decrypted:crm" }), "cannot be used with authToken"),
        (json!({ "auth": good, "url": null, "command": "sh" }), "auth cannot be used with command"),
    ] {
        let config = merged(json!({ "url": "http://127.0.0.1/mcp" }), options);
        let text = json!({ "type": "MCP_LIST_TOOLS", "config": config }).to_string();
        let error = Workflow::parse("flow.json", &text).err().unwrap().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[tokio::test]
async fn the_egress_rules_hold_for_the_authorization_server() {
    let server = OAuthServer::start().await;
    let own_host = server.url.trim_start_matches("http://").trim_end_matches("/mcp");
    let mut settings = Settings::default();
    settings.set_text(&format!("egress.allowed-hosts=['{own_host}']")).unwrap();
    let runtime = Runtime::builder().settings(settings).start().unwrap();
    let options = LoginOptions::new(&server.url, "http://127.0.0.1/callback");
    let error = runtime.login(options).await.unwrap_err().to_string();
    assert!(error.contains("is not in egress.allowed-hosts"), "{error}");
}

#[tokio::test]
async fn a_login_is_of_no_use_without_its_key() {
    let (server, test_store) = (OAuthServer::start().await, TestStore::postgres_or_memory());
    let store = test_store.open();
    server.log_in(&on(&store).start().unwrap()).await;
    let with_key = |key: &str| {
        Runtime::builder().store(store.clone()).secret("login.key", key).start().unwrap()
    };
    let other = with_key(&"x".repeat(32));
    let failure = other.spawn(echo(&server)).unwrap().send(hello()).await.unwrap_err();
    assert!(failure.cause().contains("stored under another key"), "{failure}");
    let options = LoginOptions::new(&server.url, "http://127.0.0.1/callback");
    let error = with_key("short").login(options).await.unwrap_err().to_string();
    assert!(error.contains("CALLBOARD_SECRET_LOGIN_KEY must be set"), "{error}");
}
