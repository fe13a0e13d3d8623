//! The address to which an authorization server sends the browser back.

use url::Url;

use super::AuthorizationError;
use crate::wording::excerpt;

#[derive(Clone)]
pub(crate) struct ExpectedRedirect {
    pub state: String,
    pub issuer: String,
    /// Whether the issuer has said that it names itself in a redirect.
    pub names_issuer: bool,
}

impl ExpectedRedirect {
    pub(crate) fn matches(&self, address: &str) -> bool {
        parameter(address, "state").as_ref() == Some(&self.state)
    }

    /// The authorization code. Nothing is taken from another issuer, not even the text of an error.
    pub(crate) fn code_in(&self, address: &str) -> Result<String, AuthorizationError> {
        if !self.matches(address) {
            return Err(AuthorizationError::OtherLogin);
        }
        match parameter(address, "iss") {
            Some(found) if found != self.issuer => {
                let (expected, found) = (excerpt(&self.issuer), excerpt(&found));
                return Err(AuthorizationError::OtherIssuer { expected, found });
            }
            None if self.names_issuer => return Err(AuthorizationError::Incomplete("iss")),
            _ => {}
        }
        if let Some(error) = parameter(address, "error") {
            let reason = parameter(address, "error_description").unwrap_or(error);
            return Err(AuthorizationError::Denied(excerpt(&reason)));
        }
        parameter(address, "code").ok_or(AuthorizationError::Incomplete("code"))
    }
}

fn parameter(address: &str, name: &str) -> Option<String> {
    let url = Url::parse(address.trim()).ok()?;
    url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned())
}
