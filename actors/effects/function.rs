//! Tools written in Rust.

use std::any::Any;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, LocalBoxFuture, ok};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio::task::JoinError;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Address, Connections, DEFAULT_TOOL_TIMEOUT, Freshness, Listing, ToolError, ToolRequest,
    ToolSource,
};
use crate::attachment::Attachment;
use crate::failure::Failure;
use crate::llm::Tool;
use crate::mcp::{McpTool, ToolResult};
use crate::message::Payload;

pub(super) type Running = BoxFuture<'static, Result<ToolResult, FunctionError>>;
pub(super) type Start = dyn Fn(&Value, FunctionCall) -> serde_json::Result<Running> + Send + Sync;

/// A Rust function that agents can call as a tool. Register it with
/// [`RuntimeBuilder::function`](crate::RuntimeBuilder::function).
///
/// It runs on the tokio runtime that the [`Runtime`](crate::Runtime) was started from.
#[derive(Clone)]
pub struct Function {
    pub(crate) tool: McpTool,
    pub(crate) idempotent: bool,
    timeout: Duration,
    start: Arc<Start>,
}

/// Where a [`Function`] is called from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct FunctionCall {
    /// The run's id.
    pub run_id: String,
    /// What the run was started with. The model has no say in it.
    pub input: Payload,
    /// The [caller](crate::RunOptions::caller) that the run acts for. Empty for the operators.
    pub caller: String,
    /// The same each time that this call is sent: an idempotency key.
    pub step_id: String,
}

impl FunctionCall {
    /// What the run was started with, as a `T`.
    ///
    /// # Errors
    ///
    /// If it has another shape. The error says that [nothing happened](FunctionError::nothing_happened).
    pub fn input<T: DeserializeOwned>(&self) -> Result<T, FunctionError> {
        T::deserialize(self.input.json()).map_err(|error| {
            FunctionError::nothing_happened(format_args!(
                "the run's input has another shape: {error}"
            ))
        })
    }
}

/// An error with which a [`Function`] says what became of its effect.
///
/// After any other error the function may have acted, so an equal call needs a person's approval.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct FunctionError {
    message: String,
    effect: Effect,
}

#[derive(Clone, Copy, Debug)]
enum Effect {
    None,
    Unknown,
    NotStated,
}

impl FunctionError {
    /// The function did nothing, so it may be called again.
    pub fn nothing_happened(error: impl fmt::Display) -> Self {
        Self { message: error.to_string(), effect: Effect::None }
    }

    /// The function cannot tell whether it had its effect, as when a request of its own timed out.
    pub fn outcome_unknown(error: impl fmt::Display) -> Self {
        Self { message: error.to_string(), effect: Effect::Unknown }
    }

    /// Also finds one that `?` has put in a box.
    fn of(error: impl fmt::Display + 'static) -> Self {
        type Error = dyn std::error::Error;
        type SendError = dyn std::error::Error + Send + Sync;
        let any: &dyn Any = &error;
        let own = (any.downcast_ref::<Self>())
            .or_else(|| any.downcast_ref::<Box<SendError>>()?.downcast_ref())
            .or_else(|| any.downcast_ref::<Box<Error>>()?.downcast_ref());
        own.cloned()
            .unwrap_or_else(|| Self { message: error.to_string(), effect: Effect::NotStated })
    }
}

impl Function {
    /// A tool whose schema comes from `A`. Its result goes to the model as text or JSON, and so
    /// does its error, which may be a [`FunctionError`]. An [`Attachment`] anywhere in the result goes
    /// as a file.
    pub fn new<A, R, E, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        function: impl Fn(A, FunctionCall) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema + Send + 'static,
        R: Serialize,
        E: fmt::Display + 'static,
        F: Future<Output = Result<R, E>> + Send + 'static,
    {
        let function = Arc::new(function);
        let start = move |arguments: &Value, call| {
            let arguments = A::deserialize(arguments)?;
            let function = function.clone();
            let running = async move {
                let result = function(arguments, call).await.map_err(FunctionError::of)?;
                serde_json::to_value(result).map(result_of).map_err(FunctionError::of)
            };
            Ok(running.boxed())
        };
        Self::with_start(Tool::new(name, description, schema_of::<A>()), Arc::new(start))
    }

    pub(super) fn with_start(
        Tool { name, description, input_schema }: Tool,
        start: Arc<Start>,
    ) -> Self {
        let tool = McpTool { name, description, input_schema, read_only: None };
        Self { tool, idempotent: false, timeout: DEFAULT_TOOL_TIMEOUT, start }
    }

    /// The limit on one call. 60 seconds by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.timeout = limit;
        self
    }

    /// Says that calling it twice with the same arguments does no harm.
    pub fn idempotent(mut self) -> Self {
        self.idempotent = true;
        self
    }

    /// Says that it changes nothing. Its calls may then overlap, and are repeated without asking.
    pub fn read_only(mut self) -> Self {
        self.tool.read_only = Some(true);
        self
    }

    /// The name that agents list it by.
    pub fn name(&self) -> &str {
        &self.tool.name
    }

    async fn call(&self, request: ToolRequest<'_>, on: Handle) -> Result<ToolResult, ToolError> {
        let call = FunctionCall {
            run_id: request.run_id.into(),
            input: request.run_input.clone(),
            caller: request.caller.into(),
            step_id: request.idempotency_key,
        };
        let running = (self.start)(request.arguments, call).map_err(|error| {
            ToolError::NeverRan(Failure::new(format_args!("bad arguments: {error}")))
        })?;
        let task = AbortOnDropHandle::new(on.spawn(running));
        let late =
            |_| ToolError::Unknown(format!("timed out after {} s", self.timeout.as_secs_f64()));
        match tokio::time::timeout(self.timeout, task).await.map_err(late)? {
            Ok(Ok(result)) => Ok(result),
            Ok(Err(FunctionError { message, effect })) => Err(match effect {
                Effect::None => ToolError::NeverRan(Failure::new(message)),
                Effect::Unknown => ToolError::Unknown(message),
                Effect::NotStated => ToolError::Raised(message),
            }),
            Err(ended) => Err(ToolError::Unknown(why_ended(ended))),
        }
    }
}

/// What a function has returned, as a tool's result.
pub(super) fn result_of(mut value: Value) -> ToolResult {
    let mut files = Vec::new();
    take_files(&mut value, &mut files);
    let mut result = ToolResult::of(value);
    result.content.append(&mut files);
    result
}

/// Moves the data of each [`Attachment`] in `value` into a content block, as an MCP server sends a file.
fn take_files(value: &mut Value, blocks: &mut Vec<Value>) {
    let is_a_file = value["mediaType"].is_string()
        && Attachment::from_part(value).is_some_and(|file| file.is_ok());
    match value {
        Value::Object(file) if is_a_file => {
            let mut block = json!({
                "type": "resource",
                "resource": { "uri": file.get("name"), "mimeType": file.get("mediaType") },
            });
            block["resource"]["blob"] = file.shift_remove("data").unwrap_or_default();
            blocks.push(block);
        }
        Value::Object(map) => map.values_mut().for_each(|item| take_files(item, blocks)),
        Value::Array(items) => items.iter_mut().for_each(|item| take_files(item, blocks)),
        _ => {}
    }
}

/// The functions that are registered on a runtime.
pub(crate) struct Functions {
    pub by_name: HashMap<String, Function>,
    /// The application's tokio runtime, on which they run. Without one they run on the actors' thread.
    pub tokio: Option<Handle>,
}

impl ToolSource for Functions {
    fn address(&self) -> Option<Address> {
        Some(Address { host: None, whole: "functions".into() })
    }

    fn list(&self, _: Freshness, _: &Connections) -> LocalBoxFuture<'_, Result<Listing, Failure>> {
        let tools = self.by_name.values().map(|function| function.tool.clone());
        ok(Arc::new(tools.collect())).boxed_local()
    }

    fn call<'a>(
        &'a self,
        request: ToolRequest<'a>,
    ) -> LocalBoxFuture<'a, Result<ToolResult, ToolError>> {
        Box::pin(async {
            let tool = request.tool;
            let function = self.by_name.get(tool).ok_or_else(|| {
                ToolError::NeverRan(Failure::invalid(format_args!("nothing runs tool '{tool}'")))
            })?;
            function.call(request, self.tokio.clone().unwrap_or_else(Handle::current)).await
        })
    }
}

pub(super) fn why_ended(task: JoinError) -> String {
    match task.try_into_panic() {
        Ok(panic) => format!("it panicked: {}", panic_text(&*panic)),
        Err(_) => "its tokio runtime has shut down".into(),
    }
}

pub(crate) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<&str>().copied();
    text.or_else(|| panic.downcast_ref::<String>().map(String::as_str)).unwrap_or("no message")
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.tool.name).finish()
    }
}

/// The schema of `T` in the form that providers take best: in one piece, with no `$schema`.
pub(crate) fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    settings.into_generator().into_root_schema_for::<T>().to_value()
}
