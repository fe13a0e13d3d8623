//! The binary, as its users meet it.

mod batches;
mod calls;
mod context;
mod conversations;
mod files;
mod finding;
pub mod harness;
mod limits;
#[cfg(feature = "server")]
mod login;
mod masking;
mod mcp;
mod models;
mod questions;
mod rate_limit;
mod replay;
mod resuming_batches;
mod running;
mod saved_files;
mod schema;
mod server_files;
mod tables;
mod terminal;

use callboard::{Value, json};

use crate::support::{MockModel, ModelReply, ToolServer, merged};

fn llm(id: &str, model: &MockModel, more: Value) -> Value {
    json!({ "nodeId": id, "type": "LLM_CALL", "config": model.config(more) })
}

/// An agent that asks for one refund, which needs approval, and then says `Done.`.
async fn refunding_agent(tools: &ToolServer, customer: &str, more: Value) -> (Value, MockModel) {
    let refund = ModelReply::call("refund", json!({ "order": 7, "customer": customer }));
    let model = MockModel::with(move |request, _| {
        match request["messages"].as_array().unwrap().last().unwrap()["role"] == "tool" {
            true => ModelReply::text("Done."),
            false => refund.clone(),
        }
    })
    .await;
    let shop = merged(json!({ "url": tools.url, "requireApproval": ["refund"] }), more);
    let config = model.config(json!({ "servers": { "shop": shop } }));
    (json!({ "nodeId": "support", "type": "AGENT", "config": config }), model)
}
