//! Budgets by period and allowances, which hold across processes.

use callboard::{Budget, Period, RunOptions, RunStatus, Runtime, Script, Value, json};
use futures_util::future::join_all;

use super::harness::*;
use crate::support::{Receiver, eventually, in_time, merged, workflow};

/// A node whose every call costs 1, and reserves 1.
fn costs_one(project: &Project, id: &str, kind: &str, more: Value) -> Value {
    let priced =
        json!({ "prices": { "input": 0, "output": 200_000 }, "maxTokens": 5, "prompt": "hi" });
    json!({ "nodeId": id, "type": kind, "config": project.model.config(merged(priced, more)) })
}

/// Writes the workflow `shop`, of one such node with `options`.
fn shop(project: &Project, kind: &str, options: Value) {
    let flow = json!({ "workflowId": "shop", "nodes": [costs_one(project, "say", kind, options)] });
    std::fs::write(project.folder.path().join("shop.json"), flow.to_string()).unwrap();
}

fn each_customer(max_cost: f64) -> Value {
    json!({ "maxCost": max_cost, "per": "month", "by": "${start.customer}" })
}

async fn order(served: &Served, input: Value) -> Value {
    served.post(OPERATOR, &runs_of("shop"), input).await.expect(200)
}

async fn output(project: &Project, arguments: &[&str]) -> String {
    String::from_utf8(in_time(project.command(arguments).output()).await.unwrap().stdout).unwrap()
}

/// The test has to stay within one period, so it waits out the last minute of a month.
async fn project() -> Project {
    let month = |later: u64| {
        let time =
            callboard::Timestamp::from_millis(callboard::Timestamp::now().as_millis() + later);
        time.to_string()[..7].to_owned()
    };
    while month(0) != month(60_000) {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    }
    Project::new().await
}

#[tokio::test]
async fn of_64_first_requests_on_two_workers_one_call_passes_a_customers_limit() {
    let project = project().await;
    let budget =
        json!([{ "maxCalls": 30 }, { "maxCost": 100, "per": "month" }, each_customer(4.5)]);
    shop(&project, "LLM_CALL", json!({ "budget": budget, "concurrency": 64 }));
    let receiver = Receiver::answering(&[]).await;
    let notify = format!("notify={{url='{}', on='budget.spent'}}", receiver.url);
    let workers =
        [project.serve(&["--set", &notify]).await, project.serve(&["--set", &notify]).await];

    project.model.hold();
    let orders = join_all((0..64).map(|n| order(&workers[n % 2], json!({ "customer": "ada" }))));
    let side_by_side = async {
        eventually(async || project.model.in_flight() >= 5).await;
        // Those that wait for room hold up no other customer.
        let other = workers[0].post(
            OPERATOR,
            "/v1/workflows/shop/runs?wait=false",
            json!({ "customer": 7 }),
        );
        let other = other.await.expect(202);
        eventually(async || project.model.in_flight() >= 6).await;
        project.model.release();
        workers[0].until(&other, "SUCCESS").await;
    };
    let (reports, ()) = tokio::join!(orders, side_by_side);
    let errors = Vec::from_iter(reports.iter().filter_map(|report| report["error"].as_str()));
    assert_eq!((errors.len(), project.model.calls()), (59, 6));
    let refusal = "cost budget of 4.5 used (5); it is per month for 'ada', and starts anew at";
    assert!(errors.iter().all(|error| error.contains(refusal)), "{errors:?}");

    let spend = workers[1].get(OPERATOR, "/v1/spend").await.expect(200);
    let spent = |it: &Value| json!([it["by"], it["maxCost"], it["periods"][0]["cost"]]);
    assert_eq!(
        Value::from_iter(spend.as_array().unwrap().iter().map(spent)),
        json!([[null, 100.0, 6.0], ["7", 4.5, 1.0], ["ada", 4.5, 5.0]])
    );
    assert_eq!(
        serde_json::from_str::<Value>(&output(&project, &["spend", "--json"]).await).unwrap(),
        spend
    );
    assert!(output(&project, &["spend"]).await.contains("5 of 4.5"));

    receiver.until(1).await;
    for worker in workers {
        worker.terminate();
        in_time(worker.child.wait_with_output()).await.unwrap();
    }
    assert_eq!(receiver.types(), ["budget.spent"]);
    assert_eq!(receiver.posted()[0].body["data"]["by"], "ada");
}

#[tokio::test]
async fn a_run_with_nobody_to_count_for_fails_before_any_call() {
    let project = project().await;
    shop(&project, "LLM_CALL", json!({ "budget": each_customer(5.0), "failureMode": "CONTINUE" }));
    let served = project.serve(&[]).await;
    for customer in [json!(null), json!(""), json!(" "), json!(["ada"])] {
        for input in [json!({ "customer": customer }), json!({})] {
            let error = order(&served, input).await["error"].take();
            assert!(error.as_str().unwrap().starts_with("the budget of node 'say': "), "{error}");
        }
    }
    assert_eq!(project.model.calls(), 0);
}

#[tokio::test]
async fn each_caller_can_have_a_budget_and_only_operators_see_the_spend() {
    let project = project().await;
    let budget = json!({ "maxCalls": 1, "per": "month", "by": "${context.caller}" });
    shop(&project, "LLM_CALL", json!({ "budget": budget }));
    let served = project.serve(&KEYS).await;
    for (key, status) in [(ANN, "SUCCESS"), (ANN, "FAILURE"), (BOB, "SUCCESS")] {
        assert_eq!(served.run(key, "shop").await["status"], status);
    }
    served.get(ANN, "/v1/spend").await.expect(403);
}

#[tokio::test]
async fn a_killed_workers_call_is_charged_its_worst_case_at_its_timeout() {
    let project = project().await;
    let options = json!({ "budget": each_customer(2.0), "maxTokens": 15, "timeout": 3 });
    shop(&project, "LLM_CALL", options);
    let run = ["run", "shop.json", "--json", "--input", r#"{"customer":"ada"}"#];
    project.model.hold();
    let mut killed = project.command(&run).spawn().unwrap();
    eventually(async || project.model.calls() == 1).await;
    killed.kill().await.unwrap();
    project.model.release();

    assert!(output(&project, &run).await.contains("cost budget of 2 used (3)"));
    assert_eq!(project.model.calls(), 1);
}

#[tokio::test]
async fn a_resumed_run_does_not_wait_for_the_call_that_a_kill_cut_off() {
    let project = project().await;
    let options = json!({ "budget": each_customer(2.0), "maxTokens": 15, "timeout": 3600 });
    shop(&project, "LLM_CALL", options);
    project.model.hold();
    let run = ["run", "shop.json", "--input", r#"{"customer":"ada"}"#];
    let mut killed = project.command(&run).spawn().unwrap();
    eventually(async || project.model.calls() == 1).await;
    killed.kill().await.unwrap();
    project.model.release();

    let runs: Value = serde_json::from_str(&output(&project, &["runs", "--json"]).await).unwrap();
    let resume = ["resume", runs[0]["runId"].as_str().unwrap(), "--json"];
    assert!(output(&project, &resume).await.contains("cost budget of 2 used (3)"));
}

#[tokio::test]
async fn forget_keeps_the_spend_under_a_digest() {
    let project = project().await;
    let memory = json!({ "sessionId": "${payload.sessionId}" });
    shop(&project, "AGENT", json!({ "budget": each_customer(1.0), "memory": memory }));
    let run =
        ["run", "shop.json", "--json", "--input", r#"{"customer":"Lovelace","sessionId":"s"}"#];
    assert!(output(&project, &run).await.contains("SUCCESS"));
    output(&project, &["forget", "--session", "s"]).await;

    assert!(!project.store.contents().iter().any(|text| text.contains("Lovelace")));
    let spend: Value = serde_json::from_str(&output(&project, &["spend", "--json"]).await).unwrap();
    assert!(spend[0]["by"].as_str().unwrap().starts_with('#'), "{spend}");
    assert!(output(&project, &run).await.contains("cost budget of 1 used (1)"));
}

#[tokio::test]
async fn a_period_limits_every_node_and_a_script_touches_none() {
    let project = project().await;
    let monthly = Budget::new().max_calls(3).per(Period::Month).timezone("UTC");
    let flow = workflow(json!({ "nodes": [
        costs_one(&project, "own", "LLM_CALL", json!({ "budget": { "maxCalls": 9, "agent": "a" } })),
        costs_one(&project, "states", "LLM_CALL", json!({ "budget": Budget::new().max_calls(9).and(monthly) })),
    ] }));
    let script =
        Script::from_json(json!({ "replies": { "own": ["a"], "states": ["b"] } })).unwrap();
    let scripted = Runtime::builder().store(project.store.open()).script(script).start().unwrap();
    let real = Runtime::builder().store(project.store.open()).start().unwrap();
    let error =
        async |runtime: &Runtime| in_time(runtime.run(&flow, json!({}))).await.unwrap().error;

    assert_eq!(error(&real).await, None);
    assert!(error(&real).await.unwrap().starts_with("node 'states'"));
    assert!(error(&real).await.unwrap().starts_with("node 'own'"));
    assert_eq!(error(&scripted).await, None);
    let spend = scripted.spend().await.unwrap();
    assert_eq!(
        (&*spend[0].node_id, spend[0].periods[0].calls, project.model.calls()),
        ("states", 3, 3)
    );
}

#[tokio::test]
async fn with_no_max_tokens_calls_reserve_the_models_output_limit_and_run_side_by_side() {
    let project = project().await;
    let budget = json!({ "maxCost": 1000, "per": "month" });
    let config = project.model.config(json!({ "model": "gpt-5", "budget": budget }));
    let flow = workflow(json!({ "nodeId": "say", "type": "LLM_CALL", "config": config }));
    let runtime = Runtime::builder().start().unwrap();
    project.model.hold();
    let release = async {
        eventually(async || project.model.in_flight() == 8).await;
        project.model.release();
    };
    tokio::join!(in_time(join_all((0..8).map(|_| runtime.run(&flow, hello())))), release);
}

#[tokio::test]
async fn one_call_passes_an_allowance_that_two_processes_draw_on_at_once() {
    let project = project().await;
    let flow = workflow(json!({ "nodes": [costs_one(&project, "say", "LLM_CALL", json!({}))] }));
    let mut processes = Vec::new();
    for _ in 0..2 {
        let runtime = Runtime::builder().store(project.store.open()).start().unwrap();
        processes.push((runtime.allowance("team", 4.5).await.unwrap(), runtime));
    }
    let run = async |n: usize| {
        let (allowance, runtime) = &processes[n % 2];
        let options = RunOptions::default().allowance(allowance);
        runtime.start_with(&flow, json!({}), options).await.unwrap().finish().await.status
    };
    project.model.hold();
    let release = async {
        eventually(async || project.model.in_flight() >= 5).await;
        project.model.release();
    };
    let (statuses, ()) = tokio::join!(in_time(join_all((0..64).map(run))), release);
    let succeeded = statuses.iter().filter(|status| **status == RunStatus::Success).count();
    assert_eq!((succeeded, project.model.calls()), (5, 5));
    assert_eq!(processes[0].0.spent().await.unwrap(), 5.0);
}
