//! What templates and expressions can read.

use serde_json::Value;

use super::Environment;
use crate::message::{Metadata, Payload};
use crate::suggest::did_you_mean;
use crate::wording::excerpt;

/// The data around one message.
pub(crate) trait Scope {
    fn payload(&self) -> &Payload;

    fn metadata(&self) -> &Metadata;

    /// The payload that the run began with.
    fn start(&self) -> &Payload;

    /// Facts about the run, as an object. Asked for only when it is read.
    fn context(&self) -> &Value;

    /// The payload of an earlier node on this message's path.
    fn node(&self, id: &str) -> Option<&Payload>;

    /// Further roots, such as the variables of a state machine.
    fn variable(&self, _name: &str) -> Option<&Value> {
        None
    }

    fn environment(&self) -> &Environment {
        Environment::LIVE
    }
}

/// Where a path begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Root {
    Payload,
    Metadata,
    Start,
    Context,
    Env,
    Nodes,
    Secret,
    Variable,
}

const NAMED: [(&str, Root); 6] = [
    ("payload", Root::Payload),
    ("metadata", Root::Metadata),
    ("start", Root::Start),
    ("context", Root::Context),
    ("nodes", Root::Nodes),
    ("env", Root::Env),
];

impl Root {
    pub(super) fn named(name: &str) -> Option<Self> {
        NAMED.iter().find(|(known, _)| *known == name).map(|(_, root)| *root)
    }

    /// The error text for an unknown root `name`. It lists the roots for which `offered` is true.
    pub(super) fn unknown(name: &str, offered: impl Fn(Self) -> bool) -> String {
        let names: Vec<_> =
            NAMED.iter().filter(|(_, root)| offered(*root)).map(|(name, _)| *name).collect();
        let hint = did_you_mean(name, names.iter().copied());
        format!("unknown root '{}'{hint}; the roots are {}", excerpt(name), names.join(", "))
    }
}

/// What a parser does with a root that it does not know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UnknownRoot {
    Refuse,
    Variable,
}
