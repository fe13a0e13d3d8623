//! The option `headers`: a map, or one placeholder or secret that gives a map.

use serde_json::{Map, Value};

use super::access::{Sensitive, USE_A_REFERENCE};
use crate::actors::host::{Context, Options, parse};
use crate::expr::Part;
use crate::failure::Failure;
use crate::secret::{Secret, may_hold_a_key, names_a_credential};

const KEY: &str = "headers";
const NOT_A_MAP: &str = "headers must be a map of texts, or one placeholder that gives one";
/// With these, data could send the node's key to another site, or join another caller's session.
const NOT_FROM_DATA: [&str; 2] = ["host", "mcp-session-id"];

pub(super) enum Headers {
    Entries(Vec<(String, Sensitive)>),
    Whole { source: Sensitive, written: String },
}

impl Headers {
    pub(super) fn read(options: &mut Options<'_>) -> Self {
        let Some(value @ Value::String(written)) = options.raw(KEY) else {
            return Self::Entries(Sensitive::read_map(options, KEY, "header"));
        };
        let Some(source) = Sensitive::read(options, KEY, value) else {
            return Self::Entries(Vec::new());
        };
        options.accept(KEY, check_whole(&source));
        Self::Whole { source, written: written.clone() }
    }

    pub(super) fn is_constant(&self) -> bool {
        match self {
            Self::Entries(entries) => entries.iter().all(|(_, value)| value.is_constant()),
            Self::Whole { source, .. } => source.is_constant(),
        }
    }

    /// Gives the names and values for this message, and adds the secrets in them to `used`.
    pub(super) fn resolve(
        &self,
        cx: &Context,
        used: &mut Vec<Secret>,
    ) -> Result<Vec<(String, String)>, Failure> {
        match self {
            Self::Entries(entries) => entries
                .iter()
                .map(|(name, value)| Ok((name.clone(), value.resolve_entry(name, cx, used)?)))
                .collect(),
            Self::Whole { source, written } => resolve_whole(source, written, cx, used),
        }
    }
}

fn check_whole(source: &Sensitive) -> Result<(), String> {
    let Sensitive::Template(template) = source else { return Ok(()) };
    // JSON text around a placeholder would let data add headers by closing a quote.
    let [Part::Lookup(only)] = template.parts() else { return Err(NOT_A_MAP.into()) };
    let fallback = only.fallback().map(parse_map).transpose()?.unwrap_or_default();
    match fallback.iter().find(|(name, _)| names_a_credential(name)) {
        Some((name, _)) => {
            Err(format!("header '{name}' cannot hold a literal key: {USE_A_REFERENCE}"))
        }
        None => Ok(()),
    }
}

fn resolve_whole(
    source: &Sensitive,
    written: &str,
    cx: &Context,
    used: &mut Vec<Secret>,
) -> Result<Vec<(String, String)>, Failure> {
    let text = source.resolve_with_plain_env(cx, used)?;
    let headers = parse_map(&text).map_err(Failure::invalid)?;
    for (name, value) in &headers {
        let key = || Secret::from(value.trim());
        if !source.reads_message() {
            if source.names_a_secret() || may_hold_a_key(name, value) {
                used.push(cx.secrets().remember(&format!("{written} {name}"), key()));
            }
        } else if NOT_FROM_DATA.iter().any(|refused| name.eq_ignore_ascii_case(refused)) {
            let why = format_args!("headers from message data cannot set '{name}'");
            return Err(Failure::invalid(why));
        } else if names_a_credential(name) {
            // The runtime does not remember it, since every message may bring another.
            used.push(key());
        }
    }
    Ok(headers)
}

/// The error quotes nothing, since the text may hold keys.
fn parse_map(json: &str) -> Result<Vec<(String, String)>, String> {
    if json.trim().is_empty() {
        return Ok(Vec::new());
    }
    let map: Map<String, Value> = serde_json::from_str(json).map_err(|_| NOT_A_MAP)?;
    let entry = |(name, value)| Ok((name, parse::text(KEY, &value).map_err(|_| NOT_A_MAP)?));
    map.into_iter().map(entry).collect()
}
