//! What an MCP server (RFC 9728) and its authorization server (RFC 8414) publish about themselves.

use serde::{Deserialize, Serialize};
use url::Url;

use super::AuthorizationError;
use crate::host::NormalizedHost;
use crate::wording::excerpt;

#[derive(Deserialize)]
pub(crate) struct ResourceMetadata {
    pub resource: String,
    pub authorization_servers: Vec<String>,
    pub scopes_supported: Option<Vec<String>>,
}

impl ResourceMetadata {
    /// A server that named another resource would be handed that resource's tokens.
    pub(crate) fn check(&self, server: &Url) -> Result<(), AuthorizationError> {
        let covers_server = Url::parse(&self.resource).is_ok_and(|resource| {
            let rest = server.path().strip_prefix(path_of(&resource));
            resource.origin() == server.origin()
                && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        });
        covers_server
            .then_some(())
            .ok_or_else(|| AuthorizationError::OtherResource(excerpt(&self.resource)))
    }
}

#[derive(Deserialize)]
pub(crate) struct IssuerMetadata {
    pub issuer: String,
    pub authorization_endpoint: Option<Url>,
    pub token_endpoint: Url,
    pub registration_endpoint: Option<Url>,
    pub revocation_endpoint: Option<Url>,
    scopes_supported: Option<Vec<String>>,
    code_challenge_methods_supported: Option<Vec<String>>,
    token_endpoint_auth_methods_supported: Option<Vec<AuthMethod>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

/// How a client proves itself at the token endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AuthMethod {
    None,
    ClientSecretBasic,
    ClientSecretPost,
    #[serde(other)]
    Other,
}

impl IssuerMetadata {
    /// `issuer` is the one that was asked for, on behalf of the MCP server at `server`.
    pub(crate) fn check(&self, issuer: &str, server: &Url) -> Result<(), AuthorizationError> {
        if self.issuer != issuer {
            let (expected, found) = (excerpt(issuer), excerpt(&self.issuer));
            return Err(AuthorizationError::OtherIssuer { expected, found });
        }
        let optional =
            [&self.authorization_endpoint, &self.registration_endpoint, &self.revocation_endpoint];
        let mut endpoints = optional.into_iter().flatten().chain([&self.token_endpoint]);
        endpoints.try_for_each(|endpoint| check_endpoint(endpoint.as_str(), server).map(drop))
    }

    /// Where a person logs in. Without PKCE, a code that leaked would be as good as a token.
    pub(crate) fn login_page(&self) -> Result<&Url, AuthorizationError> {
        let page = self.authorization_endpoint.as_ref();
        let page = page.ok_or(AuthorizationError::Lacks("logins for people"))?;
        let has_pkce =
            self.code_challenge_methods_supported.iter().flatten().any(|it| it == "S256");
        has_pkce.then_some(page).ok_or(AuthorizationError::Lacks("PKCE with S256"))
    }

    pub(crate) fn lists_scope(&self, scope: &str) -> bool {
        self.scopes_supported.iter().flatten().any(|listed| listed == scope)
    }

    /// The first of `methods` that it supports. One that lists none supports Basic.
    pub(crate) fn first_supported(&self, methods: &[AuthMethod]) -> Option<AuthMethod> {
        let supported = self.token_endpoint_auth_methods_supported.as_deref();
        let supported = supported.unwrap_or(&[AuthMethod::ClientSecretBasic]);
        methods.iter().copied().find(|method| supported.contains(method))
    }
}

/// Parses a URL that the MCP server at `server` has led to. Plain HTTP is only for when both are on
/// this machine, so that a server elsewhere cannot direct requests to a local service.
pub(crate) fn check_endpoint(text: &str, server: &Url) -> Result<Url, AuthorizationError> {
    let is_safe = |url: &Url| match url.scheme() {
        "https" => true,
        "http" => is_loopback(url) && is_loopback(server),
        _ => false,
    };
    Url::parse(text).ok().filter(is_safe).ok_or_else(|| AuthorizationError::Insecure(excerpt(text)))
}

fn is_loopback(url: &Url) -> bool {
    match NormalizedHost::of(url) {
        NormalizedHost::Name(name) => name == "localhost",
        NormalizedHost::Address(ip) => ip.is_loopback(),
    }
}

/// Where to look, in order. `named` is the URL in the server's challenge.
pub(crate) fn resource_metadata_urls(
    server: &Url,
    named: Option<&str>,
) -> Result<Vec<Url>, AuthorizationError> {
    if let Some(named) = named {
        let own = Url::parse(named).ok().filter(|url| url.origin() == server.origin());
        return Ok(vec![own.map_or_else(|| check_endpoint(named, server), Ok)?]);
    }
    let root = "/.well-known/oauth-protected-resource";
    Ok(with_paths(server, [format!("{root}{}", path_of(server)), root.into()]))
}

/// Where to look, in order.
pub(crate) fn issuer_metadata_urls(issuer: &Url) -> Vec<Url> {
    let path = path_of(issuer);
    let paths = [
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    with_paths(issuer, paths)
}

fn path_of(url: &Url) -> &str {
    url.path().trim_end_matches('/')
}

fn with_paths(base: &Url, paths: impl IntoIterator<Item = String>) -> Vec<Url> {
    let mut urls = Vec::from_iter(paths.into_iter().map(|path| {
        let mut url = base.clone();
        url.set_path(&path);
        url.set_query(None);
        url
    }));
    urls.dedup();
    urls
}
