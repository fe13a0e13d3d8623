//! The files in `examples/`. The programs are compiled in, so that no other build has to come first.

#[expect(dead_code, reason = "its main")]
#[path = "../../examples/custom_node.rs"]
mod custom_node;
#[path = "../../examples/quickstart.rs"]
mod quickstart;
#[expect(dead_code, reason = "its main")]
#[path = "../../examples/shop.rs"]
mod shop;

use std::sync::Arc;

use callboard::{Loader, Runtime, Script, StepKind, Value, Workflow, json};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};

use crate::support::*;

const SUPPORT: &str = include_str!("../../examples/support.yaml");

async fn support() -> Workflow {
    Workflow::parse("support.yaml", &with_a_local_shop(SUPPORT).await).unwrap()
}

/// `file` with the shop in this process. `scripts/interop` has a file start it as a program.
async fn with_a_local_shop(file: &str) -> String {
    let sessions = Arc::new(LocalSessionManager::default());
    let shop = shop::Shop::default();
    let service = StreamableHttpService::new(
        move || Ok(shop.clone()),
        sessions,
        StreamableHttpServerConfig::default(),
    );
    let url = serve(axum::Router::new().route_service("/mcp", service)).await;
    let command = file.lines().map(str::trim).find(|line| line.starts_with("command:")).unwrap();
    file.replace(command, &format!("url: {url}/mcp"))
}

fn ollama_says(text: &str) -> ModelReply {
    ModelReply::json(200, json!({ "message": { "content": text }, "done": true }))
}

#[tokio::test]
async fn support_refunds_only_the_customers_own_order_and_remembers_it() {
    assert!(SUPPORT.lines().count() <= 20);
    let script = Script::from_file("examples/support.script.yaml").unwrap();
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().script(script).store(store.open()).start().unwrap();
    let flow = support().await;
    let say = async |input: Value| {
        in_time(runtime.run(&flow, merged(input, json!({ "message": "Refund order 7" }))))
            .await
            .unwrap()
    };

    let bob = say(json!({ "sessionId": "b", "customer": "bob" })).await;
    assert_eq!(bob.output().unwrap()["toolCalls"][1]["text"], "bob has no order 7");
    let ada = say(json!({ "sessionId": "a" })).await;
    assert_eq!(ada.output().unwrap()["toolCalls"][1]["text"], "refunded order 7: a teapot, $24");
    let steps = runtime.steps(&ada.run_id).await.unwrap();
    assert_eq!(steps.iter().filter(|step| step.kind == StepKind::Question).count(), 1);

    let steps = runtime.steps(&say(json!({ "sessionId": "a" })).await.run_id).await.unwrap();
    let asked = steps.iter().find(|step| step.kind == StepKind::Model).unwrap();
    assert!(asked.request.get().contains("refunded order 7"), "{asked:?}");
}

#[tokio::test]
async fn the_team_refunds_once_after_one_approval_and_under_one_budget() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["desk.yaml", "billing.yaml", "orders.yaml"] {
        let mut text = std::fs::read_to_string(format!("examples/team/{name}")).unwrap();
        if text.contains("command:") {
            text = with_a_local_shop(&text).await;
        }
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let flow = Workflow::from_file(folder.path().join("desk.yaml")).unwrap();
    let script = Script::from_file("examples/team/desk.script.yaml").unwrap();
    let store = TestStore::postgres_or_memory();
    let runtime = Runtime::builder().script(script).store(store.open()).start().unwrap();
    let input = json!({ "message": "My teapot arrived broken. It was order 7." });
    let report = in_time(runtime.run(&flow, input)).await.unwrap();

    let used = report.sub_agents.iter().map(|it| (it.path.as_str(), it.usage.calls));
    assert_eq!(Vec::from_iter(used), [("desk/orders", 3), ("desk/billing", 3)], "{report:?}");
    assert_eq!(report.usage.calls, 11);
    let steps = runtime.steps(&report.run_id).await.unwrap();
    assert_eq!(steps.iter().filter(|step| step.kind == StepKind::Question).count(), 1);
    let outputs = steps.iter().filter_map(|step| step.output.as_ref());
    assert_eq!(outputs.filter(|it| it.get().contains("refunded order 7: a teapot")).count(), 1);
}

#[tokio::test]
async fn triage_labels_a_ticket() {
    let model = MockModel::replying([ollama_says(r#"{"team":"billing","urgent":true}"#)]).await;
    let flow = Loader::new().base_url(&model.url).file("examples/triage.yaml").unwrap();
    let columns = include_str!("../../examples/tickets.csv").lines().next().unwrap().split(',');
    let ticket = Value::from_iter(columns.zip(["T-1", "Charged twice", "Help"]));
    let report = in_time(runtime().run(&flow, ticket)).await.unwrap();
    assert_eq!(
        *report.output().unwrap().json(),
        json!({ "ticket": "T-1", "team": "billing", "urgent": true })
    );
    assert_eq!(model.requests()[0].body["messages"][1]["content"], "Charged twice: Help");
}

#[tokio::test]
async fn fallback_asks_the_local_model_only_when_the_hosted_one_fails() {
    let hosted =
        ModelReply::json(200, json!({ "content": [{ "type": "text", "text": "Hosted." }] }));
    let model =
        MockModel::replying([hosted, ModelReply::error(401, "no"), ollama_says("Local.")]).await;
    let local = format!("model: llama3.2, baseUrl: '{}'", model.url);
    let text = include_str!("../../examples/fallback.yaml").replace("model: llama3.2", &local);
    let flow = Loader::new().base_url(&model.url).text("fallback.yaml", &text).unwrap();
    for (answer, calls) in [("Hosted.", 1), ("Local.", 3)] {
        let report = in_time(runtime().run(&flow, json!({ "message": "Hi" }))).await.unwrap();
        assert_eq!((&report.output().unwrap()["content"], model.calls()), (&json!(answer), calls));
    }
}

#[tokio::test]
async fn the_custom_node_routes_by_its_options() {
    let report = in_time(custom_node::sort(&["a b c d", "a b c", "a"])).await.unwrap();
    let sorted = report.results.iter().map(|it| (it.node_id.as_str(), it.payload["items"].clone()));
    assert_eq!(Value::from_iter(sorted), json!({ "short": ["a b c", "a"], "long": ["a b c d"] }));
}

#[test]
fn quickstart_runs_to_its_end() {
    quickstart::main().unwrap();
}
