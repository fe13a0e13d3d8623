//! MCP's rules for OAuth: where a server's metadata is, and what in it may be believed.

mod challenge;
mod metadata;
mod redirect;
#[cfg(test)]
mod tests;

pub(crate) use challenge::Challenge;
pub(crate) use metadata::{
    AuthMethod, IssuerMetadata, ResourceMetadata, check_endpoint, issuer_metadata_urls,
    resource_metadata_urls,
};
pub(crate) use redirect::ExpectedRedirect;

/// A reason to stop a login. Each text from a server is cut short.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum AuthorizationError {
    #[error("'{0}' is not an https URL, as OAuth needs")]
    Insecure(String),
    #[error("the server's OAuth metadata is for another server, '{0}'")]
    OtherResource(String),
    #[error("the authorization server should be '{expected}', but is '{found}'")]
    OtherIssuer { expected: String, found: String },
    #[error("the authorization server does not offer {0}")]
    Lacks(&'static str),
    #[error("this is not the address that this login sends the browser back to")]
    OtherLogin,
    #[error("the address that the browser came back to has no '{0}'")]
    Incomplete(&'static str),
    #[error("the login was refused: {0}")]
    Denied(String),
}

/// Adds those of `more` that `scopes` lacks.
pub(crate) fn add_scopes(scopes: &mut Vec<String>, more: &[String]) {
    for scope in more {
        if !scopes.contains(scope) {
            scopes.push(scope.clone());
        }
    }
}
