//! OpenAI Responses, used without server-side state.

pub(super) mod reply;
pub(super) mod request;
