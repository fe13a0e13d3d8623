//! Secrets: where they come from, and keeping them out of what is shown or stored.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::RwLock;
use serde_json::Value;

/// Marks an option's value as the name of a secret.
pub(crate) const REFERENCE_PREFIX: &str = "decrypted:";
const MASK: &str = "[redacted]";
/// Masking anything shorter would garble ordinary words and hide nothing worth guessing.
const SHORTEST_MASKED: usize = 4;
/// The same for a model's or tool's own words, which must not lose a stand-in key such as `ollama`.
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
    let mut text = Cow::Borrowed(text);
    for secret in secrets.into_iter().map(Secret::expose) {
        if secret.len() >= SHORTEST_MASKED && text.contains(secret) {
            text = Cow::Owned(text.replace(secret, MASK));
        }
    }
    text
}

/// Masks each of `secrets` in every string inside `value`.
pub(crate) fn redact_json(value: &mut Value, secrets: &[Secret]) {
    match value {
        _ if secrets.is_empty() => {}
        Value::String(text) => {
            if let Cow::Owned(masked) = redact(text, secrets) {
                *text = masked;
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| redact_json(item, secrets)),
        Value::Object(map) => map.values_mut().for_each(|item| redact_json(item, secrets)),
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

/// The `user:password` of a URL, which may have placeholders or be malformed.
pub(crate) fn login_in(url: &str) -> Option<&str> {
    let authority = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (login, _host) = authority.split(['/', '?', '#']).next()?.rsplit_once('@')?;
    Some(login)
}

/// Whether the text of `url` itself holds a password, as opposed to a placeholder for one.
fn spells_out_a_password(url: &str) -> bool {
    let login = login_in(url).filter(|login| !login.ends_with('}'));
    login.and_then(|login| login.split_once(':')).is_some_and(|(_, password)| !password.is_empty())
}

/// Whether a header or query parameter of this name carries a key, as `X-Api-Key` does.
pub(crate) fn names_a_credential(name: &str) -> bool {
    const ENDINGS: [&str; 5] = ["authorization", "cookie", "token", "secret", "password"];
    const KEYS: [&str; 6] = ["api", "auth", "access", "secret", "private", "subscription"];
    let name = name.replace(['-', '_'], "").to_ascii_lowercase();
    match name.strip_suffix("key") {
        Some(kind) => kind.is_empty() || KEYS.iter().any(|ending| kind.ends_with(ending)),
        None => ENDINGS.iter().any(|ending| name.ends_with(ending)),
    }
}

/// Whether a variable for a program has to be taken for a secret. Masking one such as
/// `STAGE=production` would garble what the program and the model say.
pub(crate) fn may_hold_a_key(name: &str, value: &str) -> bool {
    const HINTS: [&str; 7] = ["key", "token", "secret", "pass", "pwd", "auth", "cred"];
    const SHORTEST_TOKEN: usize = 16;
    let name = name.to_ascii_lowercase();
    let is_a_token = value.len() >= SHORTEST_TOKEN
        && value.contains(|c: char| c.is_ascii_digit())
        && !value.starts_with(['/', '.', '~']);
    is_a_token || spells_out_a_password(value) || HINTS.iter().any(|hint| name.contains(hint))
}

/// Whether the text of `url` itself holds a password or a key.
pub(crate) fn spells_out_a_credential(url: &str) -> bool {
    let query = url.split_once('?').map_or("", |(_, query)| query);
    spells_out_a_password(url) || keys_in_query(query).any(|key| !key.contains("${"))
}

/// The values of a query's credentials, bar those so short that they may be ordinary words.
pub(crate) fn keys_in_query(query: &str) -> impl Iterator<Item = &str> {
    query.split('&').filter_map(|pair| {
        let (name, value) = pair.split_once('=')?;
        (names_a_credential(name) && value.len() >= SHORTEST_MASKED_IN_DATA).then_some(value)
    })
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

    fn remember(&self, name: &str, secret: Secret) -> Secret {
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
    fn a_credential_is_known_by_its_name() {
        for name in [
            "Authorization",
            "X-Api-Key",
            "crmApiKey",
            "access_token",
            "key",
            "X-Auth-Key",
            "Cookie",
        ] {
            assert!(names_a_credential(name), "{name}");
        }
        for name in ["Idempotency-Key", "api-version", "max_tokens", "x-team"] {
            assert!(!names_a_credential(name), "{name}");
        }
    }

    #[test]
    fn a_programs_variable_is_a_secret_by_its_name_or_its_looks() {
        for (name, value, is_secret) in [
            ("STAGE", "production", false),
            ("DATA", "/home/ada/data/2027/01", false),
            ("DB_PASS", "production", true),
            ("GITHUB_PAT", "ghp_abcdefgh12345678", true),
            ("DATABASE", "postgres://a:b@c", true),
        ] {
            assert_eq!(may_hold_a_key(name, value), is_secret, "{name}");
        }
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
