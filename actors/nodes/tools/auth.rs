//! The option `auth`: an OAuth client that gets its tokens with no person.

use std::sync::Arc;

use crate::actors::host::{Context, NodeSpec, Options, texts};
use crate::actors::nodes::access::Sensitive;
use crate::client::oauth::Credentials;
use crate::failure::Failure;
use crate::secret::Secret;

const KEY: &str = "auth";

/// An OAuth client of an MCP server's authorization server, for the grant `client_credentials`.
#[derive(Clone, Debug)]
pub struct ClientCredentials {
    client_id: String,
    secret: Secret,
    scopes: Option<Vec<String>>,
    issuer: Option<String>,
}

impl ClientCredentials {
    /// `secret` is the secret itself, which is never stored, or a reference such as `decrypted:crm`.
    pub fn new(client_id: impl Into<String>, secret: impl Into<Secret>) -> Self {
        Self { client_id: client_id.into(), secret: secret.into(), scopes: None, issuer: None }
    }

    /// Asks for these scopes, in place of those that the server names.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.scopes = Some(texts(scopes));
        self
    }

    /// Sends the secret only to this authorization server, whichever the MCP server names.
    pub fn issuer(mut self, issuer: impl Into<String>) -> Self {
        self.issuer = Some(issuer.into());
        self
    }

    pub(crate) fn write_into(self, spec: &mut NodeSpec) {
        spec.put(&[KEY, "clientId"], self.client_id.into());
        spec.put_secret(&[KEY, "clientSecret"], self.secret);
        spec.put(&[KEY, "scopes"], self.scopes.into());
        spec.put(&[KEY, "issuer"], self.issuer.into());
    }
}

pub(super) struct AuthOption {
    client_id: Sensitive,
    secret: Sensitive,
    scopes: Option<Vec<String>>,
    issuer: Option<String>,
}

impl AuthOption {
    pub(super) fn read(options: &mut Options<'_>) -> Option<Self> {
        if options.has(KEY) && options.has("authToken") {
            options.fault(KEY, "auth cannot be used with authToken");
        }
        options.nested(KEY, Self::read_fields)?
    }

    fn read_fields(options: &mut Options<'_>) -> Option<Self> {
        options.mandatory("clientId");
        options.mandatory("clientSecret");
        let client_id = options.raw("clientId");
        let client_id = client_id.and_then(|value| Sensitive::read(options, "clientId", value));
        if client_id.as_ref().is_some_and(Sensitive::reads_message) {
            options.fault("clientId", "auth.clientId cannot use message data");
        }
        let secret = Sensitive::read_reference(options, "clientSecret");
        let (scopes, issuer) = (options.get("scopes"), options.get("issuer"));
        Some(Self { client_id: client_id?, secret: secret?, scopes, issuer })
    }

    pub(super) fn resolve(&self, cx: &Context) -> Result<Arc<Credentials>, Failure> {
        // Neither is sent to the MCP server, so there is nothing to mask in its replies.
        let unsent = &mut Vec::new();
        Ok(Arc::new(Credentials {
            client_id: self.client_id.resolve_with_plain_env(cx, unsent)?,
            secret: self.secret.resolve(cx, unsent)?.into(),
            scopes: self.scopes.clone(),
            issuer: self.issuer.clone(),
        }))
    }
}
