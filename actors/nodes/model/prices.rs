//! The option `prices`.

use serde_json::Value;

use super::ModelChoice;
use crate::actors::host::{Context, Dynamic, PriceSource, parse};
use crate::failure::Failure;
use crate::llm::ModelAddress;
use crate::policy::prices::{Prices, WrittenPrices};

impl ModelChoice {
    /// `None` if neither the node nor the table has a price for the model.
    pub(super) fn prices(&self, cx: &Context) -> Result<Option<Prices>, Failure> {
        let written = self.prices.as_ref().map(|prices| prices.value(cx)).transpose()?;
        Ok(Prices::new(written.unwrap_or_default(), self.listing(cx), self.provider.value(cx)?))
    }

    /// Where the prices will come from, as far as that is known before any message.
    pub(super) fn price_source(&self) -> PriceSource {
        let needs_none = |prices: &Dynamic<WrittenPrices>| {
            prices.fixed().is_none_or(WrittenPrices::are_complete)
        };
        let address = self.fixed_address().filter(|_| !self.prices.iter().any(needs_none));
        address.map_or(PriceSource::Options, PriceSource::Table)
    }

    fn fixed_address(&self) -> Option<ModelAddress> {
        let base_url = if self.access.has_url() { Some(self.access.literal_url()?) } else { None };
        Some(ModelAddress {
            provider: *self.provider.fixed()?,
            base_url: base_url.map(String::from),
            model: self.name.literal()?.into(),
        })
    }
}

pub(super) fn parse_prices(key: &str, value: &Value) -> Result<WrittenPrices, String> {
    let [input, output, cache_read, cache_write] =
        parse::entries(key, value, ["input", "output", "cacheRead", "cacheWrite"])?;
    let price =
        |key, price: Option<&Value>| price.map(|it| parse::not_negative(key, it)).transpose();
    Ok(WrittenPrices {
        input: price("prices.input", input)?,
        output: price("prices.output", output)?,
        cache_read: price("prices.cacheRead", cache_read)?,
        cache_write: price("prices.cacheWrite", cache_write)?,
    })
}
