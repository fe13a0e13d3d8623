//! Steps, built-ins, nodes and an application's actors.

use std::time::{Duration, Instant};

use actix::{Actor, Context, Handler};
use callboard::{Action, ActionResult, Actions, RunStatus, Runtime, Script, Workflow, json};

use super::*;

#[tokio::test]
async fn the_first_step_to_succeed_wins_and_failures_are_heard() {
    let file = r#"
steps:
  - {states: [0, 5], when: "false", actions: [{actor: out, method: print, arguments: skipped}]}
  - states: [0, 5]
    actions:
      - {actor: out, method: print, arguments: {message: "in ${state}"}}
      - {actor: out, method: print, arguments: "${nothing}"}
      - {actor: out, method: print, arguments: never}
  - {states: ["a|0", 7], actions: [{actor: out, method: error, arguments: "after: ${result}"}]}
  - {states: ["<7", end], actions: [{actor: out, method: print, arguments: wrong}]}
  - {states: [">=7", a], actions: [{actor: log, method: info, arguments: seven}], maxTimes: 1}
  - {states: ["!end", end], actions: [{actor: this, method: print, arguments: "gave up"}]}
"#;
    let (report, heard) = play(&runtime(), file, json!({})).await;
    assert_eq!((result(&report), &*heard.text), (&json!("gave up"), "in 0\ngave up\n"));
    assert_eq!(heard.failures, ["out: No value for ${nothing}"]);
    assert_eq!(heard.notices, ["after: No value for ${nothing}", "after: seven"]);
}

#[tokio::test]
async fn a_state_that_no_step_leaves_fails_the_run() {
    let file = "steps: [{states: [0, a]}, {states: [a, end], when: missing > 1}]";
    let (report, heard) = play(&runtime(), file, json!({})).await;
    let start = "Workflow failed at iteration 1: No matching state transition from 'a': Cannot";
    assert!(error(&report).starts_with(start), "{report:?}");
    assert_eq!(heard.failures.len(), 1);
}

#[tokio::test]
async fn this_keeps_values_and_output_is_the_result() {
    let file = r#"
params: {size: {default: 1}, unit: {default: kg}}
steps:
  - states: [0, end]
    actions:
      - {actor: this, method: putJson, arguments: {path: gone, value: 1}}
      - {actor: this, method: clearJson}
      - {actor: ., method: putJson, arguments: {path: order, value: text}}
      - {actor: interpreter, method: putJson, arguments: {path: order.sizes, value: ["${size}"]}}
      - {actor: this, method: hasJson, arguments: gone, as: kept}
      - {actor: this, method: getJson, arguments: json.order}
output: {text: "${result}", size: "${order.sizes[0]}", kept: "${kept}", unit: "${unit}"}
"#;
    let (report, _) = play(&runtime(), file, json!({ "size": 3 })).await;
    let output = json!({ "text": r#"{"sizes":[3]}"#, "size": 3, "kept": false, "unit": "kg" });
    assert_eq!(*result(&report), output);
}

#[tokio::test]
async fn delay_and_sleep_take_their_time() {
    let file = "steps: [{states: [0, end], delay: 40, actions: [{actor: this, method: sleep, arguments: 40}]}]";
    let began = Instant::now();
    assert_eq!(result(&play(&runtime(), file, json!({})).await.0), "");
    assert!(began.elapsed() >= Duration::from_millis(75));
}

#[tokio::test]
async fn a_loop_ends_at_a_limit_or_when_it_is_cancelled() {
    let runtime = runtime();
    let endless = "steps: [{states: [0, 0]}]";
    let (report, _) = play(&runtime, endless, json!({})).await;
    assert_eq!(error(&report), "Maximum iterations (10000) exceeded (maxIterations)");
    let exact = "{maxIterations: 3, steps: [{states: [0, 0], maxTimes: 2}, {states: [0, end]}]}";
    assert_eq!(play(&runtime, exact, json!({})).await.0.status, RunStatus::Success);

    let nesting = r#"
params: {a: {default: 1}}
steps: [{states: [0, 0], actions: [{actor: this, method: putJson, arguments: {path: a, value: ["${a}"]}}]}]"#;
    let (report, _) = play(&runtime, nesting, json!({})).await;
    assert!(error(&report).contains("128"), "{report:?}");

    let flow = load(&runtime, &format!("maxIterations: 1000000000000\n{endless}"));
    let spinning = runtime.start(&flow, json!({})).await.unwrap();
    assert_eq!(play(&runtime, exact, json!({})).await.0.status, RunStatus::Success);
    spinning.cancel();
    assert_eq!(in_time(spinning.finish()).await.status, RunStatus::Cancelled);
}

#[tokio::test]
async fn a_machine_loops_over_its_nodes_under_one_ledger() {
    let tools = ToolServer::start().await;
    let model = MockModel::echo().await;
    let say =
        json!({ "prompt": "${payload} ${nodes.add.structured.sum}", "budget": { "maxCalls": 5 } });
    let flow = workflow(json!({
        "nodes": [
            { "nodeId": "add", "type": "MCP_TOOL_CALL", "config": tools.config("add", json!({})) },
            { "nodeId": "say", "type": "LLM_CALL", "config": model.config(say) },
        ],
        "steps": [
            { "states": [0, 0], "actions": [
                { "actor": "add", "method": "call", "as": "total",
                  "arguments": { "a": "${total.structured.sum:int:-0}", "b": 2 } },
                { "actor": "say", "method": "call", "arguments": "sum", "as": "said" },
            ] },
            { "states": [0, "end"] },
        ],
        "output": ["${said.content}", "${total.structured.sum}"],
    }));
    let report = in_time(runtime().run(&flow, json!({}))).await.unwrap();
    assert_eq!((result(&report), report.usage.calls), (&json!(["echo: sum 4", 6]), 5));
}

#[tokio::test]
async fn the_example_revises_until_it_is_approved() {
    let path = |name| format!("{}/examples/{name}", env!("CARGO_MANIFEST_DIR"));
    let script = Script::from_file(path("write-review.script.yaml")).unwrap();
    let runtime = Runtime::builder().script(script).start().unwrap();
    let flow = Workflow::from_file(path("write-review.yaml")).unwrap();
    let report = in_time(runtime.run(&flow, json!({}))).await.unwrap();
    assert!(result(&report).as_str().unwrap().starts_with("An actor owns its state"));
    assert_eq!(report.usage.calls, 4);
}

struct Counter(u32);

impl Actor for Counter {
    type Context = Context<Self>;
}

impl Handler<Action> for Counter {
    type Result = ActionResult;

    fn handle(&mut self, action: Action, _: &mut Context<Self>) -> ActionResult {
        self.0 += 1;
        let said = format!("{} {} {}", self.0, action.name, action.arguments);
        ActionResult { success: self.0 < 4, result: said }
    }
}

#[test]
fn an_applications_actix_actor_gets_actions_by_name() {
    actix_rt::System::new().block_on(async {
        let counter = Actions::of(["count"], Counter(0).start().recipient());
        let runtime = Runtime::builder().actor("counter", counter).start().unwrap();
        let file = r#"
steps:
  - states: [0, 0]
    actions:
      - {actor: counter, method: count, as: a}
      - {actor: counter, method: count, arguments: "x", as: b}
      - {actor: counter, method: count, arguments: {n: 1}, as: c}
  - {states: [0, end]}
output: "${a}, ${b}, ${c}, ${result}"
"#;
        let (report, heard) = play(&runtime, file, json!({})).await;
        assert_eq!(result(&report), r#"1 count [], 2 count ["x"], 3 count {"n":1}, 4 count []"#);
        assert_eq!(heard.failures, ["counter: 4 count []"]);
        let unknown = Workflow::parse("m.yaml", file).unwrap_err().to_string();
        assert!(unknown.starts_with("m.yaml:5: unknown actor 'counter'"), "{unknown}");
    });
}

#[test]
fn graphs_and_machines_are_drawn() {
    let machine = r#"
steps:
  - {states: [0, 'a"b'], label: go, maxTimes: 2, actions: [{actor: out, method: print}]}
  - {states: ["!end", end]}
"#;
    let machine = Workflow::parse("m.yaml", machine).unwrap();
    let drawn = machine.mermaid();
    let lines = [
        "stateDiagram-v2",
        r#"state "0" as s0"#,
        r#"state "a#34;b" as s1"#,
        r#"state "end" as s2"#,
        r##"state "#33;end" as s3"##,
        "[*] --> s0",
        "s0 --> s1: go, at most 2x, out.print",
        "s3 --> s2",
        "s2 --> [*]",
    ];
    assert_eq!(Vec::from_iter(drawn.lines().map(str::trim)), lines);
    let ids = Vec::from_iter(machine.nodes().into_iter().map(|node| node.node_id));
    assert_eq!(ids, ["state/0", "state/a\"b", "state/end", "state/!end", "this", "out"]);
    assert_eq!(
        machine.edges()[1..],
        [("state/!end", "", "state/end"), ("state/0", "print", "out")]
    );

    let first = json!({ "nodeId": "end", "type": "API_TRIGGER" });
    let graph =
        workflow(json!({ "nodes": [first, { "nodeId": "a\"]", "type": "CONSOLE_TERMINAL" }] }));
    let lines = [
        "flowchart TD",
        r#"n0["end<br>API_TRIGGER"]"#,
        r#"n1["a#34;#93;<br>CONSOLE_TERMINAL"]"#,
        "n0 --> n1",
    ];
    assert_eq!(Vec::from_iter(graph.mermaid().lines().map(str::trim)), lines);
}

#[tokio::test]
async fn the_input_cannot_stand_in_for_a_variable_or_an_items_field() {
    let file = r#"
output: ${review.verdict}
steps:
  - states: [0, 1]
    actions: [{actor: this, method: putJson, arguments: {path: review.verdict, value: reject}}]
  - {states: [1, fooled], when: "items.?[approved].size() == 2"}
  - {states: [1, end]}
"#;
    let items = json!([{ "approved": true }, {}]);
    let input = json!({ "review.verdict": "approve", "items": items, "approved": true });
    assert_eq!(result(&play(&runtime(), file, input).await.0), "reject");
}
