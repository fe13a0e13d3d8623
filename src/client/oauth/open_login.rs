//! A person's login, from finding the authorization server to storing the tokens.

use oauth2::RedirectUrl;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::client::{Authorization, Client};
use super::discovery::Discovery;
use super::request::fetch_json;
use super::vault::Login;
use super::{Logins, OAuthError, login_id};
use crate::client::http::{Http, HttpError, Target};
use crate::mcp::authorization::{AuthMethod, ExpectedRedirect, add_scopes};
use crate::secret::Secret;

const CLIENT_NAME: &str = "Callboard";
/// The scope that asks for a refresh token, where one is not given unasked.
const OFFLINE_ACCESS: &str = "offline_access";
/// A client that runs on its user's machine has no use for a secret.
const METHODS_TO_REGISTER: [AuthMethod; 3] =
    [AuthMethod::None, AuthMethod::ClientSecretPost, AuthMethod::ClientSecretBasic];

pub(crate) struct LoginRequest {
    pub server: Target,
    pub redirect_uri: String,
    /// A client that was registered beforehand.
    pub client_id: Option<String>,
    pub client_secret: Option<Secret>,
    pub client_metadata_url: Option<String>,
    /// `None` takes those that the server asks for, and has asked for before.
    pub scopes: Option<Vec<String>>,
}

/// A login that waits for the browser to come back.
pub(crate) struct OpenLogin {
    pub id: String,
    /// Where the person has to go.
    pub url: Url,
    pub expected: ExpectedRedirect,
    client: Client,
    verifier: String,
    redirect: RedirectUrl,
    scopes: Vec<String>,
}

#[derive(Deserialize)]
struct Registration {
    client_id: String,
    client_secret: Option<String>,
    token_endpoint_auth_method: Option<AuthMethod>,
}

impl OpenLogin {
    pub(crate) async fn begin(
        request: LoginRequest,
        http: &Http,
        logins: &Logins,
    ) -> Result<Self, OAuthError> {
        let redirect = RedirectUrl::new(request.redirect_uri.clone())
            .map_err(|_| HttpError::Url("the redirect URI is not one"))?;
        // Nobody should log in only to learn that the result cannot be kept.
        logins.vault.key()?;
        let id = login_id(&request.server);
        let found = Discovery::of(http, &request.server).await?;
        let page = found.issuer.login_page()?;
        let scopes = match &request.scopes {
            Some(given) => given.clone(),
            None => {
                let mut scopes = found.scopes.clone();
                add_scopes(&mut scopes, &logins.vault.wanted_scopes(&id).await?);
                scopes
            }
        };
        let mut asked = scopes.clone();
        if found.issuer.lists_scope(OFFLINE_ACCESS) {
            add_scopes(&mut asked, &[OFFLINE_ACCESS.into()]);
        }
        let client = client_for(request, http, &found, redirect.url(), &asked).await?;
        let Authorization { url, state, verifier } = client.authorize(page, &redirect, &asked);
        let expected = ExpectedRedirect {
            state,
            issuer: found.issuer.issuer.clone(),
            names_issuer: found.issuer.authorization_response_iss_parameter_supported == Some(true),
        };
        Ok(Self { id, url, expected, client, verifier, redirect, scopes })
    }

    /// `address` is where the browser was sent back to. Gives the scopes that were granted.
    pub(crate) async fn finish(
        &self,
        address: &str,
        http: &Http,
        logins: &Logins,
    ) -> Result<Vec<String>, OAuthError> {
        let Self { id, client, verifier, redirect, scopes, .. } = self;
        let code = self.expected.code_in(address)?;
        let tokens = client.exchange_code(http, &code, verifier, redirect, scopes).await?;
        if tokens.refresh.is_none() && tokens.renew_at.is_some() {
            log::warn!("the server gave no refresh token, so this login ends when its token does");
        }
        let login = Login { client: client.clone(), tokens, refreshing_until: None };
        logins.vault.put(id, &login, scopes).await?;
        Ok(login.tokens.scopes)
    }
}

/// Each login registers anew, so that it never meets a registration that has lapsed, that is for
/// another redirect URI, or that belongs to another issuer.
async fn client_for(
    request: LoginRequest,
    http: &Http,
    found: &Discovery,
    redirect: &Url,
    scopes: &[String],
) -> Result<Client, OAuthError> {
    let takes_documents = found.issuer.client_id_metadata_document_supported == Some(true);
    if let Some(id) = request.client_id.or(request.client_metadata_url.filter(|_| takes_documents))
    {
        let secret = request.client_secret.map(|secret| secret.expose().to_owned());
        return Ok(Client::new(found, id, secret, None));
    }
    let endpoint = found.issuer.registration_endpoint.clone().ok_or(OAuthError::NoRegistration)?;
    let mut description = json!({
        "client_name": CLIENT_NAME,
        "application_type": if redirect.scheme() == "https" { "web" } else { "native" },
        "redirect_uris": [request.redirect_uri],
        "grant_types": ["authorization_code", "refresh_token"],
        "response_types": ["code"],
        "token_endpoint_auth_method":
            found.issuer.first_supported(&METHODS_TO_REGISTER).unwrap_or(AuthMethod::None),
    });
    if !scopes.is_empty() {
        description["scope"] = scopes.join(" ").into();
    }
    let mut target = Target::new(endpoint.clone())?;
    target.header("content-type", "application/json")?;
    let reply = fetch_json(http, target, Some(description.to_string().into())).await?;
    let Registration { client_id, client_secret, token_endpoint_auth_method } =
        serde_json::from_value(reply).map_err(|_| OAuthError::Invalid {
            endpoint: endpoint.into(),
            fault: "it names no client",
        })?;
    Ok(Client::new(found, client_id, client_secret, token_endpoint_auth_method))
}
