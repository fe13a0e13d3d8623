//! `tools` and `call`.

use axum::http::{HeaderMap, StatusCode};
use callboard::{Value, json};

use super::harness::{Process, Project, text};
use crate::support::*;

#[tokio::test]
async fn tools_are_listed_and_called() {
    let server = ToolServer::start().await;
    let project = Project::new();
    let run = async |command: &str, rest: &str| {
        project.run(&format!("{command} {} {rest}", server.url)).await
    };
    run("tools", "").await.exits(0).shows("add(a: number, b: number)\n    The add tool\n");
    assert_eq!(run("tools", "--json").await.json()[0]["name"], "echo");
    run("call", r#"echo {"text":"${env.USER}"}"#).await.exits(0).prints("${env.USER}\n");
    let added = run("call", r#"add {"a":2,"b":3} --json"#).await.exits(0).json();
    assert_eq!(added["structured"], json!({ "sum": 5 }));

    run("call", "fail").await.exits(1).prints("").notes("it broke");
    assert_eq!(run("call", "fail --json").await.exits(1).json()["success"], false);
    run("call", "add [1]").await.exits(2).notes("JSON object");
    project.run("tools ftp://nowhere").await.exits(2).notes("http(s)");
    assert_eq!((server.calls().len(), project.path("").read_dir().unwrap().count()), (4, 0));
}

#[tokio::test]
async fn a_token_is_given_by_reference_and_never_shown() {
    let echo_token = async |headers: HeaderMap| {
        let [token, team] = ["authorization", "x-team"].map(|name| headers[name].to_str().unwrap());
        (StatusCode::FORBIDDEN, format!("{team} sent {} bytes: {token}", token.len()))
    };
    let url = serve(axum::Router::new().fallback(echo_token)).await;
    let project = Project::new();
    project.write(".env", "CALLBOARD_SECRET_CRM=planted-token");
    let ended =
        project.run(&format!("tools {url} --token decrypted:crm --header X-Team=ops")).await;
    assert!(!ended.exits(1).notes("ops sent 20 bytes").stderr.contains("planted-token"));
    let ended = project.run(&format!("tools {url} --token planted-token")).await.exits(2);
    assert!(!ended.notes("decrypted:").stderr.contains("planted-token"));
}

#[tokio::test]
async fn a_stdio_server_follows_two_dashes_and_may_ask_the_user() {
    let project = Project::new();
    project.write("server.sh", include_str!("server.sh"));
    project.write(".env", "TOKEN=12345");
    project.run("tools stdio -- sh server.sh").await.exits(0).prints("greet()\nshow()\n");
    project.run("call stdio show --env TOKEN -- sh server.sh --json").await.prints("--json 5\n");
    project.run("call stdio show -- sh server.sh ${x}").await.prints("${x} 0\n");
    project.run("tools stdio").await.exits(2).notes("after --");
    project.run("tools server.sh").await.exits(2).notes("server.sh is a file");

    project.run("call stdio greet -- sh server.sh").await.exits(3).notes("Who?");
    let mut process = project.start_at_terminal("call stdio greet -- sh server.sh");
    process.shows(1, "accept: JSON)> ").await;
    process.types("accept: {\"name\": \"Ada\"}\n");
    process.end().await.exits(0).shows("Hello, Ada");
}

#[tokio::test]
async fn an_approval_is_not_used_up_where_the_server_cannot_start() {
    let config = json!({ "command": "sh", "args": ["server.sh", "ran"], "tool": "show", "requireApproval": "*", "budget": { "maxCalls": 1 } });
    let project = Project::with(&json!({ "type": "MCP_TOOL_CALL", "config": config }));
    let waiting = project.run("run flow.json --json").await.exits(3).json();
    let run = text(&waiting["runId"]);
    let question = text(&waiting["inputs"][0]["id"]);
    let stuck = project.run(&format!("answer {question} approve")).await.exits(3);
    stuck.notes("server.sh").notes(&format!("callboard resume {run}"));
    project.write("server.sh", include_str!("server.sh"));
    project.run(&format!("resume {run}")).await.exits(0).shows("ran 0");
}

/// A node whose server is the file `server.sh` of the project.
fn project_with_a_server(config: Value) -> Project {
    let config = merged(json!({ "command": "sh", "args": ["server.sh", "ran"] }), config);
    let project = Project::with(&json!({ "type": "MCP_TOOL_CALL", "config": config }));
    project.write("server.sh", include_str!("server.sh"));
    project
}

#[tokio::test]
async fn a_server_starts_in_the_folder_of_its_run_wherever_that_is_answered() {
    let project = project_with_a_server(json!({ "tool": "show", "requireApproval": "*" }));
    let waiting = project.run("run flow.json --json").await.exits(3).json();
    std::fs::create_dir(project.path("elsewhere")).unwrap();
    let (question, store) = (text(&waiting["inputs"][0]["id"]), project.store_or("../.callboard"));
    let mut answer = project.command(&format!("answer {question} approve --store {store}"));
    Process::start(answer.current_dir(project.path("elsewhere")))
        .end()
        .await
        .exits(0)
        .shows("ran 0");
}

#[tokio::test]
async fn the_form_of_a_call_that_was_killed_is_withdrawn() {
    // On PostgreSQL, the run could be resumed only once its lease had run out.
    let project = project_with_a_server(json!({ "tool": "greet" })).on_sqlite();
    let process = project.start_at_terminal("run flow.json");
    process.shows(1, "Who?").await;
    let asked = project.run("inputs --json").await.json();
    drop(process);
    project.run(&format!("resume {}", text(&asked[0]["runId"]))).await.exits(3);
    let open = project.run("inputs").await.shows("outcome unknown");
    assert!(!open.stdout.contains("Who?"), "{open:?}");
}

#[tokio::test]
async fn tools_marks_those_that_only_read_and_call_shows_every_part_of_a_result() {
    let project = Project::new();
    project.write("browser.sh", include_str!("../agent/browser.sh"));
    project.run("tools stdio -- sh browser.sh").await.shows("enable()\nlook() [read-only]\n");
    let fetched = project.run(r#"call stdio fetch {"q":"\ud83d"} -- sh browser.sh"#).await;
    fetched.exits(0).prints("got it\nthe file\n").notes("not printed: image image/png");
}

#[tokio::test]
async fn a_stdio_server_inherits_the_proxy_and_the_certificates() {
    let project = Project::new();
    project.write("browser.sh", include_str!("../agent/browser.sh"));
    let mut command = project.command("call stdio setup -- sh browser.sh");
    command.env("HTTPS_PROXY", "http://me:planted@127.0.0.1:9").env("SSL_CERT_FILE", "ours.pem");
    let ended = Process::start(command.env("STAGE", "ours")).end().await;
    ended.exits(0).shows("    http://me:[redacted]@127.0.0.1:9 ours.pem\n");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_stdio_server_and_its_children_do_not_outlive_a_kill() {
    let project = Project::new();
    project.write("deaf.sh", "trap '' TERM; sleep 600 & echo $$ $! > new; mv new pids; wait");
    let process = project.start("tools stdio -- sh deaf.sh");
    eventually(async || project.path("pids").exists()).await;
    let pids = std::fs::read_to_string(project.path("pids")).unwrap();
    let stat = |pid| std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    // The server can get this far before the process that watches over it has been started.
    let leader = pids.split_whitespace().next().unwrap();
    let is_watchdog = |pid: &str| {
        let command = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
        command.starts_with("/bin/sh") && stat(pid.to_owned()).split(' ').nth(4) == Some(leader)
    };
    let all = || std::fs::read_dir("/proc").unwrap().flatten();
    eventually(async || all().any(|it| is_watchdog(&it.file_name().to_string_lossy()))).await;

    process.signal(rustix::process::Signal::KILL);
    // An orphan stays a zombie where nothing reaps it.
    let is_gone = |stat: String| stat.is_empty() || stat.contains(") Z ");
    eventually(async || pids.split_whitespace().all(|pid| is_gone(stat(pid.to_owned())))).await;
}
