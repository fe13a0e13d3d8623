//! `callboard serve`, as the real binary. Every reply is checked against its OpenAPI document.

mod access;
mod api;
mod calls;
mod conversations;
mod events;
mod finding;
pub mod harness;
mod leaks;
mod lifecycle;
mod load;
mod mcp;
mod notices;
mod openai;
mod records;
mod spend;
mod stream;
