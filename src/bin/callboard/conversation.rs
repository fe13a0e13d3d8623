//! Whose conversation is meant, for the command line and the server alike.

use callboard::cli_support::{KeyRole, ServerSettings};
use callboard::{ConversationFilter, RunRecord};

/// The caller's name that operators, the command line and requests without a key share.
pub const OPERATORS: &str = "";
/// The name of the operator's key that always exists.
pub const FIRST_OPERATOR: &str = "operator";

pub fn operator_names(settings: &ServerSettings) -> impl Iterator<Item = &str> {
    let keys = settings.keys.iter().filter(|key| key.role == KeyRole::Operator);
    keys.map(|key| key.name.as_str()).chain([FIRST_OPERATOR])
}

/// The caller that `name` stands for. An operator has no conversations apart from the others'.
pub fn caller_named<'a>(name: &'a str, settings: &ServerSettings) -> &'a str {
    if operator_names(settings).any(|operator| operator == name) { OPERATORS } else { name }
}

pub fn filter(session: &str, caller: &str, workflow: Option<&str>) -> ConversationFilter {
    let filter = ConversationFilter::session(session).caller(caller);
    workflow.into_iter().fold(filter, ConversationFilter::workflow)
}

pub fn caller_of(run: &RunRecord) -> &str {
    run.caller.as_deref().unwrap_or(OPERATORS)
}
