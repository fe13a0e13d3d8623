//! A secret, or the name of one that is looked up at each use.

use std::sync::Arc;

use super::{ExprError, Part, Root, Template};
use crate::secret::{REFERENCE_PREFIX, Secret, Secrets};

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
