//! Machines that drive an `LlmActor`.

use callboard::{Event, RunStatus, Runtime, Script, Settings, json};

use super::*;

const ASK: &str = r#"
states:
  ask-llm:
    code:
      - action: setUrl
        args: ["URL"]
      - action: prompt
        args: ["PROMPT"]
"#;

fn asking(url: &str, prompt: &str) -> String {
    ASK.replace("URL", url).replace("PROMPT", prompt)
}

#[tokio::test]
async fn the_states_form_streams_progress_before_its_call_ends() {
    let server = LlmServer::start().await;
    let runtime = runtime();
    let prompt = "Please write a script to check this server's status";
    let (report, heard) = play(&runtime, &asking(&server.url, prompt), json!({})).await;
    assert_eq!((result(&report), report.usage.calls), (&json!(format!("re: {prompt}")), 1));
    assert_eq!(heard.text, format!("re: {prompt}"));

    let flow = load(&runtime, &asking(&server.url, "stream"));
    let mut run = runtime.start(&flow, json!({})).await.unwrap();
    let first = in_time(run.next()).await.unwrap();
    assert!(matches!(first, Event::Text { text, .. } if text == "Hel"));
    server.release();
    let mut heard = Heard::default();
    assert_eq!(result(&heard.follow(&mut run).await), "Hello!");
    assert_eq!(heard.text, "lo!");
}

#[tokio::test]
async fn the_first_failure_ends_the_states_form() {
    let server = LlmServer::start().await;
    let file = asking(&server.url, "isError") + "  next:\n    code: [{action: status}]";
    let (report, _) = play(&runtime(), &file, json!({})).await;
    assert_eq!(error(&report), "node 'llm': MCP call failed: it broke");
    assert_eq!(server.seen("tools/call").len(), 1);
}

#[tokio::test]
async fn each_run_and_each_child_has_a_session_of_its_own() {
    let server = LlmServer::start().await;
    let runtime = runtime();
    let file = r#"
params: {topic: {description: What about, default: actors}}
transitions:
  - states: ["0", ask]
    actions:
      - {actor: loader, method: loadJar, arguments: "org.example:plugin-llm:1.0"}
      - {actor: loader, method: createChild, arguments: [ROOT, other, org.example.llm.LlmActor]}
      - {actor: llm, method: setUrl, arguments: URL}
      - {actor: other, method: setUrl, arguments: URL}
  - states: [ask, end]
    actions:
      - {actor: llm, method: prompt, arguments: "On ${topic}"}
      - {actor: other, method: prompt, arguments: "${result}"}
      - {actor: llm, method: status}
"#
    .replace("URL", &server.url);
    let flow = load(&runtime, &file);
    for input in [json!({}), json!({ "topic": "\"${result}\"" })] {
        assert_eq!(result(&in_time(runtime.run(&flow, input)).await.unwrap()), "busy=false");
    }
    assert_eq!(server.prompts()[1], "re: On actors");
    assert_eq!(server.prompts()[4], "re: On \"${result}\"");
    assert_eq!(server.headers("mcp-session-id"), ["s1", "s2", "s1", "s3", "s4", "s3"]);
    eventually(async || server.seen("DELETE").len() == 4).await;
}

#[tokio::test]
async fn a_host_from_data_has_to_be_on_the_list() {
    let server = LlmServer::start().await;
    let file = asking("${url}", "hi");
    let (report, _) = play(&runtime(), &file, json!({ "url": server.url })).await;
    assert!(error(&report).contains("egress.allowed-hosts"), "{report:?}");
    assert!(server.all().is_empty());

    let with_default = format!("params: {{url: {{default: '{}'}}}}{file}", server.url);
    assert_eq!(result(&play(&runtime(), &with_default, json!({})).await.0), "re: hi");
    let in_path = asking(&format!("{}/${{path}}", server.url), "hi");
    assert_eq!(result(&play(&runtime(), &in_path, json!({ "path": "mcp" })).await.0), "re: hi");
    let (report, _) = play(&runtime(), &in_path, json!({ "path": "x/../mcp" })).await;
    assert!(error(&report).contains("404"), "{report:?}");

    let mut settings = Settings::default();
    settings.set("egress.allowed-hosts", json!(["127.0.0.1"])).unwrap();
    let listed = Runtime::builder().settings(settings).start().unwrap();
    assert_eq!(result(&play(&listed, &file, json!({ "url": server.url })).await.0), "re: hi");
}

#[tokio::test]
async fn prompts_count_against_the_budget_and_a_hard_stop_passes_the_catch_all() {
    for (hard, status) in [(false, RunStatus::Success), (true, RunStatus::Failure)] {
        let server = LlmServer::start().await;
        let file = format!(
            r#"
budget: {{maxCalls: 3, hardStop: {hard}}}
steps:
  - {{states: ["0", ask], actions: [{{actor: llm, method: setUrl, arguments: "{}"}}]}}
  - {{states: [ask, ask], actions: [{{actor: llm, method: prompt, arguments: more}}]}}
  - {{states: ["!end", end]}}
"#,
            server.url
        );
        let (report, heard) = play(&runtime(), &file, json!({})).await;
        assert_eq!((report.status, report.usage.calls, server.prompts().len()), (status, 3, 3));
        assert!(heard.failures[0].starts_with("llm: LLM budget exceeded"), "{:?}", heard.failures);
    }
}

#[tokio::test]
async fn a_script_stands_in_for_llm() {
    let server = LlmServer::start().await;
    let script = json!({ "replies": { "llm": ["canned"] }, "tools": { "getStatus": "idle" } });
    let runtime = Runtime::builder().script(Script::from_json(script).unwrap()).start().unwrap();
    let file = asking(&server.url, "hi") + "      - action: status\n";
    let (report, heard) = play(&runtime, &file, json!({})).await;
    assert_eq!((result(&report), &*heard.text), (&json!("idle"), "canned"));

    let (report, _) =
        play(&runtime, &(file + "      - {action: prompt, args: more}"), json!({})).await;
    assert_eq!(error(&report), "node 'llm': the script has no reply 2 under replies.llm");
    assert!(server.all().is_empty());
}

#[tokio::test]
async fn cancelling_a_run_cancels_its_prompt() {
    let server = LlmServer::start().await;
    let runtime = runtime();
    let run =
        runtime.start(&load(&runtime, &asking(&server.url, "hold")), json!({})).await.unwrap();
    eventually(async || server.prompts().len() == 1).await;
    run.cancel();
    assert_eq!(in_time(run.finish()).await.status, RunStatus::Cancelled);
    eventually(async || server.seen("notifications/cancelled").len() == 1).await;
}

#[tokio::test]
async fn a_url_takes_a_secret_and_guards_hold_under_a_script() {
    let server = LlmServer::start().await;
    let url = server.url.replace("://", "://me:${decrypted:pass}@");
    let knowing = Runtime::builder().secret("pass", "12/p?a#ss").start().unwrap();
    assert_eq!(result(&play(&knowing, &asking(&url, "hi"), json!({})).await.0), "re: hi");
    assert_eq!(server.headers("authorization"), ["Basic bWU6MTIvcD9hI3Nz"]);
    let signed = format!("{}?sig=${{decrypted:pass}}", server.url);
    let (report, heard) = play(&knowing, &asking(&signed, "12/p?a#ss"), json!({})).await;
    assert_eq!((result(&report), &*heard.text), (&json!("re: [redacted]"), "re: [redacted]"));

    let mut settings = Settings::default();
    settings.set("mcp-client.deny-argument-patterns", "hi").unwrap();
    let script = Script::from_json(json!({ "replies": { "llm": ["canned"] } })).unwrap();
    let scripted = Runtime::builder().settings(settings).script(script).start().unwrap();
    let (report, _) = play(&scripted, &asking(&server.url, "hi"), json!({})).await;
    assert!(error(&report).contains("deny-argument-patterns"), "{report:?}");
}

#[tokio::test]
async fn a_reject_that_nothing_reads_stops_a_prompt() {
    let server = LlmServer::start().await;
    let script = json!({ "answers": ["reject"] });
    let runtime = Runtime::builder().script(Script::from_json(script).unwrap()).start().unwrap();
    let file = "nodes: [{nodeId: ask, type: ASK_INPUT, config: {prompt: Pay?}}]".to_owned()
        + &asking(&server.url, "pay").replace("code:", "code:\n      - {actor: ask, action: call}");
    let (report, _) = play(&runtime, &file, json!({})).await;
    assert_eq!(error(&report), "node 'llm': a prompt is not sent after a reject");
    assert!(server.all().is_empty());
}

#[tokio::test]
async fn printing_a_map_loses_none_of_its_keys() {
    let print = |map| json!({ "actor": "out", "method": "print", "arguments": map });
    let actions = [print(json!({ "data": "alone" })), print(json!({ "data": 1, "id": 2 }))];
    let file = json!({ "steps": [{ "states": [0, "end"], "actions": actions }] });
    let (_, heard) = play(&runtime(), &file.to_string(), json!({})).await;
    assert_eq!(heard.text, "alone\n{\"data\":1,\"id\":2}\n");
}
