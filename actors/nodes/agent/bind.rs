//! Taking bound arguments out of the schema that the model sees.

use serde_json::Value;

/// Where the arguments of a schema are declared: its root, and what the root is made of.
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
    let (mut declares_any, mut taken) = (false, Vec::new());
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
