//! One request for metadata, or to an authorization server.

use std::time::Duration;

use bytes::Bytes;
use serde_json::Value;
use tokio::time::timeout;

use super::OAuthError;
use crate::client::http::{Http, Method, Request, Response, Target};
use crate::secret::redact;
use crate::wording::excerpt;

pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 1 << 20;

/// A GET, or with a `body` a POST. `read` counts towards the time limit.
pub(super) async fn send<T>(
    http: &Http,
    target: &Target,
    body: Option<Bytes>,
    read: impl AsyncFnOnce(Response) -> Result<T, OAuthError>,
) -> Result<T, OAuthError> {
    let method = if body.is_some() { Method::POST } else { Method::GET };
    let body = &|| body.clone().unwrap_or_default();
    let request = Request { method, target, headers: &[], body, long_lived: false };
    let exchange = async { read(http.send(request).await?).await };
    let late = |_| OAuthError::Timeout { endpoint: target.to_string() };
    timeout(REQUEST_TIMEOUT, exchange).await.map_err(late)?
}

/// The JSON of a reply that is no error, or `Null` if it is not JSON.
pub(super) async fn fetch_json(
    http: &Http,
    mut target: Target,
    body: Option<Bytes>,
) -> Result<Value, OAuthError> {
    target.header("accept", "application/json")?;
    let read = async |mut response: Response| {
        let body = response.body(MAX_REPLY_BYTES, http.meter()).await?;
        Ok((response.status(), body))
    };
    let (status, body) = send(http, &target, body, read).await?;
    let json: Value = serde_json::from_slice(&body).unwrap_or_default();
    let reason = match (json["error"].as_str(), json["error_description"].as_str()) {
        (Some(code), Some(description)) => format!("{code}: {description}"),
        (Some(code), None) => code.into(),
        (None, _) if status.is_success() => return Ok(json),
        (None, _) => String::from_utf8_lossy(&body).into_owned(),
    };
    let reason = excerpt(&redact(reason.trim(), target.secrets()));
    Err(OAuthError::Status { endpoint: target.to_string(), status: status.as_u16(), reason })
}
