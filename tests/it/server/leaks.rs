//! No key leaves the server, whether it is a provider's or one of its own.

use std::sync::{Arc, OnceLock};

use callboard::{McpToolCall, Workflow, json};
use tokio::io::AsyncReadExt;

use super::harness::*;
use crate::support::{MockModel, ModelReply, in_time, runtime};

const PLANTED: &str = "planted-model-key";

/// Repeats the key that it was sent: in an error if asked for one, or else in its answer.
async fn indiscreet_model() -> MockModel {
    let itself = Arc::new(OnceLock::<MockModel>::new());
    let seen = itself.clone();
    let model = MockModel::with(move |request, number| {
        let said = format!("{:?}", seen.get().unwrap().requests()[number].headers["authorization"]);
        assert!(said.contains(PLANTED));
        match request["messages"][0]["content"] == "error" {
            true => ModelReply::Raw(401, Vec::new(), said),
            false => ModelReply::text(said),
        }
    });
    let model = model.await;
    itself.get_or_init(|| model).clone()
}

#[tokio::test]
async fn no_key_reaches_a_reply_the_log_the_store_or_a_command() {
    let project = Project::with(indiscreet_model().await);
    let flow = json!({ "workflowId": "leaky", "nodes": [
        { "nodeId": "say", "type": "LLM_CALL", "config": project.model.config(json!({ "apiKey": "decrypted:model" })) },
        { "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Send ${payload.content}?" } },
    ] });
    std::fs::write(project.folder.path().join("leaky.json"), flow.to_string()).unwrap();
    let variables = [("CALLBOARD_SECRET_MODEL", PLANTED), ("RUST_LOG", "trace")];
    let mut server = Served::by(project.serve_command(&KEYS).envs(variables)).await;
    let mut stderr = server.child.stderr.take().unwrap();
    let log = tokio::spawn(async move {
        let mut log = String::new();
        stderr.read_to_string(&mut log).await.map(|_| log)
    });

    let mut places = Vec::new();
    let mut ids = Vec::new();
    let whole = async |request: reqwest::RequestBuilder| {
        let response = in_time(request.send()).await.unwrap().error_for_status().unwrap();
        format!("{:?} {}", response.headers().clone(), in_time(response.text()).await.unwrap())
    };
    for message in ["text", "error"] {
        let input = json!({ "message": message });
        let run = server.post(ANN, &runs_of("leaky"), input.clone()).await.expect(200);
        let mut revealing = vec![run.to_string()];
        if message == "text" {
            revealing.push(whole(server.request(OPERATOR, "GET /v1/inputs")).await);
            revealing.push(server.answer(OPERATOR, &run, "approve").await.expect(200).to_string());
        }
        for rest in ["", "/journal"] {
            revealing
                .push(server.get(OPERATOR, &path_of(&run, rest)).await.expect(200).to_string());
        }
        let streamed = server.request(BOB, &format!("POST {}", runs_of("leaky"))).json(&input);
        let last = if message == "text" { "waiting" } else { "runEnd" };
        revealing.push(json!(server.events(streamed).await.until(last).await).to_string());
        let call = McpToolCall::new(format!("{}/mcp", server.url), "leaky").auth_token(BOB);
        let call = Workflow::builder("test").node("it", call).build().unwrap();
        let report = in_time(runtime().run(&call, input)).await.unwrap();
        revealing.push(json!(report).to_string());
        for place in &revealing {
            assert!(place.contains("[redacted]"), "{place}");
        }
        places.extend(revealing);
        ids.push(run["runId"].as_str().unwrap().to_owned());
    }
    for path in ["/v1/runs", "/v1/workflows", "/metrics", "/healthz", "/"] {
        places.push(whole(server.request(OPERATOR, &format!("GET {path}"))).await);
    }
    let wrong = format!("{OPERATOR}x");
    places.push(server.get(&wrong, "/v1/runs").await.expect(401).to_string());
    server.terminate();
    let log = in_time(log).await.unwrap().unwrap();
    assert!(log.contains("trace: "), "{log}");
    places.push(log);

    for id in &ids {
        let shown = project.command(&["show", id, "--full"]).envs(variables).output();
        let shown = in_time(shown).await.unwrap();
        places.push(String::from_utf8([shown.stdout, shown.stderr].concat()).unwrap());
        assert!(places.last().unwrap().contains("[redacted]"));
    }
    places.extend(project.store.contents());
    for line in places.iter().flat_map(|place| place.lines()) {
        assert!([PLANTED, OPERATOR, ANN, BOB].iter().all(|key| !line.contains(key)), "{line}");
    }
}
