//! Posting a notice, signed as Standard Webhooks has it.

use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use super::chat::retry_hint;
use super::http::{Http, HttpError, Method, Request, Target};
use crate::timestamp::Timestamp;

pub(crate) struct Webhook {
    pub target: Target,
    pub signing_key: Option<Vec<u8>>,
}

/// Why a notice has not been delivered. It never holds the URL's path, which may be a secret.
#[derive(Debug, thiserror::Error)]
pub(crate) enum WebhookError {
    #[error("{0}")]
    Setting(String),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("the receiver did not answer in time")]
    Timeout,
    #[error("the receiver answered HTTP {status}")]
    Status { status: u16, retry_after: Option<Duration> },
}

impl Webhook {
    /// Makes one attempt. A redirect is not followed, and counts as a failure.
    pub(crate) async fn post(self, http: &Http, id: &str, body: &str) -> Result<(), WebhookError> {
        let Self { mut target, signing_key } = self;
        let seconds = Timestamp::now().as_millis() / 1000;
        target.header("content-type", "application/json")?;
        target.header("webhook-id", id)?;
        target.header("webhook-timestamp", &seconds.to_string())?;
        if let Some(signature) = signing_key.and_then(|key| signature(&key, id, seconds, body)) {
            target.header("webhook-signature", &signature)?;
        }
        let request = Request {
            method: Method::POST,
            target: &target,
            headers: &[],
            body: &|| Bytes::copy_from_slice(body.as_bytes()),
            long_lived: false,
        };
        let response = http.exchange(&request, &target).await?;
        let status = response.status();
        let retry_after = retry_hint(|name| response.header(name), SystemTime::now());
        response.drain();
        match status.is_success() {
            true => Ok(()),
            false => Err(WebhookError::Status { status: status.as_u16(), retry_after }),
        }
    }
}

/// HMAC takes a key of any length, so there always is one.
fn signature(key: &[u8], id: &str, seconds: u64, body: &str) -> Option<String> {
    let mac = Hmac::<Sha256>::new_from_slice(key).ok()?;
    let mac = mac.chain_update(format!("{id}.{seconds}.")).chain_update(body);
    Some(format!("v1,{}", BASE64.encode(mac.finalize().into_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::signing_key;

    #[test]
    fn the_signature_is_the_one_that_the_python_library_makes() {
        let key = signing_key("whsec_Y2FsbGJvYXJkIHNpZ25zIHdpdGggdGhpcyBrZXk=").unwrap();
        let signed = signature(&key, "msg_1", 1_800_000_000, r#"{"type":"é"}"#);
        assert_eq!(signed.unwrap(), "v1,0ToQ6/g5iI8DtaT2YRwv6QUGENSXWVTTBdN9J+Sprow=");
    }
}
