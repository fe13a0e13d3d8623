//! Which arguments a tool's schema declares.

use serde_json::Value;

/// The JSON pointers to where a schema declares arguments: its root, and the schemas that the root
/// combines or refers to.
pub(crate) fn argument_levels(schema: &Value) -> Vec<String> {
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

/// A schema that declares no argument at all takes any.
pub(crate) fn takes_argument(schema: &Value, name: &str) -> bool {
    let pointers = argument_levels(schema);
    let levels = || pointers.iter().filter_map(|pointer| schema.pointer(pointer));
    let declares_any =
        |level: &Value| level["properties"].is_object() || level["additionalProperties"] == false;
    let declares_it = |level: &Value| {
        level["properties"].get(name).is_some()
            || level["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
    };
    levels().any(declares_it) || !levels().any(declares_any)
}
