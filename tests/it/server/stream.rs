//! Reading server-sent events.

use callboard::Value;
use jsonschema::Validator;
use reqwest::Response;

use crate::support::in_time;

pub struct Events {
    response: Response,
    schema: Validator,
    unread: Vec<u8>,
    pub last_id: String,
}

impl Events {
    pub fn new(response: Response, schema: Validator) -> Self {
        assert_eq!(response.status(), 200);
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        Self { response, schema, unread: Vec::new(), last_id: String::new() }
    }

    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let line = self.line().await?;
            if let Some(id) = line.strip_prefix("id: ") {
                self.last_id = id.trim().into();
            } else if let Some(data) = line.strip_prefix("data: ") {
                let event = serde_json::from_str(data).unwrap();
                self.schema.validate(&event).unwrap_or_else(|fault| panic!("{fault}"));
                return Some(event);
            }
        }
    }

    /// The events up to and including the first of this type.
    pub async fn until(&mut self, kind: &str) -> Vec<Value> {
        let mut events = Vec::new();
        while events.last().is_none_or(|event: &Value| event["type"] != kind) {
            events.push(self.next().await.unwrap_or_else(|| panic!("no {kind} in {events:?}")));
        }
        events
    }

    pub async fn rest(&mut self) -> Vec<Value> {
        let events = self.until("runEnd").await;
        assert_eq!(self.next().await, None);
        events
    }

    async fn line(&mut self) -> Option<String> {
        let mut searched = 0;
        loop {
            if let Some(end) = memchr::memchr(b'\n', &self.unread[searched..]) {
                let rest = self.unread.split_off(searched + end + 1);
                return Some(String::from_utf8(std::mem::replace(&mut self.unread, rest)).unwrap());
            }
            searched = self.unread.len();
            self.unread.extend_from_slice(&in_time(self.response.chunk()).await.unwrap()?);
        }
    }
}

pub fn text_in(events: &[Value]) -> String {
    let texts = events.iter().filter(|event| event["type"] == "text");
    texts.map(|event| event["text"].as_str().unwrap()).collect()
}

/// With a row of texts as one, since how text is cut depends on timing.
pub fn types_of(events: &[Value]) -> String {
    let mut types = Vec::from_iter(events.iter().map(|event| event["type"].as_str().unwrap()));
    types.dedup_by(|a, b| a == b && *a == "text");
    types.join(" ")
}
