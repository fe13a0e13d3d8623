//! `schema`: a JSON Schema of workflow files, for completion and typos in an editor.
//!
//! Node types and their options come from the loader. What an option may hold is left to `check`,
//! since nearly any of them can be a `${...}`. Only the keys of fallbacks and approval rules are described.

use callboard::{Loader, Value, json};

use crate::console;
use crate::exit::Exit;

pub fn print() -> Exit {
    let mut schema: Value = serde_json::from_str(include_str!("schema.json")).unwrap_or_default();
    let loader = Loader::new();
    let types = loader.node_types();
    let node = &mut schema["definitions"]["typed"];
    node["properties"]["type"]["enum"] = types.iter().map(|(name, _)| *name).collect();
    node["allOf"] = types.iter().map(|(name, options)| options_of(name, options)).collect();
    console::out_line(format_args!("{schema:#}"));
    Exit::Success
}

fn options_of(node_type: &str, options: &[&str]) -> Value {
    let options: Value = options.iter().map(|name| (*name, shape_of(name))).collect();
    json!({
        "if": { "properties": { "type": { "const": node_type } }, "required": ["type"] },
        "then": { "properties": { "config": { "properties": options, "additionalProperties": false } } },
    })
}

fn shape_of(option: &str) -> Value {
    match option {
        "fallback" | "requireApproval" | "servers" => {
            json!({ "$ref": format!("#/definitions/{option}") })
        }
        _ => json!({}),
    }
}
