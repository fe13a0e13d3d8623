//! A runtime's logins, and refreshing one.
//!
//! A refresh token may be good for one use, and a server that sees it twice may end the login. So a
//! process first takes a lease on the login in the store, and the others wait for its result.

use std::time::Duration;

use tokio::time::sleep;
use url::Position;

use super::OAuthError;
use super::client::Tokens;
use super::credentials::ClientTokens;
use super::request::REQUEST_TIMEOUT;
use super::vault::{Login, StoredLogin, Vault};
use crate::client::http::{Http, Target};
use crate::digest;
use crate::secret::Secret;
use crate::store::Store;
use crate::timestamp::Timestamp;

/// A process that is killed during a refresh holds the others up for this long.
const LEASE: Duration = REQUEST_TIMEOUT.saturating_add(Duration::from_secs(5));
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How often new tokens are offered to a store that fails, and the pause between.
const SAVE_ATTEMPTS: u32 = 10;
const SAVE_PAUSE: Duration = Duration::from_secs(1);

/// Names the login for `server`. The query and a last slash make no difference.
pub(crate) fn login_id(server: &Target) -> String {
    digest::short(&[server.url()[..Position::AfterPath].trim_end_matches('/')])
}

pub(crate) struct Logins {
    pub(super) vault: Vault,
    pub(super) of_clients: ClientTokens,
}

impl Logins {
    /// `key` looks up the secret [`KEY_NAME`](super::KEY_NAME).
    pub(crate) fn new(
        store: Store,
        key: impl Fn() -> Option<Secret> + Send + Sync + 'static,
    ) -> Self {
        Self { vault: Vault { store, secret: Box::new(key) }, of_clients: ClientTokens::default() }
    }

    /// The tokens of the login `id`, refreshed if they are [spent](Tokens::are_spent) and can be.
    ///
    /// Dropping the future may lose the login, so give it a task of its own.
    pub(super) async fn current(
        &self,
        http: &Http,
        id: &str,
        refused: Option<&str>,
    ) -> Result<Option<Tokens>, OAuthError> {
        while let Some(stored) = self.vault.read(id).await? {
            let Login { tokens, refreshing_until, .. } = &stored.login;
            let now = Timestamp::now();
            let is_leased = refreshing_until.is_some_and(|until| now < until);
            let Some(refresh) = tokens.refresh.as_ref().filter(|_| tokens.are_spent(refused))
            else {
                return Ok(Some(stored.login.tokens));
            };
            if is_leased && refused != Some(tokens.access.as_str()) {
                // The token is only due, so it will do until the other process has a new one.
                return Ok(Some(stored.login.tokens));
            } else if is_leased {
                sleep(POLL_INTERVAL).await;
                continue;
            }
            let leased = Login { refreshing_until: Some(now.after(LEASE)), ..stored.login.clone() };
            if let Some(leased) = self.vault.replace(&stored, leased).await? {
                return self.refresh(http, id, leased, refresh).await;
            }
        }
        Ok(None)
    }

    async fn refresh(
        &self,
        http: &Http,
        id: &str,
        leased: StoredLogin,
        token: &str,
    ) -> Result<Option<Tokens>, OAuthError> {
        let Login { client, tokens: old, .. } = &leased.login;
        let tokens = match client.refresh(http, token, &old.scopes).await {
            Ok(tokens) => tokens,
            Err(error) if error.is_refusal() => {
                let refusal = Some(error.to_string());
                Tokens { refresh: None, renew_at: None, refusal, ..old.clone() }
            }
            Err(error) => {
                let released = Login { refreshing_until: None, ..leased.login.clone() };
                self.vault.replace(&leased, released).await?;
                return Err(error);
            }
        };
        // These may be the only tokens that still work.
        for _ in 1..SAVE_ATTEMPTS {
            match self.save(id, old, &tokens).await {
                Err(OAuthError::Store(_)) => sleep(SAVE_PAUSE).await,
                saved => return saved,
            }
        }
        self.save(id, old, &tokens).await
    }

    /// Puts `new` in the place of `old`, also if the lease has run out. If someone has logged in or
    /// out meanwhile, that stands. Gives the tokens that are now stored.
    async fn save(
        &self,
        id: &str,
        old: &Tokens,
        new: &Tokens,
    ) -> Result<Option<Tokens>, OAuthError> {
        while let Some(stored) = self.vault.read(id).await? {
            if stored.login.tokens.access != old.access {
                return Ok(Some(stored.login.tokens));
            }
            let client = stored.login.client.clone();
            let login = Login { client, tokens: new.clone(), refreshing_until: None };
            if let Some(saved) = self.vault.replace(&stored, login).await? {
                return Ok(Some(saved.login.tokens));
            }
        }
        Ok(None)
    }

    /// Deletes the login for `server`, and has its tokens revoked. Says whether there was one.
    pub(crate) async fn log_out(&self, http: &Http, server: &Target) -> Result<bool, OAuthError> {
        let id = login_id(server);
        let stored = self.vault.read(&id).await;
        let was_there = self.vault.delete(&id).await?;
        let revoked = match stored {
            Ok(Some(StoredLogin { login, .. })) => login.client.revoke(http, &login.tokens).await,
            other => other.map(drop),
        };
        if let Err(error) = revoked {
            log::warn!("the login for {server} is deleted here, but not revoked: {error}");
        }
        Ok(was_there)
    }
}
