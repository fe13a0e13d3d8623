//! Each default limit, at its value and just past it.

use super::*;

const MIB: usize = 1 << 20;

fn chain(length: usize) -> String {
    let link = |number| {
        node(&format!("n{number}"), "MAPPER", json!({ "mapping": { "n": "payload.n + 1" } }))
    };
    json!({ "nodes": Vec::from_iter((0..length).map(link)) }).to_string()
}

#[test]
fn file_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("flow.json");
    let text = chain(1);
    let load = |bytes: usize| {
        std::fs::write(&path, text.clone() + &" ".repeat(bytes - text.len())).unwrap();
        Workflow::from_file(&path)
    };
    load(8 * MIB).unwrap();
    assert_has(load(8 * MIB + 1).unwrap_err(), "limits.file-bytes");
}

#[tokio::test]
async fn nodes() {
    let longest = Workflow::parse("test.json", &chain(2000)).unwrap();
    assert_eq!(result_of(&run(&runtime(), &longest, json!({ "n": 0 })).await).payload["n"], 2000);
    assert_has(Workflow::parse("test.json", &chain(2001)).unwrap_err(), "limits.nodes");
}

#[tokio::test]
async fn payload_bytes_and_nesting() {
    let runtime = runtime();
    let flow = alone("API_TRIGGER", json!({}));
    let sized = |bytes: usize| json!("x".repeat(bytes - 2));
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
    for (within, past, name) in [
        (sized(64 * MIB), sized(64 * MIB + 1), "limits.payload-bytes"),
        (nested(128), nested(129), "limit of 128"),
    ] {
        assert_eq!(run(&runtime, &flow, within).await.status, RunStatus::Success);
        assert_has(runtime.run(&flow, past).await.unwrap_err(), name);
    }
}

#[tokio::test]
async fn payload_bytes_holds_for_replies() {
    let size =
        |request: &Value| request["messages"][0]["content"].as_str().unwrap().parse().unwrap();
    let model =
        MockModel::with(move |request, _| ModelReply::text("x".repeat(size(request)))).await;
    let node = runtime_with(json!({ "limits.payload-bytes": 2000 })).spawn(model.node()).unwrap();
    in_time(node.send(json!({ "message": 1800 }))).await.unwrap();
    assert_has(
        in_time(node.send(json!({ "message": 2001 }))).await.unwrap_err(),
        "limits.payload-bytes",
    );
}

#[tokio::test]
async fn run_messages() {
    let nodes = [node("split", "SPLITTER", json!({})), node("end", "CONSOLE_TERMINAL", json!({}))];
    let flow = workflow(json!({ "nodes": nodes }));
    let lowered = runtime_with(json!({ "limits.run-messages": 100 }));
    assert_eq!(run(&lowered, &flow, json!(vec![0; 99])).await.results.len(), 99);
    assert_has(
        error_of(&run(&lowered, &flow, json!(vec![0; 100])).await),
        "limits.run-messages (100)",
    );
    let report = run(&runtime(), &flow, json!(vec![(); 1_000_001])).await;
    assert_has(error_of(&report), "limits.run-messages (1000000)");
}

#[tokio::test]
async fn argument_bytes() {
    let tools = ToolServer::start().await;
    let node = runtime().spawn(McpToolCall::new(&tools.url, "echo")).unwrap();
    let sized = |bytes: usize| json!({ "text": "x".repeat(bytes - r#"{"text":""}"#.len()) });
    in_time(node.send(sized(65_536))).await.unwrap();
    assert_has(
        in_time(node.send(sized(65_537))).await.unwrap_err(),
        "mcp-client.max-argument-bytes",
    );
}

#[tokio::test]
async fn a_mapper_stops_at_the_field_that_passes_payload_bytes() {
    let mapping = json!({ "a": "payload", "b": "payload", "never": "1 / 0" });
    let mapper = spawn(
        &runtime_with(json!({ "limits.payload-bytes": 1000 })),
        "MAPPER",
        json!({ "mapping": mapping }),
    );
    assert_has(
        in_time(mapper.send(json!("x".repeat(600)))).await.unwrap_err(),
        "limits.payload-bytes",
    );
}
