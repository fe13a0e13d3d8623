//! From an MCP server's URL to its authorization server.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use url::Url;

use super::OAuthError;
use super::request::{fetch_json, send};
use crate::client::http::{Http, Response, Target};
use crate::mcp::authorization::{
    Challenge, IssuerMetadata, ResourceMetadata, check_endpoint, issuer_metadata_urls,
    resource_metadata_urls,
};

/// Servers that let anyone shake hands still challenge this. It opens no session.
const PROBE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"tools/list"}"#;

pub(super) struct Discovery {
    /// The server's name for itself, exactly as it is published.
    pub resource: String,
    /// The scopes that the server asks for.
    pub scopes: Vec<String>,
    pub issuer: IssuerMetadata,
}

impl Discovery {
    /// Begins by asking `server` for its challenge.
    pub(super) async fn of(http: &Http, server: &Target) -> Result<Self, OAuthError> {
        let mut probed = server.clone();
        probed.header("content-type", "application/json")?;
        probed.header("accept", "application/json, text/event-stream")?;
        let read = async |response: Response| Ok(challenge_in(&response));
        let challenge = send(http, &probed, Some(Bytes::from(PROBE)), read).await?;
        Self::after(http, server, &challenge.unwrap_or_default()).await
    }

    pub(super) async fn after(
        http: &Http,
        server: &Target,
        challenge: &Challenge,
    ) -> Result<Self, OAuthError> {
        let url = server.url();
        let places = resource_metadata_urls(url, challenge.resource_metadata.as_deref())?;
        let Some(metadata) = first_found::<ResourceMetadata>(http, places).await? else {
            return Self::of_own_issuer(http, server, challenge).await;
        };
        metadata.check(url)?;
        let name = metadata.authorization_servers.first();
        let name = name.ok_or_else(|| OAuthError::NoMetadata(server.to_string()))?;
        let name_url = check_endpoint(name, url)?;
        let issuer = first_found::<IssuerMetadata>(http, issuer_metadata_urls(&name_url)).await?;
        let issuer = issuer.ok_or_else(|| OAuthError::NoMetadata(name_url.into()))?;
        issuer.check(name, url)?;
        let scopes = match challenge.scopes.as_slice() {
            [] => metadata.scopes_supported.unwrap_or_default(),
            asked => asked.to_vec(),
        };
        Ok(Self { resource: metadata.resource, scopes, issuer })
    }

    /// Under revision 2025-03-26, the authorization server is at the MCP server's own origin.
    async fn of_own_issuer(
        http: &Http,
        server: &Target,
        challenge: &Challenge,
    ) -> Result<Self, OAuthError> {
        let missing = || OAuthError::NoMetadata(server.to_string());
        let origin = server.url().origin().ascii_serialization();
        let root = check_endpoint(&origin, server.url()).map_err(|_| missing())?;
        let issuer = first_found::<IssuerMetadata>(http, issuer_metadata_urls(&root)).await?;
        let issuer = issuer.ok_or_else(missing)?;
        let name = if issuer.issuer.ends_with('/') { root.as_str() } else { &origin };
        issuer.check(name, server.url())?;
        let resource = server.url()[..url::Position::AfterPath].into();
        Ok(Self { resource, scopes: challenge.scopes.clone(), issuer })
    }
}

pub(super) fn challenge_in(response: &Response) -> Option<Challenge> {
    response.headers_named("www-authenticate").find_map(Challenge::parse)
}

/// The first of `places` that has such a document. Many sites answer any path with a page.
async fn first_found<T: DeserializeOwned>(
    http: &Http,
    places: Vec<Url>,
) -> Result<Option<T>, OAuthError> {
    for place in places {
        match fetch_json(http, Target::new(place)?, None).await.map(serde_json::from_value) {
            Ok(Ok(document)) => return Ok(Some(document)),
            Ok(Err(_)) => {}
            Err(error @ OAuthError::Status { .. }) if !error.is_transient() => {}
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}
