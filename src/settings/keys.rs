//! The table of setting keys.

use serde_json::Value;

use super::values::{Problem, count, duration, names, number, patterns, positive, text};
use super::{Settings, SettingsError, Tier, notify, server};
use crate::model_table::ModelTable;
use crate::suggest::did_you_mean;

/// Stores a value. For a key that ends in a dot, the `&str` is the name that the user put after it.
type Setter = fn(&mut Settings, &str, &Value) -> Result<(), Problem>;

/// One row a key. A key that ends in a dot takes any name after it.
#[rustfmt::skip]
const KEYS: &[(&str, Setter)] = &[
    ("llm.deny-input-patterns", |s, _, v| patterns(v).map(|set| s.llm.deny_input = set)),
    ("llm.deny-output-patterns", |s, _, v| patterns(v).map(|set| s.llm.deny_output = set)),
    ("llm.max-input-chars", |s, _, v| count(v).map(|n| s.llm.max_input_chars = (n > 0).then_some(n))),
    ("llm.model-table", |s, _, v| model_table(v).map(|table| s.llm.models = table)),
    ("llm.rate-limit.", set_rate_limit),
    ("mcp-client.max-argument-bytes", |s, _, v| positive(v).map(|n| s.mcp.max_argument_bytes = n)),
    ("mcp-client.deny-argument-patterns", |s, _, v| patterns(v).map(|set| s.mcp.deny_arguments = set)),
    ("mcp-client.allowed-tools", |s, _, v| names(v).map(|tools| s.mcp.allowed_tools = Some(tools))),
    ("mcp-client.max-sessions", |s, _, v| positive(v).map(|n| s.mcp.max_sessions = n)),
    ("mcp-client.idle-time", |s, _, v| duration(v).map(|time| s.mcp.idle_time = time)),
    ("mcp-client.allowed-hosts", |s, _, v| names(v).map(|hosts| s.mcp.allowed_hosts = hosts)),
    ("egress.allowed-hosts", |s, _, v| names(v).map(|hosts| s.egress.allowed_hosts = hosts)),
    ("egress.by-workflow.", |s, id, v| names(v).map(|hosts| _ = s.egress.by_workflow.insert(id.into(), hosts))),
    ("egress.by-session.", |s, id, v| names(v).map(|hosts| _ = s.egress.by_session.insert(id.into(), hosts))),
    ("session-memory.max-sessions", |s, _, v| positive(v).map(|n| s.memory.max_sessions = Some(n))),
    ("session-memory.ttl", |s, _, v| duration(v).map(|ttl| s.memory.ttl = Some(ttl))),
    ("session-memory.dir", |s, _, v| text(v).map(|dir| s.memory.dir = Some(dir.into()))),
    ("input.routes.", |s, name, v| tiers(v).map(|tiers| _ = s.input.routes.insert(name.into(), tiers))),
    ("store.retention", |s, _, v| duration(v).map(|time| s.store.retention = time)),
    ("notify", |s, _, v| notify::receivers(v).map(|receivers| s.notify = receivers)),
    ("server.public-url", |s, _, v| server::public_url(v).map(|url| s.server.public_url = Some(url))),
    ("server.keys", |s, _, v| server::keys(v).map(|keys| s.server.keys = keys)),
    ("server.allowed-hosts", |s, _, v| server::hosts(v).map(|hosts| s.server.allowed_hosts = hosts)),
    ("server.max-queued-runs", |s, _, v| positive(v).map(|n| s.server.max_queued_runs = n)),
    ("server.max-queued-bytes", |s, _, v| positive(v).map(|n| s.server.max_queued_bytes = n)),
    ("server.max-buffered-bytes", |s, _, v| positive(v).map(|n| s.server.max_buffered_bytes = n)),
    ("server.max-body-bytes", |s, _, v| positive(v).map(|n| s.server.max_body_bytes = n)),
    ("server.drain-time", |s, _, v| duration(v).map(|time| s.server.drain_time = time)),
    ("limits.file-bytes", |s, _, v| positive(v).map(|n| s.limits.file_bytes = n)),
    ("limits.nodes", |s, _, v| positive(v).map(|n| s.limits.nodes = n)),
    ("limits.payload-bytes", |s, _, v| positive(v).map(|n| s.limits.payload_bytes = n)),
    ("limits.payload-values", |s, _, v| positive(v).map(|n| s.limits.payload_values = n)),
    ("limits.memory-bytes", |s, _, v| positive(v).map(|n| s.limits.memory_bytes = Some(n))),
    ("limits.run-messages", |s, _, v| positive(v).map(|n| s.limits.run_messages = n)),
];

const MAX_TABLE_BYTES: usize = 64 << 20;
const TIER_KEYS: [&str; 3] = ["responders", "timeout", "name"];

pub(super) fn apply(
    settings: &mut Settings,
    key: &str,
    value: &Value,
) -> Result<(), SettingsError> {
    if let Some((name, set)) = find(key) {
        return set(settings, name, value).map_err(|problem| SettingsError::BadValue {
            key: key.to_owned(),
            problem: problem.0,
        });
    }
    let group = format!("{key}.");
    match value {
        Value::Object(entries) if KEYS.iter().any(|(known, _)| known.starts_with(&group)) => {
            entries
                .iter()
                .try_for_each(|(name, value)| apply(settings, &format!("{group}{name}"), value))
        }
        _ => Err(SettingsError::UnknownKey { key: key.to_owned(), hint: suggest(key) }),
    }
}

/// Whether `key` is a whole setting, so that a table under it is its value.
pub(super) fn is_whole(key: &str) -> bool {
    KEYS.iter().any(|(known, _)| *known == key.strip_prefix("yukta.").unwrap_or(key))
}

fn find(key: &str) -> Option<(&str, Setter)> {
    KEYS.iter().find_map(|&(known, set)| {
        let name = key.strip_prefix(known)?;
        (known.ends_with('.') != name.is_empty()).then_some((name, set))
    })
}

fn suggest(key: &str) -> String {
    let name = key.splitn(3, '.').nth(2).filter(|name| !name.is_empty()).unwrap_or("<name>");
    let spell = |known: &str| format!("{known}{}", if known.ends_with('.') { name } else { "" });
    let known: Vec<_> = KEYS.iter().map(|(known, _)| spell(known)).collect();
    did_you_mean(key, known.iter().map(String::as_str))
}

fn set_rate_limit(settings: &mut Settings, provider: &str, value: &Value) -> Result<(), Problem> {
    let provider = match provider.to_ascii_lowercase().replace('_', "-").as_str() {
        "openai" | "openai-compatible" => "openai",
        "anthropic" => "anthropic",
        "ollama" => "ollama",
        _ => return Err("must end in openai, openai-compatible, anthropic or ollama".into()),
    };
    match number(value).ok_or("must be a number of requests a minute")? {
        rate if rate > 0.0 => settings.llm.rate_limits.insert(provider.to_owned(), rate),
        _ => settings.llm.rate_limits.remove(provider),
    };
    Ok(())
}

/// Reads the whole file at once, so that a mistake in it is found before any run.
fn model_table(path: &Value) -> Result<ModelTable, Problem> {
    let json = crate::text::read(text(path)?.as_ref(), MAX_TABLE_BYTES)
        .map_err(|error| Problem(format!("names a file that is of no use: {error}")))?;
    ModelTable::from_json(&json).map_err(|error| {
        let (line, column) = (error.line(), error.column());
        Problem(format!(
            "names no table in the format of genai-prices: see line {line}, column {column}"
        ))
    })
}

fn tiers(value: &Value) -> Result<Vec<Tier>, Problem> {
    let items = value.as_array().filter(|items| !items.is_empty());
    let items = items.ok_or("must be a list of tiers, each {responders, timeout}")?;
    let read = |(item, number)| {
        tier(item, number == items.len()).map_err(|problem| problem.of(&format!("tier {number}:")))
    };
    items.iter().zip(1..).map(read).collect()
}

fn tier(value: &Value, is_last: bool) -> Result<Tier, Problem> {
    let fields = value.as_object().ok_or("must be a map of responders and timeout")?;
    if let Some(key) = fields.keys().find(|key| !TIER_KEYS.contains(&key.as_str())) {
        return Err(Problem(format!("unknown key '{key}'{}", did_you_mean(key, TIER_KEYS))));
    }
    let responders = fields.get("responders").map(names).transpose();
    let responders = responders.map_err(|problem| problem.of("responders"))?.unwrap_or_default();
    let timeout = fields.get("timeout").map(duration).transpose();
    let timeout = timeout.map_err(|problem| problem.of("timeout"))?;
    if responders.is_empty() {
        return Err("needs at least one responder".into());
    }
    if timeout.is_none() && !is_last {
        return Err("needs a timeout, or the next tier is never reached".into());
    }
    Ok(Tier { responders, timeout })
}
