//! The trait with which an application brings a tool whose schema is known only at run time.

use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::Value;

use super::function::result_of;
use super::{Function, FunctionCall, FunctionError};
use crate::llm;
use crate::mcp::ToolResult;

/// A tool for agents, where [`Function::new`] does not fit: its schema is not that of a Rust type.
/// It converts into a [`Function`], and is called under the same rules.
///
/// ```
/// use callboard::{Function, FunctionCall, FunctionError, Runtime, Tool, ToolDefinition, ToolOutput};
/// use callboard::{Value, json};
///
/// struct Table(&'static str);
///
/// impl Tool for Table {
///     fn definition(&self) -> ToolDefinition {
///         let schema = json!({ "type": "object", "properties": { "id": { "type": "integer" } } });
///         ToolDefinition::new(format!("read_{}", self.0), "Reads one row", schema)
///     }
///
///     async fn call(&self, arguments: Value, _: FunctionCall) -> Result<ToolOutput, FunctionError> {
///         Ok(ToolOutput::new(json!({ "table": self.0, "id": arguments["id"] })))
///     }
/// }
///
/// Runtime::builder().function(Function::from(Table("orders")).read_only()).start()?;
/// # Ok::<(), callboard::Error>(())
/// ```
pub trait Tool: Send + Sync + 'static {
    /// What a model is told of it. This is asked once.
    fn definition(&self) -> llm::Tool;

    /// Runs it, with arguments that fit its schema.
    ///
    /// # Errors
    ///
    /// The error says whether the tool may have had its effect, and goes to the model.
    fn call(
        &self,
        arguments: Value,
        call: FunctionCall,
    ) -> impl Future<Output = Result<ToolOutput, FunctionError>> + Send;
}

/// What a [`Tool`] returns.
#[derive(Clone, Debug)]
pub struct ToolOutput(ToolResult);

impl ToolOutput {
    /// Text, or any other JSON. An [`Attachment`](crate::Attachment) anywhere in it goes as a file.
    pub fn new(result: impl Into<Value>) -> Self {
        Self(result_of(result.into()))
    }
}

impl<T: Tool> From<T> for Function {
    fn from(tool: T) -> Self {
        let definition = tool.definition();
        let tool = Arc::new(tool);
        let start = move |arguments: &Value, call| {
            let tool = tool.clone();
            let arguments = arguments.clone();
            Ok(async move { Ok(tool.call(arguments, call).await?.0) }.boxed())
        };
        Self::with_start(definition, Arc::new(start))
    }
}
