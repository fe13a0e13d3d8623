//! Secrets among a tool's arguments.

use callboard::Runtime;

use super::*;

const PIN: &str = "planted-pin-4711";

async fn desk() -> Desk {
    Desk::with(|builder| builder.secret("pin", PIN)).await
}

#[tokio::test]
async fn only_the_tool_gets_a_secret_that_is_bound() {
    let desk = desk().await;
    let bound = json!({ "bind": { "account": "decrypted:pin" }, "requireApproval": ["pay"] });
    let waiting = desk.send(&desk.agent(bound), asks([pay(1, 5)])).await;
    assert_eq!(question_of(&waiting).context["arguments"]["account"], "decrypted:pin");
    let report = desk.answer(&waiting, "approve").await;
    assert_eq!(desk.bank.calls()[0]["arguments"]["account"], PIN);
    let steps = desk.runtime.steps(&report.run_id).await.unwrap();
    let seen = format!("{waiting:?} {report:?} {steps:?} {}", desk.last_heard());
    assert!(!seen.contains(PIN) && !desk.store.holds(PIN), "{seen}");
}

#[tokio::test]
async fn a_reference_in_the_file_is_looked_up_and_one_in_data_is_not() {
    let tools = ToolServer::start().await;
    let runtime = Runtime::builder().secret("pin", PIN).start().unwrap();
    let arguments = json!({ "text": "pin ${decrypted:pin}", "more": ["${payload.said}"] });
    let flow = chain([node(
        "tool",
        "MCP_TOOL_CALL",
        tools.config("echo", json!({ "arguments": arguments })),
    )]);
    let report = in_time(runtime.run(&flow, json!({ "said": "decrypted:pin" }))).await.unwrap();
    assert_eq!(
        tools.calls()[0].arguments,
        json!({ "text": format!("pin {PIN}"), "more": ["decrypted:pin"] })
    );
    assert_eq!(report.output().unwrap()["text"], "pin [redacted]");
}

#[test]
fn a_secret_cannot_be_mixed_with_data_or_stand_in_an_expression() {
    for (arguments, mistake) in [
        (json!({ "key": "${decrypted:pin}${payload.a}" }), "cannot use message data"),
        (json!("{key: 'decrypted:pin'}"), "cannot hold a secret"),
    ] {
        let config =
            json!({ "url": "http://127.0.0.1:1/mcp", "tool": "pay", "arguments": arguments });
        let text = node("tool", "MCP_TOOL_CALL", config).to_string();
        let error = Workflow::parse("flow.json", &text).unwrap_err().to_string();
        assert!(error.contains(mistake), "{error}");
    }
}
