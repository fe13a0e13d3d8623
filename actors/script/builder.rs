//! Putting a script together in Rust.

use serde_json::{Value, json};

use super::{REAL, Script, write};
use crate::actors::error::LoadError;
use crate::policy::input::Answer;
use crate::workflow::Fault;

/// Builds a [`Script`]. Each call adds an entry after those before it.
#[derive(Clone, Debug)]
#[must_use]
pub struct ScriptBuilder {
    source: Value,
    has_real_tools: bool,
}

impl Default for ScriptBuilder {
    fn default() -> Self {
        Self { source: json!({}), has_real_tools: false }
    }
}

impl ScriptBuilder {
    /// The model of `node` says `text`.
    pub fn reply(self, node: &str, text: impl Into<String>) -> Self {
        self.add(&["replies", node], text.into().into())
    }

    /// The model of `node` calls `tool`.
    pub fn tool_call(self, node: &str, tool: &str, arguments: Value) -> Self {
        let call = json!({ "tool": tool, "arguments": arguments });
        self.add(&["replies", node], json!({ "toolCalls": [call] }))
    }

    /// The model of `node` is down for one attempt.
    pub fn model_error(self, node: &str, error: impl Into<String>) -> Self {
        self.add(&["replies", node], json!({ "modelError": error.into() }))
    }

    /// What `tool` returns for arguments that have no [result](ScriptBuilder::tool_result_for) of
    /// their own.
    pub fn tool_result(self, tool: &str, result: impl Into<Value>) -> Self {
        self.add(&["tools", tool, "byArguments"], json!({ "result": result.into() }))
    }

    /// What `tool` returns for exactly these arguments.
    pub fn tool_result_for(self, tool: &str, arguments: Value, result: impl Into<Value>) -> Self {
        let case = json!({ "arguments": arguments, "result": result.into() });
        self.add(&["tools", tool, "byArguments"], case)
    }

    /// A tool that the server called `server` lists.
    pub fn schema(self, server: &str, tool: &str, description: &str, input_schema: Value) -> Self {
        let tool = json!({ "name": tool, "description": description, "inputSchema": input_schema });
        self.add(&["schemas", server], tool)
    }

    /// Has a [`Test`](crate::Test) call the real servers and functions, as it otherwise never does.
    pub fn real_tools(mut self) -> Self {
        self.has_real_tools = true;
        self
    }

    /// The answer to the run's next question.
    pub fn answer(self, answer: impl Into<Answer>) -> Self {
        self.add(&["answers"], json!(answer.into()))
    }

    /// One exchange that the conversation `session` had before the run.
    pub fn history(self, session: &str, user: &str, assistant: &str) -> Self {
        self.add(&["history", session], json!({ "role": "user", "content": user }))
            .add(&["history", session], json!({ "role": "assistant", "content": assistant }))
    }

    /// Checks the script.
    ///
    /// # Errors
    ///
    /// If some arguments are not an object, or real tools were also given results or schemas.
    pub fn build(mut self) -> Result<Script, LoadError> {
        if self.has_real_tools {
            if !self.source["tools"].is_null() {
                let message = "real tools cannot also have results".into();
                return Err(Fault { file: "script".into(), line: 0, message }.into());
            }
            self.source["tools"] = REAL.into();
        }
        Script::from_json(self.source)
    }

    fn add(mut self, path: &[&str], entry: Value) -> Self {
        write::push(&mut self.source, path, entry);
        self
    }
}
