//! The MCP server. It speaks revision 2025-11-25, the newest that every client here knows.

use std::cell::RefCell;
use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use memchr::memmem;
use serde::Deserialize;
use serde_json::{Value, json};

use super::http::Reply;
use crate::corpus;
use crate::shape::{Manner, Shape};

/// A longer event is cut into HTTP chunks of this size.
const PIECE_BYTES: usize = 1024;

#[derive(Deserialize)]
struct Call {
    id: Option<Value>,
    method: String,
}

/// The `result` or `error` member of each reply.
#[derive(Default)]
pub struct Tools(RefCell<HashMap<(Shape, String), String>>);

impl Tools {
    pub fn answer(&self, shape: Shape, body: &[u8]) -> Result<Reply> {
        let Call { id, method } = serde_json::from_slice(body)?;
        let Some(id) = id else { return Ok(Reply::json("202 Accepted", "")) };
        let has_arguments = memmem::find(body, b"\"arguments\":{\"").is_some();
        ensure!(method != "tools/call" || has_arguments, "the call has no arguments");

        let mut known = self.0.borrow_mut();
        let member = known.entry((shape, method)).or_insert_with_key(|(_, m)| outcome(shape, m));
        let reply = format!(r#"{{"jsonrpc":"2.0","id":{id},{member}}}"#);
        Ok(match shape.manner {
            Manner::Events => {
                let event = format!("event: message\ndata: {reply}\n\n");
                Reply::stream("text/event-stream", &pieces(&event), Duration::ZERO)
            }
            manner => Reply::json("200 OK", &reply).late_if(manner == Manner::Uneven),
        })
    }
}

fn pieces(mut event: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while !event.is_empty() {
        let (piece, rest) = event.split_at(event.floor_char_boundary(PIECE_BYTES));
        pieces.push(piece);
        event = rest;
    }
    pieces
}

fn outcome(shape: Shape, method: &str) -> String {
    let result = match method {
        "initialize" => json!({
            "protocolVersion": "2025-11-25",
            "capabilities": { "tools": {} },
            "serverInfo": { "name": "mock", "version": "1" },
        }),
        "tools/list" => json!({ "tools": corpus::tools(shape.tools.max(1)) }),
        "tools/call" => json!({
            "content": [{ "type": "text", "text": corpus::tool_result(shape) }],
            "isError": false,
        }),
        _ => return r#""error":{"code":-32601,"message":"Method not found"}"#.into(),
    };
    format!(r#""result":{result}"#)
}
