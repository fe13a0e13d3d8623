//! Secrets: where they come from, and keeping them out of what is shown or stored.

mod credential_heuristics;
mod search;
mod stream;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::Value;

use self::credential_heuristics::without_scheme;
pub(crate) use self::credential_heuristics::{
    hints_at_a_key, keys_in_query, may_hold_a_key, names_a_credential, passwords_in,
    spells_out_a_credential, without_keys,
};
use self::search::occurrences;
pub(crate) use self::stream::StreamMasker;

/// Starts the name of each environment variable that holds a secret.
pub(crate) const VARIABLE_PREFIX: &str = "CALLBOARD_SECRET_";
/// Marks an option's value as the name of a secret.
pub(crate) const REFERENCE_PREFIX: &str = "decrypted:";
pub(crate) const MASK: &str = "[redacted]";
/// Shorter secrets are not masked: that would garble ordinary words, and they are easy to guess
/// anyway.
const SHORTEST_MASKED: usize = 4;
/// The same limit for a model's or tool's output. It is higher so that a dummy key such as `ollama`
/// is not masked there.
pub(crate) const SHORTEST_MASKED_IN_DATA: usize = 8;

/// A key or token. It cannot be serialised, and `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(Arc<str>);

impl Secret {
    /// The text itself, for the one place that has to send it.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether `text` holds it, as it is or escaped.
    pub(crate) fn is_in(&self, text: &str) -> bool {
        self.masked_part().is_some_and(|key| occurrences(text, key).next().is_some())
    }

    /// What to look for in other text. A server that was sent `Bearer KEY` may repeat the key alone.
    fn masked_part(&self) -> Option<&str> {
        let key = without_scheme(&self.0).filter(|key| key.len() >= SHORTEST_MASKED_IN_DATA);
        Some(key.unwrap_or(&self.0)).filter(|key| key.len() >= SHORTEST_MASKED)
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

/// Masks each of `secrets` in `text`, also where it is JSON-escaped or percent-encoded. Do this
/// before cutting text short, or half a secret remains.
pub(crate) fn redact<'t, 's>(
    text: &'t str,
    secrets: impl IntoIterator<Item = &'s Secret>,
) -> Cow<'t, str> {
    let keys = secrets.into_iter().filter_map(Secret::masked_part);
    let mut found = Vec::new();
    keys.for_each(|key| occurrences(text, key).for_each(|range| found.push(range)));
    if found.is_empty() {
        return text.into();
    }
    found.sort_unstable_by_key(|range| range.start);
    let mut masked = String::new();
    let mut done = 0;
    for range in found {
        // Secrets that overlap share one mask, so that no part of either stays visible.
        if range.start >= done {
            masked.extend([&text[done..range.start], MASK]);
        }
        done = done.max(range.end);
    }
    (masked + &text[done..]).into()
}

/// Masks each of `secrets` in every string and key inside `value`.
pub(crate) fn redact_json(value: &mut Value, secrets: &[Secret]) {
    match value {
        _ if secrets.is_empty() => {}
        Value::String(text) => {
            if let Cow::Owned(masked) = redact(text, secrets) {
                *text = masked;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| redact_json(item, secrets)),
        Value::Object(map) => {
            map.values_mut().for_each(|item| redact_json(item, secrets));
            if map.keys().any(|key| matches!(redact(key, secrets), Cow::Owned(_))) {
                let entries = std::mem::take(map).into_iter();
                *map = entries.map(|(key, item)| (redact(&key, secrets).into(), item)).collect();
            }
        }
        _ => {}
    }
}

/// Whether `masked` is `text`, with or without some parts masked.
pub(crate) fn could_mask_to(text: &str, masked: &str) -> bool {
    let parts: Vec<_> = masked.split(MASK).collect();
    let [first, middle @ .., last] = parts.as_slice() else { return text == masked };
    let between = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    let skip_past = |rest, part| Some(str::split_once(rest, part)?.1);
    between.and_then(|all| middle.iter().copied().try_fold(all, skip_past)).is_some()
}

pub(crate) type Resolver = Box<dyn Fn(&str) -> Option<Secret> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error("Secret not found for key: {key} (set {})", variable_for(key))]
pub(crate) struct SecretNotFound {
    key: String,
}

/// Looks secrets up by name, and remembers what it handed out so that it can be masked later.
#[derive(Default)]
pub(crate) struct Secrets {
    resolvers: Vec<Resolver>,
    handed_out: RwLock<HashMap<String, Secret>>,
}

impl Secrets {
    pub(crate) fn add_resolver(&mut self, resolver: Resolver) {
        self.resolvers.push(resolver);
    }

    /// Asks the application's resolvers, then the environment. Nothing is cached, so keys can rotate.
    pub(crate) fn get(&self, key: &str) -> Result<Secret, SecretNotFound> {
        match self.resolvers.iter().find_map(|resolver| resolver(key)) {
            Some(secret) => Ok(self.remember(key, secret)),
            None => self.env(&variable_for(key)).ok_or_else(|| SecretNotFound { key: key.into() }),
        }
    }

    /// An environment variable as a secret. A blank one counts as unset.
    pub(crate) fn env(&self, variable: &str) -> Option<Secret> {
        let text = std::env::var(variable).ok()?;
        let text = text.trim();
        (!text.is_empty()).then(|| self.remember(variable, text.into()))
    }

    pub(crate) fn redact<'t>(&self, text: &'t str) -> Cow<'t, str> {
        redact(text, self.handed_out.read().values())
    }

    /// Those of the secrets handed out that the JSON text `json` holds.
    pub(crate) fn found_in_json(&self, json: &str) -> Vec<Secret> {
        let is_held =
            |secret: &&Secret| secret.0.len() >= SHORTEST_MASKED_IN_DATA && secret.is_in(json);
        self.handed_out.read().values().filter(is_held).cloned().collect()
    }

    /// `value` with those secrets masked.
    pub(crate) fn masked(&self, mut value: Value) -> Value {
        let found = self.found_in_json(&value.to_string());
        redact_json(&mut value, &found);
        value
    }

    /// Has `secret` masked from now on, in place of the last one that was remembered as `name`.
    pub(crate) fn remember(&self, name: &str, secret: Secret) -> Secret {
        if self.handed_out.read().get(name) != Some(&secret) {
            self.handed_out.write().insert(name.into(), secret.clone());
        }
        secret
    }
}

fn variable_for(key: &str) -> String {
    let upper = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' };
    format!("{VARIABLE_PREFIX}{}", key.chars().map(upper).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_secret_names_the_variable_to_set() {
        let missing = Secrets::default().get("crm.api-key").unwrap_err();
        assert_eq!(
            missing.to_string(),
            "Secret not found for key: crm.api-key (set CALLBOARD_SECRET_CRM_API_KEY)"
        );
    }

    #[test]
    fn keys_of_maps_and_secrets_within_secrets_are_masked_whole() {
        let mut value = serde_json::json!({ "a": { "abcd-efgh": "abcd" } });
        redact_json(&mut value, &["abcd".into(), "abcd-efgh".into()]);
        assert_eq!(value, serde_json::json!({ "a": { MASK: MASK } }));
    }

    #[test]
    fn what_was_handed_out_is_masked() {
        let mut secrets = Secrets::default();
        secrets.add_resolver(Box::new(|key| (key == "crm").then(|| "s3cret-value".into())));
        let secret = secrets.get("crm").unwrap();
        assert_eq!(format!("{secret:?}"), MASK);
        assert_eq!(secrets.redact("bad key s3cret-value!"), "bad key [redacted]!");
    }
}
