//! Fitting JSON Schemas to what providers accept. Callers validate against the original.

use std::borrow::Cow;

use serde_json::{Map, Value, json};

type Schema = Map<String, Value>;

/// Keywords that providers refuse at the root of a tool's schema.
const NOT_AT_ROOT: [&str; 6] = ["$ref", "allOf", "anyOf", "oneOf", "enum", "not"];
/// Keywords whose value maps names to schemas.
const NAMED_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
/// Keywords whose value is a schema, or a list of them.
const INNER_SCHEMAS: [&str; 5] = ["items", "prefixItems", "anyOf", "oneOf", "allOf"];
/// Keywords that every provider's constrained decoding understands.
const PORTABLE: &[&str] = &[
    "type",
    "title",
    "description",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "const",
    "anyOf",
    "$ref",
    "$defs",
    "definitions",
];
/// How many references and branches are followed when flattening a root; cycles end here.
const MAX_BRANCHES: usize = 64;
/// The most optional properties, and the most with several types, that Anthropic enforces.
const MOST_OPTIONAL: usize = 24;
const MOST_UNIONS: usize = 16;

/// Rewrites a tool's schema into a form that every provider accepts. One tool that a provider
/// rejects would fail the whole request.
pub(super) fn for_a_tool(schema: &Value) -> Value {
    let mut schema = with_object_root(schema).into_owned();
    // `visit` spells `true` as `{}`, which Ollama and llama.cpp need.
    visit(&mut schema, |node| {
        if has_type(node, "array") {
            node.entry("items").or_insert_with(|| json!({}));
        }
    });
    schema
}

fn with_object_root(schema: &Value) -> Cow<'_, Value> {
    let is_plain = schema["type"] == "object"
        && schema["properties"].is_object()
        && NOT_AT_ROOT.iter().all(|keyword| schema.get(keyword).is_none());
    if is_plain {
        return Cow::Borrowed(schema);
    }
    let fields = Fields::of(schema, schema, &mut { MAX_BRANCHES });
    let mut root = schema.as_object().cloned().unwrap_or_default();
    root.retain(|keyword, _| !NOT_AT_ROOT.contains(&keyword.as_str()) && keyword != "required");
    root.insert("type".into(), "object".into());
    root.insert("properties".into(), fields.properties.into());
    if !fields.required.is_empty() {
        root.insert("required".into(), fields.required.into());
    }
    Cow::Owned(root.into())
}

/// The properties that a schema allows through all its branches, and those that it always needs.
#[derive(Default)]
struct Fields {
    properties: Schema,
    required: Vec<Value>,
}

impl Fields {
    fn of(schema: &Value, root: &Value, branches_left: &mut usize) -> Self {
        let Some(left) = branches_left.checked_sub(1) else { return Self::default() };
        *branches_left = left;
        let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
        let mut fields = Self {
            properties: schema["properties"].as_object().cloned().unwrap_or_default(),
            required: list("required").cloned().collect(),
        };
        for part in list("allOf").chain(resolve(&schema["$ref"], root)) {
            fields = fields.and(Self::of(part, root, branches_left));
        }
        for keyword in ["anyOf", "oneOf"] {
            let choices = list(keyword).map(|choice| Self::of(choice, root, branches_left));
            fields = fields.and(choices.reduce(Self::or).unwrap_or_default());
        }
        fields
    }

    fn and(mut self, mut other: Self) -> Self {
        for (name, schema) in other.properties {
            self.properties.entry(name).or_insert(schema);
        }
        other.required.retain(|name| !self.required.contains(name));
        self.required.append(&mut other.required);
        self
    }

    fn or(mut self, other: Self) -> Self {
        for (name, schema) in other.properties {
            let known = self.properties.entry(name).or_insert_with(|| schema.clone());
            if *known == schema {
                continue;
            }
            match known.get_mut("anyOf").and_then(Value::as_array_mut) {
                Some(choices) if choices.contains(&schema) => {}
                Some(choices) => choices.push(schema),
                None => *known = json!({ "anyOf": [known.take(), schema] }),
            }
        }
        self.required.retain(|name| other.required.contains(name));
        self
    }
}

/// Whether OpenAI's strict mode is sure to take `schema`. It refuses the request otherwise.
pub(super) fn suits_strict_mode(schema: &Value) -> bool {
    let mut suits = schema["type"] == "object" && schema.get("anyOf").is_none();
    visit(&mut schema.clone(), |node| {
        let is_typed = ["type", "anyOf", "$ref"].iter().any(|keyword| node.contains_key(*keyword));
        suits &= is_typed
            && node.keys().all(|keyword| PORTABLE.contains(&&**keyword) || keyword == "$schema")
            && node.get("$ref").is_none_or(|to| node.len() == 1 && is_root_or_in_defs(to))
            && (!has_type(node, "array") || node.get("items").is_some_and(Value::is_object))
            && (!has_type(node, "object") || is_closed_and_all_required(node));
    });
    suits
}

fn is_root_or_in_defs(reference: &Value) -> bool {
    let name = reference.as_str().and_then(|path| path.strip_prefix("#/$defs/"));
    reference == "#" || name.is_some_and(|name| !name.contains('/'))
}

fn is_closed_and_all_required(object: &Schema) -> bool {
    let required = object.get("required").and_then(Value::as_array);
    let is_required = |name: &String| required.is_some_and(|all| all.iter().any(|it| it == name));
    let properties = object.get("properties").and_then(Value::as_object);
    object.get("additionalProperties") == Some(&Value::Bool(false))
        && properties.is_some_and(|properties| properties.keys().all(is_required))
}

/// Whether Anthropic's structured output can enforce `schema`. It refuses some schemas. It also
/// needs every object closed, so a free-form map could only be answered with `{}`.
pub(crate) fn suits_anthropic(schema: &Value) -> bool {
    let mut suits = !recurses(schema, schema, &mut { MAX_BRANCHES });
    visit(&mut schema.clone(), |node| {
        let has_any = |keywords: &[&str]| keywords.iter().any(|it| node.contains_key(*it));
        let is_a_map = has_type(node, "object") && !has_any(&["properties"])
            || node.get("additionalProperties").is_some_and(Value::is_object);
        let mut choices = node.get("enum").and_then(Value::as_array).into_iter().flatten();
        let is_refused = !has_any(&["type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"])
            || has_any(&["anyOf", "oneOf"]) && has_any(&["type", "properties"])
            || choices.any(|choice| choice.is_object() || choice.is_array());
        suits &= !is_a_map && !is_refused;
    });
    suits
}

pub(super) fn is_small_enough_for_anthropic(schema: &Value) -> bool {
    let (mut optional, mut unions) = (0, 0);
    visit(&mut schema.clone(), |node| {
        let required = node.get("required").and_then(Value::as_array);
        for (name, property) in
            node.get("properties").and_then(Value::as_object).into_iter().flatten()
        {
            optional += usize::from(!required.is_some_and(|all| all.iter().any(|it| it == name)));
            unions +=
                usize::from(["type", "anyOf", "oneOf"].iter().any(|key| property[key].is_array()));
        }
    });
    optional <= MOST_OPTIONAL && unions <= MOST_UNIONS
}

/// The system prompt for a server that does not enforce `schema` itself.
pub(crate) fn system_with_schema(system: Option<&str>, schema: &Value) -> String {
    let system = system.unwrap_or_default();
    let both =
        format!("{system}\n\nYour final answer must be only JSON that fits this schema:\n{schema}");
    both.trim_start().into()
}

/// Whether `schema` is recursive. Following more than `references_left` references counts as that.
fn recurses(schema: &Value, root: &Value, references_left: &mut usize) -> bool {
    let mut targets = Vec::new();
    visit(&mut schema.clone(), |node| {
        node.retain(|keyword, _| !["$defs", "definitions"].contains(&keyword.as_str()));
        targets.extend(node.get("$ref").and_then(|to| resolve(to, root)));
    });
    targets.into_iter().any(|target| {
        *references_left = references_left.saturating_sub(1);
        *references_left == 0 || recurses(target, root, references_left)
    })
}

fn resolve<'s>(reference: &Value, root: &'s Value) -> Option<&'s Value> {
    root.pointer(reference.as_str()?.strip_prefix('#')?)
}

/// `schema` as Anthropic's structured output takes it: objects are closed, and the constraints
/// that it cannot enforce are told to the model in descriptions.
pub(super) fn closed_and_described(schema: &Value) -> Value {
    let mut schema = schema.clone();
    visit(&mut schema, |node| {
        node.shift_remove("$schema");
        if let Some(choices) = node.shift_remove("oneOf") {
            node.entry("anyOf").or_insert(choices);
        }
        if node.contains_key("enum") && node.get("type").is_some_and(Value::is_array) {
            node.shift_remove("type");
        }
        if has_type(node, "object") || node.contains_key("properties") {
            node.insert("additionalProperties".into(), false.into());
        }
        let is_kept = |keyword: &str| PORTABLE.contains(&keyword) || keyword == "allOf";
        let (kept, moved): (Schema, Schema) =
            std::mem::take(node).into_iter().partition(|(keyword, _)| is_kept(keyword));
        *node = kept;
        if !moved.is_empty() {
            let told = node.get("description").and_then(Value::as_str).unwrap_or_default();
            let description = format!("{told} {}", Value::Object(moved));
            node.insert("description".into(), description.trim_start().into());
        }
    });
    schema
}

fn has_type(node: &Schema, name: &str) -> bool {
    match node.get("type") {
        Some(Value::Array(names)) => names.iter().any(|it| it == name),
        one => one.is_some_and(|it| it == name),
    }
}

/// Calls `each` on a schema and then on the schemas inside it. `true` becomes its equal, `{}`.
fn visit(schema: &mut Value, mut each: impl FnMut(&mut Schema)) {
    let mut pending = vec![schema];
    while let Some(next) = pending.pop() {
        if *next == true {
            *next = Schema::new().into();
        }
        let Value::Object(node) = next else { continue };
        each(node);
        for (keyword, inner) in node {
            if NAMED_SCHEMAS.contains(&keyword.as_str()) {
                pending.extend(inner.as_object_mut().into_iter().flat_map(Map::values_mut));
            } else if INNER_SCHEMAS.contains(&keyword.as_str())
                || (keyword == "additionalProperties" && inner.is_object())
            {
                match inner {
                    Value::Array(schemas) => pending.extend(schemas),
                    schema => pending.push(schema),
                }
            }
        }
    }
}
