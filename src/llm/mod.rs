//! Chat models' wire formats as pure codecs: a request to bytes, and bytes to a completion.

mod actions;
mod caching;
mod calls;
pub(crate) mod context;
mod decoder;
mod digest;
pub(crate) mod embedded;
mod ending;
mod failure;
mod listing;
mod masking;
mod names;
mod overflow;
mod provider;
mod quirks;
mod reasoning;
mod reply;
mod request;
mod route;
mod schema;
#[cfg(test)]
pub(crate) mod tests;
mod thinking;
mod tools;
mod turn;
mod wire;

pub(crate) use self::schema::{suits_anthropic, system_with_schema};
pub(crate) use actions::{ActionFilter, extract_actions};
pub(crate) use caching::{Caching, SharedStart};
pub(crate) use decoder::Decoder;
pub(crate) use failure::{ProviderError, ReplyError};
pub(crate) use listing::{Listing, ModelAddress};
pub(crate) use masking::Masker;
pub use provider::{Api, Provider, UnknownName};
pub(crate) use quirks::Quirks;
pub use reply::TokenUsage;
pub(crate) use reply::{Completion, Delta};
pub(crate) use request::ChatRequest;
pub(crate) use route::{KEY_VARIABLES, Route, RouteError};
pub use tools::Tool;
pub(crate) use tools::{ToolSet, parse_tools};
pub(crate) use turn::Turn;
pub use turn::{Action, Role};
pub(crate) use wire::ANTHROPIC_MAX_TOKENS;
