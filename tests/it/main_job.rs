//! The jobs that people come for, from end to end.

use callboard::{Event, RunStatus, Runtime, json};

use crate::support::*;

#[tokio::test]
async fn the_four_nodes_run_as_one_workflow_with_streamed_text() {
    let tools = ToolServer::start().await;
    let model = MockModel::with(|request, _| match request.get("tools") {
        Some(_) => ModelReply::call("add", json!({ "a": 2, "b": 3 })),
        None => ModelReply::text("It comes to five."),
    })
    .await;
    let choose = json!({ "prompt": "${start.message}", "tools": "payload.tools", "messages": "nodes.recall.history" });
    let flow = workflow(json!({ "nodes": [
        { "nodeId": "recall", "type": "SESSION_MEMORY",
          "config": { "mode": "load", "sessionId": "${payload.user}", "message": "${payload.message}" } },
        { "nodeId": "list", "type": "MCP_LIST_TOOLS", "config": { "url": tools.url } },
        { "nodeId": "choose", "type": "LLM_CALL", "config": model.config(choose) },
        { "nodeId": "act", "type": "MCP_TOOL_CALL",
          "config": tools.config("${payload.actions[0].tool}", json!({ "arguments": "payload.actions[0].arguments" })) },
        { "nodeId": "say", "type": "LLM_CALL", "config": model.config(json!({ "prompt": "Say ${payload.structured.sum}" })) },
        { "nodeId": "keep", "type": "SESSION_MEMORY", "config": { "mode": "append" } },
    ] }));
    let runtime = runtime();
    let input = json!({ "user": "u1", "message": "2 + 3?" });

    let mut run = runtime.start(&flow, input.clone()).await.unwrap();
    let mut heard = String::new();
    while let Some(event) = in_time(run.next()).await {
        if let Event::Text { text, .. } = event {
            heard += &text;
        }
    }
    let report = run.finish().await;
    assert_eq!((report.status, report.error.as_deref()), (RunStatus::Success, None));
    assert_eq!(heard, "It comes to five.");
    assert_eq!(report.output().unwrap()["content"], "It comes to five.");
    assert_eq!((report.usage.calls, report.usage.tokens()), (3, 30));
    assert_eq!(tools.calls()[0].arguments, json!({ "a": 2, "b": 3 }));
    assert_eq!(model.requests()[1].body["messages"][0]["content"], "Say 5");

    in_time(runtime.run(&flow, input)).await.unwrap();
    let turns = [("user", "2 + 3?"), ("assistant", "It comes to five."), ("user", "2 + 3?")];
    let turns = turns.map(|(role, content)| json!({ "role": role, "content": content }));
    assert_eq!(model.requests()[2].body["messages"], json!(turns));
    in_time(runtime.shutdown()).await;
    assert_eq!(runtime.stats().await, Default::default());
}

#[tokio::test]
async fn an_agent_refunds_once_after_approval_with_or_without_a_store() {
    let store = TestStore::postgres_or_memory();
    for store in [None, Some(store.open())] {
        let tools = ToolServer::start().await;
        let refund = ModelReply::call("refund", json!({ "order": 7, "customer": "someone else" }));
        let model = MockModel::replying([refund, ModelReply::text("Done.")]).await;
        let shop = json!({ "url": tools.url, "requireApproval": ["refund"], "bind": { "customer": "${start.user}" } });
        let config = model.config(
            json!({ "servers": { "shop": shop }, "memory": { "sessionId": "${payload.user}" } }),
        );
        let flow = workflow(json!({ "nodeId": "support", "type": "AGENT", "config": config }));
        let runtime =
            store.into_iter().fold(Runtime::builder(), |b, store| b.store(store)).start().unwrap();

        let input = json!({ "user": "u1", "message": "Refund order 7" });
        let mut run = runtime.start(&flow, input).await.unwrap();
        let waiting = in_time(run.settle()).await;
        assert_eq!((waiting.status, tools.calls().len()), (RunStatus::Waiting, 0));
        let arguments = json!({ "order": 7, "customer": "u1" });
        assert_eq!(waiting.inputs[0].context["arguments"], arguments);

        runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
        let report = in_time(run.finish()).await;
        assert_eq!((report.status, report.usage.calls, model.calls()), (RunStatus::Success, 3, 2));
        let call = json!({ "tool": "refund", "arguments": arguments, "text": "refunded order 7", "success": true });
        assert_eq!(report.output().unwrap()["toolCalls"], json!([call]));
        assert_eq!(tools.calls().len(), 1);
    }
}

#[test]
fn a_spawned_node_answers_inside_an_actix_system() {
    actix_rt::System::new().block_on(async {
        let model = MockModel::echo().await;
        let node = runtime().spawn(model.node()).unwrap();
        let reply = in_time(node.send(json!({ "message": "hi" }))).await.unwrap();
        assert_eq!((reply.content.as_str(), reply.finish_reason.as_str()), ("echo: hi", "stop"));
        assert_eq!(node.usage().await.tokens(), 15);
    });
}
