//! Scripts: canned replies, tool results and answers that stand in for the outside world.

mod builder;
mod entries;
mod matching;
mod playback;
mod position;
pub(crate) mod write;

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

pub use self::builder::ScriptBuilder;
pub(crate) use self::entries::REAL;
use self::entries::{Entries, REAL_MODELS};
pub(crate) use self::matching::includes;
pub(crate) use self::playback::{Playback, Scripts};
pub(crate) use self::position::Position;
use super::error::LoadError;
use crate::settings::Settings;
use crate::workflow::{Document, Fault, read_text};

/// Stands in for models, and optionally for tools and people, so that a workflow can be tried
/// with no key, network or cost. A [`Test`](crate::Test) adds what must come of it.
///
/// Each run plays it from the top, except that runs whose input has the same `sessionId` go on
/// where the last one stopped. A run that needs an entry that is not there fails.
#[derive(Clone, Debug)]
pub struct Script(Arc<Entries>);

impl Script {
    /// Puts a script together in Rust.
    pub fn builder() -> ScriptBuilder {
        ScriptBuilder::default()
    }

    /// Reads `{replies: {<nodeId>: [...]}, tools?, answers?, ...}` from a JSON or YAML file.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or has mistakes. The error lists them all, with their lines.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, LoadError> {
        Self::load(path.as_ref(), &Settings::default())
    }

    pub(crate) fn load(path: &Path, settings: &Settings) -> Result<Self, LoadError> {
        Self::checked(&Document::parse(&path.display().to_string(), &read_text(path, settings)?)?)
    }

    /// As [`Script::from_file`], from a value.
    ///
    /// # Errors
    ///
    /// If the script has mistakes.
    pub fn from_json(script: Value) -> Result<Self, LoadError> {
        Self::checked(&Document::from_value("script", script))
    }

    /// The same tools and answers, but real models reply. In a file, that is `replies: real`.
    pub fn without_replies(self) -> Self {
        self.changed("replies", REAL.into(), |entries| entries.replies = None)
    }

    /// The same, but the node with this id calls its own model. In a file, that is `realModels: [id]`.
    pub fn with_real_model(self, node: &str) -> Self {
        let nodes = [&self.0.real_models[..], &[node.into()]].concat();
        self.changed(REAL_MODELS, json!(nodes), |entries| entries.real_models = nodes)
    }

    /// The same replies and tools, but real people answer.
    pub fn without_answers(self) -> Self {
        self.changed("answers", Value::Null, |entries| entries.answers = None)
    }

    /// Whether it stands in for models.
    pub fn has_replies(&self) -> bool {
        self.0.replies.is_some()
    }

    /// Whether it stands in for people.
    pub fn has_answers(&self) -> bool {
        self.0.answers.is_some()
    }

    /// Whether it stands in for tools.
    pub fn has_tools(&self) -> bool {
        self.0.tools.is_some()
    }

    /// The nodes that call their own models although it has replies.
    pub fn real_models(&self) -> &[String] {
        &self.0.real_models
    }

    /// The same, but it leaves no tool to its real server unless it says `tools: real`.
    pub(crate) fn without_implied_real_tools(self) -> Self {
        if self.has_tools() || self.0.source["tools"] == REAL {
            return self;
        }
        self.changed("tools", json!({}), |entries| entries.tools = Some(Vec::new()))
    }

    /// The tools that it lists, as a script with no results. `None` if it leaves tools alone.
    pub(crate) fn listed_tools(&self) -> Option<Value> {
        let names = self.0.tools.as_ref()?.iter().map(|(name, _)| name);
        let tools = Value::from_iter(names.map(|name| (name, json!({ "byArguments": [] }))));
        Some(json!({ "tools": tools, "schemas": self.0.source["schemas"] }))
    }

    /// Its `replies` as they are written, if it stands in for models.
    pub(crate) fn written_replies(&self) -> Option<&Value> {
        self.has_replies().then(|| &self.0.source["replies"])
    }

    /// Adds each mistake to `faults`.
    pub(crate) fn read(document: &Document, faults: &mut Vec<Fault>) -> Self {
        Self(Arc::new(Entries::read(document, faults)))
    }

    fn checked(document: &Document) -> Result<Self, LoadError> {
        let mut faults = Vec::new();
        let script = Self::read(document, &mut faults);
        LoadError::check(faults).map(|()| script)
    }

    /// The source has to follow each change, since a stored run keeps only that.
    fn changed(self, key: &str, written: Value, change: impl FnOnce(&mut Entries)) -> Self {
        let mut entries = Arc::unwrap_or_clone(self.0);
        entries.source[key] = written;
        change(&mut entries);
        Self(Arc::new(entries))
    }
}
