//! The option `cache`, and which calls ask for caching without it.

use serde::Serialize;
use serde_json::Value;

use super::ModelChoice;
use crate::actors::host::{Context, parse};
use crate::failure::Failure;
use crate::llm::{Caching, Provider, SharedStart};
use crate::timestamp::Timestamp;

/// Whether a model node asks the provider to cache its prompts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub enum Cache {
    /// Never.
    #[serde(rename = "false")]
    Off,
    /// Also for a lone call, for the provider's usual lifetime.
    #[serde(rename = "true")]
    On,
    /// The same, for an hour at least. A write then costs more.
    #[serde(rename = "1h")]
    Hour,
}

/// What of a dialogue's requests may be sent again.
#[derive(Clone, Copy)]
pub(crate) struct Reuse {
    /// A later request will go on from this one, in another round or from memory.
    pub continues: bool,
    /// How much follows the system prompt that is the same for every message. `None` if the tools
    /// or the system prompt, which come first, are not.
    pub constant: Option<SharedStart>,
}

impl Reuse {
    pub(super) const NONE: Self = Self { continues: false, constant: None };
    pub(super) const IN_ROUNDS: Self =
        Self { continues: true, constant: Some(SharedStart { turns: 0, bytes: 0, files: 0 }) };
}

impl ModelChoice {
    /// A write costs more than plain input, so by default it is asked for only where a read follows.
    pub(super) fn caching(&self, reuse: Reuse, cx: &Context) -> Result<Caching, Failure> {
        let option = self.cache.as_ref().map(|cache| cache.value_if_set(cx)).transpose()?.flatten();
        let provider = self.provider.value(cx)?;
        let charges_writes =
            provider.family() == Provider::OpenAi.family() && self.charges_writes(cx);
        if option == Some(Cache::Off) {
            return Ok(Caching { charges_writes, ..Caching::default() });
        }
        let is_asked = option.is_some();
        let is_repeated = is_asked || reuse.continues || cx.is_in_a_batch();
        let shared = reuse.constant.filter(|_| is_repeated);
        let shares_with_rows = cx.is_in_a_batch() && shared.is_some();
        Ok(Caching {
            continues: reuse.continues || (is_asked && !shares_with_rows),
            shared,
            is_long: option == Some(Cache::Hour),
            charges_writes,
            trusts_gateway: is_asked && provider == Provider::OpenAi,
            ..Caching::default()
        })
    }

    fn charges_writes(&self, cx: &Context) -> bool {
        let rates = self.listing(cx).and_then(|it| it.entry()?.rates(0, Timestamp::now()));
        rates.is_some_and(|rates| rates.cache_write.is_some_and(|write| write > rates.input))
    }
}

pub(super) fn parse_cache(key: &str, value: &Value) -> Result<Cache, String> {
    if value.as_str().is_some_and(|text| text.trim() == "1h") {
        return Ok(Cache::Hour);
    }
    let is_on =
        parse::boolean(key, value).map_err(|_| format!("{key} must be true, false or 1h"))?;
    Ok(if is_on { Cache::On } else { Cache::Off })
}
