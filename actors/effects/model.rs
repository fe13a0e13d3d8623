//! What a model is, to the code that calls one.

use std::cell::Cell;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::Connections;
use crate::failure::Failure;
use crate::llm::{ChatRequest, Completion, Delta, TokenUsage};

/// Answers chat requests. A provider's HTTP API and a script implement it.
pub(crate) trait Model {
    /// Makes the request's body. It sends nothing.
    ///
    /// # Errors
    ///
    /// If the request cannot be sent, as when a key is missing or the host is not allowed.
    fn encode(&self, chat: &ChatRequest<'_>) -> Result<Bytes, Failure>;

    /// The size that sets how much budget is reserved. The data of files does not count as text.
    fn counted_bytes(&self, _chat: &ChatRequest<'_>, body: &Bytes) -> usize {
        body.len()
    }

    /// Sends the request. Dropping the future cancels it.
    ///
    /// # Errors
    ///
    /// A transient failure means that another attempt may work.
    fn send<'a>(
        &'a self,
        request: ModelRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<Completion, Failure>>;

    /// Whose protocol it speaks. That is also its key under `llm.rate-limit`.
    fn provider(&self) -> Option<&'static str> {
        None
    }

    /// Identifies its address and name, if its server may refuse calls as too many.
    fn pace_key(&self) -> Option<u64> {
        None
    }

    /// Called when its reply names a tool that it was not offered. With `Ok`, it is told so and can
    /// try again.
    fn check_unknown_tool(&self, _tool: &str) -> Result<(), Failure> {
        Ok(())
    }
}

/// A request that is cleared to be sent.
pub(crate) struct ModelRequest<'a> {
    pub node_id: &'a str,
    pub chat: &'a ChatRequest<'a>,
    /// What [`Model::encode`] made of `chat`.
    pub body: Bytes,
    pub connections: &'a Connections,
    /// The model keeps this up to date, so that a call which is cut off is still charged.
    pub tokens_so_far: &'a Cell<TokenUsage>,
    /// Gets the reply's text and reasoning as they arrive.
    pub on_delta: &'a mut dyn FnMut(Delta<'_>),
}
