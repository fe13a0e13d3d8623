//! The `server.*` settings, which `callboard serve` reads.

use std::fmt;
use std::time::Duration;

use serde_json::Value;
use url::Url;

use super::Settings;
use super::values::{Problem, names, text};
use crate::host::HostPattern;
use crate::risk::Risk;
use crate::secret::Secret;
use crate::suggest::did_you_mean;

const KEY_FIELDS: [&str; 4] = ["name", "role", "key", "maxRisk"];

/// The `server.*` settings, from [`Settings::server`].
#[derive(Clone, Debug)]
pub struct ServerSettings {
    /// `server.keys`.
    pub keys: Vec<ServerKey>,
    /// `server.max-queued-runs`: how many accepted runs may be at work or queued at once.
    pub max_queued_runs: usize,
    /// `server.max-queued-bytes`: how large the inputs of those runs may be in all.
    pub max_queued_bytes: usize,
    /// `server.max-buffered-bytes`: how much of large bodies may be on its way in or out at once.
    pub max_buffered_bytes: usize,
    /// `server.max-body-bytes`.
    pub max_body_bytes: usize,
    /// `server.drain-time`: how long runs may go on after the server is told to stop.
    pub drain_time: Duration,
    pub(super) allowed_hosts: Vec<HostPattern>,
    /// Where people reach the page. It ends in a slash.
    pub(crate) public_url: Option<Url>,
}

/// One entry of `server.keys`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerKey {
    /// Whose key it is.
    pub name: String,
    /// What it may do.
    pub role: KeyRole,
    /// The bearer token, or a reference to it for `Runtime::reveal`.
    pub key: Secret,
    /// The riskiest question that it may answer.
    pub max_risk: Risk,
}

/// What a [`ServerKey`] may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum KeyRole {
    /// Start runs, and read and cancel its own.
    Caller,
    /// Also read and cancel all runs, answer questions and send control messages.
    Operator,
}

impl fmt::Display for KeyRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Caller { "caller" } else { "operator" })
    }
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            keys: Vec::new(),
            max_queued_runs: 10_000,
            max_queued_bytes: 256 << 20,
            max_buffered_bytes: 128 << 20,
            max_body_bytes: 8 << 20,
            drain_time: Duration::from_secs(25),
            allowed_hosts: Vec::new(),
            public_url: None,
        }
    }
}

impl ServerSettings {
    /// Whether the host of `url` is in `server.allowed-hosts`.
    pub fn allows_host(&self, url: &Url) -> bool {
        self.allowed_hosts.iter().any(|pattern| pattern.matches(url))
    }
}

impl Settings {
    /// The `server.*` settings.
    pub fn server(&self) -> &ServerSettings {
        &self.server
    }
}

pub(super) fn hosts(value: &Value) -> Result<Vec<HostPattern>, Problem> {
    let patterns = names(value)?.into_iter().map(|host| HostPattern::parse(&host));
    Ok(patterns.collect::<Option<_>>().ok_or("must list hosts, each NAME, NAME:PORT or *.NAME")?)
}

pub(super) fn public_url(value: &Value) -> Result<Url, Problem> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && !url.authority().contains('@')
            && url.query().or(url.fragment()).is_none()
    };
    // The page's own addresses are relative, and behind a proxy they need the slash.
    let url = Url::parse(&format!("{}/", text(value)?.trim_end_matches('/'))).ok().filter(is_plain);
    Ok(url.ok_or("must be an http:// or https:// URL with no login, query or fragment")?)
}

pub(super) fn keys(value: &Value) -> Result<Vec<ServerKey>, Problem> {
    let items = value.as_array().ok_or("must be a list of keys, each {name, role, key}")?;
    let read = |(item, number)| key(item).map_err(|problem| problem.of(&format!("item {number}:")));
    items.iter().zip(1..).map(read).collect()
}

fn key(value: &Value) -> Result<ServerKey, Problem> {
    let fields = value.as_object().ok_or("must be a map of name, role and key")?;
    if let Some(field) = fields.keys().find(|field| !KEY_FIELDS.contains(&field.as_str())) {
        return Err(Problem(format!("unknown key '{field}'{}", did_you_mean(field, KEY_FIELDS))));
    }
    let field = |name: &str| text(&value[name]).map_err(|problem| problem.of(name));
    let role = match field("role")?.to_lowercase().as_str() {
        "caller" => KeyRole::Caller,
        "operator" => KeyRole::Operator,
        _ => return Err("role must be caller or operator".into()),
    };
    let max_risk = match fields.contains_key("maxRisk") {
        true => serde_json::from_value(field("maxRisk")?.to_uppercase().into())
            .map_err(|_| "maxRisk must be LOW, MEDIUM or HIGH")?,
        false => Risk::High,
    };
    Ok(ServerKey { name: field("name")?, role, key: field("key")?.into(), max_risk })
}
