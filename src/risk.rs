//! How risky a question is. Settings give it as a limit, so it lives below the questions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How much harm a wrong answer can do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum Risk {
    /// Little.
    Low,
    /// Some. The default for questions from a model.
    Medium,
    /// Much. Every tool approval is this.
    High,
}
