//! Ollama's native chat.

pub(super) mod reply;
pub(super) mod request;
