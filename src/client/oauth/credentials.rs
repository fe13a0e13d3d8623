//! The grant `client_credentials`: tokens for a client's own secret, with no person.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;

use super::client::{Client, Tokens};
use super::discovery::Discovery;
use super::{OAuthError, login_id};
use crate::client::http::{Http, Target};
use crate::mcp::authorization::AuthorizationError;
use crate::secret::Secret;
use crate::wording::excerpt;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(256).unwrap();

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Credentials {
    pub client_id: String,
    pub secret: Secret,
    /// `None` takes those that the server asks for.
    pub scopes: Option<Vec<String>>,
    /// The only authorization server that may be sent the secret.
    pub issuer: Option<String>,
}

impl Credentials {
    async fn new_tokens(&self, http: &Http, server: &Target) -> Result<Tokens, OAuthError> {
        let found = Discovery::of(http, server).await?;
        if let Some(expected) = self.issuer.clone().filter(|it| *it != found.issuer.issuer) {
            let found = excerpt(&found.issuer.issuer);
            return Err(AuthorizationError::OtherIssuer { expected, found }.into());
        }
        let secret = Some(self.secret.expose().to_owned());
        let client = Client::new(&found, self.client_id.clone(), secret, None);
        client.use_credentials(http, self.scopes.as_ref().unwrap_or(&found.scopes)).await
    }
}

/// Locked while a token is fetched, so that all sessions and threads share one.
type Slot = Arc<tokio::sync::Mutex<Option<Tokens>>>;

/// The tokens of each server and client.
pub(super) struct ClientTokens(Mutex<LruCache<(String, Arc<Credentials>), Slot>>);

impl Default for ClientTokens {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(CAPACITY)))
    }
}

impl ClientTokens {
    /// Gets new ones if there are none, or if they are [spent](Tokens::are_spent).
    pub(super) async fn current(
        &self,
        http: &Http,
        server: &Target,
        credentials: &Arc<Credentials>,
        refused: Option<&str>,
    ) -> Result<Tokens, OAuthError> {
        let key = (login_id(server), credentials.clone());
        let slot = self.0.lock().get_or_insert(key, Slot::default).clone();
        let mut held = slot.lock().await;
        match held.clone().filter(|tokens| !tokens.are_spent(refused)) {
            Some(tokens) => Ok(tokens),
            None => Ok(held.insert(credentials.new_tokens(http, server).await?).clone()),
        }
    }
}
