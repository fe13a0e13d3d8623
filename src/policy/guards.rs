//! The guards that settings put on prompts, answers and tool arguments.

use std::sync::Arc;

use serde_json::Value;

use crate::llm::Turn;
use crate::settings::{Patterns, Settings};

/// Why a guard refused something. Each text names its setting, and none quotes what was refused.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("The prompt matches llm.deny-input-patterns")]
    Prompt,
    #[error("The prompt exceeds llm.max-input-chars")]
    PromptLength,
    #[error("The answer matches llm.deny-output-patterns")]
    Answer,
    #[error("MCP tool '{0}' is not in mcp-client.allowed-tools")]
    Tool(String),
    #[error("Arguments of MCP tool '{0}' exceed mcp-client.max-argument-bytes")]
    ArgumentSize(String),
    #[error("Arguments of MCP tool '{0}' match mcp-client.deny-argument-patterns")]
    Arguments(String),
    #[error("The payload exceeds limits.payload-bytes ({0})")]
    PayloadSize(usize),
}

pub(crate) fn check_prompt(
    settings: &Settings,
    system: Option<&str>,
    turns: &[Arc<Turn>],
) -> Result<(), Refusal> {
    let texts = system.into_iter().chain(turns.iter().map(|turn| turn.content()));
    if let Some(most) = settings.llm.max_input_chars
        && texts.map(|text| text.chars().count()).sum::<usize>() > most
    {
        return Err(Refusal::PromptLength);
    }
    let Some(denied) = &settings.llm.deny_input else { return Ok(()) };
    let mut unchecked = turns.iter().filter(|turn| turn.cleared_by.get() != Some(&denied.id));
    let is_denied = |turn: &Arc<Turn>| {
        let matches = denied.is_match(turn.content());
        if !matches {
            turn.cleared_by.get_or_init(|| denied.id);
        }
        matches
    };
    if system.is_some_and(|text| denied.is_match(text)) || unchecked.any(is_denied) {
        return Err(Refusal::Prompt);
    }
    Ok(())
}

/// Checks a reply both as written and as `shown`, since removing action blocks can join text into a
/// match.
pub(crate) fn check_answer(denied: &Patterns, answer: &Turn, shown: &str) -> Result<(), Refusal> {
    let in_arguments = |arguments: &Value| matches_json(denied, arguments, &arguments.to_string());
    let matches = denied.is_match(answer.content())
        || denied.is_match(shown)
        || answer.actions().iter().any(|action| in_arguments(&action.arguments));
    if matches { Err(Refusal::Answer) } else { Ok(()) }
}

/// Checks a tool call. `encoded` is `arguments` as they will be sent. The allowed-tools list
/// applies only to MCP servers, since the application chose its own functions.
pub(crate) fn check_tool_call(
    settings: &Settings,
    tool: &str,
    arguments: &Value,
    encoded: &str,
    on_a_server: bool,
) -> Result<(), Refusal> {
    let mcp = &settings.mcp;
    let allowed = mcp.allowed_tools.as_ref().filter(|_| on_a_server);
    if allowed.is_some_and(|allowed| !allowed.iter().any(|name| name == tool)) {
        Err(Refusal::Tool(tool.into()))
    } else if encoded.len() > mcp.max_argument_bytes {
        Err(Refusal::ArgumentSize(tool.into()))
    } else if mcp.deny_arguments.as_ref().is_some_and(|set| matches_json(set, arguments, encoded)) {
        Err(Refusal::Arguments(tool.into()))
    } else {
        Ok(())
    }
}

/// Matches the JSON text, and also each string in it unescaped. Otherwise escaping would hide
/// `DROP<newline>TABLE` from `DROP\s+TABLE`.
fn matches_json(denied: &Patterns, value: &Value, encoded: &str) -> bool {
    fn in_strings(denied: &Patterns, value: &Value) -> bool {
        match value {
            Value::String(text) => denied.is_match(text),
            Value::Array(items) => items.iter().any(|item| in_strings(denied, item)),
            Value::Object(map) => map.values().any(|item| in_strings(denied, item)),
            _ => false,
        }
    }
    denied.is_match(encoded) || in_strings(denied, value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_turn_that_passed_one_set_of_patterns_is_still_held_to_another() {
        let turns = [Arc::new(Turn::user("a secret".into()))];
        for (pattern, verdict) in [("other", Ok(())), ("secret", Err(Refusal::Prompt))] {
            let mut settings = Settings::default();
            settings.set("llm.deny-input-patterns", pattern).unwrap();
            assert_eq!(check_prompt(&settings, None, &turns), verdict);
            assert_eq!(check_prompt(&settings, None, &turns), verdict);
        }
    }

    #[test]
    fn json_escapes_do_not_hide_a_denied_argument() {
        let mut settings = Settings::default();
        settings.set("mcp-client.deny-argument-patterns", r"DROP\s+TABLE").unwrap();
        let arguments = json!({ "batch": [{ "sql": "DROP\nTABLE users" }] });
        assert_eq!(
            check_tool_call(&settings, "query", &arguments, &arguments.to_string(), true),
            Err(Refusal::Arguments("query".into()))
        );
    }
}
