//! Network and process I/O, with no actors.

mod buffer_pool;
pub(crate) mod chat;
pub(crate) mod collector;
mod descriptors;
pub(crate) mod http;
pub(crate) mod mcp;
pub(crate) mod oauth;
pub(crate) mod webhook;
