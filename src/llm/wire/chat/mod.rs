//! OpenAI Chat Completions, which most other vendors imitate.

mod preamble;
pub(super) mod reply;
pub(super) mod request;
