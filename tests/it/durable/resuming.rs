//! A resumed run takes the path that it took before, and repeats nothing.

use callboard::{Event, InputKind, Risk, RunFilter, StepKind};

use super::*;

#[tokio::test]
async fn a_run_goes_on_from_its_journal_whatever_became_of_its_file() {
    for edit in [Some("nodes: []"), None] {
        let site = Site::new();
        let shop = Shop::open().await;
        let file = site.folder.path().join("desk.json");
        std::fs::write(&file, shop.agent_node(approval(), json!({})).to_string()).unwrap();
        let first = site.runtime();
        let flow = first.loader().file(&file).unwrap();
        let waiting = start_and_wait(&first, &flow, says("refund")).await;
        in_time(first.shutdown()).await;
        edit.map_or_else(|| std::fs::remove_file(&file), |text| std::fs::write(&file, text))
            .unwrap();

        let report = answer(&site.runtime(), &waiting, "approve").await;
        assert_eq!(content_of(&report), "re: refunded order 7");
        assert_eq!((shop.model.calls(), shop.refunds()), (2, 1));
        assert_eq!((report.usage.calls, report.usage.tokens()), (3, 30));
    }
}

#[tokio::test]
async fn a_model_call_that_was_cut_off_is_charged_and_made_again() {
    let site = Site::new();
    let shop = Shop::open().await;
    let first = site.runtime();
    shop.model.hold();
    let run = first.start(&shop.agent(json!({})), says("hi")).await.unwrap();
    eventually(async || shop.model.calls() == 1).await;
    let id = interrupt(first, run).await;
    shop.model.release();

    let report = resume(&site.runtime(), &id).await;
    assert_eq!((content_of(&report), report.usage.calls), ("re: hi", 2));
    assert!(report.usage.input_tokens > 10);
}

#[tokio::test]
async fn a_budget_carries_over() {
    for budget in [json!({ "maxCalls": 1 }), json!({ "maxTokens": 15, "agent": "clerk" })] {
        let site = Site::new();
        let model = MockModel::echo().await;
        let config = model.config(json!({ "prompt": "${start.message}", "budget": budget }));
        let call = |id| node(id, "LLM_CALL", config.clone());
        let flow = chain([call("first"), question("ask", json!({})), call("second")]);
        let waiting = start_and_wait(&site.runtime(), &flow, says("hi")).await;
        assert_eq!(waiting.usage.tokens(), 15);

        let report = answer(&site.runtime(), &waiting, "approve").await;
        assert!(error_of(&report).contains("budget exceeded"), "{report:?}");
        assert_eq!((model.calls(), report.usage.tokens()), (1, 15));
    }
}

/// A run that was stopped while the tool server had its refund.
async fn cut_off_in_a_refund(site: &Site, shop: &Shop, server: Value) -> String {
    let runtime = site.runtime();
    shop.tools.hold();
    let run = runtime.start(&shop.agent(server), says("refund")).await.unwrap();
    eventually(async || shop.refunds() == 1).await;
    let id = interrupt(runtime, run).await;
    shop.tools.release();
    id
}

#[tokio::test]
async fn a_person_decides_on_a_call_whose_outcome_is_unknown() {
    let cases = [
        (Answer::new("retry"), Some("re: refunded order 7"), 2),
        (Answer::new("done").text("paid by hand"), Some("re: paid by hand"), 1),
        (Answer::new("done"), Some("re: The call went through. Its result was not recorded."), 1),
        (Answer::new("fail"), None, 1),
    ];
    for (decision, content, refunds) in cases {
        let site = Site::new();
        let shop = Shop::open().await;
        let id = cut_off_in_a_refund(&site, &shop, json!({})).await;
        let runtime = site.runtime();
        let intent = runtime.steps(&id).await.unwrap().pop().unwrap();
        assert_eq!((intent.kind, intent.sends, intent.output.is_none()), (StepKind::Tool, 1, true));

        let waiting = resume(&runtime, &id).await;
        let asked = &waiting.inputs[0];
        assert_eq!((asked.kind, asked.risk), (InputKind::Choice, Risk::High));
        assert_eq!(asked.options, ["retry", "done", "fail"]);
        assert_eq!((&asked.context["tool"], shop.refunds()), (&json!("refund"), 1));
        let report = answer(&site.runtime(), &waiting, decision).await;
        match content {
            Some(content) => assert_eq!(content_of(&report), content),
            None => assert!(error_of(&report).contains("outcome unknown")),
        }
        assert_eq!(shop.refunds(), refunds);
    }
}

#[tokio::test]
async fn a_new_turn_knows_of_a_call_that_was_cut_off_and_does_not_repeat_it_unasked() {
    let site = Site::new();
    let shop = Shop::open().await;
    let id = cut_off_in_a_refund(&site, &shop, json!({})).await;
    let runtime = site.runtime();
    let flow = shop.agent(json!({}));
    let ask_again = async || {
        let waiting = start_and_wait(&runtime, &flow, says("refund")).await;
        assert!(waiting.inputs[0].prompt.contains("earlier call to this tool is unknown"));
        let cut_off = "Error: outcome unknown: the run was stopped before this call ended";
        assert_eq!(shop.last_heard(), ["refund", cut_off, "refund"]);
        in_time(runtime.cancel(&waiting.run_id)).await.unwrap();
    };
    ask_again().await;
    let unknown = resume(&runtime, &id).await;
    ask_again().await;
    assert_eq!(shop.refunds(), 1);

    answer(&runtime, &unknown, Answer::new("done").text("paid")).await;
    let again = in_time(runtime.run(&flow, says("refund"))).await.unwrap();
    assert_eq!(content_of(&again), "re: refunded order 7");
    assert_eq!(shop.last_heard(), ["refund", "paid", "re: paid", "refund", "refunded order 7"]);
}

#[tokio::test]
async fn a_call_that_timed_out_is_remembered_once_while_its_run_waits() {
    let site = Site::new();
    let shop = Shop::open().await;
    let options = json!({ "timeoutSeconds": 2, "engine": { "onError": "ROUTE" } });
    let flow = workflow(json!({
        "workflowId": "desk",
        "nodes": [shop.agent_node(json!({}), options), question("ask", json!({}))],
        "edges": [{ "source": "agent", "target": "ask", "sourcePort": "error" }],
    }));
    shop.tools.hold();
    let runtime = site.runtime();
    start_and_wait(&runtime, &flow, says("refund")).await;
    assert_eq!(history_of(&runtime, "ann").await.as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_new_turn_knows_only_of_the_call_that_was_approved_and_cut_off() {
    let site = Site::new();
    let tools = ToolServer::start().await;
    let refund = |order| ("refund".into(), json!({ "order": order, "customer": "c" }));
    let model = MockModel::with(move |_, _| ModelReply::Calls(vec![refund(1), refund(2)])).await;
    let shop = Shop { model, tools };
    let first = site.runtime();
    let waiting = start_and_wait(&first, &shop.careful_agent(), says("refund")).await;

    shop.tools.hold();
    let run = first.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
    eventually(async || shop.refunds() == 1).await;
    interrupt(first, run.unwrap()).await;

    let history = history_of(&site.runtime(), "ann").await;
    let [_, asked, result] = history.as_array().unwrap().as_slice() else { panic!("{history}") };
    let orders = asked["actions"].as_array().unwrap().iter().map(|it| &it["arguments"]["order"]);
    assert_eq!(Vec::from_iter(orders), [1]);
    assert!(result["content"].as_str().unwrap().starts_with("outcome unknown"));
}

#[tokio::test]
async fn a_call_that_was_cut_off_outlasts_its_run_once_and_in_its_place() {
    for server in [json!({}), json!({ "idempotent": true })] {
        let site = Site::new();
        let shop = Shop::open().await;
        let id = cut_off_in_a_refund(&site, &shop, server.clone()).await;
        let runtime = site.runtime();
        let flow = shop.agent(server);
        in_time(runtime.cancel(&id)).await.unwrap();
        for message in ["hello", "bye"] {
            in_time(runtime.run(&flow, says(message))).await.unwrap();
        }
        let cut_off = "Error: outcome unknown: the run was stopped before this call ended";
        assert_eq!(shop.last_heard(), ["refund", cut_off, "hello", "re: hello", "bye"]);
    }
}

#[tokio::test]
async fn an_idempotent_call_is_sent_again_unasked_under_the_same_step_id() {
    let site = Site::new();
    let shop = Shop::open().await;
    let id = cut_off_in_a_refund(&site, &shop, json!({ "idempotent": ["refund"] })).await;
    let report = resume(&site.runtime(), &id).await;
    assert_eq!((content_of(&report), report.usage.calls), ("re: refunded order 7", 4));
    let calls = shop.tools.calls();
    assert!(calls[0].step_id.is_string() && calls[0] == calls[1]);
}

#[tokio::test]
async fn a_timeout_that_was_routed_round_is_not_tried_again() {
    let site = Site::new();
    let model = MockModel::echo().await;
    model.hold();
    let engine = json!({ "engine": { "elementTimeoutMs": 50, "onError": "ROUTE" } });
    let flow = workflow(json!({
        "nodes": [node("slow", "LLM_CALL", model.config(engine)), question("ask", json!({ "prompt": "${metadata}" }))],
        "edges": [{ "source": "slow", "sourcePort": "error", "target": "ask" }],
    }));
    let waiting = start_and_wait(&site.runtime(), &flow, says("hi")).await;
    model.release();

    let report = answer(&site.runtime(), &waiting, "approve").await;
    assert_eq!((report.status, report.results[0].node_id.as_str()), (RunStatus::Success, "ask"));
    assert!(waiting.inputs[0].prompt.contains("timed out after 50 ms") && model.calls() <= 1);
}

#[tokio::test]
async fn parallel_branches_each_keep_their_own_steps_through_many_resumes() {
    let site = Site::new();
    let model = MockModel::echo().await;
    let flow = chain([
        node("split", "SPLITTER", json!({ "itemsPath": "payload.items" })),
        node("say", "LLM_CALL", model.config(json!({ "prompt": "${payload}" }))),
        question("ask", json!({ "prompt": "${payload.content}", "kind": "TEXT" })),
    ]);
    let items = json!([0.1, 1e-7, 5e-324, 0.30000000000000004, u64::MAX]);
    let mut report = start_and_wait(&site.runtime(), &flow, json!({ "items": items })).await;
    for open in (1..=5).rev() {
        assert_eq!(report.inputs.len(), open);
        report.inputs.reverse();
        report = answer(&site.runtime(), &report, report.inputs[0].prompt.as_str()).await;
    }
    assert_eq!((report.results.len(), model.calls(), report.usage.calls), (5, 5, 5));
    for result in report.results {
        assert_eq!(result.metadata["input.text"], result.payload["content"]);
    }
}

#[tokio::test]
async fn the_count_of_an_agents_questions_carries_over() {
    let site = Site::new();
    let model = MockModel::with(|request, _| match request["messages"].as_array().unwrap().len() {
        1 | 3 => ModelReply::call("ask_for_input", json!({ "prompt": "Why?", "kind": "TEXT" })),
        _ => ModelReply::text(request["messages"][4]["content"].as_str().unwrap()),
    })
    .await;
    let config = model.config(json!({ "allowAskInput": true, "inputMaxAsks": 1 }));
    let flow = chain([node("agent", "AGENT", config)]);
    let waiting = start_and_wait(&site.runtime(), &flow, says("hi")).await;
    let report = answer(&site.runtime(), &waiting, "because").await;
    assert!(content_of(&report).contains("already asked 1 questions"), "{report:?}");
}

#[tokio::test]
async fn listeners_of_a_resumed_run_hear_only_what_is_new() {
    let site = Site::new();
    let shop = Shop::open().await;
    let flow = chain([
        node("first", "LLM_CALL", shop.model.config(json!({}))),
        question("ask", json!({})),
        node("second", "LLM_CALL", shop.model.config(json!({ "prompt": "again" }))),
    ]);
    let waiting = start_and_wait(&site.runtime(), &flow, says("hi")).await;
    let answered = site.runtime().answer(&waiting.inputs[0].id, "approve", &operator()).await;
    let mut run = answered.unwrap().unwrap();
    let mut heard = String::new();
    while let Some(event) = in_time(run.next()).await {
        match event {
            Event::Text { text, .. } => heard += &text,
            Event::NodeEnd { source, .. } => heard += &format!("[{}]", source.node_id),
            _ => {}
        }
    }
    assert_eq!(heard, "[ask]re: again[second]");
}

#[tokio::test]
async fn a_waiting_run_leaves_memory_and_has_no_owner() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    let waiting = start_and_wait(&runtime, &shop.careful_agent(), says("refund")).await;
    holds_nothing(&runtime).await;
    let record = site.runtime().record(&waiting.run_id).await.unwrap();
    assert_eq!((record.report, record.driven), (waiting, false));
}

#[tokio::test]
async fn a_deadline_holds_while_no_process_is_there() {
    let site = Site::new();
    let ask = json!({ "ttlSeconds": 2, "onTimeout": "USE_DEFAULT", "defaultDecision": "reject" });
    let first = site.runtime();
    let id = first.start(&chain([question("ask", ask)]), json!({})).await.unwrap().detach();
    eventually(async || !first.record(&id).await.unwrap().driven).await;
    let asked = first.inputs().await.unwrap();
    in_time(first.shutdown()).await;

    let later = site.runtime();
    eventually(async || later.inputs().await.unwrap().is_empty()).await;
    assert_ne!(later.report(&id).await.unwrap().status, RunStatus::Waiting);
    assert_eq!(later.runs(RunFilter::default().status(RunStatus::Waiting)).await.unwrap(), []);
    for input in asked {
        let late = later.answer(&input.id, "approve", &operator()).await.unwrap_err();
        assert_eq!(late.to_string(), "the question has expired");
    }
    assert_eq!(resume(&later, &id).await.results[0].metadata["input.decision"], "reject");
}

#[tokio::test]
async fn interrupted_and_overdue_runs_are_picked_up_unasked_within_their_group() {
    let site = Site::new();
    let shop = Shop::open().await;
    let first = site.runtime();
    let elsewhere = site.builder().group("other").start().unwrap();
    let overdue = chain([question("ask", json!({ "ttlSeconds": 1, "onTimeout": "CONTINUE" }))]);
    shop.model.hold();
    let foreign = elsewhere.start(&shop.agent(json!({})), says("hi")).await.unwrap();
    let foreign = interrupt(elsewhere, foreign).await;
    let overdue = first.start(&overdue, json!({})).await.unwrap().detach();
    let cut_off = first.start(&shop.agent(json!({})), says("hi")).await.unwrap();
    let cut_off = interrupt(first, cut_off).await;
    shop.model.release();

    let heir = site.builder().resume_unfinished(true).start().unwrap();
    for id in [overdue, cut_off] {
        eventually(async || heir.report(&id).await.unwrap().status == RunStatus::Success).await;
    }
    let record = heir.record(&foreign).await.unwrap();
    assert_eq!((record.report.status, record.driven), (RunStatus::Running, false));
}

#[tokio::test]
async fn a_run_that_needs_what_this_process_lacks_is_left_for_another() {
    let site = Site::new();
    let shop = Shop::open().await;
    let paying = || {
        let pay = async |_: serde_json::Map<String, Value>, _| Ok::<_, String>("paid");
        site.builder().function(callboard::Function::new("refund", "Pays", pay)).start().unwrap()
    };
    let config = shop.model.config(merged(approval(), json!({ "functions": ["refund"] })));
    let flow = chain([node("agent", "AGENT", config)]);
    let waiting = start_and_wait(&paying(), &flow, says("refund")).await;

    let stuck = answer(&site.runtime(), &waiting, "approve").await;
    assert!(error_of(&stuck).contains("function 'refund' is not registered"), "{stuck:?}");
    assert_eq!(content_of(&resume(&paying(), &waiting.run_id).await), "re: paid");
}

#[tokio::test]
async fn shutdown_ends_every_handle() {
    let site = Site::new();
    let shop = Shop::open().await;
    let waiting = start_and_wait(&site.runtime(), &shop.careful_agent(), says("refund")).await;
    for delay in 0..20 {
        let runtime = site.runtime();
        let follower = runtime.join(&waiting.run_id).await.unwrap();
        std::thread::sleep(std::time::Duration::from_micros(delay * 50));
        in_time(runtime.shutdown()).await;
        assert_eq!(in_time(follower.finish()).await.status, RunStatus::Waiting);
    }
}

#[tokio::test]
async fn a_handle_ends_when_the_actix_system_that_ran_it_has_gone() {
    let starting = std::thread::spawn(|| {
        actix_rt::System::new().block_on(async {
            let flow = chain([question("ask", json!({}))]);
            let mut run = runtime().start(&flow, json!({})).await.unwrap();
            in_time(run.settle()).await;
            run
        })
    });
    let report = in_time(starting.join().unwrap().finish()).await;
    assert_eq!(error_of(&report), "the runtime has shut down");
}

#[tokio::test]
async fn a_detached_run_without_a_store_has_a_report_at_every_moment() {
    let runtime = runtime();
    let model = MockModel::echo().await;
    let flow = chain([node("say", "LLM_CALL", model.config(json!({})))]);
    for _ in 0..20 {
        let id = runtime.start(&flow, says("hi")).await.unwrap().detach();
        eventually(async || runtime.report(&id).await.unwrap().status == RunStatus::Success).await;
    }
}

#[tokio::test]
async fn a_state_machine_goes_on_from_its_journal_past_a_failed_step() {
    let site = Site::new();
    let shop = Shop::open().await;
    let call =
        |actor, arguments| json!({ "actor": actor, "method": "call", "arguments": arguments });
    let refund = merged(approval(), json!({ "arguments": { "order": 7, "customer": "c" } }));
    let round = [call("say", json!({ "message": "hi" })), call("refund", json!({}))];
    let flow = workflow(json!({
        "nodes": [
            node("say", "LLM_CALL", shop.model.config(json!({}))),
            node("refund", "MCP_TOOL_CALL", shop.tools.config("refund", refund)),
            node("fail", "MCP_TOOL_CALL", shop.tools.config("fail", json!({}))),
        ],
        "steps": [
            { "states": ["0", "end"], "actions": [call("fail", json!({}))] },
            { "states": ["0", "1"], "actions": round },
            { "states": ["1", "2"], "actions": round },
            { "states": ["2", "end"], "actions": [call("say", json!({ "message": "${result}" }))] },
        ],
    }));
    let first = start_and_wait(&site.runtime(), &flow, json!({})).await;
    let second = answer(&site.runtime(), &first, "approve").await;
    assert_ne!(first.inputs[0].id, second.inputs[0].id);
    let report = answer(&site.runtime(), &second, "approve").await;
    assert_eq!(report.output().unwrap().json(), "re: refunded order 7");
    let tools = Vec::from_iter(shop.tools.calls().into_iter().map(|call| call.tool));
    assert_eq!((tools.join(" ").as_str(), shop.model.calls()), ("fail refund refund", 3));
}

#[derive(Clone)]
struct Stamp(&'static str);

impl callboard::Node for Stamp {
    async fn process(
        &self,
        message: &callboard::Message,
        _: &callboard::Context,
    ) -> Result<Vec<callboard::Output>, callboard::Failure> {
        Ok(message.with_payload(json!({ "message": self.0 })).into())
    }
}

#[tokio::test]
async fn a_prepared_workflow_lends_its_keys_and_nodes_to_the_runs_of_an_earlier_process() {
    let site = Site::new();
    let model = MockModel::echo().await;
    let build_for = |model: &MockModel, key: &'static str| {
        let ask = callboard::NodeSpec::new("ASK_INPUT").option("prompt", "Go on?");
        let nodes = Workflow::builder("desk").node("ask", ask).node("stamp", Stamp("stamped"));
        nodes.node("model", model.node().api_key(key)).build().unwrap()
    };
    let build = |key| build_for(&model, key);
    let first = site.runtime();
    let flow = build("old-key");
    let refusal = first.start(&flow, json!({})).await.unwrap_err().to_string();
    assert!(refusal.contains("Runtime::prepare"), "{refusal}");
    first.prepare(&flow).unwrap();
    assert!(first.start(&build("anothers-key"), json!({})).await.is_err());
    let waiting = start_and_wait(&first, &flow, json!({})).await;
    in_time(first.shutdown()).await;

    let second = site.runtime();
    let stopped = answer(&second, &waiting, "approve").await;
    assert!(error_of(&stopped).contains("Runtime::prepare"), "{stopped:?}");
    second.prepare(&build_for(&MockModel::echo().await, "key-for-elsewhere")).unwrap();
    assert!(error_of(&resume(&second, &waiting.run_id).await).contains("the same address"));
    second.prepare(&build("new-key")).unwrap();
    assert!(content_of(&resume(&second, &waiting.run_id).await).contains("stamped"));
    assert_eq!(model.requests()[0].headers["authorization"], "Bearer new-key");
}
