//! A secret, or the name of one that is looked up at each use.

use std::sync::Arc;

use serde_json::Value;

use super::{ExprError, Part, Root, Template};
use crate::secret::{REFERENCE_PREFIX, Secret, Secrets};

const PLACES_FOR_SECRETS: &str = "apiKey, authToken, headers, url, baseUrl, command, args, env, cwd, \
    a tool's arguments, bind, setUrl and setToken";

#[derive(Clone)]
pub(crate) enum SecretRef {
    Given(Secret),
    Named(Arc<str>),
    Variable(Arc<str>),
}

/// The text is not a reference to a secret. The error does not quote it, since it may be the
/// secret.
#[derive(Debug, thiserror::Error)]
#[error("a token must be decrypted:<name> or ${{env.NAME}}, not a literal or message data")]
pub(crate) struct NotAReference;

impl SecretRef {
    pub(crate) fn parse(text: &str) -> Result<Self, NotAReference> {
        if let Some(name) = text.trim().strip_prefix(REFERENCE_PREFIX)
            && !name.is_empty()
            && !name.contains("${")
        {
            return Ok(Self::Named(name.into()));
        }
        match Template::parse(text.trim()).as_ref().map(Template::parts) {
            Ok([Part::Lookup(only)]) if only.fallback().is_none() => match only.root() {
                Root::Env => Ok(Self::Variable(only.name().into())),
                Root::Secret => Ok(Self::Named(only.name().into())),
                _ => Err(NotAReference),
            },
            _ => Err(NotAReference),
        }
    }

    pub(crate) fn resolve(&self, secrets: &Secrets) -> Result<Secret, ExprError> {
        match self {
            Self::Given(secret) => Ok(secret.clone()),
            Self::Named(name) => Ok(secrets.get(name)?),
            Self::Variable(name) => {
                let missing =
                    || ExprError::Missing { path: format!("env.{name}"), hint: String::new() };
                secrets.env(name).ok_or_else(missing)
            }
        }
    }
}

/// Whether a string in `value` names a secret, in a placeholder or bare.
pub(crate) fn mentions_a_secret(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(mentions_a_secret),
        Value::Object(map) => map.values().any(mentions_a_secret),
        Value::String(text) => match Template::parse_open(text) {
            Ok(template) => template.names_a_secret() || has_bare_reference(&template),
            Err(_) => spells_a_reference(text),
        },
        _ => false,
    }
}

/// Checks a `value` that takes no secret. `subject` is what the error calls it.
pub(crate) fn refuse_secrets(subject: &str, value: &Value) -> Result<(), String> {
    if !mentions_a_secret(value) {
        return Ok(());
    }
    Err(format!(
        "{subject} cannot hold a secret; only {PLACES_FOR_SECRETS} can \
         (in plain text, put a space after '{REFERENCE_PREFIX}')"
    ))
}

/// Checks text that takes secrets in placeholders. A bare reference in it would be sent as written.
pub(crate) fn refuse_bare_reference(subject: &str, text: &Template) -> Result<(), String> {
    if !has_bare_reference(text) {
        return Ok(());
    }
    Err(format!("{subject} would be sent with the secret's name: write ${{decrypted:<name>}}"))
}

fn has_bare_reference(template: &Template) -> bool {
    template.parts().iter().any(|part| match part {
        Part::Text(text) => spells_a_reference(text),
        Part::Lookup(lookup) => lookup.fallback().is_some_and(spells_a_reference),
    })
}

/// Whether `text` is `decrypted:name`, or has that as a word of its own. Prose has a space after
/// its colon, and `$${decrypted:name}` was escaped on purpose.
fn spells_a_reference(text: &str) -> bool {
    let whole = text.trim().strip_prefix(REFERENCE_PREFIX);
    let is_one_word = |name: &str| !name.is_empty() && !name.contains(char::is_whitespace);
    let joins_a_word = |c: char| c.is_alphanumeric() || "_-./{".contains(c);
    let is_a_word = |(at, prefix): (usize, &str)| {
        let name = &text[at + prefix.len()..];
        !text[..at].ends_with(joins_a_word) && name.starts_with(|c: char| c.is_ascii_alphabetic())
    };
    whole.is_some_and(is_one_word) || text.match_indices(REFERENCE_PREFIX).any(is_a_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_is_told_from_prose() {
        for text in [
            "decrypted:crm",
            " decrypted:1password\n",
            "Log in with decrypted:crm.key, please",
            "--token=decrypted:crm",
            "'decrypted:crm'",
            "${decrypted:crm}",
            "a ${env.CALLBOARD_SECRET_CRM:-none}",
            "${env['CALLBOARD_SECRET_CRM']}",
            "${payload.key:-decrypted:crm}",
            "${ decrypted:crm and an open ${",
        ] {
            assert!(mentions_a_secret(&text.into()), "{text}");
        }
        for text in [
            "decrypted:",
            "decrypted: the message below",
            "Once decrypted:\nsummarise it",
            "Files decrypted:12",
            "Text, decrypted:${payload.text}",
            "undecrypted:yes",
            "Set CALLBOARD_SECRET_CRM in ${env.HOME}",
            "payload.ok ? payload.decrypted:payload.raw",
            "Write $${decrypted:name} in the file",
        ] {
            assert!(!mentions_a_secret(&text.into()), "{text}");
        }
    }
}
