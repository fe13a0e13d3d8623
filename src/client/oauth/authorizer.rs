//! The token of one MCP session, and what to do when the server refuses it.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use awc::http::StatusCode;
use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;

use super::client::Tokens;
use super::discovery::{Discovery, challenge_in};
use super::{Credentials, Logins, OAuthError, login_id};
use crate::client::http::{HeaderValue, Http, HttpError, Response, Target};
use crate::failure::LoginNeeded;
use crate::mcp::authorization::Challenge;
use crate::secret::{Secret, redact};
use crate::timestamp::Timestamp;
use crate::wording::excerpt;

/// How long a token is used before the store is asked again, in case of a logout or a new login.
const RECHECK_INTERVAL: Duration = Duration::from_secs(5);
/// How often one request is sent again. Another process may replace a token just as it is used.
const MOST_RESENDS: u32 = 3;
/// How many tokens are masked. The reply to a long call may repeat one that has been replaced.
const TOKENS_MASKED: usize = 8;
/// Masking a shorter token would garble the JSON around it.
const SHORTEST_MASKED: usize = 8;

pub(crate) struct Authorizer {
    logins: Arc<Logins>,
    http: Http,
    server: Target,
    credentials: Option<Arc<Credentials>>,
    tasks: TaskTracker,
    header: RefCell<Option<HeaderValue>>,
    masked: RefCell<VecDeque<Secret>>,
    /// When to look for a newer token. With no login, that waits until the server asks for one.
    next_look: Cell<Option<Timestamp>>,
    /// Lets concurrent requests share one look.
    looking: Mutex<()>,
}

impl Authorizer {
    /// `None` for a server that has been given an `Authorization` header, and no `credentials`.
    pub(crate) fn new(
        logins: &Arc<Logins>,
        http: &Http,
        server: &Target,
        credentials: Option<Arc<Credentials>>,
        tasks: &TaskTracker,
    ) -> Option<Self> {
        (credentials.is_some() || !server.has_header("authorization")).then(|| Self {
            logins: logins.clone(),
            http: http.clone(),
            server: server.clone(),
            credentials,
            tasks: tasks.clone(),
            header: RefCell::default(),
            masked: RefCell::default(),
            next_look: Cell::new(Some(Timestamp::EPOCH)),
            looking: Mutex::default(),
        })
    }

    /// The value of the `Authorization` header.
    pub(crate) fn header(&self) -> Option<HeaderValue> {
        self.header.borrow().clone()
    }

    pub(crate) fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        redact(text, &*self.masked.borrow())
    }

    /// Whether [`Self::prepare`] has to come before the next request.
    pub(crate) fn is_due(&self) -> bool {
        self.next_look.get().is_some_and(|at| at <= Timestamp::now())
    }

    /// Without a new token, a request is still worth sending: the old one may last, and a server
    /// with no login may need none. If it is refused, [`Self::recover`] reports why there is no better.
    pub(crate) async fn prepare(&self) -> Result<(), OAuthError> {
        let _looking = self.looking.lock().await;
        if self.is_due()
            && let Err(error) = self.look(None).await
        {
            if self.credentials.is_some() && self.header().is_none() {
                return Err(error);
            }
            log::debug!("no new token for {}: {error}", self.server);
            self.next_look.set(Some(Timestamp::now().after(RECHECK_INTERVAL)));
        }
        Ok(())
    }

    /// Deals with a 401 or a 403 to a request that had the header `sent`, and has been sent again
    /// `resends` times. Says whether to send it once more. If not, `response` stands.
    pub(crate) async fn recover(
        &self,
        response: &Response,
        sent: Option<&HeaderValue>,
        resends: u32,
    ) -> Result<bool, OAuthError> {
        let challenge = challenge_in(response);
        let is_unauthorized = response.status() == StatusCode::UNAUTHORIZED;
        if !is_unauthorized && !challenge.as_ref().is_some_and(|it| it.is_for_more_scopes) {
            return Ok(false);
        }
        let _looking = self.looking.lock().await;
        let may_resend = resends < MOST_RESENDS;
        let has_another_token = || may_resend && self.header().as_ref() != sent;
        if has_another_token() {
            return Ok(true);
        }
        let refused = sent.filter(|_| is_unauthorized && may_resend).and_then(token_in);
        let reason = match self.look(refused).await {
            Ok(_) if has_another_token() => return Ok(true),
            Ok(_) if self.credentials.is_some() => None,
            Ok(Some(tokens)) if is_unauthorized => {
                Some(tokens.refusal.unwrap_or_else(|| "it no longer takes the token".into()))
            }
            Ok(Some(tokens)) => challenge.as_ref().and_then(|it| missing_scopes(it, &tokens)),
            Ok(None) => {
                self.offers_login(challenge.as_ref()).await.then(|| "nobody is logged in".into())
            }
            Err(OAuthError::Key(reason)) => Some(reason),
            Err(error) => return Err(error),
        };
        let Some(reason) = reason else { return Ok(false) };
        let id = login_id(&self.server);
        self.logins.vault.want_scopes(&id, &challenge.unwrap_or_default().scopes).await?;
        Err(OAuthError::LoginNeeded(LoginNeeded { id, url: self.server.to_string(), reason }))
    }

    /// A server that was given a key of another kind has refused that key.
    async fn offers_login(&self, challenge: Option<&Challenge>) -> bool {
        let Some(challenge) = challenge.filter(|_| !self.server.sends_a_secret()) else {
            return false;
        };
        challenge.resource_metadata.is_some()
            || Discovery::after(&self.http, &self.server, challenge).await.is_ok()
    }

    /// Takes up the current token.
    async fn look(&self, refused: Option<&str>) -> Result<Option<Tokens>, OAuthError> {
        let tokens = match &self.credentials {
            Some(credentials) => {
                let of_clients = &self.logins.of_clients;
                Some(of_clients.current(&self.http, &self.server, credentials, refused).await?)
            }
            None => self.tokens_of_login(refused.map(String::from)).await?,
        };
        self.header.replace(tokens.as_ref().map(|tokens| self.bearer(&tokens.access)).transpose()?);
        self.next_look.set(tokens.as_ref().map(|tokens| {
            let now = Timestamp::now();
            let recheck = now.after(RECHECK_INTERVAL);
            tokens.renew_at.filter(|at| *at > now).map_or(recheck, |at| at.min(recheck))
        }));
        Ok(tokens)
    }

    /// In a task of its own, so that a refresh outlives a call that is cancelled or times out.
    async fn tokens_of_login(&self, refused: Option<String>) -> Result<Option<Tokens>, OAuthError> {
        let (logins, http, id) = (self.logins.clone(), self.http.clone(), login_id(&self.server));
        let current = async move { logins.current(&http, &id, refused.as_deref()).await };
        actix_rt::spawn(self.tasks.track_future(current)).await.map_err(|_| OAuthError::ShutDown)?
    }

    /// The header for `token`, which is masked from now on.
    fn bearer(&self, token: &str) -> Result<HeaderValue, HttpError> {
        let mut masked = self.masked.borrow_mut();
        if token.len() >= SHORTEST_MASKED && masked.front().is_none_or(|it| it.expose() != token) {
            masked.push_front(token.into());
            masked.truncate(TOKENS_MASKED);
        }
        let mut header = HeaderValue::try_from(format!("Bearer {token}")).map_err(|_| {
            HttpError::Header { name: "authorization".into(), problem: "cannot hold the token" }
        })?;
        header.set_sensitive(true);
        Ok(header)
    }
}

fn token_in(header: &HeaderValue) -> Option<&str> {
    header.to_str().ok()?.strip_prefix("Bearer ")
}

/// `None` if the login has all that is asked for, so that another would not help.
fn missing_scopes(challenge: &Challenge, tokens: &Tokens) -> Option<String> {
    let missing = challenge.scopes.iter().filter(|scope| !tokens.scopes.contains(scope));
    let missing = Vec::from_iter(missing.map(String::as_str)).join(" ");
    (!missing.is_empty()).then(|| format!("the login lacks the scope {}", excerpt(&missing)))
}
