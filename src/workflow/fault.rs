//! Mistakes in a file, and where they are.

use std::fmt;

use serde::Serialize;

/// One mistake in a workflow or script, shown as `file:line: message`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Fault {
    /// The file's name; empty when there is no file.
    pub file: String,
    /// The line, counted from 1; 0 when there is none to point at.
    pub line: usize,
    /// What is wrong.
    pub message: String,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = &self.message;
        match (self.file.as_str(), self.line) {
            ("", 0) => f.write_str(message),
            ("", line) => write!(f, "line {line}: {message}"),
            (file, 0) => write!(f, "{file}: {message}"),
            (file, line) => write!(f, "{file}:{line}: {message}"),
        }
    }
}

impl std::error::Error for Fault {}

/// A path into a document. The default is its root.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Place(Vec<Step>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Step {
    Key(String),
    Index(usize),
}

impl Place {
    /// The entry `key` of the map at this place.
    pub(crate) fn key(&self, key: &str) -> Self {
        self.then(Step::Key(key.to_owned()))
    }

    /// The item `index` of the list at this place.
    pub(crate) fn index(&self, index: usize) -> Self {
        self.then(Step::Index(index))
    }

    pub(super) fn steps(&self) -> &[Step] {
        &self.0
    }

    fn then(&self, step: Step) -> Self {
        Self(self.0.iter().cloned().chain([step]).collect())
    }
}
