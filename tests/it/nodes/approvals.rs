//! `requireApproval`, and who may answer with what.

use futures_util::future::join_all;

use super::*;

fn guarded(tools: &ToolServer, more: Value) -> Workflow {
    alone(
        "MCP_TOOL_CALL",
        tools.config("refund", merged(json!({ "requireApproval": ["refund"] }), more)),
    )
}

#[tokio::test]
async fn only_approve_runs_the_tool_and_a_typo_leaves_the_request_open() {
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let arguments = json!({ "order": 7, "customer": "x".repeat(5000) });
    let (run, asked) = until_asked(&runtime, &guarded(&tools, json!({})), arguments.clone()).await;
    assert_eq!(
        (asked.kind, asked.risk, lifetime(&asked).as_secs()),
        (InputKind::Approval, Risk::High, 3600)
    );
    let server = json!({ "name": "it", "host": tools.url.split('/').nth(2) });
    assert_eq!(
        asked.context,
        json!({ "signal": "approve", "tool": "refund", "arguments": arguments, "server": server })
    );
    assert_has(&asked.prompt, &arguments.to_string());

    for typo in ["aprove", "no", "", "yes"] {
        let refused = runtime.answer(&asked.id, typo, &operator()).await.unwrap_err();
        assert!(matches!(refused, Error::Answer(AnswerError::Invalid(_))), "{refused}");
    }
    assert_eq!((runtime.inputs().await.unwrap(), tools.calls()), (vec![asked.clone()], vec![]));
    runtime.answer(&asked.id, "APPROVE", &operator()).await.unwrap();
    assert_eq!(result_of(&in_time(run.finish()).await).payload["text"], "refunded order 7");
    assert_eq!(tools.calls().len(), 1);
    all_quiet(&runtime).await;
}

#[tokio::test]
async fn a_rejection_silence_or_cancellation_runs_nothing() {
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let insistent = guarded(&tools, json!({ "engine": { "retry": {} } }));
    let (rejected, asked) = until_asked(&runtime, &insistent, hello()).await;
    runtime.answer(&asked.id, Answer::new("Reject").text("too much"), &operator()).await.unwrap();
    assert_has(error_of(&in_time(rejected.finish()).await), "Tool 'refund' was rejected: too much");

    let brief =
        guarded(&tools, json!({ "approvalTimeoutSeconds": 0.05, "approvalSignal": "boss" }));
    assert_has(
        error_of(&run(&runtime, &brief, hello()).await),
        "No 'boss' approval for tool 'refund'",
    );

    let (cancelled, asked) = until_asked(&runtime, &insistent, hello()).await;
    drop(cancelled);
    eventually(async || runtime.inputs().await.unwrap().is_empty()).await;
    runtime.answer(&asked.id, "approve", &operator()).await.unwrap_err();
    assert_eq!(tools.calls(), []);
}

#[tokio::test]
async fn a_misspelt_name_fails_the_node_before_any_call() {
    let tools = ToolServer::start().await;
    let report =
        run(&runtime(), &guarded(&tools, json!({ "requireApproval": ["refnud"] })), hello()).await;
    assert_has(error_of(&report), "requireApproval names 'refnud'");
    assert_eq!(tools.calls(), []);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_answers_at_once_one_wins() {
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let mut approvals = 0;
    let flow = guarded(&tools, json!({}));
    for _ in 0..20 {
        let (run, asked) = until_asked(&runtime, &flow, hello()).await;
        let answers = ["approve", "reject"].map(|decision| {
            let runtime = runtime.clone();
            let id = asked.id.clone();
            tokio::spawn(async move { runtime.answer(&id, decision, &operator()).await.is_ok() })
        });
        let won = Vec::from_iter(in_time(join_all(answers)).await.into_iter().flatten());
        assert_ne!(won[0], won[1]);
        assert_eq!(in_time(run.finish()).await.status == RunStatus::Success, won[0]);
        approvals += usize::from(won[0]);
    }
    assert_eq!(tools.calls().len(), approvals);
}

#[tokio::test]
async fn a_thousand_waiting_approvals_hold_up_no_other_call_and_a_subscriber_misses_none() {
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let flow = guarded(&tools, json!({ "tool": "${payload.tool}", "concurrency": 2 }));
    let mut feed = runtime.subscribe_inputs();
    let mut waiting = Vec::new();
    let mut unseen = std::collections::HashSet::new();
    for number in 0..1000 {
        waiting.push(runtime.start(&flow, json!({ "tool": "refund" })).await.unwrap());
        unseen.insert(waiting[number].id().to_owned());
        if number == 0 {
            assert!(unseen.remove(&in_time(feed.next()).await.unwrap().run_id));
        }
    }
    eventually(async || runtime.inputs().await.unwrap().len() == 1000).await;
    assert_eq!(runtime.mailbox_depths(&flow).unwrap()[0].1, 0);
    result_of(&run(&runtime, &flow, json!({ "tool": "echo" })).await);
    while !unseen.is_empty() {
        unseen.remove(&in_time(feed.next()).await.unwrap().run_id);
    }
    drop(waiting);
    all_quiet(&runtime).await;
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn a_responder_must_be_in_the_audience_and_the_current_tier_and_within_their_risk() {
    let tiers = json!([
        { "responders": ["gone"], "timeout": "1ms" },
        { "responders": ["role:lead"], "timeout": "30m" },
        { "responders": ["*"] },
    ]);
    let runtime = runtime_with(json!({ "input.routes.default": tiers }));
    let config = json!({ "prompt": "Go?", "risk": "HIGH", "audience": ["gone", "ann", "bob"] });
    let (run, asked) = until_asked(&runtime, &alone("ASK_INPUT", config), hello()).await;
    eventually(async || asked.tier(Timestamp::now()) == Some(&asked.route[1])).await;
    let lead = |name| Responder::new(name).role("lead");
    for (responder, rule) in [
        (lead("cat"), "not in its audience"),
        (Responder::new("gone"), "not in its current tier"),
        (Responder::new("bob"), "not in its current tier"),
        (lead("ann").max_risk(Risk::Medium), "above their maxRisk"),
    ] {
        assert_has(runtime.answer(&asked.id, "approve", &responder).await.unwrap_err(), rule);
    }
    runtime.answer(&asked.id, "approve", &lead("ann")).await.unwrap();
    assert_eq!(result_of(&in_time(run.finish()).await).metadata["input.responder"], "lead:ann");
}

#[tokio::test]
async fn one_yes_covers_the_retries_of_its_call_and_no_other_call() {
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let more = json!({ "requireApproval": "*", "idempotent": true, "engine": { "retry": { "backoffMs": 0, "maxAttempts": 2 }, "onError": "CONTINUE" } });
    let nodes = [
        node("split", "SPLITTER", json!({})),
        node("it", "MCP_TOOL_CALL", tools.config("fail", more)),
    ];
    let (run, first) =
        until_asked(&runtime, &workflow(json!({ "nodes": nodes })), json!([{}, {}])).await;
    runtime.answer(&first.id, "approve", &operator()).await.unwrap();
    eventually(async || tools.calls().len() == 2).await;
    let [second] = <[_; 1]>::try_from(runtime.inputs().await.unwrap()).unwrap();
    runtime.answer(&second.id, "reject", &operator()).await.unwrap();
    assert_eq!((in_time(run.finish()).await.status, tools.calls().len()), (RunStatus::Success, 2));
}

#[tokio::test]
async fn approval_comes_before_the_budget_and_a_spawned_node_can_ask() {
    let tools = ToolServer::start().await;
    let runtime = runtime();
    let call = McpToolCall::new(&tools.url, "refund").require_approval(["refund"]);
    let node = runtime.spawn(call.budget(Budget::new().max_calls(1))).unwrap();
    let mut feed = runtime.subscribe_inputs();
    for (decision, expected) in
        [("reject", "was rejected"), ("approve", "refunded"), ("approve", "budget exceeded")]
    {
        let call = node.try_send(hello()).unwrap();
        let asked = in_time(feed.next()).await.unwrap();
        assert!(runtime.answer(&asked.id, decision, &operator()).await.unwrap().is_none());
        assert_has(
            in_time(call).await.map_or_else(|e| e.to_string(), |reply| reply.text),
            expected,
        );
    }
    assert_eq!(tools.calls().len(), 1);
}
