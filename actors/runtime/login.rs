//! Logging in to MCP servers, and out.

use std::fmt;
use std::sync::Arc;

use tokio::sync::oneshot;
use url::Url;

use super::Runtime;
use crate::actors::effects::RETRY;
use crate::actors::error::Error;
use crate::actors::host::Key;
use crate::client::http::{Http, Target};
use crate::client::oauth::{LoginRequest, Logins, OAuthError, OpenLogin};
use crate::policy::input::InputTopic;
use crate::secret::Secret;
use crate::store::InputState;

/// Who a run's question says has answered it, when a login has.
const RESPONDER: &str = "callboard:login";

/// What [`Runtime::login`] needs to know.
#[derive(Clone, Debug)]
pub struct LoginOptions {
    url: Secret,
    redirect_uri: String,
    client_id: Option<String>,
    client_secret: Option<Key>,
    client_metadata_url: Option<String>,
    scopes: Option<Vec<String>>,
}

impl LoginOptions {
    /// A login to the MCP server at `url`, after which the browser is sent to `redirect_uri`.
    pub fn new(url: impl Into<String>, redirect_uri: impl Into<String>) -> Self {
        Self {
            url: url.into().into(),
            redirect_uri: redirect_uri.into(),
            client_id: None,
            client_secret: None,
            client_metadata_url: None,
            scopes: None,
        }
    }

    /// A client that was registered beforehand. By default, Callboard registers itself.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.client_id = Some(id.into());
        self
    }

    /// That client's secret, or a reference such as `decrypted:crm`. It is stored with the login.
    pub fn client_secret(mut self, secret: impl Into<Key>) -> Self {
        self.client_secret = Some(secret.into());
        self
    }

    /// The URL of your client's metadata document, which is its id at servers that take one.
    pub fn client_metadata_url(mut self, url: impl Into<String>) -> Self {
        self.client_metadata_url = Some(url.into());
        self
    }

    /// Adds scopes to ask for, in place of those that the server names.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.scopes.get_or_insert_default().extend(scopes.into_iter().map(Into::into));
        self
    }
}

/// A login that waits for a person to visit [`Login::url`].
pub struct Login {
    runtime: Runtime,
    open: Arc<OpenLogin>,
}

/// A login that has been stored.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct LoggedIn {
    /// The scopes that were granted.
    pub scopes: Vec<String>,
    /// The runs that waited for it. Their group resumes them, and so does [`Runtime::join`].
    pub runs: Vec<String>,
}

impl Login {
    /// The page on which the person logs in.
    pub fn url(&self) -> &str {
        self.open.url.as_str()
    }

    /// Whether a browser that has come to `address` has come from this login.
    pub fn is_redirect(&self, address: &str) -> bool {
        self.open.expected.matches(address)
    }

    /// Gets and stores the tokens. `address` is the whole URL that the browser was sent back to.
    ///
    /// # Errors
    ///
    /// [`Error::Login`] if `address` is not this login's, or the person or the server has refused.
    /// [`Error::Store`] if the store fails, and [`Error::ShutDown`] after a shutdown.
    pub async fn finish(self, address: &str) -> Result<LoggedIn, Error> {
        let (open, address) = (self.open.clone(), address.to_owned());
        let finish = |http: Http, logins: Arc<Logins>| async move {
            open.finish(&address, &http, &logins).await
        };
        let scopes = self.runtime.on_actor_thread(finish).await?;
        Ok(LoggedIn { scopes, runs: self.runtime.end_waits_for_login(&self.open.id).await? })
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

impl Runtime {
    /// Begins a person's login to an MCP server. Once it is finished, every node and `LlmActor` that
    /// reaches that URL uses it, in all processes that share the store.
    ///
    /// # Errors
    ///
    /// [`Error::Input`] if an option is wrong. [`Error::Login`] if the server offers no login that
    /// is safe, or no key for logins is set where one is needed. [`Error::Store`] if the store fails,
    /// and [`Error::ShutDown`] after a shutdown.
    pub async fn login(&self, options: LoginOptions) -> Result<Login, Error> {
        if options.client_secret.is_some() && options.client_id.is_none() {
            return Err(Error::Input("a client's secret needs its id".into()));
        }
        let resolve = |key: Key| {
            let secret = key.into_reference().map_err(bad_input)?;
            secret.resolve(&self.services().config.secrets).map_err(bad_input)
        };
        let request = LoginRequest {
            server: server_at(options.url.expose())?,
            redirect_uri: options.redirect_uri,
            client_id: options.client_id,
            client_secret: options.client_secret.map(resolve).transpose()?,
            client_metadata_url: options.client_metadata_url,
            scopes: options.scopes,
        };
        let begin = |http: Http, logins: Arc<Logins>| async move {
            OpenLogin::begin(request, &http, &logins).await
        };
        Ok(Login { runtime: self.clone(), open: Arc::new(self.on_actor_thread(begin).await?) })
    }

    /// Deletes the login to the MCP server at `url`, and says whether there was one. If its tokens
    /// cannot be revoked as well, that is logged as a warning.
    ///
    /// # Errors
    ///
    /// [`Error::Input`] if `url` is not valid, [`Error::Store`] if the store fails, and
    /// [`Error::ShutDown`] after a shutdown.
    pub async fn logout(&self, url: &str) -> Result<bool, Error> {
        let server = server_at(url)?;
        let log_out =
            |http: Http, logins: Arc<Logins>| async move { logins.log_out(&http, &server).await };
        self.on_actor_thread(log_out).await
    }

    /// Answers the questions that wait for the login `id`, and gives their runs.
    async fn end_waits_for_login(&self, id: &str) -> Result<Vec<String>, Error> {
        let mut runs = Vec::new();
        for question in self.inputs().await? {
            if question.topic != Some(InputTopic::Login) || question.context["loginId"] != id {
                continue;
            }
            let state =
                InputState::Answered(question.answered(RETRY.into(), RESPONDER.into())?.into());
            let closing = self.services().questions.close(&question.id, state, Vec::new());
            closing.await.map_err(|_| Error::ShutDown)??;
            if !runs.contains(&question.run_id) {
                runs.push(question.run_id);
            }
        }
        Ok(runs)
    }

    /// The HTTP client works only there.
    async fn on_actor_thread<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Http, Arc<Logins>) -> F + Send + 'static,
    ) -> Result<T, Error>
    where
        F: Future<Output = Result<T, OAuthError>> + 'static,
    {
        let engine = self.running()?;
        let egress = engine.services.config.allowed_hosts.egress.clone();
        let logins = engine.services.logins.clone();
        let (done, outcome) = oneshot::channel();
        engine.arbiter.spawn_fn(move || {
            let work = work(Http::new(egress), logins);
            actix_rt::spawn(async move { done.send(work.await).ok() });
        });
        outcome.await.map_err(|_| Error::ShutDown)?.map_err(|error| match error {
            OAuthError::Store(error) => error.into(),
            error => Error::Login(error.to_string()),
        })
    }
}

/// The error leaves the text out, since it may hold a key.
fn server_at(url: &str) -> Result<Target, Error> {
    let url = Url::parse(url.trim()).map_err(|error| bad_input(format!("invalid URL: {error}")))?;
    Target::new(url).map_err(bad_input)
}

fn bad_input(error: impl fmt::Display) -> Error {
    Error::Input(error.to_string())
}
