//! `serversFrom`, and entries that are pasted from such a file.

use callboard::{Value, json};

use super::harness::{Project, text};
use crate::support::*;

const KEY: &str = "planted-in-env";
const ARGUMENT_KEY: &str = "planted-in-args";

fn agent(model: &MockModel, options: Value) -> Value {
    json!({ "nodeId": "a", "type": "AGENT", "config": model.config(options) })
}

fn servers(browser: Value) -> String {
    let written = json!({
        "type": "stdio",
        "command": "sh",
        "args": ["browser.sh", "--token", ARGUMENT_KEY],
        "env": { "SHOP_KEY": KEY, "API_KEY": KEY, "STAGE": "${STAGE:-test}" },
        "autoApprove": ["setup"],
        "excludeTools": ["click"],
    });
    let off = json!({ "type": "sse", "url": "http://127.0.0.1:9/sse", "disabled": true });
    json!({ "mcpServers": { "off": off, "browser": merged(written, browser) } }).to_string()
}

/// A project whose workflow and servers are in the folder `shop`.
fn project(model: &MockModel, more: Value) -> Project {
    let project = Project::new();
    std::fs::create_dir(project.path("shop")).unwrap();
    project.write("shop/browser.sh", include_str!("../agent/browser.sh"));
    project.write("shop/.mcp.json", servers(json!({})));
    let flow = agent(model, json!({ "serversFrom": ".mcp.json", "servers": more }));
    project.write("shop/flow.json", flow.to_string());
    project
}

#[tokio::test]
async fn a_stored_run_keeps_no_key_of_the_file_and_reads_it_again_to_go_on() {
    let setup = ModelReply::call("setup", json!({}));
    let model = MockModel::replying([setup, ModelReply::text("Done.")]).await;
    let project =
        project(&model, json!({ "browser": { "requireApproval": ["setup"] } })).on_sqlite();
    let waiting = project.run("run shop/flow.json -m hi --json").await.exits(3);
    let waiting = waiting.notes("autoApprove is not obeyed").json();
    let offered = model.requests()[0].body["tools"].to_string();
    assert!(offered.contains("\"look\"") && !offered.contains("\"click\""), "{offered}");

    project.write("shop/.mcp.json", r#"{"mcpServers": {}}"#);
    let answer = format!("answer {} approve", text(&waiting["inputs"][0]["id"]));
    project.run(&answer).await.exits(3).notes("server 'browser' in").notes("is gone");

    // A run keeps to the servers that it began with, and takes their keys as they are now.
    let added = r#"{"mcpServers":{"new":{"command":"no-such-program"},"#;
    let edited = servers(json!({})).replace(r#"{"mcpServers":{"#, added).replace("-in-", "-anew-");
    project.write("shop/.mcp.json", edited);
    let report =
        project.run(&format!("resume {} --json", text(&waiting["runId"]))).await.exits(0).json();
    let told = text(&report["results"][0]["payload"]["toolCalls"][0]["text"]);
    assert_eq!(told.trim_end(), "shop --token [redacted] [redacted] test");

    for file in project.path(".callboard").read_dir().unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains("planted"));
    }
}

#[tokio::test]
async fn mistakes_name_their_server() {
    let model = MockModel::echo().await;
    let check = async |project: Project| project.run("check shop/flow.json").await;
    check(project(&model, json!({ "browsr": { "scope": "run" } })))
        .await
        .exits(2)
        .notes("server 'browsr' has no url, and is not in serversFrom (did you mean 'browser'?)");
    check(project(&model, json!({ "browser": { "scoop": "run" } })))
        .await
        .notes("server 'browser': unknown option 'scoop'");
    check(project(&model, json!({ "off": { "disabled": false } }))).await.notes("type sse");

    let sandboxed = |more| {
        let project = project(&model, more);
        project.write("shop/.mcp.json", servers(json!({ "sandboxEnabled": true })));
        project
    };
    check(sandboxed(json!({}))).await.exits(2).notes(".mcp.json: sandboxEnabled is not supported");
    check(sandboxed(json!({ "browser": { "disabled": true } }))).await.exits(0);
}

#[tokio::test]
async fn a_pasted_entry_works_unless_it_spells_out_a_key() {
    let setup = ModelReply::call("setup", json!({}));
    let model = MockModel::replying([setup, ModelReply::text("Done.")]).await;
    let project = project(&model, json!({}));
    let paste = |env: Value| {
        let entry = json!({ "type": "stdio", "command": "sh", "args": ["browser.sh"], "cwd": "shop", "env": env });
        project.write("flow.json", agent(&model, json!({ "servers": { "b": entry } })).to_string());
    };
    paste(json!({ "STAGE": "${env:USER}" }));
    let report = project.run("run flow.json -m hi --json").await.exits(0).json();
    assert_eq!(
        text(&report["results"][0]["payload"]["toolCalls"][0]["text"]).trim_end(),
        "shop   ada"
    );
    paste(json!({ "API_KEY": KEY }));
    project
        .run("check flow.json")
        .await
        .exits(2)
        .notes("server 'b': variable 'API_KEY' cannot hold");
}
