//! Starting, being killed, and stopping in good order.

use callboard::json;

use super::harness::*;
use crate::support::{eventually, in_time};

async fn refusal_to_start(project: &Project, arguments: &[&str]) -> String {
    let output = in_time(project.command(arguments).output()).await.unwrap();
    assert_eq!((output.status.code(), &*output.stdout), (Some(2), &[][..]), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn without_keys_it_refuses_to_listen_beyond_loopback() {
    // Were the guard gone, this port would still be taken, and nothing would be bound.
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let project = Project::new().await;
    let port = taken.local_addr().unwrap().port();
    for (host, reason) in [("0.0.0.0", "server.keys is empty"), ("127.0.0.1", "cannot listen")] {
        let arguments = ["serve", ".", "--listen", &format!("{host}:{port}")];
        let error = refusal_to_start(&project, &arguments).await;
        assert!(error.contains(reason), "{error}");
    }
    assert!(!project.folder.path().join(".callboard").exists());
}

#[tokio::test]
async fn a_bad_set_up_is_named_and_no_key_is_quoted() {
    let project = Project::new().await;
    let keys = |fields: &str| format!("--set=server.keys=[{{name='a', {fields}}}]");
    for (argument, reason) in [
        ("flows.json".into(), "both have a workflow"),
        ("missing.yaml".into(), "missing.yaml"),
        ("--prompt-workflow=none".into(), "'none', which is not being served"),
        (keys("role='admin', key='hush'"), "role must be caller or operator"),
        (keys("role='caller', key='hush', maxrisk='LOW'"), "'maxRisk'"),
        (keys("role='caller', key='hush hush'"), "printable ASCII"),
        (keys("role='caller', key='decrypted:a'"), "CALLBOARD_SECRET_A"),
        (keys("role='caller', key='${env.CALLBOARD_OPERATOR_KEY}'"), "have the same key"),
    ] {
        let arguments = ["serve", "--listen", "127.0.0.1:0", ".", &argument];
        let error = refusal_to_start(&project, &arguments).await;
        assert!(error.contains(reason) && !error.contains("hush"), "{error}");
    }
}

#[tokio::test]
async fn a_restart_resumes_the_servers_runs_and_not_a_terminals() {
    let project = Project::new().await;
    project.model.hold();
    let in_terminal = ["run", "flows.json", "--workflow", "chat", "-m", "hi", "--json"];
    let mut terminal = project.command(&in_terminal).spawn().unwrap();
    eventually(async || project.model.calls() == 1).await;
    terminal.kill().await.unwrap();
    let mut server = project.serve(&[]).await;
    let served = server.launch("chat").await;
    eventually(async || project.model.calls() == 2).await;
    server.child.kill().await.unwrap();
    project.model.release();

    let server = project.serve(&[]).await;
    server.until(&served, "SUCCESS").await;
    let left = &server.get(OPERATOR, "/v1/runs").await.expect(200)[1];
    let mut look = server.follow(left, "").await;
    assert_eq!(look.next().await.unwrap()["type"], "snapshot");
    assert_eq!((look.next().await, &left["status"]), (None, &json!("RUNNING")));
    assert_eq!(project.model.calls(), 3);
}

#[tokio::test]
async fn sigterm_lets_runs_finish_and_takes_no_more() {
    let project = Project::new().await;
    let mut server = project.serve(&[]).await;
    let waiting = server.run("", "gated").await;
    project.model.hold();
    let stopping = async {
        eventually(async || project.model.in_flight() == 1).await;
        server.terminate();
        eventually(async || server.get("", "/healthz").await.status == 503).await;
        server.post("", &runs_of("chat"), hello()).await.refusal(503, "shutting down");
        server.answer(OPERATOR, &waiting, "approve").await.refusal(503, "shutting down");
        project.model.release();
    };
    let (report, ()) = tokio::join!(server.run("", "chat"), stopping);
    assert_eq!(report["status"], "SUCCESS");
    assert!(in_time(server.child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_run_that_outlasts_the_drain_time_is_left_to_the_next_start() {
    let project = Project::new().await;
    let mut server = project.serve(&["--set", "server.drain-time=10ms"]).await;
    project.model.hold();
    let stopping = async {
        eventually(async || project.model.in_flight() == 1).await;
        server.terminate();
    };
    let path = runs_of("chat");
    tokio::join!(server.post("", &path, hello()), stopping).0.refusal(503, "can be resumed");
    assert!(in_time(server.child.wait()).await.unwrap().success());
    project.model.release();

    let server = project.serve(&[]).await;
    server.until(&server.get(OPERATOR, "/v1/runs").await.expect(200)[0], "SUCCESS").await;
}

#[tokio::test]
async fn a_store_that_cannot_be_written_gives_503_until_it_is_back() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    project.store.fail("INSERT ON runs", "true");
    let refused = server.post("", &runs_of("chat"), hello()).await;
    assert_eq!((refused.status, project.model.calls()), (503, 0));
    assert_eq!(refused.headers["retry-after"], "1");
    project.store.mend();
    assert_eq!(server.run("", "chat").await["status"], "SUCCESS");
}
