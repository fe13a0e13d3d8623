//! Machines that wait outside memory, or are cut off and resumed.

use callboard::{Answer, InputKind, RunStatus, Runtime, json};

use super::*;

fn on(store: &TestStore) -> Runtime {
    let builder = Runtime::builder().store(store.open()).resume_unfinished(false);
    builder.secret("llm.key", "s3cret-key").start().unwrap()
}

#[tokio::test]
async fn a_machine_parks_for_approval_and_goes_on_without_repeating_itself() {
    let server = LlmServer::start().await;
    let tools = ToolServer::start().await;
    let file = r#"
nodes:
  - {nodeId: pay, type: MCP_TOOL_CALL, config: {url: "TOOLS", tool: refund, requireApproval: [refund]}}
steps:
  - states: [0, ask]
    actions:
      - {actor: llm, method: setUrl, arguments: "URL"}
      - {actor: llm, method: setToken, arguments: "decrypted:llm.key"}
  - {states: [ask, end], actions: [{actor: llm, method: prompt, arguments: isError}], when: "result == 'Token set'"}
  - states: [ask, ask]
    maxTimes: 1
    delay: 1
    actions:
      - {actor: out, method: print, arguments: before}
      - {actor: out, method: error, arguments: careful}
      - {actor: pay, method: call, arguments: {order: 7, customer: ann}, as: paid}
  - {states: [ask, end], actions: [{actor: llm, method: prompt, arguments: "${result}"}]}
"#;
    let file = file.replace("TOOLS", &tools.url).replace("URL", &server.url);
    let store = TestStore::postgres_or_memory();
    let mut heard = Heard::default();
    let first = on(&store);
    let mut run = first.start(&load(&first, &file), json!({})).await.unwrap();
    let waiting = heard.follow(&mut run).await;
    assert_eq!(waiting.status, RunStatus::Waiting);
    run.detach();
    in_time(first.idle()).await;
    in_time(first.shutdown()).await;

    let second = on(&store);
    let answered = second.answer(&waiting.inputs[0].id, "approve", &operator()).await;
    let report = heard.follow(&mut answered.unwrap().unwrap()).await;
    assert_eq!((result(&report), report.usage.calls), (&json!("re: refunded order 7"), 3));
    assert_eq!(heard.text, "before\nre: refunded order 7");
    assert_eq!((heard.notices.len(), heard.failures.len(), tools.calls().len()), (1, 1, 1));
    assert_eq!(server.prompts(), ["isError", "refunded order 7"]);
    assert_eq!(server.headers("authorization"), ["Bearer s3cret-key"; 2]);
    assert!(!json!(second.steps(&report.run_id).await.unwrap()).to_string().contains("s3cret"));
}

#[tokio::test]
async fn a_prompt_that_was_cut_off_is_sent_again_only_if_a_person_says_so() {
    for (answer, sends, reply) in
        [(Answer::new("retry"), 2, "re: hold"), (Answer::new("done").text("found"), 1, "found")]
    {
        let server = LlmServer::start().await;
        let store = TestStore::postgres_or_memory();
        let code = json!([{ "action": "setUrl", "args": server.url }, { "action": "prompt", "args": "hold" }]);
        let first = on(&store);
        let flow = workflow(json!({ "states": { "ask": { "code": code } } }));
        let id = first.start(&flow, json!({})).await.unwrap().detach();
        eventually(async || server.prompts().len() == 1).await;
        in_time(first.shutdown()).await;
        server.release();

        let second = on(&store);
        let mut run = second.join(&id).await.unwrap();
        let waiting = in_time(run.settle()).await;
        assert!(waiting.inputs[0].prompt.contains("outcome unknown"));
        assert_eq!(server.prompts().len(), 1);
        second.answer(&waiting.inputs[0].id, answer, &operator()).await.unwrap();
        assert_eq!(result(&in_time(run.finish()).await), reply);
        assert_eq!(server.prompts().len(), sends);
    }
}

#[tokio::test]
async fn keys_stay_short_in_a_long_loop() {
    let store = TestStore::postgres_or_memory();
    let runtime = on(&store);
    let file = "steps: [{states: [0, 0], maxTimes: 2000, actions: [{actor: out, method: print}]}, {states: [0, end]}]";
    let (report, heard) = play(&runtime, file, json!({})).await;
    assert_eq!(heard.text, "\n".repeat(2000));
    let steps = runtime.steps(&report.run_id).await.unwrap();
    assert_eq!((steps.len(), &*steps[1999].key), (2000, "this/0.2000/out/say"));
}

#[tokio::test]
async fn a_step_that_retries_a_call_of_unknown_outcome_asks_first() {
    let runtime = runtime();
    let tools = ToolServer::start().await;
    let file = r#"
nodes: [{nodeId: pay, type: MCP_TOOL_CALL, config: {url: "TOOLS", tool: refund, timeout: 2}}]
steps:
  - {states: [0, end], actions: [{actor: pay, method: call, arguments: {order: 7}}]}
  - {states: [0, 0], maxTimes: 2}
"#;
    tools.hold();
    let flow = load(&runtime, &file.replace("TOOLS", &tools.url));
    let mut run = runtime.start(&flow, json!({})).await.unwrap();
    let waiting = Heard::default().follow(&mut run).await;
    assert!(
        waiting.inputs[0].prompt.contains("earlier call to this tool is unknown"),
        "{waiting:?}"
    );
    assert_eq!(tools.calls().len(), 1);
    tools.release();
    runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
    assert_eq!(result(&in_time(run.finish()).await), "refunded order 7");
}

#[tokio::test]
async fn a_prompt_or_an_agents_call_of_unknown_outcome_is_not_repeated_unasked() {
    let runtime = runtime();
    let server = LlmServer::start().await;
    let tools = ToolServer::start().await;
    let prompting = r#"
steps:
  - states: [0, end]
    actions: [{actor: llm, method: setUrl, arguments: "URL"}, {actor: llm, method: prompt, arguments: status500}]
  - {states: [0, 0], maxTimes: 2}
"#;
    let (waiting, _) = play(&runtime, &prompting.replace("URL", &server.url), json!({})).await;
    assert_eq!((waiting.status, server.prompts().len()), (RunStatus::Waiting, 1), "{waiting:?}");
    let asked = &waiting.inputs[0];
    assert!(asked.kind == InputKind::Approval && asked.prompt.contains("earlier one is unknown"));

    let refund = || ModelReply::call("refund", json!({ "order": 7, "customer": "ada" }));
    let model = MockModel::replying([refund(), ModelReply::text("Sorry."), refund()]).await;
    let config = model.config(json!({ "servers": { "shop": { "url": tools.url, "timeout": 2 } } }));
    let call = json!({ "actor": "agent", "method": "call" });
    let file = json!({
        "nodes": [{ "nodeId": "agent", "type": "AGENT", "config": config }],
        "steps": [{ "states": [0, "end"], "actions": [call, call] }],
    });
    tools.hold();
    let (waiting, _) = play(&runtime, &file.to_string(), json!({ "message": "Help" })).await;
    assert_eq!((waiting.status, tools.calls().len()), (RunStatus::Waiting, 1), "{waiting:?}");
}

#[tokio::test]
async fn a_secret_that_one_process_has_and_another_lacks_repeats_nothing() {
    let file = r#"
nodes:
  - {nodeId: pay, type: MCP_TOOL_CALL, config: {url: "TOOLS", tool: refund}}
  - {nodeId: ask, type: ASK_INPUT, config: {prompt: Done?}}
steps:
  - states: [0, paid]
    actions: [{actor: llm, method: setUrl, arguments: "URL?sig=${decrypted:llm.key}"}, {actor: llm, method: prompt, arguments: pay}]
  - {states: [0, paid], actions: [{actor: pay, method: call, arguments: {order: 7}}]}
  - {states: [paid, end], actions: [{actor: ask, method: call}]}
"#;
    for first_has_it in [true, false] {
        let server = LlmServer::start().await;
        let tools = ToolServer::start().await;
        let store = TestStore::postgres_or_memory();
        let process = |has_it| match has_it {
            true => on(&store),
            false => {
                Runtime::builder().store(store.open()).resume_unfinished(false).start().unwrap()
            }
        };
        let first = process(first_has_it);
        let file = file.replace("TOOLS", &tools.url).replace("URL", &server.url);
        let mut run = first.start(&load(&first, &file), json!({})).await.unwrap();
        let waiting = Heard::default().follow(&mut run).await;
        run.detach();
        in_time(first.idle()).await;
        in_time(first.shutdown()).await;

        let other = process(!first_has_it);
        let run = other.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
        let stopped = in_time(run.unwrap().finish()).await;
        let why = if first_has_it { "${decrypted:llm.key} was set" } else { "another way" };
        assert!(
            stopped.status == RunStatus::Paused && error(&stopped).contains(why),
            "{stopped:?}"
        );
        in_time(other.shutdown()).await;

        let same = process(first_has_it);
        let report = in_time(same.join(&waiting.run_id).await.unwrap().finish()).await;
        assert_eq!(
            (report.status, server.prompts().len() + tools.calls().len()),
            (RunStatus::Success, 1)
        );
    }
}
