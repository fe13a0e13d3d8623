//! Scripts, which stand in for models, tools and people.

use callboard::{RunReport, RunStatus, Runtime, Script, Value, Workflow, json};

use crate::support::*;

/// An agent whose model and server are real, so that a test can tell whether they were reached.
struct Support {
    model: MockModel,
    tools: ToolServer,
    flow: Workflow,
}

impl Support {
    async fn start() -> Self {
        let tools = ToolServer::start().await;
        let refund = ModelReply::call("refund", json!({ "order": 7 }));
        let model = MockModel::replying([refund, ModelReply::text("Really done.")]).await;
        let shop = json!({ "url": tools.url, "requireApproval": ["refund"], "bind": { "customer": "ada" } });
        let config = model.config(json!({ "prompt": "Help", "servers": { "shop": shop } }));
        let flow = workflow(json!({ "nodeId": "help", "type": "AGENT", "config": config }));
        Self { model, tools, flow }
    }

    async fn run(&self, script: Script) -> RunReport {
        let mut run = playing(script).start(&self.flow, json!({})).await.unwrap();
        in_time(run.settle()).await
    }

    fn real_calls(&self) -> (usize, usize) {
        (self.model.calls(), self.tools.calls().len())
    }
}

fn playing(script: Script) -> Runtime {
    Runtime::builder().script(script).start().unwrap()
}

/// A script for a whole refund, with `changes` on top.
fn script(changes: Value) -> Script {
    let refund = json!({ "toolCalls": [{ "tool": "refund", "arguments": { "order": 7 } }] });
    let whole = json!({ "replies": { "help": [refund, "Done."] }, "tools": { "refund": "ok" }, "answers": ["approve"] });
    Script::from_json(merged(whole, changes)).unwrap()
}

#[track_caller]
fn said(report: &RunReport) -> [&str; 2] {
    let payload = report.output().unwrap_or_else(|| panic!("{report:?}")).json();
    [&payload["toolCalls"][0]["text"], &payload["content"]].map(|text| text.as_str().unwrap())
}

#[tokio::test]
async fn a_whole_script_reaches_nothing_real_and_meets_the_real_rules() {
    let support = Support::start().await;
    let report = support.run(script(json!({}))).await;
    assert_eq!((said(&report), report.usage.calls), (["ok", "Done."], 3));
    assert_eq!(report.output().unwrap()["toolCalls"][0]["arguments"]["customer"], "ada");
    let no = json!({ "answers": [{ "decision": "reject", "text": "too late" }] });
    assert_eq!(said(&support.run(script(no)).await)[0], "Tool 'refund' was rejected: too late");
    let broken = json!({ "tools": { "refund": { "isError": true, "text": "no funds" } } });
    assert_eq!(said(&support.run(script(broken)).await)[0], "no funds");
    assert_eq!(support.real_calls(), (0, 0));
}

#[tokio::test]
async fn each_part_can_be_left_to_the_real_thing() {
    let support = Support::start().await;
    assert_eq!(
        said(&support.run(script(json!({ "tools": null }))).await),
        ["refunded order 7", "Done."]
    );
    assert_eq!(support.real_calls(), (0, 1));
    assert_eq!(
        said(&support.run(script(json!({})).without_replies()).await),
        ["ok", "Really done."]
    );
    assert_eq!(support.real_calls(), (2, 1));
    assert_eq!(support.run(script(json!({})).without_answers()).await.status, RunStatus::Waiting);
}

#[tokio::test]
async fn a_missing_entry_fails_the_run_and_never_falls_through() {
    let support = Support::start().await;
    for (script, missing) in [
        (Script::from_json(json!({ "tools": {} })).unwrap(), "no reply 1 under replies.help"),
        (script(json!({ "replies": null })), "no reply 1 under replies.help"),
        (script(json!({ "tools": {} })), "no tools.refund"),
        (script(json!({ "answers": [] })), "no entry 1 under answers"),
        (script(json!({ "answers": ["yes"] })), "the script's answer"),
    ] {
        let report = support.run(script).await;
        assert!(report.error.as_ref().is_some_and(|error| error.contains(missing)), "{report:?}");
    }
    assert_eq!(support.real_calls(), (0, 0));
}

#[tokio::test]
async fn a_stored_run_goes_on_with_its_script_in_a_runtime_that_has_none() {
    let asking = || script(json!({})).without_answers();
    for (script, last) in [(asking(), "Done."), (asking().without_replies(), "Really done.")] {
        let support = Support::start().await;
        let store = TestStore::postgres_or_memory();
        let first = Runtime::builder().store(store.open()).script(script).start().unwrap();
        let mut run = first.start(&support.flow, json!({})).await.unwrap();
        let waiting = in_time(run.settle()).await;
        run.detach();
        in_time(first.shutdown()).await;

        let second = Runtime::builder().store(store.open()).start().unwrap();
        let run = second.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
        assert_eq!(said(&in_time(run.unwrap().finish()).await), ["ok", last]);
    }
}

#[tokio::test]
async fn a_run_starts_from_the_top_unless_it_continues_a_session() {
    let config = json!({ "provider": "ollama", "model": "m", "prompt": "p", "baseUrl": MockModel::echo().await.url });
    let flow = workflow(json!({ "nodeId": "ask", "type": "LLM_CALL", "config": config }));
    let runtime =
        playing(Script::from_json(json!({ "replies": { "ask": ["one", { "n": 2 }] } })).unwrap());
    let session = |id| json!({ "sessionId": id });
    let mut heard = Vec::new();
    for input in [json!({}), json!({}), session("a"), session("b"), session("a")] {
        heard.push(
            in_time(runtime.run(&flow, input)).await.unwrap().output().unwrap()["content"].clone(),
        );
    }
    assert_eq!(heard, ["one", "one", "one", "one", r#"{"n":2}"#]);
}

#[test]
fn every_mistake_in_a_script_is_reported_with_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("s.yaml");
    let text = "replies:\n  a:\n    - toolCalls: [{}]\nanswer: []\ntools: 3\n";
    std::fs::write(&path, text).unwrap();
    let error = Script::from_file(path).unwrap_err().to_string();
    for fault in [
        ":3: each of toolCalls needs a tool",
        ":4: unknown key 'answer'",
        ":5: tools must be a map",
    ] {
        assert!(error.contains(fault), "no '{fault}' in {error}");
    }
}
