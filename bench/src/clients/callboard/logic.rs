//! The workloads that call no chat model.

use anyhow::{Result, ensure};
use callboard::{
    LlmActor, Message, NodeSpec, Payload, Prompt, RunReport, Runtime, SetUrl, Value, Workflow, json,
};

use crate::meter::Operation;
use crate::trial::Trial;

pub async fn llm_actor(runtime: Runtime, trial: &'static Trial) -> Result<Operation> {
    let actor = runtime.spawn(LlmActor::new())?;
    actor.send(SetUrl::new(trial.mcp_url())).await?.into_result()?;
    Ok(Operation::new((runtime, actor), move |(_, actor), _| async move {
        trial
            .texts
            .check_result(&actor.send(Prompt::new(&trial.texts.prompt)).await?.into_result()?)
    }))
}

/// A state machine that loops. Each transition tests a condition and adds a mark to a variable.
pub fn machine(runtime: Runtime, trial: &Trial) -> Result<Operation> {
    let transitions = trial.workload.count;
    let mark = json!({ "path": "marks", "value": "${marks}x" });
    let mark = json!({ "actor": "this", "method": "putJson", "arguments": mark });
    let more = format!("marks.length() < {transitions}");
    let file = json!({ "output": "${marks}", "steps": [
        { "states": ["0", "0"], "when": more, "actions": [mark] },
        { "states": ["0", "end"], "actions": [{ "actor": "this", "method": "doNothing" }] },
    ] });
    let machine = Workflow::parse("machine.json", &file.to_string())?;
    let state = (runtime, machine, json!("x".repeat(transitions)));
    Ok(Operation::new(state, |(runtime, machine, marks), _| async move {
        check_output(&runtime.run(machine, json!({ "marks": "" })).await?, marks)
    }))
}

/// Splits a list, maps each item, and gathers them again.
pub fn fan_out(runtime: Runtime, trial: &Trial) -> Result<Operation> {
    let workflow = Workflow::builder("fan-out")
        .node("split", NodeSpec::new("SPLITTER"))
        .node("double", NodeSpec::new("MAPPER").option("mapping", json!({ "n": "payload.n * 2" })))
        .node("gather", NodeSpec::new("AGGREGATE"))
        .build()?;
    let times =
        |factor| Value::from_iter((0..trial.workload.count).map(|n| json!({ "n": n * factor })));
    let doubled = json!({ "items": times(2), "count": trial.workload.count });
    let state = (runtime, workflow, Payload::from(times(1)), doubled);
    Ok(Operation::new(state, |(runtime, workflow, items, doubled), _| async move {
        check_output(&runtime.run(workflow, items.clone()).await?, doubled)
    }))
}

fn check_output(report: &RunReport, expected: &Value) -> Result<()> {
    ensure!(report.output().map(Payload::json) == Some(expected), "wrong result: {report:?}");
    Ok(())
}

/// A `MAPPER` of five expressions, three of which go through a list.
pub fn expressions(runtime: &Runtime, trial: &Trial) -> Result<Operation> {
    let count = trial.workload.count;
    let item = |number| json!({ "sku": format!("s{number}"), "price": number, "inStock": number % 2 == 0 });
    let order =
        json!({ "customer": { "name": "Ada" }, "items": Vec::from_iter((0..count).map(item)) });
    let mapping = json!({
        "name": "payload.customer.name.toUpperCase()",
        "size": "payload.items.size() > 10 and payload.customer.name != 'Bob' ? 'bulk' : 'single'",
        "inStock": "payload.items.?[inStock].size()",
        "prices": "payload.items.![price * 2]",
        "last": format!("payload.items.^[price >= {}].sku", count - 1),
    });
    let expected = json!({
        "name": "ADA",
        "size": "bulk",
        "inStock": count / 2,
        "prices": Vec::from_iter((0..count).map(|number| number * 2)),
        "last": format!("s{}", count - 1),
    });
    let node = runtime.spawn(NodeSpec::new("MAPPER").option("mapping", mapping))?;
    let state = (node, Message::new(order), expected);
    Ok(Operation::new(state, |(node, order, expected), _| async move {
        let mapped = node.send(order.clone()).await?.payload;
        ensure!(mapped.json() == expected, "wrong result: {}", mapped.json());
        Ok(())
    }))
}
