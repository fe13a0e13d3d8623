//! A request that has been authorised, and the ways to read it.

use std::sync::{Arc, LazyLock};

use actix_web::http::{StatusCode, header};
use actix_web::web::{self, Bytes};
use actix_web::{HttpRequest, HttpResponse};
use callboard::cli_support::JsonSize;
use callboard::{Error, Payload, RunRecord, TraceContext, Value};
use percent_encoding::percent_decode_str;
use regex::bytes::Regex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::auth::Principal;
use super::buffers::{Room, too_large};
use super::refusal::Refusal;
use super::server::Server;

pub type Reply = Result<HttpResponse, Refusal>;

const LONGEST_IDEMPOTENCY_KEY: usize = 255;
/// The most values in a body that is parsed at once: any but the input of a run.
const MOST_PARSED_VALUES: usize = 500_000;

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
    /// What its body takes of the server's buffers.
    pub room: Room,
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

    async fn receive(&mut self) -> Result<Bytes, Refusal> {
        let Some(payload) = self.payload.take() else { return Ok(Bytes::new()) };
        let limit = self.server.settings.max_body_bytes;
        let announced = self.header("content-length")?.and_then(|text| text.parse::<usize>().ok());
        if announced.is_some_and(|length| length > limit) {
            return Err(too_large(limit));
        }
        let body = self.room.receive(payload, limit).await?;
        if RESERVED_KEY.as_ref().is_ok_and(|key| key.is_match(&body)) {
            return Err(Refusal::bad_request("the body has a key that serde_json reserves"));
        }
        Ok(body)
    }

    /// The body, with room taken for parsing it.
    pub async fn bytes(&mut self) -> Result<Bytes, Refusal> {
        let body = self.receive().await?;
        let size = JsonSize::of_text(&body);
        if size.values() > MOST_PARSED_VALUES {
            let error =
                format!("the body has more than this route's limit of {MOST_PARSED_VALUES} values");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error));
        }
        self.room.grow_to(size.memory())?;
        Ok(body)
    }

    /// The body as a run's input, which `server.max-queued-bytes` counts from here on.
    pub async fn input(&mut self) -> Result<Payload, Refusal> {
        let body = self.receive().await?;
        self.room = self.server.buffers.room();
        parse(&body, Payload::from_json)
    }

    pub async fn body<T: DeserializeOwned>(&mut self) -> Result<T, Refusal> {
        let json: Value = parse(&self.bytes().await?, callboard::cli_support::parse_json)?;
        serde_json::from_value(json).map_err(Refusal::unfit)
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

/// An empty body is `{}`.
fn parse<'a, T>(
    body: &'a [u8],
    read: impl FnOnce(&'a [u8]) -> serde_json::Result<T>,
) -> Result<T, Refusal> {
    read(if body.is_empty() { b"{}" } else { body })
        .map_err(|error| Refusal::bad_request(format!("the body is not JSON: {error}")))
}
