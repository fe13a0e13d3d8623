//! What the table of models says about a node's model.

use std::sync::Arc;

use super::ModelChoice;
use crate::actors::host::Context;
use crate::llm::{Listing, ModelAddress};

impl ModelChoice {
    /// The most tokens that a prompt may have, if the table has the model.
    pub(super) fn listed_window(&self, cx: &Context) -> Option<u64> {
        let listing = self.listing(cx)?;
        let entry = listing.entry()?;
        entry.context_window.into_iter().chain(entry.max_input_tokens).min()
    }

    /// The most tokens that a reply can have, if the table has the model.
    pub(super) fn listed_max_output(&self, cx: &Context) -> Option<u64> {
        self.listing(cx)?.entry()?.max_output_tokens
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
