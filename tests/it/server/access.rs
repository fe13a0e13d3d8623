//! Keys, roles, hosts and origins.

use std::os::unix::fs::PermissionsExt;

use callboard::{Value, json};

use super::harness::*;
use crate::support::in_time;

const PUBLIC: [&str; 4] = ["/", "/page/{id}", "/healthz", "/openapi.json"];
const STARTING: [&str; 5] =
    ["/v1/workflows/{id}/runs", "/mcp", "/v1/models", "/v1/models/{id}", "/v1/chat/completions"];
const OPERATING: [&str; 7] = [
    "/v1/inputs",
    "/v1/inputs/{id}",
    "/v1/inputs/{id}/answer",
    "/v1/schedules",
    "/v1/spend",
    "/v1/control",
    "/metrics",
];

/// Every route's pattern, and a request line that aims it at `waiting` or its question.
fn every_route(server: &Served, waiting: &Value) -> Vec<(String, String)> {
    let mut routes = Vec::new();
    for (pattern, item) in server.openapi["paths"].as_object().unwrap() {
        let id = match pattern.split('/').nth(2) {
            Some("runs") => &waiting["runId"],
            Some("inputs") => &waiting["inputs"][0]["id"],
            _ => &waiting["workflowId"],
        };
        let path = pattern.replace("{id}", id.as_str().unwrap()).replace("{sessionId}", "s");
        let methods = item.as_object().unwrap().keys().map(|method| method.to_uppercase());
        routes.extend(methods.map(|method| (pattern.clone(), format!("{method} {path}"))));
    }
    assert_eq!(routes.len(), 28);
    routes
}

#[tokio::test]
async fn no_route_reads_or_answers_without_the_right_key() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let waiting = server.run(ANN, "gated").await;
    let send = async |key, line: &str| {
        server.send(server.request(key, line).json(&json!({ "decision": "approve" }))).await
    };
    for (pattern, line) in every_route(&server, &waiting) {
        if PUBLIC.contains(&&*pattern) {
            continue;
        }
        for key in ["", "wrong", &OPERATOR[1..], "decrypted:ann"] {
            let refused = send(key, &line).await;
            assert_eq!(refused.headers["www-authenticate"], "Bearer", "{line}");
            refused.refusal(401, "key");
        }
        if OPERATING.contains(&&*pattern) {
            send(ANN, &line).await.refusal(403, "operator");
        } else if pattern.starts_with("/v1/runs/") {
            send(BOB, &line).await.refusal(404, "no run");
        }
    }
    assert_eq!(server.get(BOB, "/v1/runs").await.expect(200), json!([]));
    assert_eq!(server.get(ANN, "/v1/runs").await.expect(200)[0]["runId"], waiting["runId"]);
    assert_eq!(server.get(ANN, &path_of(&waiting, "")).await.expect(200), waiting);
    let steps = &server.get(ANN, &path_of(&waiting, "/journal")).await.expect(200)["steps"];
    assert_eq!((steps.as_array().unwrap().len(), &steps[0]["request"]), (1, &Value::Null));
    let cancelled = server.post(ANN, &path_of(&waiting, "/cancel"), json!({})).await.expect(200);
    assert_eq!(cancelled["status"], "CANCELLED");
}

#[tokio::test]
async fn without_a_key_one_can_start_a_run_and_nothing_else() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let waiting = server.run("", "gated").await;
    for (pattern, line) in every_route(&server, &waiting) {
        if !PUBLIC.contains(&&*pattern) && !STARTING.contains(&&*pattern) {
            server.send(server.request("", &line)).await.refusal(401, "needs a key");
        }
    }
    server.post("wrong", &runs_of("chat"), hello()).await.refusal(401, "not known");
    assert_eq!(server.get(OPERATOR, &path_of(&waiting, "")).await.expect(200), waiting);
}

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused_on_every_route() {
    let project = Project::new().await;
    let server = project.serve(&["--set", "server.allowed-hosts=board.test"]).await;
    let waiting = server.run("", "gated").await;
    let foreign = [
        ("Host", "other.test"),
        ("Host", "localhost.other.test"),
        ("Origin", "https://other.test"),
        ("Origin", "http://127.0.0.1.other.test"),
        ("Origin", "null"),
    ];
    for (_, line) in every_route(&server, &waiting) {
        for (name, value) in foreign {
            server
                .send(server.request(OPERATOR, &line).header(name, value))
                .await
                .refusal(403, name);
        }
    }
    let start = async |key, name: &str, value: &str| {
        let request = server.request(key, &format!("POST {}", runs_of("chat")));
        server.send(request.header(name, value).json(&hello())).await
    };
    start("", "Origin", "http://localhost:1").await.refusal(403, "another Origin");
    start(OPERATOR, "Origin", "http://localhost:1").await.expect(200);
    for added_by_a_proxy in ["Forwarded", "Via", "X-Forwarded-For", "X-Real-IP"] {
        start("", added_by_a_proxy, "unknown").await.refusal(401, "through a proxy");
        start(OPERATOR, added_by_a_proxy, "unknown").await.expect(200);
    }
    start("", "Origin", &server.url).await.expect(200);
    start("", "Origin", "https://board.test").await.expect(200);
    for host in ["board.test:8090", "LOCALHOST", "[::1]:8090"] {
        start("", "Host", host).await.expect(200);
    }
}

#[tokio::test]
async fn a_key_answers_only_within_its_audience_and_risk() {
    let project = Project::new().await;
    let server = project.serve(&KEYS).await;
    let risky = server.run(ANN, "gated").await;
    let private = server.run(ANN, "private").await;
    server.answer(CAUTIOUS, &risky, "approve").await.refusal(403, "maxRisk");
    server.answer(OPERATOR, &private, "approve").await.refusal(403, "audience");
    let report = server.answer(CAUTIOUS, &private, "approve").await.expect(200);
    assert!(report["results"].to_string().contains("operator:cautious"), "{report}");
}

#[tokio::test]
async fn the_first_operator_key_is_made_once_for_its_owner_and_never_printed() {
    let project = Project::new().await;
    let file = project.folder.path().join(".callboard/operator.key");
    let mut keys = Vec::new();
    for _ in 0..2 {
        let mut command = project.serve_command(&["--store", "memory"]);
        command.env_remove("CALLBOARD_OPERATOR_KEY").env("RUST_LOG", "debug");
        let server = Served::by(&mut command).await;
        let key = std::fs::read_to_string(&file).unwrap().trim().to_owned();
        server.get(&key, "/v1/inputs").await.expect(200);
        server.terminate();
        let output = in_time(server.child.wait_with_output()).await.unwrap();
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(printed.contains("operator.key") && !printed.contains(&key), "{printed}");
        keys.push(key);
    }
    assert_eq!((keys[0].len(), &keys[0]), (32, &keys[1]));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(file.with_file_name(".gitignore").exists());
}

#[tokio::test]
async fn a_reference_to_a_key_is_never_the_key() {
    let project = Project::new().await;
    let keys = |key: &str| format!(r#"server.keys=[{{name="ann", role="caller", key="{key}"}}]"#);
    let server = project.serve(&["--set", &keys("${decrypted:ann}")]).await;
    server.get(ANN, "/v1/runs").await.expect(200);
    server.get("${decrypted:ann}", "/v1/runs").await.expect(401);
    for slip in ["$BOBS_KEY", "${BOBS_KEY}", "${env.NONE:-x}", "Decrypted:ann", "decrypted:none"] {
        let ended = in_time(project.serve_command(&["--set", &keys(slip)]).output()).await.unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(said.contains("server.keys: the key of 'ann'"), "{slip}: {said}");
        assert_eq!(ended.status.code(), Some(2));
    }
}

#[tokio::test]
async fn a_name_has_only_one_role() {
    let project = Project::new().await;
    let keys = r#"server.keys=[{name="operator", role="caller", key="key-of-ann"}]"#;
    let ended = in_time(project.serve_command(&["--set", keys]).output()).await.unwrap();
    assert!(String::from_utf8_lossy(&ended.stderr).contains("'operator' names both"));
    assert_eq!(ended.status.code(), Some(2));
}
