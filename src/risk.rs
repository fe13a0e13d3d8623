//! How risky a question is. It has its own module because both settings and questions use it.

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
