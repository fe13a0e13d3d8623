//! The environment variables and secrets that a workflow reads. A process that resumes a run may
//! lack some that were set when the run started.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ExprError, Lookup, Part, Root, Template};
use crate::secret::{REFERENCE_PREFIX, Secrets};

/// The name of an environment variable or a secret.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum EnvRef {
    Env(String),
    Secret(String),
}

impl EnvRef {
    pub(super) fn read_by(lookup: &Lookup) -> Option<Self> {
        match lookup.root() {
            Root::Env => Some(Self::Env(lookup.name().into())),
            Root::Secret => Some(Self::Secret(lookup.name().into())),
            _ => None,
        }
    }

    /// Adds to `found` every variable and secret that a placeholder in `document` names.
    pub(crate) fn collect(document: &Value, found: &mut BTreeSet<Self>) {
        match document {
            Value::Array(items) => items.iter().for_each(|item| Self::collect(item, found)),
            Value::Object(map) => map.values().for_each(|item| Self::collect(item, found)),
            Value::String(text) => {
                for part in Template::parse_open(text).iter().flat_map(Template::parts) {
                    if let Part::Lookup(lookup) = part {
                        found.extend(Self::read_by(lookup));
                    }
                }
            }
            _ => {}
        }
    }

    /// Fails if `is_needed` is true of any of `missing`.
    pub(crate) fn check(
        missing: &[Self],
        is_needed: impl Fn(&Self) -> bool,
    ) -> Result<(), ExprError> {
        let missed = missing.iter().find(|name| is_needed(name));
        missed.map_or(Ok(()), |name| Err(ExprError::NoLongerSet(name.clone())))
    }

    pub(crate) fn is_set(&self, secrets: &Secrets) -> bool {
        match self {
            Self::Env(name) => std::env::var(name).is_ok_and(|text| !text.trim().is_empty()),
            Self::Secret(name) => secrets.get(name).is_ok(),
        }
    }
}

impl fmt::Display for EnvRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "${{env.{name}}}"),
            Self::Secret(name) => write!(f, "${{{REFERENCE_PREFIX}{name}}}"),
        }
    }
}
