//! A model that learns nothing from an error or from the conversation.

use super::*;
use crate::calls::desk::{latest_exchange, reply_with};

const TRIES: usize = 3;

/// Asks for each call of the latest message until it has a receipt, and then repeats all results.
pub fn reply(request: &Value) -> ModelReply {
    let (message, since) = latest_exchange(request);
    let message: Value = serde_json::from_str(message).unwrap();
    let of = |role| since.iter().filter(move |turn| turn["role"] == role);
    let results = Vec::from_iter(of("tool").map(|turn| turn["content"].as_str().unwrap()));

    let mut wanted = Vec::from_iter(message["calls"].as_array().unwrap());
    let mut in_order = results.iter();
    for _ in of("assistant") {
        wanted.retain(|_| !in_order.next().expect("a call has no result").contains("receipt"));
    }
    if !wanted.is_empty() && of("assistant").count() < TRIES {
        return reply_with(wanted);
    }
    if request["model"] == "main" && message["breaksMain"] == true {
        return ModelReply::error(400, "out of order");
    }
    ModelReply::text(results.join("\n"))
}
