//! Secrets: where they come from, and keeping them out of what is shown or stored.

mod credential_heuristics;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::Value;

pub(crate) use self::credential_heuristics::{
    keys_in_query, may_hold_a_key, names_a_credential, spells_out_a_credential, without_scheme,
};

/// Marks an option's value as the name of a secret.
pub(crate) const REFERENCE_PREFIX: &str = "decrypted:";
pub(crate) const MASK: &str = "[redacted]";
/// Shorter secrets are not masked: that would garble ordinary words, and they are easy to guess
/// anyway.
const SHORTEST_MASKED: usize = 4;
/// The same limit for a model's or tool's output. It is higher so that a dummy key such as `ollama`
/// is not masked there.
const SHORTEST_MASKED_IN_DATA: usize = 8;

/// A key or token. It cannot be serialised, and `Debug` does not show it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(Arc<str>);

impl Secret {
    /// The text itself, for the one place that has to send it.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Whether a string in the JSON text `json` holds it.
    pub(crate) fn is_in_json(&self, json: &str) -> bool {
        let quoted = Value::from(self.expose()).to_string();
        json.contains(&quoted[1..quoted.len() - 1])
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

/// Masks each of `secrets` in `text`. Do this before cutting text short, or half a secret remains.
pub(crate) fn redact<'t, 's>(
    text: &'t str,
    secrets: impl IntoIterator<Item = &'s Secret>,
) -> Cow<'t, str> {
    let is_held = |secret: &&str| secret.len() >= SHORTEST_MASKED && text.contains(secret);
    let mut held = Vec::from_iter(secrets.into_iter().map(Secret::expose).filter(is_held));
    // Longest first: masking a secret that is part of a longer one would leave the rest of that
    // visible.
    held.sort_unstable_by_key(|secret| Reverse(secret.len()));
    held.into_iter().fold(text.into(), |text, secret| text.replace(secret, MASK).into())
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
            |secret: &&Secret| secret.0.len() >= SHORTEST_MASKED_IN_DATA && secret.is_in_json(json);
        self.handed_out.read().values().filter(is_held).cloned().collect()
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
    format!("CALLBOARD_SECRET_{}", key.chars().map(upper).collect::<String>())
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
