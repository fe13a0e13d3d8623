//! One model that a node may call: its own, or an entry of `fallback`.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::Cache;
use super::caching::parse_cache;
use super::http::Endpoint;
use super::prices::parse_prices;
use crate::actors::host::{Context, Dynamic, Options, Requirement, parse};
use crate::actors::nodes::access::{Access, Resolved};
use crate::actors::nodes::last_value_cache::LastValueCache;
use crate::client::chat::ChatEndpoint;
use crate::expr::Template;
use crate::failure::Failure;
use crate::llm::{ANTHROPIC_MAX_TOKENS, Api, Listing, ModelAddress, Provider};
use crate::policy::prices::{Prices, WrittenPrices};

/// What a node type has for the options that are not set.
#[derive(Clone, Copy)]
pub(crate) struct Defaults {
    pub timeout: Duration,
    pub retries: u32,
}

pub(super) struct ModelChoice {
    pub provider: Dynamic<Provider>,
    pub api: Option<Dynamic<Api>>,
    pub name: Template,
    pub access: Access,
    pub prices: Option<Dynamic<WrittenPrices>>,
    pub cache: Option<Dynamic<Cache>>,
    temperature: Option<Dynamic<f64>>,
    max_tokens: Option<Dynamic<u32>>,
    timeout: Option<Dynamic<Duration>>,
    retries: Option<Dynamic<u32>>,
    extra_body: Option<Dynamic<Map<String, Value>>>,
    defaults: Defaults,
    /// The key has the model's name too.
    pub endpoint: LastValueCache<(Provider, Option<Api>, Arc<Resolved>, String), Endpoint>,
    pub listing: LastValueCache<ModelAddress, Listing>,
}

/// A [`ModelChoice`] with its options filled in from one message.
pub(super) struct ChosenModel<'a> {
    pub options: &'a ModelChoice,
    pub provider: Provider,
    pub name: Cow<'a, str>,
    pub temperature: Option<f64>,
    pub max_tokens: Option<u64>,
    pub timeout: Duration,
    pub retries: u32,
    pub prices: Option<Prices>,
    pub extra_body: Option<Cow<'a, Map<String, Value>>>,
}

impl ModelChoice {
    pub(super) fn read(options: &mut Options<'_>, defaults: Defaults) -> Option<Self> {
        options.mandatory("provider");
        options.mandatory("model");
        let provider = options.dynamic("provider", parse::named::<Provider>);
        let name = options.template("model");
        let api = options.dynamic("api", parse::named::<Api>);
        let access = Access::read(options, "baseUrl", "apiKey");
        let fixed_provider = provider.as_ref().and_then(Dynamic::fixed).copied();
        if fixed_provider == Some(Provider::Custom) {
            for key in ["api", "baseUrl", "apiKey", "headers", "cache", "extraBody"] {
                options.refuse(key, "has no effect with provider custom");
            }
            if let Some(name) = name.as_ref().and_then(Template::literal) {
                options.require_of_runtime("model", Requirement::Model(name.into()));
            }
        } else if let Some(provider) = fixed_provider {
            let api = api.as_ref().and_then(Dynamic::fixed).copied();
            for (key, api, url) in [("api", api, None), ("baseUrl", None, access.literal_url())] {
                let endpoint = ChatEndpoint::new(provider, api, url, "");
                options.accept(key, endpoint.map_err(|error| error.to_string()));
            }
        }
        let temperature = options.dynamic("temperature", parse::not_negative);
        let max_tokens = options.dynamic("maxTokens", parse::count);
        let timeout = options.dynamic("timeout", parse::seconds);
        let retries = options.dynamic("retries", parse::zero_or_more);
        let prices = options.dynamic("prices", parse_prices);
        let cache = options.dynamic("cache", parse_cache);
        let extra_body = options.dynamic("extraBody", parse_extra_body);
        let model = Self {
            provider: provider?,
            api,
            name: name?,
            access,
            prices,
            cache,
            temperature,
            max_tokens,
            timeout,
            retries,
            extra_body,
            defaults,
            endpoint: LastValueCache::default(),
            listing: LastValueCache::default(),
        };
        options.parsed.price_sources.push(model.price_source());
        Some(model)
    }

    /// Takes from the node's `own` model the options that suit any model, unless `entry` has them
    /// or sets them to `null`.
    pub(super) fn inheriting(mut self, own: &Self, entry: &Options<'_>) -> Self {
        fn inherit<T: Clone>(into: &mut Option<T>, from: &Option<T>, is_cleared: bool) {
            if into.is_none() && !is_cleared {
                into.clone_from(from);
            }
        }
        inherit(&mut self.temperature, &own.temperature, entry.is_null("temperature"));
        inherit(&mut self.max_tokens, &own.max_tokens, entry.is_null("maxTokens"));
        inherit(&mut self.timeout, &own.timeout, entry.is_null("timeout"));
        inherit(&mut self.retries, &own.retries, entry.is_null("retries"));
        let has_same_provider =
            self.provider.fixed().is_some_and(|it| Some(it) == own.provider.fixed());
        if has_same_provider {
            inherit(&mut self.api, &own.api, entry.is_null("api"));
        }
        if has_same_provider || own.cache.as_ref().and_then(Dynamic::fixed) == Some(&Cache::Off) {
            inherit(&mut self.cache, &own.cache, entry.is_null("cache"));
        }
        self
    }

    pub(super) fn fill_in<'a>(&'a self, cx: &'a Context) -> Result<ChosenModel<'a>, Failure> {
        let temperature = self.temperature.as_ref().map(|option| option.value_if_set(cx));
        let max_tokens = self.max_tokens.as_ref().map(|option| option.value_if_set(cx));
        Ok(ChosenModel {
            options: self,
            provider: self.provider.value(cx)?,
            name: self.name.render(cx)?,
            temperature: temperature.transpose()?.flatten(),
            max_tokens: max_tokens.transpose()?.flatten().map(u64::from),
            timeout: self.timeout(cx)?,
            retries: self.retries(cx)?,
            prices: self.prices(cx)?,
            extra_body: self.extra_body.as_ref().map(|body| body.get(cx)).transpose()?,
        })
    }

    pub(super) fn timeout(&self, cx: &Context) -> Result<Duration, Failure> {
        self.timeout.as_ref().map_or(Ok(self.defaults.timeout), |timeout| timeout.value(cx))
    }

    pub(super) fn retries(&self, cx: &Context) -> Result<u32, Failure> {
        let default = self.defaults.retries.max(cx.default_retries());
        self.retries.as_ref().map_or(Ok(default), |retries| retries.value(cx))
    }
}

impl ChosenModel<'_> {
    /// The limit to send. Anthropic's API demands one.
    pub(super) fn reply_limit(&self, cx: &Context) -> Option<u64> {
        if self.provider != Provider::Anthropic || self.max_tokens.is_some() {
            return self.max_tokens;
        }
        self.options.listed_max_output(cx).into_iter().chain([ANTHROPIC_MAX_TOKENS]).min()
    }

    /// These providers force the whole reply to fit a schema, so the model could not call a tool.
    pub(super) fn schema_excludes_tools(&self) -> bool {
        matches!(self.provider, Provider::Ollama | Provider::OpenAiCompatible)
    }

    /// `retries` without the node type's default, which the journals of earlier releases followed.
    pub(super) fn retries_without_default(&self, cx: &Context) -> u32 {
        if self.options.retries.is_some() { self.retries } else { cx.default_retries() }
    }
}

fn parse_extra_body(key: &str, value: &Value) -> Result<Map<String, Value>, String> {
    let body = parse::map(key, value)?;
    if body.contains_key("stream") {
        return Err(format!("{key} cannot set stream: a call streams when someone listens"));
    }
    Ok(body)
}
