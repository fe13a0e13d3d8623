//! The table of models: their prices, context windows and output limits.
//!
//! The format is that of Pydantic's `genai-prices`. `NOTICE.md` credits the bundled data.

mod entry;
mod pattern;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};

use serde::Deserialize;

pub(crate) use self::entry::{Entry, ListedRates};

/// Written by `scripts/update-model-table`, whose layout of lines [`bundled_sellers`] relies on.
const BUNDLED: &str = include_str!("models.json");

/// The bundled table, or one from a file.
#[derive(Clone, Default)]
pub(crate) struct ModelTable(Option<Arc<[Seller]>>);

/// One provider of the table, which need not be one whose protocol Callboard speaks.
#[derive(Deserialize)]
struct Seller {
    id: String,
    api_pattern: String,
    /// Those whose models it also serves, at their prices.
    fallback_model_providers: Option<Vec<String>>,
    models: Vec<Arc<Entry>>,
}

/// A bundled seller's text, which is parsed only if it is needed.
struct Section {
    text: &'static str,
    parsed: OnceLock<Option<Seller>>,
}

#[derive(Deserialize)]
struct Heading {
    id: String,
    api_pattern: String,
}

impl ModelTable {
    pub(crate) fn from_json(json: &str) -> Result<Self, serde_json::Error> {
        Ok(Self(Some(serde_json::from_str::<Vec<Seller>>(json)?.into())))
    }

    /// The id of the seller whose API is at `url`.
    pub(crate) fn seller_at(&self, url: &str) -> Option<&str> {
        let serves = |api_pattern: &str| pattern::matches_start(api_pattern, url);
        match &self.0 {
            Some(sellers) => sellers.iter().find(|it| serves(&it.api_pattern)).map(|it| &*it.id),
            // The bundled ones all use TLS, so a local server costs no search.
            None if !url.starts_with("https://") => None,
            None => bundled_sellers().find(|it| serves(&it.0.api_pattern)).map(|it| &*it.0.id),
        }
    }

    pub(crate) fn find(&self, seller: &str, model: &str) -> Option<Arc<Entry>> {
        let seller = self.seller(seller)?;
        let named = |model: &str| {
            let others = seller.fallback_model_providers.iter().flatten();
            let sellers = [seller].into_iter().chain(others.filter_map(|id| self.seller(id)));
            sellers.flat_map(|seller| &seller.models).find(|entry| entry.is_for(model)).cloned()
        };
        let model = model.to_lowercase();
        named(&model).or_else(|| named(&with_dashed_date(&model)?))
    }

    fn seller(&self, id: &str) -> Option<&Seller> {
        match &self.0 {
            Some(sellers) => sellers.iter().find(|seller| seller.id == id),
            None => {
                let (_, section) = bundled_sellers().find(|(heading, _)| heading.id == id)?;
                section.parsed.get_or_init(|| serde_json::from_str(section.text).ok()).as_ref()
            }
        }
    }
}

/// Finds the sellers by the line that closes each, which is far quicker than parsing them.
fn bundled_sellers() -> impl Iterator<Item = &'static (Heading, Section)> {
    const CLOSING: &str = "\n]}";
    static SELLERS: LazyLock<Vec<(Heading, Section)>> = LazyLock::new(|| {
        let mut start = 0;
        let read = |closing: usize| {
            let end = closing + CLOSING.len();
            let text = BUNDLED.get(std::mem::replace(&mut start, end)..end)?;
            let text = text.get(text.find('{')?..)?;
            let heading = serde_json::from_str(&[text.lines().next()?, CLOSING].concat()).ok()?;
            Some((heading, Section { text, parsed: OnceLock::new() }))
        };
        memchr::memmem::find_iter(BUNDLED.as_bytes(), CLOSING).filter_map(read).collect()
    });
    SELLERS.iter()
}

/// `gpt-5-20250807`, as gateways write it, becomes `gpt-5-2025-08-07`.
fn with_dashed_date(model: &str) -> Option<String> {
    let (name, date) = model.rsplit_once('-')?;
    let is_date = date.len() == 8 && date.bytes().all(|byte| byte.is_ascii_digit());
    is_date.then(|| format!("{name}-{}-{}-{}", &date[..4], &date[4..6], &date[6..]))
}

impl fmt::Debug for ModelTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ModelTable").field("is_bundled", &self.0.is_none()).finish()
    }
}
