//! Going on with a run that failed, was cancelled or is paused.

use std::sync::Arc;

use callboard::{
    ActionResult, Actions, ConversationFilter, Function, FunctionCall, FunctionError, Provider,
    RetryOptions, StepKind,
};
use parking_lot::Mutex;

use super::desk::settle;
use super::*;

impl Desk {
    /// An agent whose model makes the calls, and then fails in place of answering.
    fn failing_agent(&self, server: Value) -> Workflow {
        self.agent_with(server, json!({ "model": "failing" }))
    }

    async fn retry(&self, run: &RunReport) -> RunReport {
        settle(self.runtime.retry(&run.run_id).await.unwrap()).await
    }

    async fn retry_under(&self, run: &RunReport, flow: &Workflow) -> RunReport {
        let options = RetryOptions::default().workflow(flow);
        settle(self.runtime.retry_with(&run.run_id, options).await.unwrap()).await
    }

    async fn retry_on_a_working_model(&self, run: &RunReport) -> RunReport {
        let options = RetryOptions::default().model(None, Provider::OpenAi, "m");
        let options = options.base_url(&self.model.url);
        settle(self.runtime.retry_with(&run.run_id, options).await.unwrap()).await
    }

    async fn fail(&self, flow: &Workflow, input: Value) -> RunReport {
        let report = self.send(flow, input).await;
        error_of(&report, RunStatus::Failure);
        report
    }
}

#[tokio::test]
async fn a_retry_makes_only_the_call_that_failed() {
    let mut desk = Desk::open().await;
    let flow = desk.failing_agent(approval_of("refund"));
    let waiting = desk.send(&flow, asks_in_turn([balance(7), refund(7)])).await;
    let failed = desk.answer(&waiting, "approve").await;
    assert!(error_of(&failed, RunStatus::Failure).contains("out of order"));
    desk.restart(|builder| builder).await;

    let retry = desk.retry_on_a_working_model(&failed).await;
    assert!(told(&retry)[1].starts_with("receipt 1;"));
    assert_eq!((desk.bank.calls(), desk.model.calls()), (vec![balance(7), refund(7)], 4));
    assert_eq!(retry.usage.calls, 1);
    let record = desk.runtime.record(&retry.run_id).await.unwrap();
    assert_eq!(record.retry_of, Some(failed.run_id));

    desk.send(&desk.agent(json!({})), says("thanks")).await;
    let heard: Vec<Value> = serde_json::from_str(&desk.last_heard()).unwrap();
    let roles = String::from_iter(heard.iter().map(|turn| &turn["role"].as_str().unwrap()[..1]));
    assert_eq!(roles, "uatatau", "the conversation has each turn once");
}

#[tokio::test]
async fn a_run_has_one_retry_however_often_it_is_asked_for() {
    let desk = Desk::open().await;
    let failed = desk.fail(&desk.failing_agent(json!({})), asks([pay(1, 5)])).await;
    let second = desk.retry(&failed).await;
    assert_ne!((second.status, &second.run_id), (RunStatus::Success, &failed.run_id));

    let twice = [desk.retry_on_a_working_model(&failed), desk.retry_on_a_working_model(&failed)];
    let [a, b] = <[_; 2]>::try_from(futures_util::future::join_all(twice).await).unwrap();
    assert_eq!((a.status, &a.run_id), (RunStatus::Success, &b.run_id));
    assert_eq!(desk.retry(&failed).await.run_id, a.run_id);
    assert_eq!((desk.bank.count(), desk.model.calls()), (1, 4));
    let refused = desk.runtime.retry(&a.run_id).await.unwrap_err();
    assert!(refused.to_string().ends_with("cannot be retried: it has succeeded"), "{refused}");
}

#[tokio::test]
async fn a_retry_knows_the_acts_that_an_earlier_retry_did_not_come_to() {
    let desk = Desk::open().await;
    let failed = desk.fail(&desk.failing_agent(json!({})), asks([pay(1, 5)])).await;
    let broken = desk.agent(json!({ "url": format!("{}/gone", desk.bank.urls[0]) }));
    error_of(&desk.retry_under(&failed, &broken).await, RunStatus::Failure);
    desk.store.execute(&format!(
        "DELETE FROM steps WHERE run = (SELECT seq FROM runs WHERE id = '{}')",
        failed.run_id
    ));
    told(&desk.retry_under(&failed, &desk.agent(json!({}))).await);
    assert_eq!(desk.bank.count(), 1);
}

#[tokio::test]
async fn an_act_that_failed_or_is_unknown_is_sent_again_only_with_a_new_approval() {
    for fate in [Fate::Declined, Fate::Lost] {
        let desk = Desk::open().await;
        let flow = chain([desk.tool_node(approval_of("pay"))]);
        desk.bank.plan([fate, fate]);
        let mut report = desk.answer(&desk.send(&flow, pay(1, 5)).await, "approve").await;
        for sent in 1..=2 {
            error_of(&report, RunStatus::Failure);
            let waiting = desk.retry(&report).await;
            assert_eq!((awaited(&waiting), desk.bank.count()), (pay(1, 5), sent));
            assert!(question_of(&waiting).prompt.contains("has already called this tool"));
            report = desk.answer(&waiting, "approve").await;
        }
        assert_eq!((report.status, desk.bank.count()), (RunStatus::Success, 3));
        assert_eq!(report.unknown_calls.len(), if fate == Fate::Lost { 2 } else { 0 });
    }
}

#[tokio::test]
async fn a_read_that_failed_is_made_again_unasked() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Declined]);
    let failed = desk.fail(&chain([desk.tool_node(json!({}))]), balance(1)).await;
    assert_eq!((desk.retry(&failed).await.status, desk.bank.count()), (RunStatus::Success, 2));
}

#[tokio::test]
async fn a_failure_that_the_agent_got_past_stays_as_it_was() {
    let desk = Desk::open().await;
    desk.bank.plan([Fate::Declined, Fate::Declined]);
    let calls = [balance(1), pay(1, 5), pay(1, 4)];
    let failed = desk.fail(&desk.failing_agent(json!({})), asks_in_turn(calls.clone())).await;
    let results = told(&desk.retry_on_a_working_model(&failed).await);
    assert!(results[0].contains("declined 0") && results[1].contains("declined 1"), "{results:?}");
    assert_eq!(desk.bank.calls(), calls);
}

#[tokio::test]
async fn another_call_of_a_tool_that_has_acted_needs_approval() {
    let desk = Desk::open().await;
    let paying = |amount: u64, model: &str, before: &[Value]| {
        let tool = desk.tool_node(json!({ "arguments": { "order": 1, "amount": amount } }));
        let config = desk.model.config(json!({ "model": model, "prompt": "Thank them" }));
        chain(before.iter().cloned().chain([tool, node("thank", "LLM_CALL", config)]))
    };
    let added = [node("added", "API_TRIGGER", json!({}))];
    for (changed, call) in [
        (paying(6, "m", &[]), pay(1, 6)),
        (paying(5, "m", &added), pay(1, 5)),
        (paying(6, "m", &added), pay(1, 6)),
    ] {
        let failed = desk.fail(&paying(5, "failing", &[]), pay(1, 5)).await;
        assert_eq!(awaited(&desk.retry_under(&failed, &changed).await), call);
    }
    assert_eq!(desk.bank.count(), 3);
}

#[tokio::test]
async fn the_items_of_a_split_that_were_not_sent_go_without_approval() {
    let desk = Desk::open().await;
    let refunding = |calls: u64| {
        let config = json!({ "tool": "refund", "arguments": "payload", "concurrency": 1 });
        let tool = desk.tool_node(merged(config, json!({ "budget": { "maxCalls": calls } })));
        chain([node("each", "SPLITTER", json!({ "itemsPath": "payload.orders" })), tool])
    };
    let orders =
        json!({ "orders": Value::from_iter((1..=5).map(|order| json!({ "order": order }))) });
    let failed = desk.fail(&refunding(2), orders).await;
    assert_eq!(desk.retry_under(&failed, &refunding(3)).await.status, RunStatus::Success);
    assert_eq!(desk.bank.calls(), Vec::from_iter((1..=5).map(refund)));
}

#[tokio::test]
async fn an_answer_is_reused_for_the_same_question_only() {
    let desk = Desk::open().await;
    let asking = |amount: u64, model: &str| {
        let ask = json!({ "prompt": "Pay?", "context": { "amount": amount } });
        let thank = desk.model.config(json!({ "model": model, "prompt": "Thank them" }));
        chain([node("ask", "ASK_INPUT", ask), node("thank", "LLM_CALL", thank)])
    };
    for (amount, status) in [(5, RunStatus::Success), (500, RunStatus::Waiting)] {
        let failed =
            desk.answer(&desk.send(&asking(5, "failing"), json!({})).await, "approve").await;
        assert_eq!(desk.retry_under(&failed, &asking(amount, "m")).await.status, status);
    }
}

#[tokio::test]
async fn an_approval_that_nobody_answered_is_asked_for_again() {
    let desk = Desk::open().await;
    let patient = approval_of("pay");
    let hasty = desk.agent(merged(patient.clone(), json!({ "approvalTimeoutSeconds": 0.05 })));
    let failed = in_time(desk.start(&hasty, asks([pay(1, 5)])).await.finish()).await;
    assert!(error_of(&failed, RunStatus::Failure).contains("approval for tool 'pay'"));
    let waiting = desk.retry_under(&failed, &desk.agent(patient)).await;
    told(&desk.answer(&waiting, "approve").await);
    assert_eq!((desk.bank.count(), desk.model.calls()), (1, 2));
}

#[tokio::test]
async fn a_paused_run_moves_to_the_new_server_with_a_new_approval() {
    let mut desk = Desk::open().await;
    desk.deploy_at(0).await;
    let flow = desk.agent(merged(approval_of("pay"), json!({ "url": "decrypted:bank" })));
    let waiting = desk.send(&flow, asks_in_turn([refund(1), pay(2, 5)])).await;
    desk.deploy_at(1).await;
    let paused = desk.answer(&waiting, "approve").await;
    error_of(&paused, RunStatus::Paused);

    let waiting = desk.retry(&paused).await;
    assert_eq!(awaited(&waiting), pay(2, 5));
    assert_eq!(desk.resume(&paused.run_id).await.status, RunStatus::Cancelled);
    assert!(told(&desk.answer(&waiting, "reject").await)[1].contains("rejected"));
    assert_eq!(desk.bank.calls(), [refund(1)]);
}

#[tokio::test]
async fn a_function_that_is_called_again_gets_the_same_idempotency_key() {
    let keys = Arc::<Mutex<Vec<String>>>::default();
    let seen = keys.clone();
    let pay_out = Function::new("pay", "Pays", move |_: Value, call: FunctionCall| {
        seen.lock().push(call.step_id);
        async { Err::<String, _>(FunctionError::outcome_unknown("the bank hung up")) }
    });
    let desk = Desk::with(|builder| builder.function(pay_out)).await;
    let own = json!({ "model": "failing", "servers": null, "functions": ["pay"] });
    let failed = desk.fail(&desk.agent_with(json!({}), own), asks([pay(1, 5)])).await;
    let waiting = desk.retry_on_a_working_model(&failed).await;
    told(&desk.answer(&waiting, "approve").await);
    let keys = keys.lock().clone();
    assert_eq!((keys.len(), &keys[0]), (2, &keys[1]));

    desk.send(&desk.agent(json!({})), says("thanks")).await;
    let heard: Vec<Value> = serde_json::from_str(&desk.last_heard()).unwrap();
    let ids = Vec::from_iter(heard.iter().filter_map(|turn| turn["tool_call_id"].as_str()));
    assert!(ids.len() == 2 && ids[0] != ids[1], "providers refuse an id that comes twice: {ids:?}");
}

#[tokio::test]
async fn a_machine_reuses_its_actions_and_asks_before_one_that_failed() {
    let done = Arc::<Mutex<Vec<String>>>::default();
    let log = done.clone();
    let actions = Actions::new(["pack", "ship"], move |action| {
        log.lock().push(action.name);
        let fails = log.lock().len() == 2;
        async move { if fails { ActionResult::failed("no van") } else { ActionResult::ok("done") } }
    });
    let desk = Desk::with(|builder| builder.actor("depot", actions)).await;
    let text =
        "states: {send: {code: [{actor: depot, action: pack}, {actor: depot, action: ship}]}}";
    let flow = desk.runtime.loader().text("send.yaml", text).unwrap();
    let waiting = desk.retry(&desk.fail(&flow, json!({})).await).await;
    assert!(question_of(&waiting).prompt.contains("has already run it"));
    assert_eq!(desk.answer(&waiting, "approve").await.status, RunStatus::Success);
    assert_eq!(*done.lock(), ["pack", "ship", "ship"]);
}

#[tokio::test]
async fn answers_that_did_not_fit_the_schema_are_followed_by_a_new_one() {
    let desk = Desk::open().await;
    let model = MockModel::replying(["no", "still no", "7"].map(ModelReply::text)).await;
    let config = model.config(json!({ "outputSchema": { "type": "integer" } }));
    let failed = desk.fail(&chain([node("count", "LLM_CALL", config)]), says("How many?")).await;
    let retry = desk.retry(&failed).await;
    assert_eq!((&retry.output().unwrap()["data"], model.calls()), (&json!(7), 3));
    let steps = desk.runtime.steps(&retry.run_id).await.unwrap();
    let reused = steps.iter().filter(|step| step.kind == StepKind::Model).map(|step| step.reused);
    assert_eq!(Vec::from_iter(reused), [true, true, false]);
}

#[tokio::test]
async fn forgetting_reaches_a_retry_and_a_forgotten_run_cannot_be_retried() {
    let desk = Desk::open().await;
    let input = asks([call("notify", json!({ "text": "ada-lives-here" }))]);
    let failed = desk.fail(&desk.failing_agent(json!({})), input).await;
    error_of(&desk.retry(&failed).await, RunStatus::Failure);
    assert_eq!(desk.runtime.forget(ConversationFilter::session("s")).await.unwrap().runs, 2);
    assert!(!desk.store.holds("ada-lives-here"));
    let refused = desk.runtime.retry(&failed.run_id).await.unwrap_err();
    assert!(refused.to_string().contains("it was forgotten"), "{refused}");
}
