//! What the binary does when a model fails, or a number is too long.

use callboard::json;

use super::harness::{Project, text};
use super::llm;
use crate::support::*;

#[tokio::test]
async fn a_pipe_gets_only_the_text_of_the_model_that_finished() {
    let half = r#"data: {"choices":[{"delta":{"content":"Half"}}]}"#.to_owned() + "\n\n";
    let cut = ModelReply::Raw(200, vec![("content-type", "text/event-stream".into())], half);
    let model = MockModel::replying([cut, ModelReply::text("Whole.")]).await;
    let fallback = json!([{ "provider": "openai", "model": "spare", "baseUrl": model.url }]);
    let project = Project::with(&llm("ask", &model, json!({ "fallback": fallback })));
    project.run("run flow.json -m hi").await.exits(0).prints("Whole.\n").notes("makes attempt 2");
}

#[tokio::test]
async fn an_agent_that_an_earlier_release_did_not_retry_is_not_retried_on_resume() {
    let down = ModelReply::Raw(500, vec![("retry-after-ms", "1".into())], String::new());
    let model = MockModel::replying([down]).await;
    let config = model.config(json!({ "failureMode": "CONTINUE" }));
    let agent = json!({ "nodeId": "agent", "type": "AGENT", "config": config });
    let ask = json!({ "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Go on?" } });
    let project = Project::with(&json!({ "nodes": [agent, ask] }));
    let waiting = project.run("run flow.json -m hi --json").await.exits(3).json();
    // Its journal has one attempt, and no `modelFault`.
    project.store.execute(
        "DELETE FROM steps WHERE key LIKE '%model.1._' AND key NOT LIKE '%model.1.1';
         UPDATE steps SET step = replace(step, 'modelFault', 'unknown')",
    );
    project.run(&format!("answer {} approve", text(&waiting["inputs"][0]["id"]))).await.exits(0);
    assert_eq!(model.calls(), 5);
}

#[tokio::test]
async fn an_input_with_a_number_past_64_bits_is_refused() {
    let model = MockModel::echo().await;
    let project = Project::with(&llm("ask", &model, json!({})));
    let long = r#"{"message":25000000000000000001}"#;
    project.run(&format!("run flow.json --input {long}")).await.exits(2).notes("would be rounded");
    project.write("rows.jsonl", long);
    project.run("run flow.json --each rows.jsonl").await.exits(1).notes("would be rounded");
    assert_eq!(model.calls(), 0);
}

#[tokio::test]
async fn an_answer_that_was_cut_off_comes_with_a_warning() {
    for (reason, cause) in [("length", "maxTokens"), ("content_filter", "the provider's filter")] {
        let choice =
            json!({ "message": { "content": "The total is 12" }, "finish_reason": reason });
        let reply = ModelReply::json(200, json!({ "choices": [choice] }));
        let model = MockModel::replying([reply]).await;
        let project = Project::with(&llm("ask", &model, json!({})));
        let ended = project.run("run flow.json -m hi").await.exits(0);
        ended.notes(&format!("node 'ask': the answer was cut off by {cause}"));
    }
}

#[tokio::test]
async fn a_model_for_one_node_leaves_the_others_to_the_script() {
    let model = MockModel::echo().await;
    let nodes = [
        llm("draft", &model, json!({})),
        llm("check", &model, json!({ "prompt": "${payload.content}" })),
    ];
    let project = Project::with(&json!({ "nodes": nodes }));
    project.write(
        "test.yaml",
        "workflow: flow.json\ninput: {message: hi}\nreplies: {draft: [Drafted.], check: [No.]}",
    );
    let scripted = project.run("run flow.json -m hi --script test.yaml --json").await.json();
    let run = text(&scripted["runId"]);
    let commands =
        ["run flow.json -m hi --script test.yaml", "test test.yaml", &format!("replay {run}")];
    for (calls, command) in (1..).zip(commands) {
        project.run(&format!("{command} --model check=openai:other")).await.exits(0);
        let sent = model.requests().pop().unwrap().body;
        assert_eq!((model.calls(), &sent["model"]), (calls, &json!("other")), "{command}");
        assert!(sent["messages"].to_string().contains("Drafted."), "{sent}");
    }
}
