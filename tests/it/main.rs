//! Tests through the public API and the binary, against servers that they start on 127.0.0.1.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod agent;
#[cfg(feature = "sqlite")]
mod calls;
#[cfg(all(unix, feature = "cli"))]
mod cli;
#[cfg(feature = "sqlite")]
mod durable;
mod examples;
mod files;
mod input_schema;
mod library;
mod llm_actor;
mod machines;
mod main_job;
mod nodes;
mod oauth;
mod project;
mod scripts;
#[cfg(all(unix, feature = "server"))]
mod server;
mod splits;
mod structured_output;
mod support;
mod testing;
mod threads;
mod traces;
