//! The tools offered to a model.

use std::collections::HashSet;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::context::BYTES_PER_TOKEN;
use super::digest::Digest;
use super::names::ToolAliases;
use super::schema;
use super::turn::text_at;
use super::wire::{Format, json};

/// What a model is told of a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Tool {
    /// What to call it by.
    pub name: String,
    /// What it does.
    pub description: String,
    /// The JSON Schema of its arguments, which are an object.
    pub input_schema: Value,
}

impl Tool {
    /// Describes a tool.
    pub fn new(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        Self { name: name.into(), description: description.into(), input_schema }
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ToolsError {
    #[error("tools must be a list of {{name, description, inputSchema}}")]
    NotAList,
    #[error("every tool needs a name: {0:.200}")]
    Nameless(String),
    #[error("two tools are named '{0}'")]
    Duplicate(String),
}

/// Reads the `tools` option. Null means no tools.
pub(crate) fn parse_tools(option: &Value) -> Result<Vec<Tool>, ToolsError> {
    let tools: Vec<Tool> = match option {
        Value::Null => Vec::new(),
        Value::Array(entries) => entries.iter().map(parse_tool).collect::<Result<_, _>>()?,
        _ => return Err(ToolsError::NotAList),
    };
    let mut seen = HashSet::new();
    match tools.iter().find(|tool| !seen.insert(&tool.name)) {
        Some(twin) => Err(ToolsError::Duplicate(twin.name.clone())),
        None => Ok(tools),
    }
}

fn parse_tool(entry: &Value) -> Result<Tool, ToolsError> {
    let fields = entry.as_object().ok_or(ToolsError::NotAList)?;
    let name = fields.get("name").and_then(Value::as_str).filter(|name| !name.trim().is_empty());
    Ok(Tool {
        name: name.ok_or_else(|| ToolsError::Nameless(entry.to_string()))?.into(),
        description: text_at(fields, "description").unwrap_or_default(),
        input_schema: match fields.get("inputSchema") {
            None | Some(Value::Null) => serde_json::json!({ "type": "object", "properties": {} }),
            Some(schema @ Value::Object(_)) => schema.clone(),
            Some(_) => return Err(ToolsError::NotAList),
        },
    })
}

/// A list of tools that is encoded once for each wire format that it is offered in.
#[derive(Debug)]
pub(crate) struct ToolSet {
    tools: Vec<Tool>,
    /// The names of those that the workflow has chosen, in its order. A journal has these, so that
    /// a run can be resumed by a release that has other built-in tools.
    chosen: Vec<String>,
    tokens: OnceLock<usize>,
    by_format: [OnceLock<EncodedTools>; Format::COUNT],
}

/// A [`ToolSet`] in one wire format.
#[derive(Debug)]
pub(super) struct EncodedTools {
    pub(super) names: ToolAliases,
    /// The JSON array.
    pub(super) bytes: Vec<u8>,
    digest: OnceLock<Digest>,
}

impl ToolSet {
    pub(crate) fn new(tools: Vec<Tool>) -> Self {
        let chosen = tools.iter().map(|tool| tool.name.clone()).collect();
        Self { tools, chosen, tokens: OnceLock::new(), by_format: Default::default() }
    }

    /// Sorts `tools`, since a server may list them in any order, and a change voids the provider's
    /// cache. The `built_in` tool comes last.
    pub(crate) fn sorted(tools: Vec<Tool>, built_in: Option<Tool>) -> Self {
        let mut set = Self::new(tools);
        set.tools.sort_by(|a, b| a.name.cmp(&b.name));
        set.tools.extend(built_in);
        set
    }

    pub(crate) fn chosen(&self) -> &[String] {
        &self.chosen
    }

    /// An estimate.
    pub(super) fn tokens(&self) -> usize {
        *self
            .tokens
            .get_or_init(|| serde_json::json!(self.tools).to_string().len() / BYTES_PER_TOKEN)
    }

    pub(crate) fn tools(&self) -> &[Tool] {
        &self.tools
    }

    pub(super) fn encoded(&self, format: Format) -> &EncodedTools {
        self.by_format[format as usize].get_or_init(|| {
            let names = ToolAliases::new(format, self.tools.iter().map(|tool| tool.name.as_str()));
            let mut bytes = vec![b'['];
            for tool in &self.tools {
                let name = names.on_wire(format, &tool.name);
                let schema = schema::for_a_tool(&tool.input_schema);
                format.write_tool(&mut bytes, &name, &tool.description, &schema);
            }
            json::close(&mut bytes, b"]");
            EncodedTools { names, bytes, digest: OnceLock::new() }
        })
    }
}

impl EncodedTools {
    pub(super) fn digest(&self) -> Digest {
        *self.digest.get_or_init(|| Digest::of(&self.bytes))
    }
}
