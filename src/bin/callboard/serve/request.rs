//! A request that has been authorised, and the ways to read it.

use std::sync::{Arc, LazyLock};

use actix_web::http::{StatusCode, header};
use actix_web::web::{self, Bytes};
use actix_web::{HttpRequest, HttpResponse};
use callboard::{Error, RunRecord, TraceContext, Value};
use percent_encoding::percent_decode_str;
use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::auth::Principal;
use super::refusal::Refusal;
use super::server::Server;

pub type Reply = Result<HttpResponse, Refusal>;

const LONGEST_IDEMPOTENCY_KEY: usize = 255;

/// Matches `serde_json`'s private `RawValue` key, however it is escaped. The parser reads the
/// string under that key as JSON again with a fresh depth count, which would bypass its depth
/// limit.
static RESERVED_KEY: LazyLock<Result<Regex, regex::Error>> = LazyLock::new(|| {
    let spell = |c: char| format!(r"(?:\x{0:02x}|\\u00(?i:{0:02x}))", u32::from(c));
    let key = String::from_iter("$serde_json::private::RawValue".chars().map(spell));
    Regex::new(&format!(r#""{key}"\s*:"#))
});

#[derive(Deserialize, JsonSchema)]
pub struct CallerQuery {
    /// The caller that an operator acts for.
    pub caller: Option<String>,
}

pub struct ApiRequest {
    pub server: Arc<Server>,
    pub principal: Arc<Principal>,
    pub http: HttpRequest,
    pub payload: Option<web::Payload>,
}

impl ApiRequest {
    /// The one parameter in the route's path.
    pub fn id(&self) -> String {
        let id = self.http.match_info().iter().next().map_or("", |(_, id)| id);
        percent_decode_str(id).decode_utf8_lossy().into_owned()
    }

    /// The caller that the request acts for. `named` is its `?caller=`.
    pub fn caller(&self, named: Option<&str>) -> Result<String, Refusal> {
        self.server.authorizer.caller(&self.principal, named)
    }

    pub fn header(&self, name: &str) -> Result<Option<&str>, Refusal> {
        let value = self.http.headers().get(name).map(|value| value.to_str()).transpose();
        value.map_err(|_| Refusal::bad_request(format!("{name} must be ASCII text")))
    }

    pub fn last_event_id(&self) -> Result<Option<u64>, Refusal> {
        let id = self.header("last-event-id")?.filter(|id| !id.is_empty()).map(str::parse);
        id.transpose().map_err(|_| Refusal::bad_request("Last-Event-ID is not an event's id"))
    }

    pub fn idempotency_key(&self) -> Result<Option<String>, Refusal> {
        let key = self.header("idempotency-key")?;
        if key.is_some_and(|key| key.is_empty() || key.len() > LONGEST_IDEMPOTENCY_KEY) {
            let error =
                format!("Idempotency-Key must have 1 to {LONGEST_IDEMPOTENCY_KEY} characters");
            return Err(Refusal::bad_request(error));
        }
        Ok(key.map(String::from))
    }

    /// The standard has a header that cannot be read passed over, and not refused.
    pub fn trace_parent(&self) -> Option<TraceContext> {
        let header = |name| self.header(name).ok().flatten();
        TraceContext::parse(header("traceparent")?, header("tracestate"))
    }

    pub fn wants_events(&self) -> bool {
        let accepted = self.http.headers().get_all(header::ACCEPT);
        accepted.filter_map(|value| value.to_str().ok()).any(|v| v.contains("text/event-stream"))
    }

    pub fn query<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        let query = web::Query::from_query(self.http.query_string());
        query.map(web::Query::into_inner).map_err(Refusal::bad_request)
    }

    pub async fn bytes(&mut self) -> Result<Bytes, Refusal> {
        let Some(payload) = self.payload.take() else { return Ok(Bytes::new()) };
        let limit = self.server.settings.max_body_bytes;
        let too_large = || {
            let error = format!("the body is larger than server.max-body-bytes ({limit})");
            Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error)
        };
        let announced = self.header("content-length")?.and_then(|text| text.parse::<usize>().ok());
        if announced.is_some_and(|length| length > limit) {
            return Err(too_large());
        }
        let read = payload.to_bytes_limited(limit).await.map_err(|_| too_large())?;
        let body = read.map_err(Refusal::bad_request)?;
        if RESERVED_KEY.as_ref().is_ok_and(|key| key.is_match(&body)) {
            return Err(Refusal::bad_request("the body has a key that serde_json reserves"));
        }
        Ok(body)
    }

    /// The body as JSON. An empty one is `{}`.
    pub async fn json(&mut self) -> Result<Value, Refusal> {
        let bytes = self.bytes().await?;
        callboard::parse_json(if bytes.is_empty() { &b"{}"[..] } else { &bytes })
            .map_err(|error| Refusal::bad_request(format!("the body is not JSON: {error}")))
    }

    pub async fn body<T: DeserializeOwned>(&mut self) -> Result<T, Refusal> {
        serde_json::from_value(self.json().await?).map_err(Refusal::unfit)
    }

    /// The run in the path.
    pub async fn run(&self) -> Result<RunRecord, Refusal> {
        self.run_with_id(&self.id()).await
    }

    /// Someone else's run looks just like one that does not exist.
    pub async fn run_with_id(&self, id: &str) -> Result<RunRecord, Refusal> {
        let run = self.server.runtime.record(id).await?;
        if self.principal.may_see(&run) {
            Ok(run)
        } else {
            Err(Error::UnknownRun(id.into()).into())
        }
    }
}
