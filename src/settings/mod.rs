//! Settings that hold for a whole runtime: guards, egress, memory and limits.

mod keys;
mod machine;
mod notify;
mod patterns;
mod server;
mod setters;
#[cfg(test)]
mod tests;
mod toml_text;
pub(crate) mod values;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;

pub(crate) use self::notify::{NoticeFormat, Receiver, notice_url, signing_key};
pub(crate) use self::patterns::Patterns;

pub use self::notify::{NoticeType, Notify};
pub use self::server::{KeyRole, ServerKey, ServerSettings};
use crate::message::OverLimit;
use crate::model_table::ModelTable;

const MIB: usize = 1 << 20;

/// Guards, egress rules, memory and limits for a whole runtime.
///
/// ```
/// let mut settings = callboard::Settings::default();
/// settings.set("egress.allowed-hosts", ["api.example.com"])?;
/// settings.set_text("session-memory.ttl=30m")?;
/// # Ok::<(), callboard::SettingsError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Settings {
    pub(crate) llm: LlmSettings,
    pub(crate) mcp: McpSettings,
    pub(crate) egress: EgressSettings,
    pub(crate) memory: MemorySettings,
    pub(crate) input: InputSettings,
    pub(crate) store: StoreSettings,
    pub(crate) limits: Limits,
    pub(crate) notify: Vec<Receiver>,
    server: ServerSettings,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct LlmSettings {
    pub(crate) deny_input: Option<Patterns>,
    pub(crate) deny_output: Option<Patterns>,
    pub(crate) max_input_chars: Option<usize>,
    /// Requests a minute, above zero, for `openai`, `anthropic` or `ollama`.
    pub(crate) rate_limits: HashMap<String, f64>,
    pub(crate) models: ModelTable,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct McpSettings {
    pub(crate) max_argument_bytes: usize,
    pub(crate) deny_arguments: Option<Patterns>,
    /// `None` allows every tool, and an empty list none.
    pub(crate) allowed_tools: Option<Vec<String>>,
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) max_sessions: usize,
    pub(crate) idle_time: Duration,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct EgressSettings {
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) by_workflow: HashMap<String, Vec<String>>,
    pub(crate) by_session: HashMap<String, Vec<String>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct MemorySettings {
    /// `None` leaves the choice to the store.
    pub(crate) max_sessions: Option<usize>,
    pub(crate) ttl: Option<Duration>,
    pub(crate) dir: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct InputSettings {
    pub(crate) routes: HashMap<String, Vec<Tier>>,
}

/// Who may answer a question, and for how long before it moves on to the next tier.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Tier {
    pub(crate) responders: Vec<String>,
    pub(crate) timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) struct StoreSettings {
    pub(crate) retention: Duration,
}

#[derive(Clone, Debug)]
pub(crate) struct Limits {
    pub(crate) file_bytes: usize,
    pub(crate) nodes: usize,
    pub(crate) payload_bytes: usize,
    pub(crate) payload_values: usize,
    /// `None` is half of what the process may use.
    memory_bytes: Option<usize>,
    pub(crate) run_messages: usize,
}

impl Limits {
    /// `limits.memory-bytes`.
    pub(crate) fn memory(&self) -> usize {
        self.memory_bytes.unwrap_or_else(|| machine::usable_memory() / 2)
    }

    /// Whether one run may hold `bytes` of memory.
    pub(crate) fn check_memory(&self, bytes: usize) -> Result<(), OverLimit> {
        // The default is never this low, and takes a system call to find.
        if self.memory_bytes.is_none() && bytes <= MIB {
            return Ok(());
        }
        let limit = self.memory();
        if bytes <= limit { Ok(()) } else { Err(OverLimit::Memory(limit)) }
    }
}

/// A setting that could not be applied. It never quotes the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingsError {
    /// There is no such key.
    #[error("unknown setting '{key}'{hint}")]
    UnknownKey {
        /// The key, without any `yukta.` prefix.
        key: String,
        /// A "did you mean" remark, or nothing.
        hint: String,
    },
    /// The value does not suit the key.
    #[error("{key} {problem}")]
    BadValue {
        /// The key, without any `yukta.` prefix.
        key: String,
        /// What the value should be.
        problem: String,
    },
    /// The text given to [`Settings::set_text`] has no `=`.
    #[error("a setting must be written KEY=VALUE")]
    NotAnAssignment,
    /// A settings file cannot be read, or holds a mistake.
    #[error("{file}{}: {message}", line.map(|line| format!(":{line}")).unwrap_or_default())]
    File {
        /// The file's path.
        file: String,
        /// The line at fault, counted from 1.
        line: Option<usize>,
        /// What is wrong.
        message: String,
    },
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            llm: LlmSettings::default(),
            mcp: McpSettings {
                max_argument_bytes: 65_536,
                max_sessions: 256,
                idle_time: Duration::from_mins(30),
                ..McpSettings::default()
            },
            egress: EgressSettings::default(),
            memory: MemorySettings::default(),
            input: InputSettings::default(),
            store: StoreSettings { retention: Duration::from_hours(30 * 24) },
            notify: Vec::new(),
            server: ServerSettings::default(),
            limits: Limits {
                file_bytes: 8 * MIB,
                nodes: 2_000,
                payload_bytes: 64 * MIB,
                payload_values: 5_000_000,
                memory_bytes: None,
                run_messages: 1_000_000,
            },
        }
    }
}

impl Settings {
    /// Sets one key, such as `llm.rate-limit.openai`. A `yukta.` prefix is accepted.
    ///
    /// A number may be given as text, and a list of one as its item. A duration is a number of
    /// seconds, or text such as `30m` or `PT1H`.
    ///
    /// # Errors
    ///
    /// [`SettingsError::UnknownKey`] if there is no such key, and [`SettingsError::BadValue`] if
    /// the value does not suit it.
    pub fn set(&mut self, key: &str, value: impl Into<Value>) -> Result<(), SettingsError> {
        keys::apply(self, key.strip_prefix("yukta.").unwrap_or(key), &value.into())
    }

    /// Applies `KEY=VALUE`, where the value is TOML, or else plain text.
    ///
    /// # Errors
    ///
    /// [`SettingsError::NotAnAssignment`] if there is no `=`, and [`SettingsError::BadValue`] if
    /// the value starts with a quote but is not valid TOML. Otherwise it fails as [`Settings::set`]
    /// does.
    pub fn set_text(&mut self, assignment: &str) -> Result<(), SettingsError> {
        let (key, value) = assignment.split_once('=').ok_or(SettingsError::NotAnAssignment)?;
        let value =
            toml_text::value_or_text(value.trim()).ok_or_else(|| SettingsError::BadValue {
                key: key.trim().into(),
                problem: format!("has quotes, but is not valid TOML; {}", values::SINGLE_QUOTES),
            })?;
        self.set(key.trim(), value)
    }

    /// The defaults, changed by a TOML file whose keys are nested or dotted.
    ///
    /// # Errors
    ///
    /// [`SettingsError::File`] if the file cannot be read, is larger than 8 MiB, is not UTF-8 or
    /// valid TOML, or has a key or value that [`Settings::set`] refuses. Only the first mistake is
    /// reported.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, SettingsError> {
        toml_text::read(path.as_ref())
    }

    /// `session-memory.dir`, if it is set.
    pub fn state_folder(&self) -> Option<&Path> {
        self.memory.dir.as_deref()
    }

    /// `store.retention`.
    pub fn retention(&self) -> Duration {
        self.store.retention
    }

    /// `limits.memory-bytes`, or else half of the memory that the process may use now.
    pub fn memory_limit(&self) -> usize {
        self.limits.memory()
    }

    /// `limits.payload-bytes`.
    pub fn payload_limit(&self) -> usize {
        self.limits.payload_bytes
    }
}
