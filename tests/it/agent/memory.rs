use super::*;

fn remembering(model: &MockModel, options: Value) -> Workflow {
    agent(model, merged(json!({ "memory": { "sessionId": "${payload.user}" } }), options))
}

const REFUNDED: [&str; 3] = ["user: Help", "assistant: refund", "tool: refunded order 7"];

#[tokio::test]
async fn the_next_turn_sees_tool_calls_and_another_conversation_sees_nothing() {
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        let tools = ToolServer::start().await;
        let model = MockModel::replying([refund(), done()]).await;
        let flow = remembering(&model, shop(&tools, json!({})));
        assert_eq!(run_on(&runtime, &flow).await.results[0].metadata["sessionId"], "ada");
        run_on(&runtime, &flow).await;
        assert_eq!(
            last_heard(&model),
            [&REFUNDED[..], &["assistant: Done.", "user: Help"]].concat()
        );
        in_time(runtime.run(&flow, json!({ "user": "bob", "message": "Hi" }))).await.unwrap();
        assert_eq!(last_heard(&model), ["user: Hi"]);
    }
}

#[tokio::test]
async fn session_memory_reads_the_same_conversation() {
    let model = MockModel::replying([done()]).await;
    let load = json!({ "mode": "load", "sessionId": "ada", "message": "x" });
    let flow = workflow(json!({ "nodes": [
        { "nodeId": "agent", "type": "AGENT", "config": model.config(json!({ "memory": { "sessionId": "ada" } })) },
        { "nodeId": "load", "type": "SESSION_MEMORY", "config": load },
    ] }));
    let history =
        json!([{ "role": "user", "content": "Help" }, { "role": "assistant", "content": "Done." }]);
    assert_eq!(payload(&run(&flow).await)["history"], history);
}

#[tokio::test]
async fn max_turns_drops_whole_exchanges_and_examples_are_not_stored() {
    let tools = ToolServer::start().await;
    let model = MockModel::replying([refund(), done()]).await;
    let options = json!({
        "memory": { "sessionId": "ada", "maxTurns": 5 },
        "messages": [{ "role": "user", "content": "Example" }],
    });
    let flow = agent(&model, merged(shop(&tools, json!({})), options));
    let runtime = runtime();
    for _ in 0..3 {
        run_on(&runtime, &flow).await;
    }
    assert_eq!(
        last_heard(&model),
        ["user: Example", "user: Help", "assistant: Done.", "user: Help"]
    );
}

#[tokio::test]
async fn a_call_is_remembered_when_the_run_fails_later_but_an_unanswered_turn_is_not() {
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        let tools = ToolServer::start().await;
        let down = || ModelReply::error(400, "down");
        let model = MockModel::replying([down(), refund(), down(), done()]).await;
        let flow = remembering(&model, shop(&tools, json!({})));
        assert_fails(&run_on(&runtime, &flow).await, "down");
        assert_fails(&run_on(&runtime, &flow).await, "down");
        payload(&run_on(&runtime, &flow).await);
        assert_eq!(last_heard(&model), [&REFUNDED[..], &["user: Help"]].concat());
    }
}

#[tokio::test]
async fn a_call_cut_off_by_a_cancel_is_remembered_as_unknown_and_needs_approval_next_time() {
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        let tools = ToolServer::start().await;
        let model = MockModel::replying([refund()]).await;
        let flow = remembering(&model, shop(&tools, json!({})));
        tools.hold();
        let run = runtime.start(&flow, input()).await.unwrap();
        eventually(async || tools.calls().len() == 1).await;
        run.cancel();
        assert_eq!(in_time(run.finish()).await.status, RunStatus::Cancelled);

        drop(run_to_question(&runtime, &flow).await);
        let heard = last_heard(&model);
        assert!(heard[2].starts_with("tool: Error: outcome unknown"), "{heard:?}");
        assert_eq!(tools.calls().len(), 1);
    }
}

fn two_refunds() -> ModelReply {
    calls([7, 8].map(|order| ("refund", json!({ "customer": "ada", "order": order }))))
}

async fn approve(runtime: &Runtime, waiting: &RunReport, order: u32) {
    let input = waiting.inputs.iter().find(|input| input.context["arguments"]["order"] == order);
    runtime.answer(&input.unwrap().id, "approve", &operator()).await.unwrap();
}

#[tokio::test]
async fn a_call_is_remembered_when_the_run_is_cancelled_while_another_waits_for_a_person() {
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        let tools = ToolServer::start().await;
        let model = MockModel::replying([two_refunds(), done()]).await;
        let flow = remembering(&model, shop(&tools, json!({ "requireApproval": ["refund"] })));
        let (mut run, waiting) = run_to_question(&runtime, &flow).await;
        approve(&runtime, &waiting, 7).await;
        assert_eq!(in_time(run.settle()).await.inputs.len(), 1);
        assert_eq!(in_time(runtime.cancel(run.id())).await.unwrap().status, RunStatus::Cancelled);

        payload(&run_on(&runtime, &flow).await);
        let heard = last_heard(&model);
        assert_eq!(heard[0], "user: Help");
        assert_eq!(
            heard.iter().filter(|turn| turn.contains("refunded")).collect::<Vec<_>>(),
            [REFUNDED[2]]
        );
    }
}

#[tokio::test]
async fn a_stored_run_that_rests_between_approvals_remembers_each_call_once() {
    let store = TestStore::postgres_or_memory();
    let [_, runtime] = with_and_without(&store);
    let tools = ToolServer::start().await;
    let model = MockModel::replying([two_refunds(), done()]).await;
    let flow = remembering(&model, shop(&tools, json!({ "requireApproval": ["refund"] })));
    let (mut run, waiting) = run_to_question(&runtime, &flow).await;
    approve(&runtime, &waiting, 7).await;
    approve(&runtime, &in_time(run.settle()).await, 8).await;
    payload(&in_time(run.finish()).await);

    run_on(&runtime, &flow).await;
    let rest = ["assistant: refund", "tool: refunded order 8", "assistant: Done.", "user: Help"];
    assert_eq!(last_heard(&model), [&REFUNDED[..], &rest].concat());
    assert_eq!(tools.calls().len(), 2);
}
