//! A full server, clients that stall, and stopping under load.

use callboard::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::harness::*;
use crate::support::{ToolServer, eventually, in_time};

const MIB: usize = 1 << 20;

fn add_workflow(project: &Project, id: &str, nodes: Value) {
    let workflow = json!({ "workflowId": id, "nodes": nodes });
    std::fs::write(project.folder.path().join(format!("{id}.json")), workflow.to_string()).unwrap();
}

fn padded(bytes: usize) -> Value {
    json!({ "message": "hello", "padding": "x".repeat(bytes) })
}

/// Sends `body` as the start of one of `length` bytes, and reads nothing.
async fn post_part(server: &Served, workflow: &str, body: &str, length: usize) -> TcpStream {
    let address = server.url.trim_start_matches("http://");
    let mut socket = TcpStream::connect(address).await.unwrap();
    let head = format!("host: {address}\r\ncontent-length: {length}");
    let request = format!("POST {} HTTP/1.1\r\n{head}\r\n\r\n{body}", runs_of(workflow));
    socket.write_all(request.as_bytes()).await.unwrap();
    socket
}

#[tokio::test]
async fn a_full_server_takes_other_queues_and_callers_and_repeated_keys() {
    let project = Project::new().await;
    let server = project.serve(&[KEYS[0], KEYS[1], "--set=server.max-queued-runs=4"]).await;
    let at_desk = async |key, user: &str, idempotency_key: &str| {
        let request = server.request(key, &format!("POST {}", runs_of("desk")));
        let request = request.header("idempotency-key", idempotency_key);
        server.send(request.json(&json!({ "user": user }))).await
    };
    at_desk(ANN, "ada", "waits").await.expect(200);
    let queued = at_desk(ANN, "ada", "1").await.expect(202);
    for key in ["2", "3", "4"] {
        at_desk(ANN, "ada", key).await.expect(202);
    }
    at_desk(ANN, "ada", "5").await.refusal(429, "server.max-queued-runs (4)");
    assert_eq!(at_desk(ANN, "ada", "1").await.expect(202), queued);
    at_desk(ANN, "eve", "1").await.refusal(422, "another body");
    at_desk(ANN, "eve", "6").await.expect(200);
    at_desk(BOB, "ada", "1").await.expect(200);
}

#[tokio::test]
async fn the_inputs_of_accepted_runs_count_in_bytes() {
    let project = Project::new().await;
    let server = project.serve(&["--set=server.max-queued-bytes=2500"]).await;
    let path = format!("{}?wait=false", runs_of("chat"));
    project.model.hold();
    let first = server.post("", &path, padded(1000)).await.expect(202);
    server.post("", &path, padded(1000)).await.expect(202);
    server.post("", &path, padded(1000)).await.refusal(429, "server.max-queued-bytes (2500)");
    server.post("", &path, hello()).await.expect(202);
    project.model.release();
    server.follow(&first, "").await.rest().await;
    server.post("", &path, padded(1000)).await.expect(202);
}

#[tokio::test]
async fn large_bodies_share_one_buffer_and_small_ones_need_none() {
    let project = Project::new().await;
    let server = project.serve(&["--set=server.max-buffered-bytes=300000"]).await;
    let path = runs_of("chat");
    let large = server.post("", &path, padded(400_000)).await.expect(200);
    let journal = path_of(&large, "/journal");

    let stalled = post_part(&server, "chat", &" ".repeat(200_000), MIB).await;
    eventually(async || server.get(OPERATOR, &journal).await.status == 429).await;
    server.post("", &path, padded(400_000)).await.refusal(429, "server.max-buffered-bytes");
    server.run("", "chat").await;
    drop(stalled);
    eventually(async || server.get(OPERATOR, &journal).await.body["input"] == padded(400_000))
        .await;
}

#[tokio::test]
async fn an_upload_that_stalls_is_dropped() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let mut reply = String::new();
    let mut socket = post_part(&server, "chat", "{", 100).await;
    let patience = 3 * crate::support::PATIENCE;
    tokio::time::timeout(patience, socket.read_to_string(&mut reply)).await.unwrap().unwrap();
    assert!(reply.starts_with("HTTP/1.1 408"), "{reply}");
}

#[tokio::test]
async fn values_are_counted_in_bodies() {
    let project = Project::new().await;
    let server = project.serve(&["--set=limits.payload-values=5000"]).await;
    let with_zeros = |zeros| json!({ "message": "hello", "zeros": vec![0; zeros] });
    let run = server.post("", &runs_of("chat"), with_zeros(4997)).await.expect(200);
    let journal = server.get(OPERATOR, &path_of(&run, "/journal")).await.expect(200);
    assert_eq!(journal["input"], with_zeros(4997));
    server.post("", &runs_of("chat"), with_zeros(4998)).await.refusal(422, "limits.payload-values");
    server.post(OPERATOR, "/v1/control", with_zeros(500_000)).await.refusal(413, "500000 values");
}

#[tokio::test]
async fn draining_finishes_the_acts_in_flight_and_starts_no_other() {
    let (project, tools) = (Project::new().await, ToolServer::start().await);
    let config = tools.config("refund", json!({ "concurrency": 2 }));
    add_workflow(
        &project,
        "pay",
        json!([{ "nodeId": "pay", "type": "MCP_TOOL_CALL", "config": config }]),
    );
    let mut server = project.serve(&[]).await;
    tools.hold();
    let mut runs = Vec::new();
    for _ in 0..6 {
        runs.push(server.launch("pay").await);
    }
    eventually(async || tools.calls().len() == 2).await;
    server.terminate();
    eventually(async || server.get("", "/healthz").await.status == 503).await;
    tools.release();
    assert!(in_time(server.child.wait()).await.unwrap().success());
    assert_eq!(tools.calls().len(), 2);

    let server = project.serve(&[]).await;
    for run in &runs {
        server.until(run, "SUCCESS").await;
    }
    assert_eq!(tools.calls().len(), 6);
}

#[tokio::test]
async fn a_split_with_many_questions_is_parked_once_the_answers_stop() {
    let project = Project::new().await;
    let split = json!({ "nodeId": "split", "type": "SPLITTER" });
    let ask =
        json!({ "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "${payload}?" } });
    add_workflow(&project, "many", json!([split, ask]));
    let server = project.serve(&[]).await;
    let mut report = server.post("", &runs_of("many"), json!(vec![0; 30])).await.expect(200);
    for left in (1..=30).rev() {
        assert_eq!(report["status"], "WAITING");
        assert_eq!(report["inputs"].as_array().unwrap().len(), left);
        if left == 25 {
            let parked = "/v1/runs?status=WAITING";
            eventually(async || server.get(OPERATOR, parked).await.body[0]["driven"] == false)
                .await;
        }
        report = server.answer(OPERATOR, &report, "approve").await.expect(200);
    }
    assert_eq!(report["results"].as_array().unwrap().len(), 30);
}

#[cfg(target_os = "linux")]
mod limited {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    use super::*;

    fn limit(server: &Served, resource: Resource, current: Option<u64>) -> Rlimit {
        let pid = Pid::from_raw(server.child.id().unwrap().try_into().unwrap());
        prlimit(pid, resource, Rlimit { current, ..getrlimit(resource) }).unwrap()
    }

    /// Serves from a shell that runs `first`.
    async fn serve_after(project: &Project, first: &str) -> Served {
        let mut shell = tokio::process::Command::new("/bin/sh");
        let line = format!("{first}; exec \"$0\" serve . --listen 127.0.0.1:0 --store state.db");
        shell.args(["-c", &line, env!("CARGO_BIN_EXE_callboard")]).current_dir(&project.folder);
        Served::by(shell.env("CALLBOARD_OPERATOR_KEY", OPERATOR).kill_on_drop(true)).await
    }

    #[tokio::test]
    async fn the_health_check_fails_while_the_disk_takes_no_writes() {
        let project = Project::new().await;
        let server = serve_after(&project, "trap '' XFSZ").await;
        let usual = limit(&server, Resource::Fsize, Some(1));
        server.get("", "/healthz").await.expect(503);
        limit(&server, Resource::Fsize, usual.current);
        server.get("", "/healthz").await.expect(200);
    }

    #[tokio::test]
    async fn a_call_waits_for_a_file_descriptor() {
        use tokio::io::{AsyncBufReadExt, BufReader};

        let (project, tools) = (Project::new().await, ToolServer::start().await);
        let tool = json!({ "nodeId": "tool", "type": "MCP_TOOL_CALL", "config": tools.config("echo", json!({})) });
        let config = project.model.config(json!({ "prompt": "hello" }));
        add_workflow(
            &project,
            "both",
            json!([tool, { "nodeId": "say", "type": "LLM_CALL", "config": config }]),
        );
        let mut server = serve_after(&project, "ulimit -S -n 100").await;
        tools.hold();
        let run = server.launch("both").await;
        eventually(async || tools.calls().len() == 1).await;
        let raised = limit(&server, Resource::Nofile, Some(3));
        assert!(raised.current > Some(100));
        tools.release();

        let mut log = BufReader::new(server.child.stderr.take().unwrap()).lines();
        while !in_time(log.next_line()).await.unwrap().unwrap().contains("file descriptors") {}
        limit(&server, Resource::Nofile, raised.current);
        server.until(&run, "SUCCESS").await;
    }
}
