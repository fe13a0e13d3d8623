use callboard::Answer;

use super::*;

#[tokio::test]
async fn a_rejection_goes_back_to_the_model_and_an_approval_holds_once() {
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        let tools = ToolServer::start().await;
        let model = MockModel::replying([refund(), refund(), done()]).await;
        let flow = agent(&model, shop(&tools, json!({ "requireApproval": ["refund"] })));
        let (mut run, first) = run_to_question(&runtime, &flow).await;
        runtime.answer(&first.inputs[0].id, "approve", &operator()).await.unwrap();
        let second = in_time(run.settle()).await;
        let no = Answer::new("reject").text("once is enough");
        runtime.answer(&second.inputs[0].id, no, &operator()).await.unwrap();

        payload(&in_time(run.finish()).await);
        assert_eq!(
            last_heard(&model)[4],
            "tool: Error: Tool 'refund' was rejected: once is enough"
        );
        assert_eq!((tools.calls().len(), model.calls()), (1, 3));
    }
}

#[tokio::test]
async fn a_rounds_earlier_calls_run_once_while_one_waits_for_a_person() {
    for runtime in with_and_without(&TestStore::postgres_or_memory()) {
        let tools = ToolServer::start().await;
        let both = calls([("echo", json!({ "text": "x" })), ("fail", json!({}))]);
        let model = MockModel::replying([both, done()]).await;
        let flow = agent(&model, shop(&tools, json!({ "requireApproval": ["fail"] })));
        let (run, waiting) = run_to_question(&runtime, &flow).await;
        assert_eq!(tools.calls().len(), 1);
        runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
        payload(&in_time(run.finish()).await);
        assert_eq!(last_heard(&model)[2..], ["tool: x", "tool: Error: it broke"]);
        assert_eq!(tools.calls().len(), 2);
    }
}

#[tokio::test]
async fn the_model_can_ask_a_person() {
    let ask = ModelReply::call(
        "ask_for_input",
        json!({ "prompt": "Colour?", "kind": "CHOICE", "options": ["red", "blue"] }),
    );
    let model = MockModel::replying([ask, done()]).await;
    let runtime = runtime();
    let (run, waiting) =
        run_to_question(&runtime, &agent(&model, json!({ "allowAskInput": true }))).await;
    runtime.answer(&waiting.inputs[0].id, "blue", &operator()).await.unwrap();
    payload(&in_time(run.finish()).await);
    assert!(last_heard(&model)[2].contains("blue"));
}
