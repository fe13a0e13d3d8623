//! Secret references in the application's own settings.

use super::Runtime;
use crate::actors::error::Error;
use crate::secret::{REFERENCE_PREFIX, Secret};

impl Runtime {
    /// The secret that `decrypted:NAME` or `${env.NAME}` stands for. Any other text stands for itself.
    pub fn reveal(&self, written: &Secret) -> Result<Secret, Error> {
        let (secrets, text) = (&self.shared().secrets, written.expose());
        if let Some(name) = text.strip_prefix(REFERENCE_PREFIX) {
            return secrets.get(name).map_err(|missing| Error::Start(missing.to_string()));
        }
        match text.strip_prefix("${env.").and_then(|rest| rest.strip_suffix('}')) {
            Some(name) => secrets
                .env(name)
                .ok_or_else(|| Error::Start(format!("the environment variable {name} is not set"))),
            None => Ok(written.clone()),
        }
    }
}
