//! The workloads that call no model.

use anyhow::{Result, ensure};
use callboard::{NodeSpec, Runtime, json};

use crate::meter::Operation;
use crate::trial::Trial;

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
    let state = (node, callboard::Message::new(order), expected);
    Ok(Operation::new(state, |(node, order, expected), _| async move {
        let mapped = node.send(order.clone()).await?.payload;
        ensure!(mapped.json() == expected, "wrong result: {}", mapped.json());
        Ok(())
    }))
}
