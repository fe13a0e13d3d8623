//! What a model's tokens cost: a node's `prices`, filled in from the table of models.

use std::sync::Arc;

use crate::llm::{Completion, Listing, Provider, TokenUsage};
use crate::model_table::{ListedRates, ModelTable};
use crate::timestamp::Timestamp;
use crate::usage::Usage;

/// For a model of Anthropic's that is newer than the table, as multiples of its input price.
const USUAL_READ: f64 = 0.1;
const USUAL_WRITE: f64 = 1.25;
/// Both Anthropic and OpenAI charge this multiple for a write that is kept for long.
const USUAL_LONG_WRITE: f64 = 2.0;
/// The length of a lost reply for which no limit is known.
const USUAL_REPLY_TOKENS: u64 = 4096;

/// The option `prices`: money for a million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct WrittenPrices {
    pub input: Option<f64>,
    pub output: Option<f64>,
    pub cache_read: Option<f64>,
    pub cache_write: Option<f64>,
}

/// The prices of one model. The default is free.
#[derive(Clone, Debug, Default)]
pub(crate) struct Prices {
    written: WrittenPrices,
    listing: Option<Arc<Listing>>,
    is_anthropic: bool,
}

/// Money for a million tokens, for one size of prompt at one time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Rates {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
    pub long_cache_write: f64,
    /// For each call that is served, whatever its tokens.
    pub fee: f64,
}

/// The prices of one call, which are those of the moment that it began.
#[derive(Clone, Copy)]
pub(crate) struct Tariff<'a> {
    pub prices: &'a Prices,
    pub at: Timestamp,
    /// Whether the request asks that what it writes to the cache is kept for long.
    pub caches_for_long: bool,
}

/// Why `limit` cannot be kept, and what to do about it.
pub(crate) fn needs_prices(limit: &str, model: &str) -> String {
    format!(
        "{limit} needs prices to measure cost, and the table has none for '{model}': give the node \
         prices: {{input, output}}, each for a million tokens"
    )
}

impl WrittenPrices {
    /// Whether they price a model that the table lacks.
    fn stand_alone(&self) -> bool {
        self.input.or(self.output).is_some()
    }

    /// Whether they need nothing from the table.
    pub(crate) fn are_complete(&self) -> bool {
        self.input.and(self.output).is_some()
    }
}

impl Prices {
    /// `None` if neither the node nor the table has a price.
    pub(crate) fn new(
        written: WrittenPrices,
        listing: Option<Arc<Listing>>,
        provider: Provider,
    ) -> Option<Self> {
        let is_known = written.stand_alone() || listing.as_deref().is_some_and(Listing::has_prices);
        is_known.then_some(Self { written, listing, is_anthropic: provider == Provider::Anthropic })
    }

    /// Whether both input and output have a price, as a limit on cost needs.
    pub(crate) fn are_complete(&self) -> bool {
        self.written.are_complete() || self.listing.as_deref().is_some_and(Listing::has_prices)
    }

    pub(crate) fn rates(&self, prompt_tokens: u64, at: Timestamp) -> Rates {
        let entry = self.listing.as_deref().and_then(Listing::entry);
        self.over(entry.and_then(|entry| entry.rates(prompt_tokens, at)))
    }

    /// The most tokens that the model writes in one reply, if the table knows.
    pub(crate) fn output_limit(&self) -> Option<u64> {
        self.listing.as_deref()?.entry()?.max_output_tokens
    }

    /// The cost of a call that was journaled without one. Only the node's own prices counted then.
    pub(crate) fn written_cost(&self, tokens: TokenUsage) -> Option<f64> {
        self.written.stand_alone().then(|| self.over(None).cost(tokens, 0))
    }

    fn over(&self, listed: Option<ListedRates>) -> Rates {
        let Self { written, is_anthropic, .. } = *self;
        let input = written.input.or(listed.map(|it| it.input)).unwrap_or(0.0);
        let output = written.output.or(listed.map(|it| it.output)).unwrap_or(0.0);
        let (read, write, long_write) = match listed.filter(|it| it.input > 0.0) {
            Some(it) => {
                let scaled = |rate: Option<f64>| rate.map(|rate| rate * (input / it.input));
                (scaled(it.cache_read), scaled(it.cache_write), scaled(it.cache_write_1h))
            }
            None if is_anthropic => (Some(input * USUAL_READ), Some(input * USUAL_WRITE), None),
            None => (None, None, None),
        };
        let cache_write = written.cache_write.or(write).unwrap_or(input);
        let usual_long_write = (cache_write > input).then_some(input * USUAL_LONG_WRITE);
        Rates {
            input,
            output,
            cache_read: written.cache_read.or(read).unwrap_or(input),
            cache_write,
            long_cache_write: long_write.or(usual_long_write).unwrap_or(0.0).max(cache_write),
            fee: listed.filter(|_| !written.stand_alone()).map_or(0.0, |it| it.fee),
        }
    }
}

impl Rates {
    /// `long_writes` of the tokens that were written to the cache are kept for long.
    fn cost(&self, tokens: TokenUsage, long_writes: u64) -> f64 {
        let TokenUsage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens } =
            tokens;
        let fresh =
            input_tokens.saturating_sub(cache_read_tokens).saturating_sub(cache_write_tokens);
        let long_writes = long_writes.min(cache_write_tokens);
        let items = [
            (fresh, self.input),
            (cache_read_tokens, self.cache_read),
            (cache_write_tokens - long_writes, self.cache_write),
            (long_writes, self.long_cache_write),
            (output_tokens, self.output),
        ];
        let fee = if input_tokens > 0 { self.fee } else { 0.0 };
        fee + items.iter().map(|&(count, rate)| count as f64 * rate).sum::<f64>() / 1e6
    }
}

impl Tariff<'_> {
    /// One call that used `tokens`.
    pub(crate) fn call(&self, tokens: TokenUsage) -> Usage {
        let rates = self.prices.rates(tokens.input_tokens, self.at);
        usage_of(tokens, rates.cost(tokens, self.long_writes(tokens)))
    }

    /// The worst case of a call whose reply was lost after it had used `so_far`.
    pub(crate) fn lost_call(
        &self,
        request_bytes: usize,
        most_output_tokens: Option<u64>,
        so_far: TokenUsage,
    ) -> Usage {
        let input_tokens = so_far.input_tokens.max(request_bytes as u64);
        let output_tokens =
            so_far.output_tokens.max(most_output_tokens.unwrap_or(USUAL_REPLY_TOKENS));
        let cost = self.most(input_tokens, Some(output_tokens)).unwrap_or_default();
        Usage { input_tokens, output_tokens, cost, ..Usage::ONE_CALL }
    }

    /// One call that has ended. Each part of its bill has its own tier, and may have its own model.
    pub(crate) fn completed(&self, completion: &Completion, table: &ModelTable) -> Usage {
        if completion.bill.is_empty() {
            return self.call(completion.usage);
        }
        let costs = completion.bill.iter().map(|item| {
            let size = item.tokens.input_tokens;
            let other = item.model.as_ref().filter(|_| item.model != completion.model);
            let listed =
                other.and_then(|model| table.find("anthropic", model)?.rates(size, self.at));
            let rates = match listed {
                Some(listed) => Prices::default().over(Some(listed)),
                None => self.prices.rates(size, self.at),
            };
            rates.cost(item.tokens, item.long_writes.unwrap_or(self.long_writes(item.tokens)))
        });
        usage_of(completion.usage, costs.sum())
    }

    /// The most that a call can cost: with all of its prompt written to the cache. `None` if its
    /// reply has a price and no limit.
    pub(crate) fn most(&self, input_tokens: u64, output_tokens: Option<u64>) -> Option<f64> {
        let rates = self.prices.rates(input_tokens, self.at);
        let write = if self.caches_for_long { rates.long_cache_write } else { rates.cache_write };
        let output_tokens = output_tokens.or((rates.output == 0.0).then_some(0))?;
        let input = rates.input.max(rates.cache_read).max(write);
        Some(rates.fee + (input_tokens as f64 * input + output_tokens as f64 * rates.output) / 1e6)
    }

    fn long_writes(&self, tokens: TokenUsage) -> u64 {
        if self.caches_for_long { tokens.cache_write_tokens } else { 0 }
    }
}

fn usage_of(tokens: TokenUsage, cost: f64) -> Usage {
    let TokenUsage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens } = tokens;
    Usage { input_tokens, output_tokens, cache_read_tokens, cache_write_tokens, calls: 1, cost }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prices(written: WrittenPrices, model: &str) -> Option<Prices> {
        let listing = ModelTable::default().find("anthropic", model).map(Listing::Listed);
        Prices::new(written, listing.map(Arc::new), Provider::Anthropic)
    }

    #[test]
    fn unset_cache_prices_keep_the_tables_ratio_to_the_input_price() {
        let written = WrittenPrices { input: Some(8.0), ..WrittenPrices::default() };
        let rates = |model| prices(written, model).unwrap().rates(1, Timestamp::EPOCH);
        let (cache_write, long_cache_write) = (10.0, 16.0);
        let listed = Rates {
            input: 8.0,
            output: 10.0,
            cache_read: 0.4,
            cache_write,
            long_cache_write,
            fee: 0.0,
        };
        assert_eq!(rates("claude-sonnet-5-5"), listed);
        assert_eq!(rates("unlisted"), Rates { output: 0.0, cache_read: 0.8, ..listed });
    }

    #[test]
    fn a_cache_price_alone_does_not_price_an_unlisted_model() {
        let written = WrittenPrices { cache_read: Some(1.0), ..WrittenPrices::default() };
        assert!(prices(written, "unlisted").is_none());
    }

    #[test]
    fn the_worst_case_writes_the_whole_prompt_at_its_tier() {
        let prices = &prices(WrittenPrices::default(), "claude-sonnet-4-5").unwrap();
        let most = |caches_for_long, input, output| {
            Tariff { prices, at: Timestamp::EPOCH, caches_for_long }.most(input, output)
        };
        assert_eq!(most(false, 200_000, Some(0)), Some(0.75));
        assert_eq!(most(true, 200_000, Some(0)), Some(1.2));
        assert_eq!(most(false, 1_000_000, Some(1_000_000)), Some(30.0));
        assert_eq!(most(false, 1, None), None);
    }
}
