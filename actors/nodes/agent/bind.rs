//! `bind`: arguments that the model neither sees nor chooses.

use serde_json::{Map, Value};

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
    let taken =
        Vec::from_iter(tools.iter().flat_map(|tool| hide(&mut tool.input_schema.clone(), names)));
    let Some(unknown) = names.iter().find(|name| !taken.contains(name)) else { return Ok(()) };
    let properties = tools.iter().filter_map(|tool| tool.input_schema["properties"].as_object());
    let hint = did_you_mean(unknown, properties.flat_map(Map::keys).map(String::as_str));
    Err(Failure::invalid(format_args!(
        "bind names '{unknown}', which no tool of server '{server}' takes{hint}"
    )))
}

/// The JSON pointers to where a schema declares arguments: its root, and the schemas that the root
/// combines or refers to.
fn argument_levels(schema: &Value) -> Vec<String> {
    const MOST_LEVELS: usize = 256;
    let mut levels = vec![String::new()];
    for next in 0..MOST_LEVELS {
        let Some(pointer) = levels.get(next).cloned() else { break };
        let Some(level) = schema.pointer(&pointer) else { continue };
        for key in ["allOf", "anyOf", "oneOf"] {
            let parts = level[key].as_array().map_or(0, Vec::len);
            levels.extend((0..parts).map(|part| format!("{pointer}/{key}/{part}")));
        }
        let target = level["$ref"].as_str().and_then(|target| target.strip_prefix('#'));
        levels.extend(
            target.filter(|target| !levels.iter().any(|seen| seen == target)).map(String::from),
        );
    }
    levels
}

/// Removes the arguments `names` from `schema`, and gives those that the tool takes. A schema that
/// declares no argument at all takes any.
pub(super) fn hide(schema: &mut Value, names: &[String]) -> Vec<String> {
    let mut declares_any = false;
    let mut taken = Vec::new();
    for pointer in argument_levels(schema) {
        let Some(level) = schema.pointer_mut(&pointer) else { continue };
        declares_any |= level["additionalProperties"] == false;
        if let Some(Value::Object(properties)) = level.get_mut("properties") {
            declares_any = true;
            taken.extend(names.iter().filter(|name| properties.shift_remove(*name).is_some()));
        }
        if let Some(Value::Array(required)) = level.get_mut("required") {
            taken.extend(names.iter().filter(|name| required.iter().any(|entry| entry == *name)));
            required.retain(|entry| !names.iter().any(|name| entry == name));
        }
    }
    names.iter().filter(|name| !declares_any || taken.contains(name)).cloned().collect()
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
