//! Sending with the session's OAuth token. A new token goes into the same session.

use std::borrow::Cow;

use awc::http::header::AUTHORIZATION;
use bytes::Bytes;

use super::{Header, HttpTransport};
use crate::client::http::{Method, Request, Response};
use crate::client::mcp::error::McpError;

impl HttpTransport {
    /// A request that is refused for its token has not run, so it is sent again with a new one.
    pub(super) async fn send(
        &self,
        method: Method,
        mut headers: Vec<Header>,
        body: Bytes,
    ) -> Result<Response, McpError> {
        // A process that ends its sessions may not live to store the result of a refresh.
        let renewer = self.authorizer.as_ref().filter(|_| method != Method::DELETE);
        if let Some(renewer) = renewer.filter(|renewer| renewer.is_due()) {
            Box::pin(renewer.prepare()).await?;
        }
        let own_headers = headers.len();
        let mut resends = 0;
        loop {
            let token = self.authorizer.as_ref().and_then(|authorizer| authorizer.header());
            headers.truncate(own_headers);
            headers.extend(token.clone().map(|token| (AUTHORIZATION, token)));
            let request = Request {
                method: method.clone(),
                target: &self.target,
                headers: &headers,
                body: &|| body.clone(),
                long_lived: false,
            };
            let response = self.http.send(request).await?;
            let status = response.status().as_u16();
            let Some(renewer) = renewer.filter(|_| matches!(status, 401 | 403)) else {
                return Ok(response);
            };
            match Box::pin(renewer.recover(&response, token.as_ref(), resends)).await {
                Ok(true) => response.drain(),
                Ok(false) => return Ok(response),
                Err(error) if status == 401 && resends > 0 => {
                    return Err(self.new_token_refused(error.into()));
                }
                Err(error) => return Err(error.into()),
            }
            resends += 1;
        }
    }

    /// A server may tie a session to its first token, so a new session is tried before a person.
    fn new_token_refused(&self, error: McpError) -> McpError {
        if self.has_session() && error.login_needed().is_some() { error.stale() } else { error }
    }

    /// What the server has sent, without the tokens that it may have repeated.
    pub(super) fn without_tokens<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.authorizer.as_ref().map_or(text.into(), |authorizer| authorizer.mask(text))
    }
}
