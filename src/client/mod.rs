//! Network and process I/O, with no actors.

pub(crate) mod chat;
pub(crate) mod http;
pub(crate) mod mcp;
mod spare;
