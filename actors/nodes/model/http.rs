//! A model behind a provider's HTTP API.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;

use super::choice::ChosenModel;
use crate::actors::effects::{Model, ModelRequest};
use crate::actors::host::Context;
use crate::actors::nodes::access::Resolved;
use crate::client::chat::{ChatEndpoint, ChatError, ReplyLimits};
use crate::expr::{EnvRef, Root, Scope};
use crate::failure::{Failure, ModelFault};
use crate::llm::{Api, ChatRequest, Completion, Provider, Quirks};
use crate::policy::guards::Refusal;
use crate::policy::pace::LONGEST_STORM;

/// A stream may be silent for half of `timeout`, or for this long if that is more.
const LEAST_SILENCE: Duration = Duration::from_mins(5);

/// A server, and what its errors have shown that the table of quirks did not know.
pub(super) struct Endpoint {
    chat: ChatEndpoint,
    learned: Mutex<Quirks>,
}

/// The model that a node's options name, for the attempts at one request.
pub(super) struct HttpModel<'a> {
    model: &'a ChosenModel<'a>,
    /// A server that asks for a longer wait than this is not tried again.
    patience: Duration,
    cx: &'a Context,
    /// Resolved on first use, since a call that is read from the journal needs no key.
    endpoint: OnceCell<Arc<Endpoint>>,
    /// Those of the next attempt. The endpoint learns them only once they have worked.
    quirks: Cell<Quirks>,
}

impl<'a> HttpModel<'a> {
    pub(super) fn new(model: &'a ChosenModel<'a>, patience: Duration, cx: &'a Context) -> Self {
        Self { model, patience, cx, endpoint: OnceCell::new(), quirks: Cell::default() }
    }

    fn endpoint(&self) -> Result<&Endpoint, Failure> {
        if let Some(endpoint) = self.endpoint.get() {
            return Ok(endpoint);
        }
        let endpoint = self.resolve_endpoint()?;
        self.quirks.set(*endpoint.learned.lock());
        Ok(self.endpoint.get_or_init(|| endpoint))
    }

    fn resolve_endpoint(&self) -> Result<Arc<Endpoint>, Failure> {
        let cx = self.cx;
        let ChosenModel { options, provider, name, .. } = self.model;
        if *provider == Provider::Custom {
            return Err(Failure::invalid(format_args!(
                "model '{name}' is not registered on the runtime"
            )));
        }
        let api = options.api.as_ref().map(|api| api.value(cx)).transpose()?;
        let resolved = options.access.resolve(cx)?;
        // With no `baseUrl`, whatever picks the provider also picks the host.
        let provider_from_data =
            resolved.url.is_none() && !options.provider.reads_only(&[Root::Env]);
        let host_from_data = resolved.host_from_data || provider_from_data;
        let uses_default_key = resolved.key.is_none();
        let known = options.endpoint.get(|key| {
            (key.0, key.1, &key.2, key.3.as_str()) == (*provider, api, &resolved, &**name)
        });
        let endpoint = match known {
            Some(endpoint) => endpoint,
            None => {
                let chat = self.new_endpoint(api, &resolved).map_err(Failure::invalid)?;
                let key = (*provider, api, resolved, name.to_string());
                options.endpoint.put(key, Endpoint { chat, learned: Mutex::default() })
            }
        };
        if let Some(variable) = endpoint.chat.default_key_variable().filter(|_| uses_default_key) {
            cx.environment().check(|missing| *missing == EnvRef::Env(variable.into()))?;
        }
        cx.check_model_host(endpoint.chat.target().url(), host_from_data)?;
        Ok(endpoint)
    }

    fn new_endpoint(
        &self,
        api: Option<Api>,
        resolved: &Resolved,
    ) -> Result<ChatEndpoint, ChatError> {
        let ChosenModel { provider, name, .. } = self.model;
        let mut endpoint = ChatEndpoint::new(*provider, api, resolved.url.as_deref(), name)?;
        let key = match resolved.key.as_deref() {
            Some(key) => (!key.is_empty()).then(|| key.into()),
            None => endpoint.default_key_variable().and_then(|name| self.cx.secrets().env(name)),
        };
        key.map(|key| endpoint.authorize(key)).transpose()?;
        resolved.apply(endpoint.target_mut())?;
        Ok(endpoint)
    }

    /// `chat`, with what is known of the model.
    fn as_tried<'c>(&self, chat: &ChatRequest<'c>) -> ChatRequest<'c> {
        let window = chat.has_files().then(|| self.model.options.listed_window(self.cx)).flatten();
        ChatRequest { quirks: self.quirks.get(), window, ..*chat }
    }

    fn failure_of(&self, error: ChatError) -> Failure {
        let tried = self.quirks.replace(self.quirks.get().and(error.quirks()));
        let fault = error.fault();
        match error.retry_after() {
            _ if self.quirks.get() != tried && fault.is_none() => {
                Failure::new(error).with_model_fault(ModelFault::Quirk)
            }
            _ if !error.is_transient() => {
                Failure::new(&error).with_overflow(error.overflow()).with_model_fault(fault)
            }
            Some(wait) if wait > self.patience => {
                let is_out_of_quota = fault == Some(ModelFault::Busy) && wait > LONGEST_STORM;
                Failure::new(error)
                    .with_note(format_args!("the server asks for a wait of {} s", wait.as_secs()))
                    .with_model_fault(if is_out_of_quota {
                        ModelFault::Denied
                    } else {
                        ModelFault::Down
                    })
            }
            wait => Failure::transient(error).with_retry_after(wait).with_model_fault(fault),
        }
    }
}

impl Model for HttpModel<'_> {
    fn encode(&self, chat: &ChatRequest<'_>) -> Result<Bytes, Failure> {
        let endpoint = &self.endpoint()?.chat;
        if let Some(why) = endpoint.route().cannot_cache(&chat.caching) {
            return Err(Failure::invalid(why));
        }
        let chat = self.as_tried(chat);
        chat.check_files(endpoint.route()).map_err(Failure::invalid)?;
        let body = endpoint.encode(&chat);
        let limit = self.cx.settings().limits.payload_bytes;
        if body.len() > limit {
            return Err(Failure::invalid(Refusal::PayloadSize(limit)));
        }
        Ok(body)
    }

    fn counted_bytes(&self, chat: &ChatRequest<'_>, body: &Bytes) -> usize {
        let route = self.endpoint.get().map(|endpoint| endpoint.chat.route());
        route.map_or(body.len(), |route| self.as_tried(chat).counted_bytes(route, body.len()))
    }

    fn send<'a>(
        &'a self,
        request: ModelRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<Completion, Failure>> {
        let ModelRequest { chat, body, connections, tokens_so_far, on_delta, .. } = request;
        let timeout = self.model.timeout;
        let silence = LEAST_SILENCE.max(timeout / 2);
        let limits = ReplyLimits {
            bytes: self.cx.settings().limits.payload_bytes,
            silence: (chat.stream && silence < timeout).then_some(silence),
        };
        Box::pin(async move {
            let endpoint = self.endpoint()?;
            let chat = self.as_tried(chat);
            let quirks = chat.quirks;
            let http = &connections.http;
            let sent = endpoint.chat.send(http, &chat, body, limits, tokens_so_far, on_delta);
            let completion = sent.await.map_err(|error| self.failure_of(error))?;
            if quirks != Quirks::default() {
                let mut learned = endpoint.learned.lock();
                *learned = learned.and(quirks);
            }
            Ok(completion)
        })
    }

    fn provider(&self) -> Option<&'static str> {
        Some(self.model.provider.family())
    }

    fn pace_key(&self) -> Option<u64> {
        Some(self.endpoint.get()?.chat.route().id_of(&self.model.name))
    }
}
