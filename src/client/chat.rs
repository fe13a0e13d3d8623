//! One attempt at a model call: it encodes the request with [`crate::llm`], sends it over HTTP and
//! decodes the reply.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::time::timeout;

use super::buffer_pool;
use super::http::{Http, HttpError, Method, Request, Response, Target};
use crate::failure::{ModelFault, Overflow};
use crate::llm::{
    Api, ChatRequest, Completion, Decoder, Delta, Masker, Provider, ProviderError, Quirks,
    ReplyError, Route, RouteError, TokenUsage,
};
use crate::secret::Secret;

/// A longer `Retry-After` is a server's mistake, and could overflow a deadline.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Why a model call failed. It displays only the cause, with the endpoint's secrets masked.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ChatError {
    #[error(transparent)]
    Route(#[from] RouteError),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("{error}")]
    Reply { error: ReplyError, retry_after: Option<Duration> },
    #[error("the stream was silent for {} s", .0.as_secs())]
    Silent(Duration),
}

/// What a reply may not exceed.
#[derive(Clone, Copy)]
pub(crate) struct ReplyLimits {
    pub bytes: usize,
    /// The time between two pieces of its body.
    pub silence: Option<Duration>,
}

impl ChatError {
    /// Whether the same request may well succeed later.
    pub(crate) fn is_transient(&self) -> bool {
        match self {
            Self::Route(_) => false,
            Self::Http(error) => error.is_transient(),
            Self::Reply { error, .. } => error.is_transient(),
            Self::Silent(_) => true,
        }
    }

    pub(crate) fn fault(&self) -> Option<ModelFault> {
        match self {
            Self::Route(_) | Self::Http(HttpError::Egress(_)) => None,
            Self::Http(error) if error.never_sent() => Some(ModelFault::Down),
            Self::Http(_) => Some(ModelFault::Lost),
            Self::Reply { error, .. } => error.fault(),
            Self::Silent(_) => Some(ModelFault::Late),
        }
    }

    pub(crate) fn quirks(&self) -> Quirks {
        match self {
            Self::Reply { error, .. } => error.quirks(),
            _ => Quirks::default(),
        }
    }

    pub(crate) fn overflow(&self) -> Option<Overflow> {
        match self {
            Self::Reply { error, .. } => error.overflow(),
            _ => None,
        }
    }

    /// How long the server asked the client to wait before trying again.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Reply { error, retry_after } => {
                retry_after.or(error.retry_delay().filter(|delay| *delay <= MAX_RETRY_AFTER))
            }
            _ => None,
        }
    }
}

/// A model server and the way to talk to it. Build one and reuse it.
#[derive(Clone, Debug)]
pub(crate) struct ChatEndpoint {
    route: Route,
    target: Target,
}

impl ChatEndpoint {
    pub(crate) fn new(
        provider: Provider,
        api: Option<Api>,
        base_url: Option<&str>,
        model: &str,
    ) -> Result<Self, ChatError> {
        let (route, url) = Route::new(provider, api, base_url, model)?;
        let mut target = Target::new(url)?;
        for (name, value) in route.headers() {
            target.header(name, value)?;
        }
        Ok(Self { route, target })
    }

    /// The environment variable that may supply the key. Only the provider's own host has one.
    pub(crate) fn default_key_variable(&self) -> Option<&'static str> {
        self.route.default_key_variable()
    }

    /// Sends `key` in the provider's usual header. A gateway that wants another gets it through
    /// [`Self::target_mut`].
    pub(crate) fn authorize(&mut self, key: Secret) -> Result<(), ChatError> {
        let (name, scheme) = self.route.key_header();
        self.target.header(name, &format!("{scheme}{}", key.expose()))?;
        self.target.conceal(key);
        Ok(())
    }

    pub(crate) fn route(&self) -> &Route {
        &self.route
    }

    pub(crate) fn target(&self) -> &Target {
        &self.target
    }

    pub(crate) fn target_mut(&mut self) -> &mut Target {
        &mut self.target
    }

    pub(crate) fn encode(&self, request: &ChatRequest<'_>) -> Bytes {
        buffer_pool::into_bytes(request.encode(&self.route, buffer_pool::take()))
    }

    /// Sends `body`, which is `request` encoded, once and with no timeout.
    ///
    /// `spent` is kept current, so that a caller who gets an error or drops the future knows what
    /// to charge: zero if nothing can have been billed, or else the reported usage or an estimate.
    /// A reply that comes whole is given to `on_delta` too.
    pub(crate) async fn send(
        &self,
        http: &Http,
        request: &ChatRequest<'_>,
        body: Bytes,
        limits: ReplyLimits,
        spent: &Cell<TokenUsage>,
        mut on_delta: impl FnMut(Delta<'_>),
    ) -> Result<Completion, ChatError> {
        let request_bytes = request.counted_bytes(&self.route, body.len());
        spent.set(Decoder::usage_before_reply(request_bytes));
        let target = &self.target;
        let long_lived = request.stream;
        let first = Cell::new(Some(body));
        let body = &|| first.take().unwrap_or_else(|| self.encode(request));
        let post = Request { method: Method::POST, target, headers: &[], body, long_lived };
        let mut response = http.send(post).await.inspect_err(|error| {
            if error.never_sent() {
                spent.take();
            }
        })?;
        if !response.status().is_success() {
            spent.take();
            return Err(self.status_error(response).await);
        }
        response.check_declared_size(limits.bytes)?;
        let mut decoder =
            Decoder::new(&self.route, response.media_type(), request_bytes, limits.bytes);
        response.forget_headers();
        let mut meter = http.meter();
        let mut masker = Masker::new(self.target.secrets());
        let mut masked = |delta: Delta<'_>| masker.pass(delta, &mut on_delta);
        loop {
            // Emit text only when the next chunk is not ready yet, so that a burst of chunks
            // becomes one delta.
            let next = next_chunk(&mut response, limits.silence);
            let chunk = with_pending_hook(next, || decoder.show(&mut masked)).await;
            let ended = match chunk.inspect_err(|_| decoder.show(&mut masked))? {
                Some(bytes) => decoder.feed(&bytes).map(|()| decoder.has_ended()),
                None => decoder.end_of_body(&mut masked).map(|()| true),
            };
            spent.set(decoder.usage());
            if !matches!(ended, Ok(false)) {
                decoder.show(&mut masked);
                ended.map_err(|error| self.failure(error, None))?;
                break;
            }
            meter.watch(decoder.unparsed()).await?;
            meter.reach(decoder.size_as_text()).await?;
        }
        response.drain();
        meter.reach(decoder.size_as_json()).await?;
        let completion = decoder.complete(&self.route, request);
        let completion = completion.and_then(|it| it.judge(&self.route, request).map(|()| it));
        Ok(masker.finish(completion.map_err(|error| self.failure(error, None))?, &mut on_delta))
    }

    async fn status_error(&self, mut response: Response) -> ChatError {
        let retry_after = retry_hint(|name| response.header(name), SystemTime::now());
        let should_retry = response.header("x-should-retry").and_then(|flag| flag.parse().ok());
        // A body that breaks off is not an error here: the status is enough to classify the
        // failure.
        let body = match response.describe_redirect(&self.target) {
            Some(redirect) => redirect,
            None => response.error_text().await,
        };
        let status = Some(response.status().as_u16());
        let error = ProviderError::new(status, &body, should_retry);
        self.failure(ReplyError::Provider(error), retry_after)
    }

    fn failure(&self, error: ReplyError, retry_after: Option<Duration>) -> ChatError {
        ChatError::Reply { error: error.masked(self.target.secrets()), retry_after }
    }
}

async fn next_chunk(
    response: &mut Response,
    longest_silence: Option<Duration>,
) -> Result<Option<Bytes>, ChatError> {
    let Some(limit) = longest_silence else { return Ok(response.chunk().await?) };
    Ok(timeout(limit, response.chunk()).await.map_err(|_| ChatError::Silent(limit))??)
}

/// Awaits `work`, and calls `meanwhile` each time that it is not ready.
async fn with_pending_hook<T>(work: impl Future<Output = T>, mut meanwhile: impl FnMut()) -> T {
    let mut work = pin!(work);
    poll_fn(|cx| {
        let polled = work.as_mut().poll(cx);
        if polled.is_pending() {
            meanwhile();
        }
        polled
    })
    .await
}

/// The first usable of `retry-after-ms`, `Retry-After` in seconds and `Retry-After` as a date.
pub(super) fn retry_hint<'h>(
    header: impl Fn(&str) -> Option<&'h str>,
    now: SystemTime,
) -> Option<Duration> {
    let span = |name, per_second: f64| {
        Duration::try_from_secs_f64(header(name)?.trim().parse::<f64>().ok()? / per_second).ok()
    };
    let until_date =
        || httpdate::parse_http_date(header("retry-after")?).ok()?.duration_since(now).ok();
    [span("retry-after-ms", 1000.0), span("retry-after", 1.0), until_date()]
        .into_iter()
        .flatten()
        .find(|wait| !wait.is_zero() && *wait <= MAX_RETRY_AFTER)
}

#[cfg(test)]
mod tests;
