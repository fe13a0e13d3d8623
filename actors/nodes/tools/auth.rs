//! The option `auth`: an OAuth client that gets its tokens with no person.

use std::sync::Arc;

use crate::actors::host::{Context, Key, Name, NodeSpec, Options, Template, named, names};
use crate::actors::nodes::access::Sensitive;
use crate::client::oauth::Credentials;
use crate::failure::Failure;

const KEY: &str = "auth";

/// An OAuth client of an MCP server's authorization server, for the grant `client_credentials`.
#[derive(Clone, Debug)]
pub struct ClientCredentials {
    /// All but the secret.
    options: Template,
    secret: Key,
}

impl ClientCredentials {
    /// `secret` is the secret itself, which is never stored, or a reference such as `decrypted:crm`.
    pub fn new(client_id: impl Into<Name>, secret: impl Into<Key>) -> Self {
        Self {
            options: Template::empty_map().with("clientId", named(client_id)),
            secret: secret.into(),
        }
    }

    /// Adds scopes to ask for, in place of those that the server names.
    pub fn scopes(self, scopes: impl IntoIterator<Item = impl Into<Name>>) -> Self {
        Self { options: self.options.with_more("scopes", names(scopes)), ..self }
    }

    /// Sends the secret only to this authorization server, whichever the MCP server names.
    pub fn issuer(self, issuer: impl Into<Name>) -> Self {
        Self { options: self.options.with("issuer", named(issuer)), ..self }
    }

    pub(crate) fn write_into(self, spec: &mut NodeSpec) {
        spec.put(&[KEY], self.options);
        spec.put_key(&[KEY, "clientSecret"], self.secret);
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
