//! Secret references in the application's own settings.

use super::Runtime;
use crate::actors::error::Error;
use crate::expr::SecretRef;
use crate::secret::Secret;

impl Runtime {
    /// The secret that `decrypted:NAME` or `${env.NAME}` stands for. Any other text stands for itself.
    pub fn reveal(&self, written: &Secret) -> Result<Secret, Error> {
        let Ok(reference) = SecretRef::parse(written.expose()) else { return Ok(written.clone()) };
        reference
            .resolve(&self.shared().secrets)
            .map_err(|missing| Error::Start(missing.to_string()))
    }
}
