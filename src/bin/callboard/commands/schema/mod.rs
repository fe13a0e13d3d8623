//! `schema`: a JSON Schema of workflow files, for completion and typos in an editor.
//!
//! The loader says which node types there are, and which options each has. `options.json` describes
//! each option once: under `shared`, or under its node type. An entry with no `type` only changes the
//! shared one of its name. Tests hold these descriptions to what the loader accepts.

use callboard::{Loader, Value, json};

use crate::console;
use crate::exit::Exit;

const PLACEHOLDER: &str = r"\$\{";

pub fn print() -> Exit {
    let read = |text| serde_json::from_str::<Value>(text).unwrap_or_default();
    let mut schema = read(include_str!("workflow.json"));
    let described = read(include_str!("options.json"));
    let loader = Loader::new();
    let types = loader.node_types();
    let node = &mut schema["definitions"]["typed"];
    node["properties"]["type"]["enum"] = types.iter().map(|(name, _)| *name).collect();
    node["allOf"] =
        types.iter().map(|(name, options)| of_type(name, options, &described)).collect();
    console::out_line(format_args!("{schema:#}"));
    Exit::Success
}

fn of_type(node_type: &str, options: &[&str], described: &Value) -> Value {
    let options: Value =
        options.iter().map(|name| (*name, described[node_type][name].clone())).collect();
    let mut config = json!({ "properties": options });
    complete(&mut config, &described["shared"]);
    json!({
        "if": { "properties": { "type": { "const": node_type } }, "required": ["type"] },
        "then": { "properties": { "config": config } },
    })
}

/// Completes the options in `schema`, at any depth, and refuses other keys beside them.
fn complete(schema: &mut Value, shared: &Value) {
    for part in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(part).filter(|inner| inner.is_object()) {
            complete(inner, shared);
            allow_other_spellings(inner);
        }
    }
    let Some(Value::Object(options)) = schema.get_mut("properties") else { return };
    for (name, option) in options {
        if option.get("type").is_none() {
            let parts = [&shared[name], &*option].into_iter().filter_map(Value::as_object);
            *option = parts.flatten().map(|(key, value)| (key.clone(), value.clone())).collect();
        }
        complete(option, shared);
        allow_other_spellings(option);
    }
    if schema.get("additionalProperties").is_none() {
        schema["additionalProperties"] = false.into();
    }
    // An option that is a map or a list is one such map, or a list of them.
    if has_type(schema, "array") {
        let properties = schema["properties"].clone();
        schema["items"] = json!({ "properties": properties, "additionalProperties": false });
    }
}

/// The loader also takes `null`, a placeholder, a number or a switch as text, and a word in any
/// letter case.
fn allow_other_spellings(option: &mut Value) {
    let mut texts = vec![PLACEHOLDER.to_owned()];
    if has_type(option, "number") || has_type(option, "integer") {
        texts.push(r"^\s*[-+.\d]".into());
    }
    if has_type(option, "boolean") {
        texts.extend(["true", "false"].map(in_any_case));
    }
    let words = option.as_object_mut().and_then(|option| option.shift_remove("enum"));
    if let Some(Value::Array(words)) = words {
        texts.extend(words.iter().filter_map(Value::as_str).map(in_any_case));
        let other = json!({ "type": ["string", "null"], "pattern": texts.join("|") });
        option["anyOf"] = json!([{ "enum": words }, other]);
    } else if !has_type(option, "string") {
        option["pattern"] = texts.join("|").into();
    }
    let more = ["string", "null"].into_iter().filter(|name| !has_type(option, name));
    option["type"] = types_of(option).iter().cloned().chain(more.map(Value::from)).collect();
}

fn types_of(schema: &Value) -> &[Value] {
    let types = &schema["type"];
    types.as_array().map_or(std::slice::from_ref(types), Vec::as_slice)
}

fn has_type(schema: &Value, name: &str) -> bool {
    types_of(schema).iter().any(|it| it == name)
}

/// The patterns of JSON Schema have no flag for this.
fn in_any_case(word: &str) -> String {
    let either = |c: char| match c.is_ascii_alphabetic() {
        true => format!("[{}{}]", c.to_ascii_uppercase(), c.to_ascii_lowercase()),
        false => c.into(),
    };
    format!("^{}$", String::from_iter(word.chars().map(either)))
}
