//! Calling a model: the options and the logic that `LLM_CALL` and `AGENT` share.

mod attach;
mod attempts;
mod builder;
mod caching;
mod choice;
mod dialogue;
mod facts;
mod http;
mod output;
mod prices;
mod prompt;

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

pub(crate) use self::attach::{ATTACH, items_of};
pub use self::builder::Fallback;
pub(super) use self::builder::{choice_setters, model_setters};
pub use self::caching::Cache;
use self::caching::Reuse;
pub(super) use self::choice::Defaults;
use self::choice::ModelChoice;
pub(super) use self::dialogue::{Dialogue, as_failed_call};
pub(super) use self::prompt::Prompt;
use crate::actors::host::{BudgetOption, Context, Dynamic, Options, parse};
use crate::expr::Template;
use crate::failure::Failure;
use crate::message::Message;
use crate::policy::schema::Schema;

pub(super) struct ModelOptions {
    own: ModelChoice,
    fallbacks: Vec<ModelChoice>,
    system: Option<Template>,
    output_schema: Option<Dynamic<Arc<Schema>>>,
    pub budget: Option<BudgetOption>,
}

impl ModelOptions {
    pub(super) fn read(options: &mut Options<'_>, defaults: Defaults) -> Option<Self> {
        let own = ModelChoice::read(options, defaults);
        options.failure_mode();
        let fallbacks = options.each_listed("fallback", |entry| {
            let fallback = ModelChoice::read(entry, defaults)?;
            Some(fallback.inheriting(own.as_ref()?, entry))
        });
        let system = options.template("system");
        let output_schema = options.dynamic("outputSchema", parse_schema);
        let budget = BudgetOption::read(options);
        let fallbacks = fallbacks.into_iter().collect::<Option<_>>()?;
        Some(Self { own: own?, fallbacks, system, output_schema, budget })
    }

    /// For each model, `(timeout + 1) * (retries + 1) + 5` seconds, plus the backoff.
    pub(super) fn node_timeout(&self, cx: &Context) -> Option<Duration> {
        let seconds = self.choices().filter_map(|model| {
            Some(seconds_for_attempts(model.timeout(cx).ok()?, model.retries(cx).ok()?))
        });
        seconds.reduce(|sum, more| sum + more).map(parse::capped)
    }

    /// The input, marked as one that the model failed on.
    pub(super) fn absorb(message: &Message, failure: &Failure) -> Message {
        let mut message = message.clone();
        message.metadata.insert("llmSuccess", false);
        message.metadata.insert("llmError", failure.cause());
        message
    }

    /// The models, in the order in which they are tried.
    fn choices(&self) -> impl Iterator<Item = &ModelChoice> {
        std::iter::once(&self.own).chain(&self.fallbacks)
    }
}

fn seconds_for_attempts(timeout: Duration, retries: u32) -> f64 {
    let attempts = (timeout.as_secs_f64() + 1.0) * (f64::from(retries) + 1.0);
    attempts + 5.0 + 0.5 * f64::from(1u32 << retries.min(10))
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
        assert_eq!(seconds_for_attempts(Duration::from_secs(120), 0), 126.5);
        assert_eq!(seconds_for_attempts(Duration::from_secs(10), 2), 40.0);
    }
}
