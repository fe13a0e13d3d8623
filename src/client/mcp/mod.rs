//! A client for the tools of MCP servers, over HTTP and stdio.
//!
//! An [`McpClient`] holds at most one `Session`, which it opens on first use and replaces when it
//! goes stale. A session sends requests over its transport (`http` or `stdio`), and whatever comes back
//! passes through its `RequestRouter` to the request that it belongs to.

mod call;
mod client;
mod connection;
mod error;
mod handshake;
mod http;
mod lease;
mod pool;
mod process;
mod request_router;
mod session;
mod stdio;
#[cfg(test)]
mod tests;
mod tools;

pub(crate) use call::{Observer, ToolCall};
pub(crate) use client::McpClient;
pub(crate) use connection::{Connection, Server};
pub(crate) use error::{McpError, Outcome};
pub(crate) use lease::Lease;
pub(crate) use pool::{Holds, McpPool, SessionOwner};
pub(crate) use process::inherited_secrets;
