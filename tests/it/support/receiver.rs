//! A server that takes notices.
// Builds with fewer features leave out the tests that use it.
#![cfg_attr(not(all(unix, feature = "server")), allow(dead_code))]

use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use callboard::Value;
use parking_lot::Mutex;

use super::{eventually, serve};

#[derive(Clone)]
pub struct Posted {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Clone)]
pub struct Receiver {
    pub url: String,
    posted: Arc<Mutex<Vec<Posted>>>,
}

impl Receiver {
    /// In place of a status: it never answers.
    pub const SILENCE: u16 = 0;

    /// Answers with `statuses` in turn, and then with 204.
    pub async fn answering(statuses: &[u16]) -> Self {
        let posted = Arc::<Mutex<Vec<Posted>>>::default();
        let (log, statuses) = (posted.clone(), statuses.to_vec());
        let answer = async move |uri: Uri, headers: HeaderMap, body: String| {
            let status = {
                let mut log = log.lock();
                let body = serde_json::from_str(&body).unwrap();
                log.push(Posted { path: uri.path().into(), headers, body });
                statuses.get(log.len() - 1).copied().unwrap_or(204)
            };
            match StatusCode::from_u16(status) {
                Ok(status) => (status, [("location", "/moved")]),
                Err(_) => std::future::pending().await,
            }
        };
        Self { url: serve(axum::Router::new().fallback(answer)).await + "/hook", posted }
    }

    pub fn posted(&self) -> Vec<Posted> {
        self.posted.lock().clone()
    }

    pub async fn until(&self, count: usize) -> Vec<Posted> {
        eventually(async || self.posted.lock().len() >= count).await;
        self.posted()
    }

    pub fn types(&self) -> Vec<Value> {
        self.posted().iter().map(|posted| posted.body["type"].clone()).collect()
    }
}
