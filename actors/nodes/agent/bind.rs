//! `bind`: arguments that the model neither sees nor chooses.

use serde_json::{Map, Value};

use crate::actors::nodes::tools::{argument_levels, takes_argument};
use crate::failure::Failure;
use crate::mcp::McpTool;
use crate::suggest::did_you_mean;

/// One server's bound arguments, for one message.
pub(super) type Bound = Map<String, Value>;

/// A name that none of a server's `tools` takes is a typo, which would leave the argument to the model.
pub(super) fn check_names(
    names: &[String],
    server: &str,
    tools: &[McpTool],
) -> Result<(), Failure> {
    if names.is_empty() || tools.is_empty() {
        return Ok(());
    }
    let is_taken = |name: &str| tools.iter().any(|tool| takes_argument(&tool.input_schema, name));
    let Some(unknown) = names.iter().find(|name| !is_taken(name)) else { return Ok(()) };
    let properties = tools.iter().filter_map(|tool| tool.input_schema["properties"].as_object());
    let hint = did_you_mean(unknown, properties.flat_map(Map::keys).map(String::as_str));
    Err(Failure::invalid(format_args!(
        "bind names '{unknown}', which no tool of server '{server}' takes{hint}"
    )))
}

/// Removes the arguments `names` from `schema`, and gives those that the tool takes.
pub(super) fn hide(schema: &mut Value, names: &[String]) -> Vec<String> {
    let taken = names.iter().filter(|name| takes_argument(schema, name)).cloned().collect();
    for pointer in argument_levels(schema) {
        let Some(level) = schema.pointer_mut(&pointer) else { continue };
        if let Some(Value::Object(properties)) = level.get_mut("properties") {
            properties.retain(|name, _| !names.contains(name));
        }
        if let Some(Value::Array(required)) = level.get_mut("required") {
            required.retain(|entry| !names.iter().any(|name| entry == name));
        }
    }
    taken
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_bound_argument_is_hidden_behind_references_and_combinators_too() {
        let refund =
            json!({ "properties": { "user": {}, "order": {} }, "required": ["user", "order"] });
        let mut schema = json!({ "allOf": [{ "$ref": "#/$defs/Refund" }, { "$ref": "#" }], "$defs": { "Refund": refund } });
        assert_eq!(hide(&mut schema, &["user".into(), "tenant".into()]), ["user"]);
        assert_eq!(
            schema["$defs"]["Refund"],
            json!({ "properties": { "order": {} }, "required": ["order"] })
        );
    }
}
