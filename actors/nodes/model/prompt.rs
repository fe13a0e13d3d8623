//! What a model is shown: `messages`, `prompt` and `tools`.

use std::sync::Arc;

use serde_json::Value;

use super::Reuse;
use crate::actors::effects::ASK_TOOL;
use crate::actors::host::{Computed, Context, Dynamic, Options, parse};
use crate::actors::nodes::last_value_cache::LastValueCache;
use crate::actors::nodes::session_memory::{USER_TURN, history_in};
use crate::actors::nodes::tools::ask_tool;
use crate::expr::{Expression, Missing, Part, Scope, Template};
use crate::failure::Failure;
use crate::llm::{SharedStart, ToolSet, Turn, parse_tools};

/// A shorter start is not worth a block of its own.
const LEAST_SHARED_BYTES: usize = 1024;
const MESSAGES_SHAPE: &str = "messages must be a list of {role, content}";

/// The turns of `messages`, and the user's turn from `prompt`.
type PromptTurns = (Vec<Arc<Turn>>, Option<Arc<Turn>>);

enum Messages {
    Written(Vec<Arc<Turn>>),
    Expression(Expression),
}

pub(crate) struct Prompt {
    messages: Option<Messages>,
    prompt: Option<Template>,
    tools: Option<Computed>,
    pub allow_ask: Dynamic<bool>,
    /// The key is `allowAskInput` and, unless the option is constant, its value for the message.
    tool_set: LastValueCache<(bool, Option<Value>), ToolSet>,
}

impl Prompt {
    pub(crate) fn read(options: &mut Options<'_>) -> Self {
        if !options.has("messages") & !options.has("prompt") {
            options.fault("prompt", "messages or prompt is mandatory");
        }
        let messages = match options.raw("messages") {
            Some(Value::String(_)) => options.expression("messages").map(Messages::Expression),
            Some(list) => options.accept("messages", read_turns(list)).map(Messages::Written),
            None => None,
        };
        let tools = options.computed("tools");
        if let Some(written) = tools.as_ref().and_then(Computed::constant) {
            options.accept("tools", parse_tools(written).map_err(|error| error.to_string()));
        }
        Self {
            messages,
            prompt: options.template("prompt"),
            tools,
            allow_ask: options.dynamic_or("allowAskInput", parse::boolean, false),
            tool_set: LastValueCache::default(),
        }
    }

    /// Gives at least one turn.
    pub(crate) fn turns(&self, cx: &Context) -> Result<PromptTurns, Failure> {
        let messages = match &self.messages {
            None => Vec::new(),
            Some(Messages::Written(turns)) => turns.clone(),
            Some(Messages::Expression(expression)) => {
                let field = expression.payload_field(cx);
                match field.and_then(|(payload, key)| history_in(payload, key)) {
                    Some(remembered) => remembered.to_vec(),
                    None => read_turns(&*expression.eval(cx)?).map_err(Failure::invalid)?,
                }
            }
        };
        let prompt = self.prompt.as_ref().map(|prompt| prompt.render(cx)).transpose()?;
        let prompt = prompt.filter(|text| !text.is_empty()).map(|text| Turn::user(text.into()));
        if messages.is_empty() && prompt.is_none() {
            return Err(Failure::invalid("messages and/or prompt must yield at least one turn"));
        }
        Ok((messages, prompt.map(Arc::new)))
    }

    pub(crate) fn computes_messages(&self) -> bool {
        matches!(self.messages, Some(Messages::Expression(_)))
    }

    /// What of a single call may be sent again. It continues if it shows a loaded conversation.
    pub(crate) fn reuse(&self, cx: &Context) -> Reuse {
        let bytes = match self.prompt.as_ref().and_then(|prompt| prompt.parts().first()) {
            Some(Part::Text(start)) if start.len() >= LEAST_SHARED_BYTES => start.len(),
            _ => 0,
        };
        let (continues, constant) = match &self.messages {
            None => (false, SharedStart { turns: 0, bytes }),
            Some(Messages::Written(turns)) => (false, SharedStart { turns: turns.len(), bytes }),
            Some(Messages::Expression(_)) => {
                let shows_memory = cx.metadata().get(USER_TURN).is_some();
                (shows_memory, SharedStart::default())
            }
        };
        let has_constant_tools = self.tools.iter().all(|tools| tools.constant().is_some());
        Reuse { continues, constant: has_constant_tools.then_some(constant) }
    }

    /// The tools of the option, and last `ask_for_input` if `offer_ask` is set.
    pub(crate) fn tools(
        &self,
        offer_ask: bool,
        cx: &Context,
    ) -> Result<Option<Arc<ToolSet>>, Failure> {
        if self.tools.is_none() && !offer_ask {
            return Ok(None);
        }
        let given = self.tools.as_ref().map(|tools| tools.get(cx, Missing::Fail)).transpose()?;
        let varying =
            given.as_deref().filter(|_| self.tools.iter().any(|t| t.constant().is_none()));
        let known = self.tool_set.get(|(ask, of)| *ask == offer_ask && of.as_ref() == varying);
        if known.is_some() {
            return Ok(known);
        }
        let mut tools =
            parse_tools(given.as_deref().unwrap_or(&Value::Null)).map_err(Failure::invalid)?;
        if offer_ask && !tools.iter().any(|tool| tool.name == ASK_TOOL) {
            tools.push(ask_tool());
        }
        Ok(Some(self.tool_set.put((offer_ask, varying.cloned()), ToolSet::new(tools))))
    }
}

fn read_turns(list: &Value) -> Result<Vec<Arc<Turn>>, String> {
    let read = |entry| Turn::from_json(entry).map(Arc::new).map_err(|error| error.to_string());
    match list {
        Value::Null => Ok(Vec::new()),
        Value::Array(entries) => entries.iter().map(read).collect(),
        _ => Err(MESSAGES_SHAPE.into()),
    }
}
