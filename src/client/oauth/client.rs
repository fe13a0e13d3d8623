//! Callboard as one authorization server's client: the requests that get, refresh and revoke tokens.

use std::time::Duration;

use oauth2::basic::{BasicClient, BasicTokenResponse};
use oauth2::{
    AccessToken, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointNotSet, EndpointSet, ErrorResponse, HttpRequest, HttpResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError, RevocationUrl, Scope,
    StandardRevocableToken, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::OAuthError;
use super::discovery::Discovery;
use super::request::fetch_json;
use crate::client::http::{Http, Target};
use crate::mcp::authorization::{AuthMethod, AuthorizationError};
use crate::timestamp::Timestamp;

/// A token is renewed with a quarter of its life left, or with this much if that is less.
const LONGEST_MARGIN: Duration = Duration::from_secs(60);
const METHODS_WITH_SECRET: [AuthMethod; 2] =
    [AuthMethod::ClientSecretBasic, AuthMethod::ClientSecretPost];

type TokenClient =
    BasicClient<EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointNotSet, EndpointSet>;

/// It keeps its issuer's endpoints, so that its secret and its tokens never go to another issuer.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Client {
    id: String,
    secret: Option<String>,
    method: AuthMethod,
    token_endpoint: Url,
    revocation_endpoint: Option<Url>,
    resource: String,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    pub renew_at: Option<Timestamp>,
    pub scopes: Vec<String>,
    /// Why they can no longer be refreshed.
    pub refusal: Option<String>,
}

impl Tokens {
    /// Whether it is time for new ones. `refused` is an access token that the server has refused.
    pub(super) fn are_spent(&self, refused: Option<&str>) -> bool {
        refused == Some(self.access.as_str())
            || self.renew_at.is_some_and(|at| at <= Timestamp::now())
    }
}

/// What a browser is sent off with, and what it has to come back with.
pub(super) struct Authorization {
    pub url: Url,
    pub state: String,
    pub verifier: String,
}

impl Client {
    /// With no `method`, it sends its secret in a way that the issuer supports.
    pub(super) fn new(
        found: &Discovery,
        id: String,
        secret: Option<String>,
        method: Option<AuthMethod>,
    ) -> Self {
        let method = method.or_else(|| found.issuer.first_supported(&METHODS_WITH_SECRET));
        let method = method.unwrap_or(AuthMethod::None);
        Self {
            id,
            secret: secret.filter(|_| method != AuthMethod::None),
            method,
            token_endpoint: found.issuer.token_endpoint.clone(),
            revocation_endpoint: found.issuer.revocation_endpoint.clone(),
            resource: found.resource.clone(),
        }
    }

    pub(super) fn authorize(
        &self,
        page: &Url,
        redirect: &RedirectUrl,
        scopes: &[String],
    ) -> Authorization {
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let client = self.oauth2().set_auth_uri(AuthUrl::from_url(page.clone()));
        let (url, state) = client
            .set_redirect_uri(redirect.clone())
            .authorize_url(CsrfToken::new_random)
            .add_scopes(scopes.iter().cloned().map(Scope::new))
            .add_extra_param("resource", self.resource.as_str())
            .set_pkce_challenge(challenge)
            .url();
        Authorization { url, state: state.secret().clone(), verifier: verifier.secret().clone() }
    }

    pub(super) async fn exchange_code(
        &self,
        http: &Http,
        code: &str,
        verifier: &str,
        redirect: &RedirectUrl,
        scopes: &[String],
    ) -> Result<Tokens, OAuthError> {
        let client = self.oauth2().set_redirect_uri(redirect.clone());
        let post = |request| self.post(http, &self.token_endpoint, request, code);
        let request = client
            .exchange_code(AuthorizationCode::new(code.into()))
            .set_pkce_verifier(PkceCodeVerifier::new(verifier.into()))
            .add_extra_param("resource", self.resource.as_str());
        self.tokens_in(request.request_async(&post).await, scopes)
    }

    pub(super) async fn refresh(
        &self,
        http: &Http,
        token: &str,
        scopes: &[String],
    ) -> Result<Tokens, OAuthError> {
        let (client, refresh_token) = (self.oauth2(), RefreshToken::new(token.into()));
        let post = |request| self.post(http, &self.token_endpoint, request, token);
        let request = client
            .exchange_refresh_token(&refresh_token)
            .add_extra_param("resource", self.resource.as_str());
        let mut tokens = self.tokens_in(request.request_async(&post).await, scopes)?;
        tokens.refresh.get_or_insert_with(|| token.into());
        Ok(tokens)
    }

    pub(super) async fn use_credentials(
        &self,
        http: &Http,
        scopes: &[String],
    ) -> Result<Tokens, OAuthError> {
        if self.secret.is_none() {
            return Err(AuthorizationError::Lacks("tokens for a client's secret").into());
        }
        let client = self.oauth2();
        let post = |request| self.post(http, &self.token_endpoint, request, "");
        let request = client
            .exchange_client_credentials()
            .add_scopes(scopes.iter().cloned().map(Scope::new))
            .add_extra_param("resource", self.resource.as_str());
        self.tokens_in(request.request_async(&post).await, scopes)
    }

    /// Revoking a refresh token also ends its access tokens.
    pub(super) async fn revoke(&self, http: &Http, tokens: &Tokens) -> Result<(), OAuthError> {
        let lacking = || AuthorizationError::Lacks("to revoke tokens");
        let endpoint = self.revocation_endpoint.as_ref().ok_or_else(lacking)?;
        let (text, token): (_, StandardRevocableToken) = match &tokens.refresh {
            Some(text) => (text, RefreshToken::new(text.clone()).into()),
            None => (&tokens.access, AccessToken::new(tokens.access.clone()).into()),
        };
        // The crate takes only https here, even on this machine. The request goes to `endpoint`.
        let mut as_https = endpoint.clone();
        as_https.set_scheme("https").map_err(|()| lacking())?;
        let client = self.oauth2().set_revocation_url(RevocationUrl::from_url(as_https));
        let post = |request| self.post(http, endpoint, request, text);
        let request = client.revoke_token(token).map_err(|_| lacking())?;
        request.request_async(&post).await.map_err(|error| failure_of(error, endpoint))
    }

    fn oauth2(&self) -> TokenClient {
        let client = BasicClient::new(ClientId::new(self.id.clone()))
            .set_token_uri(TokenUrl::from_url(self.token_endpoint.clone()))
            .set_auth_type(match self.method {
                AuthMethod::ClientSecretPost => AuthType::RequestBody,
                _ => AuthType::BasicAuth,
            });
        match &self.secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.clone())),
            None => client,
        }
    }

    /// Sends a request that the crate has built. `grant` is the code or the token in it.
    async fn post(
        &self,
        http: &Http,
        endpoint: &Url,
        request: HttpRequest,
        grant: &str,
    ) -> Result<HttpResponse, OAuthError> {
        let mut target = Target::new(endpoint.clone())?;
        for (name, value) in request.headers() {
            let value = value.to_str().unwrap_or_default();
            target.header(name.as_str(), value)?;
            if name == "authorization" {
                target.conceal(value.into());
            }
        }
        self.secret.as_deref().into_iter().chain([grant]).for_each(|it| target.conceal(it.into()));
        let mut reply = fetch_json(http, target, Some(request.into_body().into())).await?;
        mend(&mut reply);
        Ok(HttpResponse::new(reply.to_string().into_bytes()))
    }

    /// A reply that names no scopes grants those that were `asked` for.
    fn tokens_in(
        &self,
        reply: Result<
            BasicTokenResponse,
            RequestTokenError<OAuthError, impl ErrorResponse + 'static>,
        >,
        asked: &[String],
    ) -> Result<Tokens, OAuthError> {
        let reply = reply.map_err(|error| failure_of(error, &self.token_endpoint))?;
        let life = reply.expires_in().filter(|life| !life.is_zero());
        let granted = reply.scopes().map(|all| all.iter().map(|it| it.as_str().into()).collect());
        Ok(Tokens {
            access: reply.access_token().secret().clone(),
            refresh: reply.refresh_token().map(|token| token.secret().clone()),
            renew_at: life.map(|life| Timestamp::now().after(life - LONGEST_MARGIN.min(life / 4))),
            scopes: granted.unwrap_or_else(|| asked.to_vec()),
            refusal: None,
        })
    }
}

/// Some servers leave the token's type out, or write its life as text. To refuse such a reply would
/// lose a refresh token that has just been rotated.
fn mend(reply: &mut Value) {
    let Some(fields) = reply.as_object_mut() else { return };
    fields.entry("token_type").or_insert_with(|| "bearer".into());
    if let Some(life) = fields.get_mut("expires_in") {
        let seconds = life.as_f64().or_else(|| life.as_str()?.parse().ok());
        *life = seconds.map(|seconds| seconds as u64).into();
    }
}

/// The parser's own message is left out, since it may quote a token.
fn failure_of(
    error: RequestTokenError<OAuthError, impl ErrorResponse + 'static>,
    endpoint: &Url,
) -> OAuthError {
    match error {
        RequestTokenError::Request(error) => error,
        _ => OAuthError::Invalid {
            endpoint: endpoint.to_string(),
            fault: "it holds no usable token",
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_reply_that_bends_the_rules_is_still_read() {
        for (life, seconds) in [(json!("90"), Some(90)), (json!(1.5), Some(1)), (json!([]), None)] {
            let mut reply = json!({ "access_token": "a", "expires_in": life });
            mend(&mut reply);
            let reply: BasicTokenResponse = serde_json::from_value(reply).unwrap();
            assert_eq!(reply.expires_in(), seconds.map(Duration::from_secs));
        }
    }
}
