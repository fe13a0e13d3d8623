//! What a model is shown: `messages`, `prompt`, `attach` and `tools`.

use std::sync::Arc;

use serde_json::Value;

use super::Reuse;
use super::attach::{ATTACH, Attach, refuse_file_as_text};
use crate::actors::effects::ASK_TOOL;
use crate::actors::host::{Computed, Context, Dynamic, Options, parse};
use crate::actors::nodes::last_value_cache::LastValueCache;
use crate::actors::nodes::session_memory::{USER_TURN, history_in};
use crate::actors::nodes::tools::ask_tool;
use crate::expr::{Expression, Missing, Part, Scope, Template};
use crate::failure::Failure;
use crate::llm::{Parts, Role, SharedStart, ToolSet, Turn, parse_tools};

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
    attach: Attach,
    tools: Option<Computed>,
    pub allow_ask: Dynamic<bool>,
    /// The key is `allowAskInput` and, unless the option is constant, its value for the message.
    tool_set: LastValueCache<(bool, Option<Value>), ToolSet>,
}

impl Prompt {
    pub(crate) fn read(options: &mut Options<'_>) -> Self {
        if !options.has("messages") & !options.has("prompt") & !options.has(ATTACH) {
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
            attach: Attach::read(options),
            tools,
            allow_ask: options.dynamic_or("allowAskInput", parse::boolean, false),
            tool_set: LastValueCache::default(),
        }
    }

    /// Gives at least one turn.
    pub(crate) fn turns(&self, cx: &Context) -> Result<PromptTurns, Failure> {
        let mut messages = match &self.messages {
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
        prompt.as_deref().map(refuse_file_as_text).transpose()?;
        let said = match prompt {
            Some(text) => self.with_files(text.into_owned().into(), cx)?,
            None if self.attach.is_empty() => Parts::default(),
            None => {
                let last = messages.pop_if(|last| last.role() == Role::User);
                let said =
                    last.map(|it| Parts { text: it.content().into(), files: it.files().into() });
                let said = self.with_files(said.unwrap_or_default(), cx)?;
                messages.extend((!said.is_empty()).then(|| Turn::user_with(said).into()));
                Parts::default()
            }
        };
        let prompt = (!said.is_empty()).then(|| Turn::user_with(said));
        if messages.is_empty() && prompt.is_none() {
            return Err(Failure::invalid("messages and/or prompt must yield at least one turn"));
        }
        Ok((messages, prompt.map(Arc::new)))
    }

    /// Models do best with files before the text. But what is the same for every message goes first,
    /// so that the provider can cache it.
    fn with_files(&self, said: Parts, cx: &Context) -> Result<Parts, Failure> {
        if self.attach.is_empty() {
            return Ok(said);
        }
        let mut parts = self.attach.written.clone();
        if self.long_start().is_some() {
            parts.append(&said.text, &said.files);
            self.attach.add_computed(&mut parts, cx)?;
        } else {
            self.attach.add_computed(&mut parts, cx)?;
            parts.append(&said.text, &said.files);
        }
        Ok(parts)
    }

    /// The text before the prompt's first placeholder, if it is worth caching.
    fn long_start(&self) -> Option<&str> {
        match self.prompt.as_ref()?.parts().first()? {
            Part::Text(start) if start.len() >= LEAST_SHARED_BYTES => Some(start),
            _ => None,
        }
    }

    /// Takes the workflow's own files out of the user's turn, and gives an exchange that shows them.
    pub(crate) fn take_written_files(&mut self) -> Vec<Arc<Turn>> {
        let written = std::mem::take(&mut self.attach.written);
        if written.is_empty() {
            return Vec::new();
        }
        vec![Turn::user_with(written).into(), Turn::assistant("Noted.".into()).into()]
    }

    pub(crate) fn computes_messages(&self) -> bool {
        matches!(self.messages, Some(Messages::Expression(_)))
    }

    /// What of a single call may be sent again. It continues if it shows a loaded conversation.
    pub(crate) fn reuse(&self, cx: &Context) -> Reuse {
        let Parts { text, files } = &self.attach.written;
        let start = self.long_start().map(|start| usize::from(!text.is_empty()) + start.len());
        let (bytes, files) = (text.len() + start.unwrap_or(0), files.len());
        let bytes = if bytes < LEAST_SHARED_BYTES && files == 0 { 0 } else { bytes };
        let (continues, constant) = match &self.messages {
            None => (false, SharedStart { turns: 0, bytes, files }),
            Some(Messages::Written(turns)) => {
                let gains_files = self.prompt.is_none()
                    && !self.attach.is_empty()
                    && turns.last().is_some_and(|last| last.role() == Role::User);
                (false, SharedStart { turns: turns.len() - usize::from(gains_files), bytes, files })
            }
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
