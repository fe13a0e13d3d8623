//! Reading the paths that are written in `attach`.
//!
//! Only the loader opens a path, so no message can have one opened. The files are stored with the
//! workflow, once for all its runs, and a resumed run sends what its first process sent.

use serde_json::Value;

use super::Workflow;
use super::loader::Origin;
use super::servers::find;
use crate::actors::nodes::{ATTACH, MODEL_TYPES, items_of};
use crate::attachment::Attachment;
use crate::expr::{Root, Template};
use crate::workflow::{Document, Fault, NodeShape};

/// Puts the files in place of the paths in a model node's `attach`. If there were any, it returns
/// the option as it then is.
pub(super) fn fill_in_files(
    node: &mut NodeShape,
    document: &Document,
    origin: &Origin,
    faults: &mut Vec<Fault>,
) -> Option<Value> {
    let is_a_model_node = MODEL_TYPES.contains(&&*node.kind);
    let option = node.config.get_mut(ATTACH).filter(|_| is_a_model_node)?;
    if !items_of(option).iter().any(is_a_path) {
        return None;
    }
    let read = |item: &Value| {
        if !is_a_path(item) {
            return Some(item.clone());
        }
        let file = find(item, origin)
            .and_then(|path| Attachment::read(path).map_err(|error| error.to_string()));
        let report = |why| {
            let why = format!("node '{}': {ATTACH}: {why}{}", node.id, hint_for(item));
            faults.push(document.fault(&node.config_place.key(ATTACH), why));
        };
        file.map(Value::from).map_err(report).ok()
    };
    *option = match origin.attached.get(&node.id) {
        Some(stored) => stored.clone(),
        None => items_of(option).iter().filter_map(read).collect(),
    };
    Some(option.clone())
}

fn is_a_path(item: &Value) -> bool {
    let template = item.as_str().and_then(|text| Template::parse(text).ok());
    template.is_some_and(|it| it.reads_only(&[Root::Env]))
}

/// Other options take an expression without `${}`.
fn hint_for(path: &Value) -> String {
    let is_an_expression = |it: &&str| it.starts_with("payload.") || it.starts_with("start.");
    let expression = path.as_str().filter(is_an_expression);
    expression.map(|it| format!(" (did you mean ${{{it}}}?)")).unwrap_or_default()
}

impl Workflow {
    /// Whether a node attaches files from a message, or reads a field `files`.
    pub fn takes_files(&self) -> bool {
        let mut options = self.0.nodes.iter().flat_map(|node| &node.shape.config);
        options.any(|(name, value)| mentions(value, if name == ATTACH { "${" } else { ".files" }))
    }
}

fn mentions(value: &Value, wanted: &str) -> bool {
    match value {
        Value::String(text) => text.contains(wanted),
        Value::Array(items) => items.iter().any(|item| mentions(item, wanted)),
        Value::Object(map) => map.values().any(|item| mentions(item, wanted)),
        _ => false,
    }
}
