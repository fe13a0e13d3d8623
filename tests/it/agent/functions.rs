use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use callboard::{Function, FunctionCall};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;

use super::*;

#[derive(Deserialize, JsonSchema)]
struct Charge {
    /// In cents.
    amount: i64,
}

type Seen = Arc<Mutex<Vec<FunctionCall>>>;

/// It refuses a negative amount, panics at 13, and never answers for 0.
fn charge() -> (Function, Seen) {
    let seen = Seen::default();
    let log = seen.clone();
    let function = Function::new("charge", "Takes money", move |Charge { amount }, call| {
        log.lock().push(call);
        async move {
            match amount {
                ..0 => Err("that is a refund"),
                0 => std::future::pending().await,
                13 => panic!("unlucky"),
                _ => Ok(json!({ "charged": amount })),
            }
        }
    });
    (function, seen)
}

fn charging(amount: i64) -> ModelReply {
    ModelReply::call("charge", json!({ "amount": amount }))
}

fn runtime_with(function: Function) -> Runtime {
    Runtime::builder().function(function).start().unwrap()
}

fn charging_agent(model: &MockModel, options: Value) -> Workflow {
    agent(model, merged(json!({ "functions": ["charge"] }), options))
}

#[tokio::test]
async fn a_function_has_its_types_schema_and_gets_the_input_and_a_key() {
    let model = MockModel::replying([charging(5), charging(-5), done()]).await;
    let (charge, seen) = charge();
    let report = run_on(&runtime_with(charge), &charging_agent(&model, json!({}))).await;

    let function = &model.requests()[0].body["tools"][0]["function"];
    assert_eq!(function["description"], "Takes money");
    assert_eq!(function["parameters"]["required"], json!(["amount"]));
    assert_eq!(function["parameters"]["properties"]["amount"]["description"], "In cents.");
    let heard = last_heard(&model);
    assert_eq!([&heard[2], &heard[4]], [r#"tool: {"charged":5}"#, "tool: Error: that is a refund"]);
    let seen = seen.lock();
    assert_eq!((seen[0].input.json(), &seen[0].run_id), (&input(), &report.run_id));
    assert!(seen[0].step_id.starts_with(&report.run_id) && seen[0].step_id != seen[1].step_id);
}

#[test]
fn a_function_runs_on_the_applications_tokio_runtime() {
    let application =
        tokio::runtime::Builder::new_multi_thread().thread_name("application").enable_all().build();
    application.unwrap().block_on(async {
        let thread = Function::new("charge", "", async |_: Charge, _| {
            Ok::<_, Infallible>(std::thread::current().name().map(String::from))
        });
        let model = MockModel::replying([charging(1), done()]).await;
        run_on(&runtime_with(thread), &charging_agent(&model, json!({}))).await;
        assert_eq!(last_heard(&model)[2], "tool: application");
    });
}

#[tokio::test]
async fn require_approval_covers_functions() {
    let model = MockModel::replying([charging(5), done()]).await;
    let (charge, seen) = charge();
    let runtime = runtime_with(charge);
    let flow = charging_agent(&model, json!({ "requireApproval": ["charge"] }));
    let (run, waiting) = run_to_question(&runtime, &flow).await;
    assert_eq!(
        (&waiting.inputs[0].context["arguments"]["amount"], seen.lock().len()),
        (&json!(5), 0)
    );
    runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
    payload(&in_time(run.finish()).await);
    assert_eq!(seen.lock().len(), 1);
}

#[tokio::test]
async fn a_function_that_is_not_registered_stops_the_run_from_starting() {
    let flow = charging_agent(&MockModel::echo().await, json!({}));
    let error = runtime().start(&flow, input()).await.unwrap_err().to_string();
    assert!(error.contains("'charge'"), "{error}");
}

#[tokio::test]
async fn after_an_unknown_outcome_the_tool_needs_approval() {
    for (amount, limit, cause) in
        [(0, Duration::from_millis(1), "timed out"), (13, PATIENCE, "unlucky")]
    {
        let model = MockModel::replying([charging(amount), charging(5), done()]).await;
        let (charge, _) = charge();
        let runtime = runtime_with(charge.timeout(limit));
        let (run, waiting) = run_to_question(&runtime, &charging_agent(&model, json!({}))).await;
        let told = &last_heard(&model)[2];
        assert!(told.starts_with("tool: Error: outcome unknown") && told.contains(cause), "{told}");
        assert!(waiting.inputs[0].prompt.contains("earlier call to this tool is unknown"));
        runtime.answer(&waiting.inputs[0].id, "reject", &operator()).await.unwrap();
        assert_eq!(in_time(run.finish()).await.usage.calls, 4);
    }
}

#[tokio::test]
async fn an_idempotent_function_is_sent_again_with_the_same_key_and_needs_no_approval() {
    let model = MockModel::replying([charging(13), charging(5), done()]).await;
    let (charge, seen) = charge();
    payload(&run_on(&runtime_with(charge.idempotent()), &charging_agent(&model, json!({}))).await);
    let keys = Vec::from_iter(seen.lock().iter().map(|call| call.step_id.clone()));
    assert!(
        matches!(&keys[..], [first, again, next] if first == again && first != next),
        "{keys:?}"
    );
}

#[tokio::test]
async fn a_timeout_in_the_middle_of_a_call_is_remembered_as_unknown() {
    let runtime = runtime_with(charge().0);
    let options =
        |seconds: f64| json!({ "memory": { "sessionId": "ada" }, "timeoutSeconds": seconds });
    let model = MockModel::replying([charging(0)]).await;
    // On a busy machine the time can be up before the call has begun, which leaves no trace.
    let mut seconds = 0.05;
    eventually(async || {
        seconds *= 2.0;
        let report = run_on(&runtime, &charging_agent(&model, options(seconds))).await;
        report.error.unwrap().contains("outcome unknown")
    })
    .await;

    drop(run_to_question(&runtime, &charging_agent(&model, options(60.0))).await);
    let heard = last_heard(&model);
    assert!(heard[2].starts_with("tool: Error: outcome unknown"), "{heard:?}");
}
