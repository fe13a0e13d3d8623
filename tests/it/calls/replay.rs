//! Playing runs of every kind again, and keeping them as tests.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use callboard::{
    ActionResult, Actions, Agent, ConversationFilter, Difference, Provider, Replay, ReplayOptions,
    RetryOptions, RunOptions, Script,
};

use super::desk::settle;
use super::*;

impl Desk {
    /// As [`assert_replays`], and neither the bank nor the model hears of it.
    async fn replays(&self, flow: &Workflow, run: &RunReport) -> String {
        let heard = (self.bank.count(), self.model.calls());
        let text = assert_replays(&self.runtime, flow, run).await;
        assert_eq!((self.bank.count(), self.model.calls()), heard);
        text
    }

    async fn replay_under(&self, run: &RunReport, flow: &Workflow) -> Replay {
        let heard = self.bank.count();
        let options = ReplayOptions::default().workflow(flow);
        let replay = in_time(self.runtime.replay_with(&run.run_id, options)).await.unwrap();
        assert_eq!(self.bank.count(), heard);
        replay
    }

    /// An agent whose model makes these calls, one in each reply, whatever it is asked.
    async fn agent_that_makes(&self, calls: &[Value]) -> Workflow {
        let replies = calls.iter().map(|call| desk::reply_with([call]));
        let model = MockModel::replying(replies.chain([ModelReply::text("Done.")])).await;
        self.agent_with(json!({}), json!({ "model": "other", "baseUrl": model.url }))
    }
}

fn kinds(replay: &Replay) -> Vec<String> {
    let kind = |difference| json!(difference)["type"].as_str().unwrap().to_owned();
    replay.differences.iter().map(kind).filter(|kind| kind != "reply").collect()
}

#[tokio::test]
async fn a_replay_has_the_history_of_its_time_and_leaves_the_store_as_it_was() {
    let desk = Desk::open().await;
    let rules = json!({ "once": { "pay": ["order"] }, "requireApproval": [{ "tool": "pay", "editable": ["amount"] }] });
    let flow = desk.agent_with(rules, json!({ "budget": { "maxCalls": 9, "per": "day" } }));
    desk.send(&flow, says("earlier words")).await;
    let waiting = desk.send(&flow, asks_in_turn([balance(7), pay(7, 90)])).await;
    let paid =
        desk.answer(&waiting, Answer::new("approve").arguments(json!({ "amount": 9 }))).await;
    desk.send(&flow, says("later words")).await;
    let spend = json!(desk.runtime.spend().await.unwrap());

    let text = desk.replays(&flow, &paid).await;
    assert!(text.contains("earlier words") && !text.contains("later words"), "{text}");
    assert!(text.contains("arguments: { order: 7, amount: 9 }, times: 1"), "{text}");
    assert_eq!(json!(desk.runtime.spend().await.unwrap()), spend);
    assert_eq!(desk.runtime.report(&paid.run_id).await.unwrap(), paid);
    desk.send(&flow, says("last words")).await;
    assert_eq!(desk.last_heard().matches("A person corrected").count(), 2, "once, and one echo");
}

#[tokio::test]
async fn every_fate_of_a_call_is_replayed() {
    let desk = Desk::open().await;
    let flow = desk.agent(approval_of("refund"));
    desk.bank.plan([Fate::Declined, Fate::Lost, Fate::Answered, Fate::Lost]);
    let calls = [pay(1, 5), balance(1), call("typo", json!({})), pay(0, 0), pay(2, 5), refund(3)];
    let waiting = desk.send(&flow, asks_in_turn(calls)).await;
    let ended = desk.answer(&waiting, Answer::new("reject").text("too late")).await;
    let replay = in_time(desk.runtime.replay(&ended.run_id)).await.unwrap();
    assert_eq!(unknown_calls(&replay.report), [pay(2, 5)]);

    desk.replays(&flow, &ended).await;
    let tested = in_time(desk.runtime.test(&saved_test(&replay, &flow).0)).await.unwrap();
    assert_eq!(tested.report.output().unwrap()["toolCalls"], ended.output().unwrap()["toolCalls"]);
}

#[tokio::test]
async fn what_other_runs_decided_is_replayed_too() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({ "once": { "refund": ["order"] } }));
    desk.send(&flow, asks([refund(7)])).await;
    let repeated = desk.send(&flow, asks([refund(7)])).await;
    assert!(told(&repeated)[0].contains("already made"));
    desk.replays(&flow, &repeated).await;

    desk.bank.plan([Fate::Lost]);
    desk.send(&flow, asks([pay(1, 5)])).await;
    for decision in ["approve", "reject"] {
        let session = format!("after {decision}");
        desk.bank.plan([Fate::Lost]);
        desk.send(&flow, in_session(&session, asks([pay(1, 5)]))).await;
        let warned = desk.send(&flow, in_session(&session, asks([pay(1, 5)]))).await;
        desk.replays(&flow, &desk.answer(&warned, decision).await).await;
    }
}

#[tokio::test]
async fn the_items_of_a_split_keep_their_own_replies_and_answers() {
    let desk = Desk::open().await;
    let more = json!({ "prompt": "${payload}", "memory": null, "concurrency": 3 });
    let flow = chain([
        node("each", "SPLITTER", json!({})),
        desk.agent_node("agent", approval_of("refund"), more),
    ]);
    let item = |order| asks_in_turn([balance(order), refund(order)])["message"].clone();
    desk.bank.plan([Fate::Slow(50)]);
    let mut report = desk.send(&flow, json!([item(1), item(2), item(3)])).await;
    while let Some(question) = report.inputs.last() {
        let is_second = subject_of(question) == refund(2);
        report = desk.answer_to(question, if is_second { "reject" } else { "approve" }).await;
    }
    let text = desk.replays(&flow, &report).await;
    assert!(text.contains("each/default.2/agent:") && text.contains("question:"), "{text}");
}

#[tokio::test]
async fn a_graph_is_replayed_with_its_question_its_run_id_and_its_reads() {
    let desk = Desk::open().await;
    let arguments = json!({ "text": "${context.runId} by ${metadata['input.responder']}" });
    let asks_for_acts = json!({ "requireApproval": [{ "tool": "*", "when": "!readOnly" }] });
    let flow = chain([
        desk.tool_node(asks_for_acts),
        node("list", "MCP_LIST_TOOLS", json!({ "url": desk.bank.urls[0] })),
        node("sure", "ASK_INPUT", json!({ "prompt": "Tell of ${payload.count}?" })),
        node(
            "tell",
            "MCP_TOOL_CALL",
            json!({ "url": desk.bank.urls[0], "tool": "notify", "arguments": arguments }),
        ),
    ]);
    let waiting = desk.send(&flow, balance(7)).await;
    let stopped = in_time(desk.runtime.replay(&waiting.run_id)).await.unwrap();
    assert_eq!((kinds(&stopped), stopped.same), (vec!["stopped".into()], false));
    let text = desk.replays(&flow, &desk.answer(&waiting, "approve").await).await;
    assert!(text.contains("asked: [sure]"), "{text}");
}

#[tokio::test]
async fn a_sub_agents_calls_and_questions_are_replayed() {
    let desk = Desk::open().await;
    let billing = desk.agent_with(approval_of("refund"), json!({ "memory": null }));
    let lead = Agent::new(Provider::OpenAi, "m").base_url(&desk.model.url);
    let lead = lead.prompt("${payload.message}").sub_agent("billing", "Refunds", &billing);
    let flow = Workflow::builder("team").node("lead", lead).build().unwrap();
    let task = |order| call("billing", json!({ "message": asks([refund(order)])["message"] }));
    let first = desk.send(&flow, asks_in_turn([task(1), task(2)])).await;
    let second = desk.answer(&first, "approve").await;
    desk.replays(&flow, &desk.answer(&second, "reject").await).await;
    assert_eq!(desk.bank.calls(), [refund(1)]);
}

#[tokio::test]
async fn a_state_machine_is_replayed_without_its_delays_its_actors_or_its_servers() {
    let performed = Arc::new(AtomicUsize::new(0));
    let count = performed.clone();
    let mail = Actions::new(["send"], move |action| {
        count.fetch_add(1, SeqCst);
        std::future::ready(ActionResult::ok(format!("sent {}", action.text())))
    });
    let desk = Desk::with(|builder| builder.actor("mail", mail)).await;
    let server = LlmServer::start().await;
    let machine = |delay: u64| {
        let actions = json!([
            { "actor": "llm", "method": "setUrl", "arguments": server.url },
            { "actor": "llm", "method": "prompt", "arguments": "Draft" },
            { "actor": "out", "method": "print", "arguments": "drafted" },
            { "actor": "mail", "method": "send", "arguments": "it" },
        ]);
        let step = json!({ "states": ["0", "end"], "delay": delay, "actions": actions });
        desk.runtime.loader().text("m.json", &json!({ "steps": [step] }).to_string()).unwrap()
    };
    let ended = desk.send(&machine(1), json!({})).await;
    assert_eq!(ended.status, RunStatus::Success, "{ended:?}");
    let heard = server.seen("tools/call").len();

    let slow = machine(86_400_000);
    desk.replays(&slow, &ended).await;
    let replay = desk.replay_under(&ended, &slow).await;
    assert_eq!(replay.differences, []);
    let real = saved_test(&replay, &slow).0.real_models();
    in_time(desk.runtime.test(&real)).await.unwrap().assert_passed();
    assert_eq!((server.seen("tools/call").len(), performed.load(SeqCst)), (heard, 1));
}

#[tokio::test]
async fn a_failed_run_fails_again_and_its_test_passes_once_it_has_a_fallback() {
    let desk = Desk::open().await;
    let down = MockModel::replying([ModelReply::error(503, "down")]).await;
    let own = json!({ "model": "first", "baseUrl": down.url, "retries": 1 });
    let old = desk.agent_with(json!({}), own.clone());
    let failed = desk.send(&old, says("hello")).await;
    desk.replays(&old, &failed).await;

    let fallback = json!([{ "provider": "openai", "model": "m", "baseUrl": desk.model.url }]);
    let mended = desk.agent_with(json!({}), merged(own, json!({ "fallback": fallback })));
    let replay = desk.replay_under(&failed, &mended).await;
    assert_eq!((replay.reused_model_calls, replay.spent.calls, down.calls()), (2, 1, 2));
    let test = saved_test(&replay, &mended).0;
    in_time(desk.runtime.test(&test)).await.unwrap().assert_passed();
    let on_the_old = in_time(desk.runtime.test(&test.workflow(&old))).await.unwrap();
    assert!(on_the_old.to_string().contains("down"), "{on_the_old}");

    let outlasted = desk.send(&mended, in_session("other", asks([refund(1)]))).await;
    desk.replays(&mended, &outlasted).await;
}

#[tokio::test]
async fn a_budget_or_a_schema_that_stopped_a_run_stops_its_replay() {
    let desk = Desk::open().await;
    for limit in [
        json!({ "budget": { "maxTokens": 30 } }),
        json!({ "maxRounds": 2 }),
        json!({ "outputSchema": { "type": "object" } }),
    ] {
        let flow = desk.agent_with(json!({}), merged(limit, json!({ "memory": null })));
        let failed = desk.send(&flow, asks_in_turn([balance(1), balance(2)])).await;
        error_of(&failed, RunStatus::Failure);
        desk.replays(&flow, &failed).await;
    }
}

#[tokio::test]
async fn a_retry_is_replayed_with_the_approvals_of_the_run_before_it() {
    let desk = Desk::open().await;
    let failing = desk.agent_with(approval_of("refund"), json!({ "model": "failing" }));
    let waiting = desk.send(&failing, asks([refund(7)])).await;
    let failed = desk.answer(&waiting, "approve").await;
    let flow = desk.agent(approval_of("refund"));
    let options = RetryOptions::default().workflow(&flow);
    let retry = settle(desk.runtime.retry_with(&failed.run_id, options).await.unwrap()).await;
    let replay = in_time(desk.runtime.replay(&retry.run_id)).await.unwrap();
    assert_eq!((&replay.differences, replay.spent.calls), (&vec![], 0));
    assert!(desk.replays(&flow, &retry).await.contains("asked: [refund]"));
}

#[tokio::test]
async fn a_model_is_asked_only_where_its_request_differs() {
    let desk = Desk::open().await;
    let ran = desk.send(&desk.agent(json!({})), asks_in_turn([balance(7), refund(7)])).await;
    let before = node("first", "MAPPER", json!({ "mapping": { "x": "start.session" } }));
    for (flow, made) in [
        (chain([before, desk.agent_node("agent", json!({}), json!({}))]), 0),
        (desk.agent_with(json!({}), json!({ "system": "Be brief." })), 3),
        (desk.agent_with(json!({}), json!({ "temperature": 0.5 })), 3),
        (desk.agent(json!({ "allowedTools": ["balance", "refund"] })), 3),
    ] {
        let replay = desk.replay_under(&ran, &flow).await;
        assert_eq!((replay.spent.calls, replay.reused_model_calls), (made, 3 - made));
        assert_eq!((replay.same, replay.differences), (true, vec![]));
    }
    let offered = &desk.model.requests().pop().unwrap().body["tools"][0]["function"];
    assert_eq!(offered["parameters"]["properties"]["order"]["minimum"], 1);
}

#[tokio::test]
async fn other_calls_are_told_and_one_that_was_not_recorded_stops_the_replay() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    let ran = desk.send(&flow, asks_in_turn([balance(7), refund(7), pay(7, 1)])).await;
    for (calls, expected) in [
        (vec![refund(7), balance(7), pay(7, 1)], &["outcome"][..]),
        (vec![balance(7), pay(7, 1), refund(7)], &["order", "outcome"]),
        (vec![balance(7), refund(7)], &["missingCall", "outcome"]),
        (vec![balance(7), balance(7), refund(7), pay(7, 1)], &["newCall", "outcome"]),
        (vec![balance(7), refund(7), pay(7, 1), pay(7, 1)], &["newCall", "stopped"]),
        (vec![balance(7), refund(7), pay(7, 2)], &["missingCall", "newCall", "stopped"]),
    ] {
        let replay = desk.replay_under(&ran, &desk.agent_that_makes(&calls).await).await;
        assert_eq!(kinds(&replay), expected, "{calls:?}");
        assert_eq!(replay.same, expected == ["outcome"]);
    }
    let asking = desk.replay_under(&ran, &desk.agent(approval_of("pay"))).await;
    let [Difference::Stopped { reason, .. }] = &asking.differences[..] else {
        panic!("{asking:?}")
    };
    assert!(reason.contains("no approval of pay"), "{reason}");
}

#[tokio::test]
async fn a_test_notices_that_an_approval_was_removed() {
    let desk = Desk::open().await;
    let waiting = desk.send(&desk.agent(approval_of("refund")), asks([refund(7)])).await;
    let ran = desk.answer(&waiting, "approve").await;
    let unasked = desk.agent(json!({}));
    assert_eq!(kinds(&desk.replay_under(&ran, &unasked).await), ["notAsked"]);

    let replay = in_time(desk.runtime.replay(&ran.run_id)).await.unwrap();
    let tested = in_time(desk.runtime.test(&saved_test(&replay, &unasked).0)).await.unwrap();
    assert_eq!(
        tested.to_string(),
        "expected: a person is asked about refund\nhappened: nobody was asked\n\
         expected: a question for answer 1, \"approve\"\nhappened: it was not used"
    );
}

#[tokio::test]
async fn a_saved_test_holds_no_secret_and_a_forgotten_run_has_no_replay() {
    let desk = Desk::with(|builder| builder.secret("bank", "the-banks-own-key")).await;
    let flow = desk.agent(json!({ "authToken": "decrypted:bank" }));
    let input = asks([call("ping", json!({ "password": "a-users-password" }))]);
    let ran = desk.send(&flow, merged(input, json!({ "note": "the-banks-own-key" }))).await;
    let text = desk.replays(&flow, &ran).await;
    assert!(!text.contains("own-key") && !text.contains("users-password"), "{text}");

    desk.runtime.forget(ConversationFilter::session("s")).await.unwrap();
    assert!(matches!(desk.runtime.replay(&ran.run_id).await, Err(Error::Forgotten(_))));
    assert!(matches!(desk.runtime.replay("nothing").await, Err(Error::UnknownRun(_))));
}

#[tokio::test]
async fn a_scripts_made_up_result_stays_out_of_the_live_conversation() {
    let desk = Desk::open().await;
    let flow = desk.agent(json!({}));
    desk.send(&flow, says("real words")).await;
    let script = Script::builder().tool_result("refund", "made up").build().unwrap();
    let trying = desk.builder().script(script.without_replies()).start().unwrap();
    in_time(trying.run(&flow, asks([refund(7)]))).await.unwrap();
    in_time(trying.run(&flow, says("and then"))).await.unwrap();
    assert!(desk.last_heard().contains("real words") && desk.last_heard().contains("made up"));

    desk.send(&flow, says("live again")).await;
    assert!(desk.last_heard().contains("real words") && !desk.last_heard().contains("made up"));
    let forgotten = desk.runtime.forget(ConversationFilter::session("s")).await.unwrap();
    assert_eq!(forgotten.runs, 4);
}

#[tokio::test]
async fn a_scripted_run_is_replayed_with_its_scripts_one_list_for_all_servers() {
    let script = Script::builder().tool_call("agent", "refund", json!({ "order": 7 }));
    let script = script.reply("agent", "Done.").tool_result("refund", "ok").answer("approve");
    let desk = Desk::with(|builder| builder.script(script.build().unwrap())).await;
    let server = |rule| merged(json!({ "url": desk.bank.urls[0] }), approval_of(rule));
    let servers = json!({ "servers": { "a": server("pay"), "b": server("refund") } });
    let flow = desk.agent_with(json!({}), servers);
    let ran = desk.send(&flow, says("hello")).await;
    assert_eq!(ran.status, RunStatus::Success);
    assert_replays(&desk.builder().start().unwrap(), &flow, &ran).await;
    assert_eq!((desk.bank.count(), desk.model.calls()), (0, 0));
}

#[tokio::test]
async fn a_batchs_row_keeps_the_retries_that_the_batch_gave_it() {
    let desk = Desk::open().await;
    let model =
        MockModel::replying([ModelReply::error(503, "down"), ModelReply::text("Up.")]).await;
    let flow = chain([node("ask", "LLM_CALL", model.config(json!({})))]);
    let options = RunOptions::default().in_batch().model_retries(1);
    let ran = settle(desk.runtime.start_with(&flow, says("hello"), options).await.unwrap()).await;
    assert_eq!(ran.status, RunStatus::Success);
    desk.replays(&flow, &ran).await;
    assert_eq!(model.calls(), 2);
}
