//! Calling a model: the options and the logic that `LLM_CALL` and `AGENT` share.

mod builder;
mod caching;
mod dialogue;
mod facts;
mod http;
mod prices;
mod prompt;

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

pub(super) use self::builder::model_setters;
pub use self::caching::Cache;
use self::caching::{Reuse, parse_cache};
pub(super) use self::dialogue::{Dialogue, as_failed_call};
use self::prices::parse_prices;
pub(super) use self::prompt::Prompt;
use super::access::{Access, Resolved};
use crate::actors::host::{BudgetOption, Context, Dynamic, Options, parse};
use crate::actors::nodes::last_value_cache::LastValueCache;
use crate::client::chat::ChatEndpoint;
use crate::expr::Template;
use crate::failure::Failure;
use crate::llm::{Api, Listing, ModelAddress, Provider};
use crate::message::Message;
use crate::policy::prices::WrittenPrices;
use crate::policy::schema::Schema;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

pub(super) struct ModelOptions {
    provider: Dynamic<Provider>,
    api: Option<Dynamic<Api>>,
    name: Template,
    access: Access,
    system: Option<Template>,
    temperature: Option<Dynamic<f64>>,
    max_tokens: Option<Dynamic<u32>>,
    timeout: Dynamic<Duration>,
    retries: Option<Dynamic<u32>>,
    prices: Option<Dynamic<WrittenPrices>>,
    cache: Option<Dynamic<Cache>>,
    extra_body: Option<Dynamic<Map<String, Value>>>,
    output_schema: Option<Dynamic<Arc<Schema>>>,
    pub budget: Option<BudgetOption>,
    endpoint: LastValueCache<(Provider, Option<Api>, Arc<Resolved>), ChatEndpoint>,
    listing: LastValueCache<ModelAddress, Listing>,
}

impl ModelOptions {
    pub(super) fn read(options: &mut Options<'_>) -> Option<Self> {
        options.mandatory("provider");
        options.mandatory("model");
        options.failure_mode();
        let provider = options.dynamic("provider", parse::named::<Provider>);
        let name = options.template("model");
        let api = options.dynamic("api", parse::named::<Api>);
        let access = Access::read(options, "baseUrl", "apiKey");
        if let Some(&provider) = provider.as_ref().and_then(Dynamic::fixed) {
            let api = api.as_ref().and_then(Dynamic::fixed).copied();
            for (key, api, url) in [("api", api, None), ("baseUrl", None, access.literal_url())] {
                options
                    .accept(key, ChatEndpoint::new(provider, api, url).map_err(|e| e.to_string()));
            }
        }
        let system = options.template("system");
        let temperature = options.dynamic("temperature", parse::not_negative);
        let max_tokens = options.dynamic("maxTokens", parse::count);
        let timeout = options.dynamic_or("timeout", parse::seconds, DEFAULT_TIMEOUT);
        let retries = options.dynamic("retries", parse::zero_or_more);
        let prices = options.dynamic("prices", parse_prices);
        let cache = options.dynamic("cache", parse_cache);
        let extra_body = options.dynamic("extraBody", parse_extra_body);
        let output_schema = options.dynamic("outputSchema", parse_schema);
        let budget = BudgetOption::read(options);
        let model = Self {
            provider: provider?,
            api,
            name: name?,
            access,
            system,
            temperature,
            max_tokens,
            timeout,
            retries,
            prices,
            cache,
            extra_body,
            output_schema,
            budget,
            endpoint: LastValueCache::default(),
            listing: LastValueCache::default(),
        };
        options.parsed.price_source = Some(model.price_source());
        Some(model)
    }

    /// `(timeout + 1) * (retries + 1) + 5` seconds, plus the backoff.
    pub(super) fn node_timeout(&self, cx: &Context) -> Option<Duration> {
        let timeout = self.timeout.value(cx).ok()?;
        let retries = self.retries(cx).ok()?;
        Some(node_timeout(timeout, retries))
    }

    /// The input, marked as one that the model failed on.
    pub(super) fn absorb(message: &Message, failure: &Failure) -> Message {
        let mut message = message.clone();
        message.metadata.insert("llmSuccess", false);
        message.metadata.insert("llmError", failure.cause());
        message
    }

    fn retries(&self, cx: &Context) -> Result<u32, Failure> {
        self.retries.as_ref().map_or(Ok(cx.default_retries()), |retries| retries.value(cx))
    }
}

fn node_timeout(timeout: Duration, retries: u32) -> Duration {
    let attempts = (timeout.as_secs_f64() + 1.0) * (f64::from(retries) + 1.0);
    parse::capped(attempts + 5.0 + 0.5 * f64::from(1u32 << retries.min(10)))
}

fn parse_extra_body(key: &str, value: &Value) -> Result<Map<String, Value>, String> {
    let body = parse::map(key, value)?;
    if body.contains_key("stream") {
        return Err(format!("{key} cannot set stream: a call streams when someone listens"));
    }
    Ok(body)
}

pub(super) fn parse_schema(key: &str, value: &Value) -> Result<Arc<Schema>, String> {
    parse::map(key, value)?;
    Schema::compile_with_formats(value)
        .map(Arc::new)
        .map_err(|why| format!("{key} is not a JSON Schema: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_node_timeout_covers_every_attempt_and_the_backoff() {
        assert_eq!(node_timeout(DEFAULT_TIMEOUT, 0), Duration::from_millis(126_500));
        assert_eq!(node_timeout(Duration::from_secs(10), 2), Duration::from_secs(40));
    }
}
