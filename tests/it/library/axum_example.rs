//! `examples/axum_chat.rs` as a process of its own, against a mock model and a mock bank.

#[path = "../../../examples/axum_chat.rs"]
mod axum_chat;

use std::path::Path;
use std::process::Stdio;

use axum::{Json, Router, routing::post};
use parking_lot::Mutex;
use reqwest::{Client, StatusCode};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::*;

const TEST: &str = "the_axum_example_pays_once_through_timeouts_and_kills";

struct App {
    process: Child,
    url: String,
    client: Client,
}

impl App {
    /// Runs this test's program again, which then serves.
    async fn start(folder: &Path, model: &MockModel, bank: &str) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([TEST, "--nocapture"]).current_dir(folder).stdout(Stdio::piped());
        command.envs([("BANK_URL", bank), ("MODEL_URL", &model.url), ("LISTEN", "127.0.0.1:0")]);
        command.envs([("TEST_SERVES", "1"), ("NO_PROXY", "127.0.0.1")]);
        let mut process = command.kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let url = loop {
            let line = in_time(lines.next_line()).await.unwrap().unwrap();
            if let Some((_, url)) = line.split_once("listening on ") {
                break url.to_owned();
            }
        };
        Self { process, url, client: Client::builder().no_proxy().build().unwrap() }
    }

    async fn post(&self, path: &str, body: &'static str) -> String {
        let reply = in_time(self.client.post(format!("{}{path}", self.url)).body(body).send());
        in_time(reply.await.unwrap().error_for_status().unwrap().text()).await.unwrap()
    }

    async fn get(&self, path: &str) -> (StatusCode, Value) {
        let reply = in_time(self.client.get(format!("{}{path}", self.url)).send()).await.unwrap();
        (reply.status(), reply.json().await.unwrap_or_default())
    }

    /// The streamed text, and the last event's report.
    async fn chat(&self, customer: &str, message: &'static str) -> (String, RunReport) {
        let body = self.post(&format!("/customers/{customer}/chat"), message).await;
        let data = body.lines().filter_map(|line| line.strip_prefix("data: "));
        let events: Vec<Value> = data.map(|json| serde_json::from_str(json).unwrap()).collect();
        let texts = events.iter().filter(|it| it["type"] == "text");
        let report = serde_json::from_value(events.last().unwrap()["report"].clone()).unwrap();
        (texts.filter_map(|it| it["text"].as_str()).collect(), report)
    }

    async fn ticket(&self, customer: &str, run: &RunReport) -> (StatusCode, Value) {
        self.get(&format!("/customers/{customer}/tickets/{}", run.run_id)).await
    }

    async fn next_question(&self) -> InputRequest {
        eventually(async || self.get("/approvals").await.1 != json!([])).await;
        serde_json::from_value(self.get("/approvals").await.1[0].take()).unwrap()
    }

    async fn decide(&self, question: &InputRequest, decision: &'static str) {
        self.post(&format!("/approvals/{}", question.id), decision).await;
    }
}

/// Calls the tool that the customer names, and insists when its outcome is unknown.
fn reply(request: &Value, _: usize) -> ModelReply {
    if request.get("response_format").is_some() {
        return ModelReply::text(r#"{"summary": "Helped", "resolved": true}"#);
    }
    let turns = request["messages"].as_array().unwrap();
    let text = |turn: &Value| turn["content"].as_str().unwrap().to_owned();
    let last = turns.last().unwrap();
    let asked = text(turns.iter().rfind(|turn| turn["role"] == "user").unwrap());
    match asked.split_once(' ') {
        Some((tool, order)) if last["role"] == "user" || text(last).contains("outcome unknown") => {
            ModelReply::call(tool, json!({ "order": order.parse::<u32>().unwrap() }))
        }
        _ => ModelReply::text(format!("I heard: {}", text(last))),
    }
}

#[test]
fn the_axum_example_pays_once_through_timeouts_and_kills() {
    assert!(include_str!("../../../examples/axum_chat.rs").lines().count() < 120);
    if std::env::var_os("TEST_SERVES").is_some() {
        return axum_chat::main().unwrap();
    }
    tokio::runtime::Runtime::new().unwrap().block_on(drive());
}

async fn drive() {
    let folder = tempfile::tempdir().unwrap();
    let model = MockModel::with(reply).await;
    let payments = Arc::new(Mutex::new(Vec::new()));
    let ledger = payments.clone();
    let pay_and_hang = async move |Json(payment): Json<Value>| {
        ledger.lock().push(payment);
        std::future::pending::<()>().await
    };
    let bank = Router::new().route("/track", post(async || "in Leeds"));
    let bank = serve(bank.route("/refund", post(pay_and_hang))).await;
    let start = async || App::start(folder.path(), &model, &bank).await;
    let restart = async |mut app: App| {
        app.process.kill().await.unwrap();
        start().await
    };
    let has_a_ticket = async |app: &App, run: &RunReport| {
        eventually(async || app.ticket("ada", run).await.0 == StatusCode::OK).await;
    };

    let app = start().await;
    let (text, tracked) = app.chat("ada", "track 7").await;
    assert_eq!(text, "I heard: in Leeds");
    assert_eq!(
        app.ticket("ada", &tracked).await.1,
        json!({ "summary": "Helped", "resolved": true })
    );
    assert_eq!(app.ticket("bob", &tracked).await.0, StatusCode::NOT_FOUND);

    // The approval outlives a kill. The bank then pays and times out, and the model asks again.
    let (_, refund) = app.chat("ada", "refund 7").await;
    let app = restart(app).await;
    let approval = app.next_question().await;
    assert_eq!((approval.caller.as_deref(), &approval.run_id), (Some("ada"), &refund.run_id));
    app.decide(&approval, "approve").await;
    let repeat = app.next_question().await;
    assert_says(&repeat.prompt, "earlier call to this tool is unknown");
    app.decide(&repeat, "reject").await;
    has_a_ticket(&app, &refund).await;

    // The kill comes while the bank has the call, unless this machine is slower than the timeout.
    let (_, refund) = app.chat("ada", "refund 8").await;
    app.decide(&app.next_question().await, "approve").await;
    eventually(async || payments.lock().len() == 2).await;
    let app = restart(app).await;
    let doubt = app.next_question().await;
    assert_says(&doubt.prompt, "unknown");
    let was_cut_off = doubt.topic == Some(InputTopic::UnknownOutcome);
    app.decide(&doubt, if was_cut_off { "done" } else { "reject" }).await;
    has_a_ticket(&app, &refund).await;
    assert_eq!(*payments.lock(), [7, 8].map(|order| json!({ "customer": "ada", "order": order })));

    // Twice the limit, in case the day ends meanwhile.
    let mut last = tracked;
    for _ in 0..40 {
        if last.status == RunStatus::Success {
            last = app.chat("ada", "hello").await.1;
        }
    }
    assert_eq!(app.ticket("ada", &last).await.0, StatusCode::TOO_MANY_REQUESTS);
    assert_eq!(app.chat("bob", "hello").await.0, "I heard: hello");
}
