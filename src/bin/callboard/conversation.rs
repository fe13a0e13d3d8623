//! Whose conversation is meant, for the command line and the server alike.

use callboard::{ConversationFilter, KeyRole, RunRecord, ServerSettings};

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

/// Whether the run's text has been erased.
pub fn is_forgotten(run: &RunRecord) -> bool {
    let report = &run.report;
    let has_no_input = run.input.as_object().is_some_and(|fields| fields.is_empty());
    report.status.has_ended() && has_no_input && report.results.is_empty() && report.error.is_none()
}
