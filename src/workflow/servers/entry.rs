//! One server's entry, translated.

use serde_json::{Map, Value};

use super::Source;

const INCLUDE_TOOLS: &str = "includeTools";
const EXCLUDE_TOOLS: &str = "excludeTools";
/// Some programs count a timeout in milliseconds and others in seconds. From here on it is the former.
const SHORTEST_IN_MILLISECONDS: f64 = 1000.0;

#[derive(Default)]
pub(crate) struct Entry {
    pub options: Map<String, Value>,
    /// Each with the key that it is about.
    pub faults: Vec<(String, String)>,
    /// What is left without effect, on the safe side.
    pub warnings: Vec<String>,
}

/// What `disabled` or `enabled` says, if the entry has either.
pub(crate) fn is_disabled(entry: &Value) -> Option<bool> {
    entry["disabled"].as_bool().or(entry["enabled"].as_bool().map(|enabled| !enabled))
}

pub(super) fn is_set(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => false,
        Value::Array(items) => !items.is_empty(),
        Value::Object(entries) => !entries.is_empty(),
        _ => true,
    }
}

impl Entry {
    pub(crate) fn translate(written: &Map<String, Value>, source: Source<'_>) -> Self {
        let mut entry = Self::default();
        for (key, value) in written {
            if let Err(fault) = entry.add(key, value, source) {
                entry.faults.push((key.clone(), fault));
            }
        }
        for key in ["type", "transport", "transportType"] {
            if let Some(Err(fault)) = written.get(key).map(|kind| entry.check_transport(kind)) {
                entry.faults.push((key.into(), format!("{key} {fault}")));
            }
        }
        if let Source::File { workspace, .. } = source
            && entry.options.contains_key("command")
        {
            let written = entry.options.get("cwd").and_then(Value::as_str).unwrap_or_default();
            entry.options.insert("cwd".into(), super::variables::within(workspace, written).into());
        }
        entry
    }

    /// Puts `more` on top. Maps gain its entries, and no exclusion is lost.
    pub(crate) fn extend(&mut self, more: Map<String, Value>) {
        for (key, value) in more {
            match (self.options.get_mut(&key), value) {
                (Some(Value::Object(map)), Value::Object(more)) => map.extend(more),
                (Some(Value::Array(tools)), Value::Array(more)) if key == EXCLUDE_TOOLS => {
                    tools.extend(more);
                }
                (_, value) => _ = self.options.insert(key, value),
            }
        }
    }

    fn add(&mut self, key: &str, value: &Value, source: Source<'_>) -> Result<(), String> {
        let is_in_a_file = matches!(source, Source::File { .. });
        let (option, value) = match key {
            "type" | "transport" | "transportType" => return Ok(()),
            "disabled" | "enabled" if value.is_boolean() => return Ok(()),
            "disabled" | "enabled" => return Err(format!("{key} must be true or false")),
            // These are for an editor's own display and development mode.
            "alwaysLoad" | "description" | "dev" | "gallery" | "icon" | "name" | "version" => {
                return Ok(());
            }
            "alwaysAllow" | "autoApprove" | "trust" => {
                let why =
                    || format!("{key} is not obeyed; requireApproval says what needs a person");
                self.warnings.extend(is_set(value).then(why));
                return Ok(());
            }
            "oauth" => {
                self.warnings.extend(is_set(value).then(|| "oauth is not read".into()));
                return Ok(());
            }
            "envFile" | "sandbox" | "sandboxEnabled" if !is_set(value) => return Ok(()),
            "envFile" => return Err("envFile is not supported; name its variables in env".into()),
            "sandbox" | "sandboxEnabled" => {
                return Err(format!(
                    "{key} is not supported: the server would run without a sandbox"
                ));
            }
            "url" if self.options.contains_key("url") => return Ok(()),
            "url" | "httpUrl" | "serverUrl" => ("url", source.translate(key, value)?),
            "command" | "args" | "env" | "cwd" | "headers" => (key, source.translate(key, value)?),
            "tools" | INCLUDE_TOOLS if self.options.contains_key(INCLUDE_TOOLS) => {
                return Err(format!("give tools or {INCLUDE_TOOLS}, not both"));
            }
            "tools" | INCLUDE_TOOLS => (INCLUDE_TOOLS, tool_names(key, value)?),
            "disabledTools" | EXCLUDE_TOOLS => (EXCLUDE_TOOLS, tool_names(key, value)?),
            "timeout" if is_in_a_file => match value.as_f64() {
                Some(time) if time >= SHORTEST_IN_MILLISECONDS => (key, (time / 1e3).into()),
                _ => (key, value.clone()),
            },
            // One of our own options, such as `readOnly`, may mean the opposite to another program.
            _ if is_in_a_file => return Err(format!("unknown key '{}'", key.escape_debug())),
            _ => (key, value.clone()),
        };
        self.extend(Map::from_iter([(option.to_owned(), value)]));
        Ok(())
    }

    fn check_transport(&self, kind: &Value) -> Result<(), String> {
        let kind = kind.as_str().unwrap_or_default().replace(['-', '_'], "").to_lowercase();
        let (needed, other) = match kind.as_str() {
            "stdio" | "local" => ("command", "url"),
            "http" | "streamablehttp" | "remote" => ("url", "command"),
            "sse" => {
                return Err("sse, the transport of 2024-11-05, is not supported; \
                            most such servers also have a url for http"
                    .into());
            }
            _ => return Err("must be stdio or http".into()),
        };
        match self.options.contains_key(other) {
            true => Err(format!("{kind} goes with {needed}, not with {other}")),
            false => Ok(()),
        }
    }
}

fn tool_names(key: &str, value: &Value) -> Result<Value, String> {
    match value.as_array() {
        Some(names) if names.iter().all(Value::is_string) => Ok(value.clone()),
        _ => Err(format!("{key} must be a list of tool names")),
    }
}
