//! OpenAI Chat Completions, which most other vendors imitate.

pub(super) mod reply;
pub(super) mod request;
