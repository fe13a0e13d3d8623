//! The names by which users choose a provider and its API.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Whose protocol a model server speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
#[non_exhaustive]
pub enum Provider {
    /// OpenAI, or with a base URL any server that speaks its protocol.
    OpenAi,
    /// Any other server that speaks OpenAI's protocol. It is not taken to have OpenAI's prices, or to
    /// allow a schema beside tools.
    OpenAiCompatible,
    /// Anthropic's Messages API.
    Anthropic,
    /// Ollama's native chat API.
    Ollama,
    /// A [`ChatModel`](crate::ChatModel) of the application's own.
    Custom,
}

/// Which of OpenAI's two APIs to call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
#[non_exhaustive]
pub enum Api {
    /// Chat Completions: the default on other hosts.
    Chat,
    /// Responses: the default on OpenAI's own host, and for GPT models on Azure.
    Responses,
}

/// Text that names no [`Provider`] or [`Api`].
#[derive(Debug, thiserror::Error)]
#[error("{option} must be one of {known}, got: {given}")]
pub struct UnknownName {
    option: &'static str,
    known: String,
    given: String,
}

impl Provider {
    /// The name that its rate limit goes by, which the two OpenAI kinds share.
    pub(crate) fn family(self) -> &'static str {
        if self == Self::OpenAiCompatible { Self::OpenAi.into() } else { self.into() }
    }
}

/// Derives every conversion to and from text from one list of names.
macro_rules! named {
    ($type:ident, $option:literal, { $($variant:ident => $name:literal),+ $(,)? }) => {
        impl From<$type> for &'static str {
            fn from(value: $type) -> Self {
                match value {
                    $($type::$variant => $name),+
                }
            }
        }

        impl FromStr for $type {
            type Err = UnknownName;

            fn from_str(text: &str) -> Result<Self, UnknownName> {
                match text.trim() {
                    $(name if name.eq_ignore_ascii_case($name) => Ok(Self::$variant),)+
                    _ => Err(UnknownName {
                        option: $option,
                        known: [$($name),+].join(", "),
                        given: text.into(),
                    }),
                }
            }
        }

        impl TryFrom<String> for $type {
            type Error = UnknownName;

            fn try_from(text: String) -> Result<Self, UnknownName> {
                text.parse()
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str((*self).into())
            }
        }
    };
}

named!(Provider, "provider", {
    OpenAi => "openai",
    OpenAiCompatible => "openai-compatible",
    Anthropic => "anthropic",
    Ollama => "ollama",
    Custom => "custom",
});
named!(Api, "api", { Chat => "chat", Responses => "responses" });
