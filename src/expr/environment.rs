//! The environment variables and secrets that a workflow reads.
//!
//! A stored run keeps the values of its ordinary variables, so that it goes the same way in any process.
//! Secrets, and the variables that make up addresses, are read from the process each time. Of those,
//! a run keeps only which were set.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{ExprError, Lookup, Part, Root, Template};
use crate::secret::{REFERENCE_PREFIX, Secrets, VARIABLE_PREFIX, may_hold_a_key};

/// The values of some variables. One that is not set is `None`.
pub(crate) type Variables = BTreeMap<String, Option<String>>;

/// Where `${env.NAME}` looks. The default is the process's own environment.
#[derive(Clone, Debug, Default)]
pub(crate) struct Environment {
    /// These stand in for the process's.
    pub pinned: Variables,
    /// What was set when the run started, and is not set in this process.
    pub missing: Vec<EnvRef>,
    /// The working directory that the run was started in, unless it is this process's.
    pub folder: Option<PathBuf>,
}

impl Environment {
    pub(crate) const LIVE: &Self =
        &Self { pinned: Variables::new(), missing: Vec::new(), folder: None };

    pub(super) fn variable(&self, name: &str) -> Option<String> {
        self.pinned.get(name).cloned().unwrap_or_else(|| std::env::var(name).ok())
    }

    /// The values of those variables among `names` that may be stored.
    pub(crate) fn pin<'a>(&self, names: impl IntoIterator<Item = &'a EnvRef>) -> Variables {
        let pinned = |name: &EnvRef| {
            let EnvRef::Env(name) = name else { return None };
            let value = self.variable(name);
            let is_secret = name.starts_with(VARIABLE_PREFIX)
                || may_hold_a_key(name, value.as_deref().unwrap_or_default());
            (!is_secret).then(|| (name.clone(), value))
        };
        names.into_iter().filter_map(pinned).collect()
    }

    /// Fails if `is_needed` is true of anything that is missing.
    pub(crate) fn check(&self, is_needed: impl Fn(&EnvRef) -> bool) -> Result<(), ExprError> {
        let missed = self.missing.iter().find(|name| is_needed(name));
        missed.map_or(Ok(()), |name| Err(ExprError::NoLongerSet(name.clone())))
    }
}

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
                Template::parse_open(text).iter().for_each(|it| Self::collect_in(it, found))
            }
            _ => {}
        }
    }

    pub(crate) fn collect_in(template: &Template, found: &mut BTreeSet<Self>) {
        found.extend(template.parts().iter().filter_map(|part| match part {
            Part::Lookup(lookup) => Self::read_by(lookup),
            Part::Text(_) => None,
        }));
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
