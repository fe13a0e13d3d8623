//! `login` and `logout`.

use std::os::unix::fs::PermissionsExt;

use callboard::json;

use super::harness::{Process, Project, text};
use crate::support::*;

fn project() -> Project {
    let project = Project::new();
    if project.store.is_postgres() {
        project.write(".env", format!("CALLBOARD_SECRET_LOGIN_KEY={}", "k".repeat(32)));
    }
    project
}

/// Starts `login`, and gives it with the address that the browser is sent back to.
async fn begin_login(project: &Project, server: &OAuthServer) -> (Process, String) {
    let process = project.start(&format!("login {}", server.url));
    process.shows(1, "&resource=").await;
    eventually(async || process.stdout().ends_with('\n')).await;
    let address = OAuthServer::consent(process.stdout().trim()).await;
    (process, address)
}

fn assert_no_file_holds_a_token(project: &Project) {
    for file in project.path(".callboard").read_dir().into_iter().flatten() {
        let path = file.unwrap().path();
        if path.is_file() {
            let content = String::from_utf8_lossy(&std::fs::read(&path).unwrap()).into_owned();
            assert!(!content.contains("planted-"), "{path:?}");
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
    }
}

#[tokio::test]
async fn a_login_with_no_browser_here_serves_tools_and_call_until_a_logout() {
    let (server, project) = (OAuthServer::start().await, project());
    let run = async |command: &str, rest: &str| {
        project.run(&format!("{command} {} {rest}", server.url)).await
    };
    let advice = format!("callboard login {}", server.url);
    run("tools", "").await.exits(1).notes(&advice);

    let (mut process, address) = begin_login(&project, &server).await;
    process.types(&format!("a-code\n{address}\n"));
    process.end().await.exits(0).notes("Paste the whole address").notes("with the scopes: read");
    run("tools", "").await.exits(0).shows("add(a: number, b: number)");
    server.expire_tokens();
    run("call", r#"echo {"text":"hello"}"#).await.exits(0).prints("hello\n");
    assert_no_file_holds_a_token(&project);
    assert_eq!(project.run("runs --json").await.json(), json!([]));

    run("logout", "").await.exits(0).notes("Logged out.");
    assert!(server.authority().refresh.is_empty());
    run("tools", "").await.exits(1).notes(&advice);
    assert_eq!(run("logout", "--json").await.exits(0).json(), json!({ "loggedOut": false }));
}

#[tokio::test]
async fn a_revoked_login_makes_an_approved_call_wait_and_a_login_lets_it_finish() {
    let (server, project) = (OAuthServer::start().await, project());
    let receiver = Receiver::answering(&[]).await;
    project.write("callboard.toml", format!("[[notify]]\nurl = '{}'", receiver.url));
    let config = json!({
        "url": server.url, "tool": "refund", "arguments": { "order": 7 }, "requireApproval": "*",
        "once": { "refund": ["order"] }, "budget": { "maxCalls": 1 },
    });
    project.write("flow.json", json!({ "type": "MCP_TOOL_CALL", "config": config }).to_string());
    let (mut process, address) = begin_login(&project, &server).await;
    process.types(&format!("{address}\n"));
    process.end().await.exits(0);

    let waiting = project.run("run flow.json --json").await.exits(3).json();
    server.revoke();
    let answer = format!("answer {} approve", text(&waiting["inputs"][0]["id"]));
    project
        .run(&answer)
        .await
        .exits(3)
        .notes(&format!("To log in: callboard login {}", server.url));
    assert_eq!(receiver.types(), ["question.opened", "login.needed"]);
    let notice = &receiver.posted()[1].body["data"];
    assert_eq!((&notice["runId"], text(&notice["server"])), (&waiting["runId"], &*server.url));
    assert!(!notice.to_string().contains("planted-"));

    let (process, address) = begin_login(&project, &server).await;
    let browser = reqwest::Client::builder().no_proxy().build().unwrap();
    let stray = browser.get(address.replace("state=", "state=x")).send().await.unwrap();
    assert_eq!(stray.status(), 404);
    assert_eq!(browser.get(address).send().await.unwrap().status(), 200);
    process.end().await.exits(0).shows("refunded order 7");
    let report = project.run(&format!("show {} --json", text(&waiting["runId"]))).await.json();
    assert_eq!((text(&report["status"]), server.tools.calls().len()), ("SUCCESS", 1));
    assert_no_file_holds_a_token(&project);
}

#[tokio::test]
async fn the_key_of_another_server_in_an_mcp_json_does_not_hide_that_a_login_is_needed() {
    let (server, open, project) =
        (OAuthServer::start().await, ToolServer::start().await, project());
    let keyed = json!({ "url": open.url, "headers": { "Authorization": "Bearer a-literal-key" } });
    let servers = json!({ "mcpServers": { "crm": { "url": server.url }, "keyed": keyed } });
    project.write("mcp.json", servers.to_string());
    let model = MockModel::replying([ModelReply::text("Done.")]).await;
    let config = model.config(json!({ "serversFrom": "mcp.json" }));
    project.write("flow.json", json!({ "type": "AGENT", "config": config }).to_string());
    let waiting = project.run("run flow.json -m Hi --json").await.exits(3).json();
    assert_eq!(waiting["inputs"][0]["topic"], "LOGIN");
}

#[tokio::test]
async fn a_login_that_cannot_work_says_why() {
    let (server, open, project) =
        (OAuthServer::start().await, ToolServer::start().await, project());
    project.run(&format!("login {}", open.url)).await.exits(1).notes("no OAuth metadata");
    let login = async |flags: &str| project.run(&format!("login {} {flags}", server.url)).await;
    login("--store memory").await.exits(2).notes("cannot be memory");
    let ended = login("--client-id a --client-secret planted-secret").await.exits(2);
    assert!(!ended.notes("decrypted:NAME").stderr.contains("planted"));

    let (mut process, address) = begin_login(&project, &server).await;
    process.types(&format!("{}\n", address.replace("code=a-code", "error=access_denied")));
    process.end().await.exits(1).notes("refused: access_denied");
}
