//! OpenAI Chat Completions, which most other vendors imitate.

mod prefix_cache;
pub(super) mod reply;
pub(super) mod request;
