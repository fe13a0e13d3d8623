//! Which values from the environment are masked, and in which spellings.

use callboard::{Value, json};

use super::harness::{Ended, Process, Project};
use super::llm;
use crate::support::*;

const KEY: &str = "sk-Ab/Cd+Ef0123456789abcdefXYZ";
const KEYS_END: &str = "0123456789abcdefXYZ";
const STDIO_SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/client/mcp/tests/server.sh");
const VARIABLES: [(&str, &str); 6] = [
    ("CALLBOARD_SECRET_K", KEY),
    ("CALLBOARD_SECRET_WORD", "open-sesame"),
    ("TENANT", "acme-corp"),
    ("DB_LOGIN", "swordfish"),
    ("CRM_TOKEN", "let-me-in"),
    ("HEADERS", r#"{"X-Tenant": "acme-corp", "From": "a@b.test", "X-Api-Key": "swordfish"}"#),
];

async fn run(project: &Project, line: &str) -> Ended {
    Process::start(project.command(line).envs(VARIABLES)).end().await
}

async fn payload_of(flow: Value) -> Value {
    let ended = run(&Project::with(&flow).on_sqlite(), "run flow.json -m hi --json").await;
    ended.exits(0).json()["results"][0]["payload"].clone()
}

fn tool_node(config: Value) -> Value {
    json!({ "nodeId": "it", "type": "MCP_TOOL_CALL", "config": config })
}

#[tokio::test]
async fn an_escaped_key_is_masked_in_errors_streams_and_the_journal() {
    for echo in [
        KEY.replace('/', r"\/"),
        KEY.replace('/', r"\\\/").replace('+', r"\\u002B"),
        KEY.replace('/', "%2f").replace('+', "%2B"),
    ] {
        let refusal = ModelReply::Raw(401, Vec::new(), format!(r#"{{"rejected":"{echo}"}}"#));
        for reply in [refusal, ModelReply::text(format!("it is {echo}"))] {
            let model = MockModel::replying([reply]).await;
            let project = Project::with(&llm("ask", &model, json!({ "apiKey": "decrypted:k" })));
            let project = project.on_sqlite();
            let ended = run(&project, "run flow.json -m hi").await;
            for place in [ended.stdout + &ended.stderr, project.store.contents().concat()] {
                assert!(place.contains("[redacted]") && !place.contains(KEYS_END), "{echo}");
            }
        }
    }
}

#[tokio::test]
async fn an_ordinary_header_is_no_secret_to_an_agent() {
    let tools = ToolServer::start().await;
    let arguments = json!({ "text": "ann@acme-corp.com" });
    let replies = [ModelReply::call("echo", arguments.clone()), ModelReply::text("Hi, acme-corp")];
    let model = MockModel::replying(replies).await;
    let headers = json!({ "X-Tenant": "${env.TENANT}" });
    let server =
        json!({ "url": format!("{}?tenant=${{env.TENANT}}", tools.url), "headers": headers });
    let config = model.config(json!({ "servers": { "s": server }, "headers": headers }));
    let reply = payload_of(json!({ "nodeId": "a", "type": "AGENT", "config": config })).await;
    assert_eq!(reply["content"], "Hi, acme-corp");
    assert_eq!(tools.calls()[0].arguments, arguments);
    assert_eq!(model.requests()[0].headers["x-tenant"], "acme-corp");
}

#[tokio::test]
async fn only_the_keys_in_headers_and_urls_are_masked() {
    let tools = ToolServer::start().await;
    let words = ["acme-corp", "open-sesame", "swordfish", "let-me-in"];
    let with_query = |query: &str| json!({ "url": format!("{}?{query}", tools.url) });
    for (options, key) in [
        (json!({ "headers": { "X-Note": "${env.TENANT} ${env.CRM_TOKEN}" } }), "let-me-in"),
        (json!({ "headers": { "X-Note": "${env.CALLBOARD_SECRET_WORD}" } }), "open-sesame"),
        (json!({ "headers": { "X-Api-Key": "${env.DB_LOGIN}" } }), "swordfish"),
        (json!({ "headers": { "X-Db": "db://${env.TENANT}:${env.DB_LOGIN}@db" } }), "swordfish"),
        (
            json!({ "headers": { "Authorization": "Bearer ${payload.key:-let-me-in}" } }),
            "let-me-in",
        ),
        (json!({ "headers": "${env.HEADERS}" }), "swordfish"),
        (with_query("t=${env.TENANT}&s=${env.CALLBOARD_SECRET_WORD}"), "open-sesame"),
        (with_query("s=${env.CRM_TOKEN}"), "let-me-in"),
    ] {
        let said = words.join(" ");
        let config =
            tools.config("echo", merged(json!({ "arguments": { "text": said } }), options));
        assert_eq!(payload_of(tool_node(config)).await["text"], said.replace(key, "[redacted]"));
    }
}

#[tokio::test]
async fn a_secrets_variable_is_masked_for_a_program_and_in_a_machine() {
    let args = [STDIO_SERVER, "plain", "${env.CALLBOARD_SECRET_WORD}"];
    let config = json!({ "command": "sh", "args": args, "env": { "STAGE": "${env.TENANT}" }, "tool": "env" });
    assert_eq!(payload_of(tool_node(config)).await["text"], "[redacted]|acme-corp|unset|path");

    let server = LlmServer::start().await;
    let url = format!("{}?s=${{env.CALLBOARD_SECRET_WORD}}", server.url);
    let code =
        json!([{ "action": "setUrl", "args": url }, { "action": "prompt", "args": "open-sesame" }]);
    assert_eq!(payload_of(json!({ "states": { "a": { "code": code } } })).await, "re: [redacted]");
}

#[tokio::test]
async fn a_secrets_variable_is_refused_wherever_its_name_is() {
    let secret = "${env.CALLBOARD_SECRET_WORD}";
    let model = MockModel::echo().await;
    let ask = |more| llm("ask", &model, more);
    for file in [
        ask(json!({ "system": format!("Say {secret}") })),
        ask(json!({ "concurrency": secret })),
        ask(json!({ "failureMode": secret })),
        ask(json!({ "budget": { "maxCalls": secret } })),
        json!({ "queueBy": secret, "nodes": [ask(json!({}))] }),
        json!({ "states": { "a": { "code": [{ "actor": "out", "action": "print", "args": secret }] } } }),
    ] {
        let ended = run(&Project::with(&file), "check flow.json").await;
        assert!(!ended.notes("cannot hold a secret").stderr.contains("open-sesame"));
    }
    let config = json!({ "url": model.url, "tool": "t", "arguments": { "key": secret } });
    run(&Project::with(&tool_node(config)), "check flow.json").await.exits(0);
}

#[tokio::test]
async fn what_seems_to_be_a_key_in_a_workflow_gets_a_warning_that_does_not_quote_it() {
    let check = async |server: Value| {
        let config = json!({ "provider": "ollama", "model": "m", "prompt": "x", "servers": { "db": server } });
        let project = Project::with(&json!({ "type": "AGENT", "config": config }));
        project.run("check flow.json").await.exits(0)
    };
    for (option, value) in [
        ("env", json!({ "DATABASE": "postgres://ada:planted-word@127.0.0.1/shop" })),
        ("env", json!({ "DB_PASS": "planted-word" })),
        ("args", json!(["--token", "planted-word"])),
    ] {
        let checked = check(json!({ "command": "db", option: value })).await;
        let checked = checked.notes(&format!("servers.db.{option} seems to hold a key"));
        assert!(!checked.stderr.contains("planted"), "{}", checked.stderr);
    }
    let env = json!({ "DB_PASS": "${env.USER}", "STAGE": "production" });
    let args = json!(["--token", "decrypted:database", "/srv/data"]);
    assert_eq!(check(json!({ "command": "db", "env": env, "args": args })).await.stderr, "");
}
