//! The node through which a machine sends `prompt`, `status` and `listTools` to an [`LlmActor`]. It
//! makes each of them a step of the run, with its budget and its place in the journal.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use actix::Addr;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use crate::actors::effects::{
    Connections, CustomStep, Freshness, IfUnknown, Model, ModelRequest, Subject, ToolError,
    ToolRequest, ToolSource,
};
use crate::actors::host::{Context, Node, Output, SideEffects};
use crate::actors::llm_actor::{
    Action, Inspect, Inspection, LlmActor, MachineAction, Query, reply_text,
};
use crate::failure::Failure;
use crate::llm::{ChatRequest, Turn};
use crate::message::{Body, Message};
use crate::report::StepKind;

const STEP: &str = "ask";

/// The payload of a message to [`LlmNode`]. All runs share the node, and each has its own actor.
pub(super) struct LlmAction {
    pub actor: Addr<LlmActor>,
    pub action: Action,
}

/// No template reads this payload.
impl Body for LlmAction {
    fn json(&self) -> &Value {
        &Value::Null
    }
}

/// Who answers an action in this run.
enum Recipient<'a> {
    Actor,
    SubstituteModel(&'a dyn Model, &'a str),
    SubstituteTools(&'a dyn ToolSource),
}

pub(super) struct LlmNode;

impl Node for LlmNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let sent: &LlmAction = message.payload.body().ok_or_else(|| Failure::fatal("no action"))?;
        let reply = cx.with_login(STEP, || sent.take_step(cx)).await?;
        Ok(message.with_payload(Value::String(reply)).into())
    }

    /// It journals its steps itself.
    fn side_effects(&self) -> SideEffects {
        SideEffects::None
    }

    /// The actor has a time limit of its own.
    fn timeout(&self, _: &Context) -> Option<Duration> {
        None
    }
}

impl LlmAction {
    async fn take_step(&self, cx: &Context) -> Result<String, Failure> {
        let inspected = self.actor.send(Inspect(self.action.clone())).await;
        let Inspection { query, call, token, guards, target } =
            inspected.map_err(|_| Failure::shut_down())??;
        let substitutes = cx.substitutes();
        let recipient = match (&query, substitutes.model_of(cx.node_id())) {
            (Query::Prompt(text), Some(model)) => Some(Recipient::SubstituteModel(model, text)),
            // A prompt is a call of a server's tool, which a replay or a test must not make.
            (Query::Prompt(_), None) if !cx.is_in_sandbox() => None,
            _ => substitutes.tools().map(Recipient::SubstituteTools),
        };
        let recipient = recipient.unwrap_or(Recipient::Actor);

        let request = || {
            json!(
                call.as_ref()
                    .map(|(tool, arguments)| json!({ "tool": tool, "arguments": arguments }))
            )
        };
        let subject =
            || Subject { name: format!("A prompt to '{}'", cx.node_id()), context: request() };
        let step = CustomStep {
            kind: match query {
                Query::Prompt(_) => StepKind::Model,
                Query::Status => StepKind::Tool,
                Query::ListTools => StepKind::ToolList,
            },
            name: STEP,
            if_unknown: match query {
                Query::Prompt(_) => IfUnknown::Ask { subject: &subject, output: &|reply| reply },
                _ => IfUnknown::Repeat,
            },
            precondition: match recipient {
                Recipient::Actor => token.map_err(|e| cx.unresolved(e)).and(guards).and(target),
                _ => guards,
            },
            is_a_call: call.is_some(),
        };
        let send = async |connections: &Connections| match recipient {
            Recipient::Actor => self.send_to_actor(query.is_prompt(), cx).await,
            Recipient::SubstituteModel(model, prompt) => {
                Box::pin(ask_model(model, prompt, connections, cx)).await
            }
            Recipient::SubstituteTools(tools) => {
                Box::pin(ask_tools(tools, call.as_ref(), connections, cx)).await
            }
        };
        cx.custom_step(step, request, send).await
    }

    async fn send_to_actor(&self, is_prompt: bool, cx: &Context) -> Result<String, Failure> {
        let trace = cx.trace_context(StepKind::Tool, STEP);
        let action =
            Action { step_id: Some(cx.idempotency_key(STEP)), trace, ..self.action.clone() };
        let listener = cx.text_stream().map(|stream| Arc::new(stream) as _);
        let is_streamed = listener.is_some();
        let sent = self.actor.send(MachineAction { listener, ..action.into() }).await;
        let reply = sent.map_err(|_| Failure::shut_down())?;
        let reply = reply.map_err(|failure| cx.interrupt_for_login(failure))?;
        if is_prompt && !is_streamed {
            cx.send_text(&reply);
        }
        Ok(reply)
    }
}

async fn ask_model(
    model: &dyn Model,
    prompt: &str,
    connections: &Connections,
    cx: &Context,
) -> Result<String, Failure> {
    let turns = [Arc::new(Turn::user(prompt.into()))];
    let chat = ChatRequest { turns: &turns, ..ChatRequest::default() };
    let request = ModelRequest {
        node_id: cx.node_id(),
        chat: &chat,
        body: model.encode(&chat)?,
        connections,
        tokens_so_far: &Cell::default(),
        on_delta: &mut |_| (),
    };
    let reply = Turn::into_content(model.send(request).await?.turn);
    cx.send_text(&reply);
    Ok(reply)
}

/// Makes `call`, or lists the tools if there is none.
async fn ask_tools(
    tools: &dyn ToolSource,
    call: Option<&(String, Value)>,
    connections: &Connections,
    cx: &Context,
) -> Result<String, Failure> {
    let Some((tool, arguments)) = call else {
        let listed = tools.list(Freshness::Current, connections).await?;
        let names = Value::from_iter(listed.iter().map(|tool| json!({ "name": tool.name })));
        return Ok(json!({ "tools": names }).to_string());
    };
    let request = ToolRequest {
        tool,
        arguments,
        encoded: &to_raw_value(arguments).map_err(Failure::invalid)?,
        run_id: cx.run_id(),
        run_input: cx.input(),
        caller: cx.caller(),
        step: STEP,
        idempotency_key: cx.idempotency_key(STEP),
        trace: None,
        sends: 1,
        permit: None,
        check_session: &|_| Ok(()),
        connections,
    };
    let result = tools.call(request).await.map_err(|error| match error {
        ToolError::NeverRan(failure) | ToolError::Abandoned(failure) => failure,
        ToolError::Answered(cause) | ToolError::Raised(cause) => Failure::new(cause),
        ToolError::Unknown(cause) => Failure::outcome_unknown(cause),
    })?;
    reply_text(&result)
}
