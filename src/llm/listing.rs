//! Finding a node's model in the table of models.

use std::sync::Arc;

use url::Url;

use super::Provider;
use crate::model_table::{Entry, ModelTable};
use crate::timestamp::Timestamp;

/// A model, and where it is served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ModelAddress {
    pub provider: Provider,
    pub base_url: Option<String>,
    pub model: String,
}

/// What is known of a model.
#[derive(Clone, Debug)]
pub(crate) enum Listing {
    Listed(Arc<Entry>),
    /// It runs on the user's own machines, and costs nothing.
    Local,
    Unknown,
}

impl ModelAddress {
    pub(crate) fn look_up(&self, table: &ModelTable) -> Listing {
        let Self { provider, model, .. } = self;
        let url = self.base_url.as_deref().map(str::trim);
        let seller = match (url.and_then(|url| table.seller_at(url)), provider) {
            (Some(seller), _) => seller,
            (None, Provider::Ollama) if !self.is_in_ollamas_cloud() => return Listing::Local,
            (None, Provider::Anthropic | Provider::OpenAi) => provider.family(),
            (None, Provider::OpenAiCompatible) if url.is_none() => provider.family(),
            (None, _) => return Listing::Unknown,
        };
        table.find(seller, model).map_or(Listing::Unknown, Listing::Listed)
    }

    /// A local Ollama passes on the calls for a model whose tag ends in `cloud`.
    fn is_in_ollamas_cloud(&self) -> bool {
        let url = self.base_url.as_deref().and_then(|url| Url::parse(url).ok());
        let is_its_host = |host: &str| host == "ollama.com" || host.ends_with(".ollama.com");
        url.as_ref().and_then(Url::host_str).is_some_and(is_its_host)
            || [":cloud", "-cloud"].iter().any(|tag| self.model.ends_with(tag))
    }
}

impl Listing {
    pub(crate) fn has_prices(&self) -> bool {
        match self {
            Self::Listed(entry) => entry.rates(0, Timestamp::EPOCH).is_some(),
            Self::Local => true,
            Self::Unknown => false,
        }
    }

    pub(crate) fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Listed(entry) => Some(entry),
            Self::Local | Self::Unknown => None,
        }
    }
}
