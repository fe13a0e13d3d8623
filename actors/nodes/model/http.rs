//! A model behind a provider's HTTP API.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::ModelOptions;
use crate::actors::effects::{Model, ModelRequest};
use crate::actors::host::Context;
use crate::actors::nodes::access::Resolved;
use crate::client::chat::{ChatEndpoint, ChatError};
use crate::expr::{EnvRef, Root, Scope};
use crate::failure::Failure;
use crate::llm::{Api, ChatRequest, Completion, Provider};
use crate::policy::guards::Refusal;

/// A server that asks for a longer wait than this is not tried again.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);

/// The model that a node's options name, for one attempt at a call.
pub(super) struct HttpModel<'a> {
    options: &'a ModelOptions,
    provider: Provider,
    cx: &'a Context,
    /// Resolved on first use, since a call that is read from the journal needs no key.
    endpoint: OnceCell<Arc<ChatEndpoint>>,
}

impl<'a> HttpModel<'a> {
    pub(super) fn new(options: &'a ModelOptions, provider: Provider, cx: &'a Context) -> Self {
        Self { options, provider, cx, endpoint: OnceCell::new() }
    }

    fn endpoint(&self) -> Result<&ChatEndpoint, Failure> {
        if let Some(endpoint) = self.endpoint.get() {
            return Ok(endpoint);
        }
        let endpoint = self.resolve_endpoint()?;
        Ok(self.endpoint.get_or_init(|| endpoint))
    }

    fn resolve_endpoint(&self) -> Result<Arc<ChatEndpoint>, Failure> {
        let Self { options, provider, cx, .. } = *self;
        let api = options.api.as_ref().map(|api| api.value(cx)).transpose()?;
        let key = (provider, api, options.access.resolve(cx)?);
        let resolved = &key.2;
        // With no `baseUrl`, whatever picks the provider also picks the host.
        let provider_from_data =
            resolved.url.is_none() && !options.provider.reads_only(&[Root::Env]);
        let host_from_data = resolved.host_from_data || provider_from_data;
        let uses_default_key = resolved.key.is_none();
        let endpoint = match options.endpoint.get(|known| *known == key) {
            Some(endpoint) => endpoint,
            None => {
                let endpoint = self.new_endpoint(api, resolved).map_err(Failure::invalid)?;
                options.endpoint.put(key, endpoint)
            }
        };
        if let Some(variable) = endpoint.default_key_variable().filter(|_| uses_default_key) {
            cx.environment().check(|missing| *missing == EnvRef::Env(variable.into()))?;
        }
        cx.check_model_host(endpoint.target().url(), host_from_data)?;
        Ok(endpoint)
    }

    fn new_endpoint(
        &self,
        api: Option<Api>,
        resolved: &Resolved,
    ) -> Result<ChatEndpoint, ChatError> {
        let mut endpoint = ChatEndpoint::new(self.provider, api, resolved.url.as_deref())?;
        let key = match resolved.key.as_deref() {
            Some(key) => (!key.is_empty()).then(|| key.into()),
            None => endpoint.default_key_variable().and_then(|name| self.cx.secrets().env(name)),
        };
        key.map(|key| endpoint.authorize(key)).transpose()?;
        resolved.apply(endpoint.target_mut())?;
        Ok(endpoint)
    }
}

impl Model for HttpModel<'_> {
    fn encode(&self, chat: &ChatRequest<'_>) -> Result<Bytes, Failure> {
        let endpoint = self.endpoint()?;
        if let Some(why) = endpoint.route().cannot_cache(&chat.caching) {
            return Err(Failure::invalid(why));
        }
        let body = endpoint.encode(chat);
        let limit = self.cx.settings().limits.payload_bytes;
        if body.len() > limit {
            return Err(Failure::invalid(Refusal::PayloadSize(limit)));
        }
        Ok(body)
    }

    fn send<'a>(
        &'a self,
        request: ModelRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<Completion, Failure>> {
        let ModelRequest { chat, body, connections, tokens_so_far, on_delta, .. } = request;
        let limit = self.cx.settings().limits.payload_bytes;
        Box::pin(async move {
            let http = &connections.http;
            self.endpoint()?
                .send(http, chat, body, limit, tokens_so_far, on_delta)
                .await
                .map_err(failure_of)
        })
    }

    fn provider(&self) -> Option<&'static str> {
        Some(self.provider.family())
    }
}

fn failure_of(error: ChatError) -> Failure {
    match error.retry_after() {
        _ if !error.is_transient() => Failure::new(&error).with_overflow(error.overflow()),
        Some(wait) if wait > LONGEST_RETRY_AFTER => Failure::new(format_args!(
            "{error} (the server asks for a wait of {} s)",
            wait.as_secs()
        )),
        wait => Failure::transient(error).with_retry_after(wait),
    }
}
