//! Secret references in the application's own settings.

use super::Runtime;
use crate::actors::error::Error;
use crate::expr::SecretRef;
use crate::secret::Secret;

impl Runtime {
    /// The secret that `decrypted:NAME` or `${env.NAME}` stands for. Other text is itself the secret.
    ///
    /// # Errors
    ///
    /// [`Error::Start`] if the secret is not set, or if the text looks like a mistyped reference.
    /// Taken as it stands, that would be a key which anyone who reads the settings could use.
    #[doc(hidden)]
    pub fn reveal(&self, written: &Secret) -> Result<Secret, Error> {
        let text = written.expose().trim();
        match SecretRef::parse(text) {
            Ok(reference) => reference
                .resolve(&self.services().config.secrets)
                .map_err(|missing| Error::Start(missing.to_string())),
            Err(_) if looks_like_a_reference(text) => {
                Err(Error::Start("a reference is written decrypted:NAME or ${env.NAME}".into()))
            }
            Err(_) => Ok(written.clone()),
        }
    }
}

fn looks_like_a_reference(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    text.starts_with('$') || ["${", "decrypted", "env.", "env:"].iter().any(|it| text.contains(it))
}
