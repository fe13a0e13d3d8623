//! A typed method for each setting that a runtime reads. Each goes through the checks of its key.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::patterns::Patterns;
use super::{Settings, SettingsError};

/// `method(argument: Type) => key = value;`. The value may read the settings as `$settings`.
macro_rules! setters {
    ($settings:ident; $($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*) => $key:expr, $value:expr;)*) => {
        $(
            $(#[$doc])*
            pub fn $name(&mut self, $($argument: $type),*) -> Result<&mut Self, SettingsError> {
                let $settings = self;
                let value = json!($value);
                $settings.set(&$key.to_string(), value)?;
                Ok($settings)
            }
        )*
    };
}

/// Each of these fails as [`Settings::set`] does, with [`SettingsError::BadValue`].
impl Settings {
    setters! {
        settings;
        /// Adds to `llm.deny-input-patterns`.
        deny_input(pattern: &str) => "llm.deny-input-patterns", and_pattern(&settings.llm.deny_input, pattern);
        /// Adds to `llm.deny-output-patterns`.
        deny_output(pattern: &str) => "llm.deny-output-patterns", and_pattern(&settings.llm.deny_output, pattern);
        /// Adds to `mcp-client.deny-argument-patterns`.
        deny_arguments(pattern: &str) => "mcp-client.deny-argument-patterns", and_pattern(&settings.mcp.deny_arguments, pattern);
        /// Adds to `mcp-client.allowed-tools`.
        allow_tool(tool: &str) => "mcp-client.allowed-tools", and(settings.mcp.allowed_tools.as_deref(), tool);
        /// Adds to `mcp-client.allowed-hosts`.
        allow_mcp_host(host: &str) => "mcp-client.allowed-hosts", and(Some(&settings.mcp.allowed_hosts), host);
        /// Adds to `egress.allowed-hosts`.
        allow_host(host: &str) => "egress.allowed-hosts", and(Some(&settings.egress.allowed_hosts), host);
        /// Adds to `egress.by-workflow.<workflow>`.
        allow_host_for(workflow: &str, host: &str) => format_args!("egress.by-workflow.{workflow}"), and(settings.egress.by_workflow.get(workflow).map(Vec::as_slice), host);
        /// `llm.max-input-chars`.
        set_max_input_chars(chars: usize) => "llm.max-input-chars", chars;
        /// `llm.model-table`.
        set_model_table(file: &Path) => "llm.model-table", file.to_string_lossy();
        /// `llm.rate-limit.<provider>`, where `provider` is a [`Provider`](crate::Provider).
        set_rate_limit(provider: impl std::fmt::Display, requests_a_minute: f64) => format_args!("llm.rate-limit.{provider}"), requests_a_minute;
        /// `mcp-client.max-argument-bytes`.
        set_max_argument_bytes(bytes: usize) => "mcp-client.max-argument-bytes", bytes;
        /// `mcp-client.max-sessions`.
        set_max_mcp_sessions(sessions: usize) => "mcp-client.max-sessions", sessions;
        /// `mcp-client.idle-time`.
        set_mcp_idle_time(time: Duration) => "mcp-client.idle-time", time.as_secs_f64();
        /// `session-memory.max-sessions`.
        set_max_conversations(conversations: usize) => "session-memory.max-sessions", conversations;
        /// `session-memory.ttl`.
        set_conversation_ttl(time: Duration) => "session-memory.ttl", time.as_secs_f64();
        /// `store.retention`.
        set_retention(time: Duration) => "store.retention", time.as_secs_f64();
        /// `server.public-url`, which the links in notices start with.
        set_public_url(url: &str) => "server.public-url", url;
        /// `limits.file-bytes`.
        set_file_limit(bytes: usize) => "limits.file-bytes", bytes;
        /// `limits.nodes`.
        set_node_limit(nodes: usize) => "limits.nodes", nodes;
        /// `limits.payload-bytes`.
        set_payload_limit(bytes: usize) => "limits.payload-bytes", bytes;
        /// `limits.payload-values`.
        set_payload_value_limit(values: usize) => "limits.payload-values", values;
        /// `limits.memory-bytes`.
        set_memory_limit(bytes: usize) => "limits.memory-bytes", bytes;
        /// `limits.run-messages`.
        set_message_limit(messages: usize) => "limits.run-messages", messages;
    }
}

fn and(earlier: Option<&[String]>, item: &str) -> Value {
    earlier.into_iter().flatten().map(String::as_str).chain([item]).collect()
}

fn and_pattern(earlier: &Option<Patterns>, pattern: &str) -> Value {
    and(earlier.as_ref().map(Patterns::written), pattern)
}
