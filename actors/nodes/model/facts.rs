//! What the table of models says about a node's model.

use std::sync::Arc;

use super::ModelOptions;
use crate::actors::host::Context;
use crate::llm::{Listing, ModelAddress};

/// A model's limits, in tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ModelFacts {
    /// The most that the prompt and the reply may have together.
    pub window: Option<u64>,
    /// The most that the prompt may have, where that is less than the window.
    pub max_input: Option<u64>,
    pub max_output: Option<u64>,
}

impl ModelOptions {
    /// `None` for a model that the table does not have.
    #[expect(dead_code, reason = "nothing bounds a conversation by its window yet")]
    pub(crate) fn facts(&self, cx: &Context) -> Option<ModelFacts> {
        let listing = self.listing(cx)?;
        listing.entry().map(|entry| ModelFacts {
            window: entry.context_window,
            max_input: entry.max_input_tokens,
            max_output: entry.max_output_tokens,
        })
    }

    /// `None` if the options cannot be filled in. Sending the call reports that, and a call that is
    /// read from the journal needs no address.
    pub(super) fn listing(&self, cx: &Context) -> Option<Arc<Listing>> {
        let provider = self.provider.value(cx).ok()?;
        let model = self.name.render(cx).ok()?;
        let url = self.access.url(cx).ok()?;
        let is_same = |known: &ModelAddress| {
            (known.provider, &*known.model, known.base_url.as_deref())
                == (provider, &*model, url.as_deref())
        };
        Some(self.listing.get(is_same).unwrap_or_else(|| {
            let address =
                ModelAddress { provider, base_url: url.map(String::from), model: model.into() };
            let listing = address.look_up(&cx.settings().llm.models);
            self.listing.put(address, listing)
        }))
    }
}
