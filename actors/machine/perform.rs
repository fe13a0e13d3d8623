//! Carrying out one action.

use std::time::Duration;

use actix::Addr;
use serde_json::{Value, json};

use super::built_in::BuiltInAction;
use super::llm::LlmAction;
use super::{FailedAction, Variables, Walk};
use crate::actors::effects::{Hop, MessagePath, REJECTED_KEY};
use crate::actors::host::{Handled, Output};
use crate::actors::llm_actor::{Action, LlmActor, MachineAction, Query};
use crate::expr::{JsonTemplate, Missing, Template, UrlText, as_text};
use crate::failure::Failure;
use crate::message::{Message, Payload};
use crate::timestamp::Timestamp;
use crate::workflow::graph::{ERROR_PORT, FAILURE_PORT};
use crate::workflow::machine::{Act, Op};

/// What is left of an action once its arguments are known.
enum Next {
    Done(Value),
    Sleep(Duration),
    /// Changes the settings of an `LlmActor`. That is not journaled, and a resumed run does it again.
    Configure(MachineAction),
    /// To a built-in actor, an `LlmActor` or an application's actor.
    ToActor(Payload),
    /// To one of the file's nodes.
    ToNode(Payload),
}

impl Walk<'_> {
    pub(super) async fn perform(&mut self, act: &Act) -> Result<(), FailedAction> {
        let next = self.prepare(act).map_err(|failure| self.announce(act.actor, failure))?;
        let (text, whole) = match next {
            Next::Done(text @ Value::String(_)) => (text, None),
            Next::Done(value) => (value.to_string().into(), Some(value.into())),
            Next::Sleep(time) => self.sleep(time).await.map(|()| ("".into(), None))?,
            Next::Configure(action) => {
                let done = self.llm_actor(act).send(action).await;
                let done = done.unwrap_or_else(|_| Err(Failure::shut_down()));
                (done.map_err(|failure| self.announce(act.actor, failure))?.into(), None)
            }
            Next::ToActor(payload) => {
                let sent = self.send(act.actor, Message::new(payload), MessagePath::default());
                (sent.await?.payload.json().clone(), None)
            }
            Next::ToNode(payload) => {
                let reply = self.call(act.actor, payload).await?;
                (text_of(&reply), Some(reply))
            }
        };
        if let Some(name) = &act.keep_as {
            let kept = whole.as_deref().unwrap_or(&text).clone();
            self.variables.named.insert(name.clone(), kept);
        }
        self.variables.result = text;
        Ok(())
    }

    /// The time to wake is what is journaled, so a resumed run sleeps only for what is left.
    pub(super) async fn sleep(&mut self, time: Duration) -> Result<(), FailedAction> {
        let start = Message::new(Payload::from_body(BuiltInAction::StartSleep(time)));
        let ends_at = self.send(self.machine.this, start, MessagePath::default()).await?;
        self.sequence
            .sleep_until(ends_at.payload.into_typed::<Timestamp>().unwrap_or_default())
            .await;
        Ok(())
    }

    fn prepare(&mut self, act: &Act) -> Result<Next, Failure> {
        let done = |text: String| Next::Done(text.into());
        // As a JSON list, so that the actor takes each text as it is.
        let action = |arguments: &[&str]| Action::new(&act.method, json!(arguments).to_string());
        Ok(match &act.op {
            Op::Nothing => done(String::new()),
            Op::Say(channel, text) => {
                Next::ToActor(Payload::from_body(BuiltInAction::Print(*channel, self.text(text)?)))
            }
            Op::Sleep(millis) => {
                let invalid = |_| Failure::invalid("sleep takes a number of milliseconds");
                Next::Sleep(Duration::from_millis(self.text(millis)?.parse().map_err(invalid)?))
            }
            Op::Put(path, value) => {
                let value = self.value(value)?;
                self.variables.put(path, value.clone());
                Next::Done(value)
            }
            Op::Get(path) => done(path.render(&self.variables)?.into()),
            Op::Has(path) => Next::Done(path.value(&self.variables)?.is_some().into()),
            Op::Clear => {
                self.variables.named.clear();
                done(String::new())
            }
            Op::SetUrl(url) => {
                let url_provenance = self.url(url)?;
                let action = action(&[&url_provenance.text]);
                Next::Configure(MachineAction { url_provenance, ..action.into() })
            }
            Op::SetToken(reference) => Next::Configure(action(&[reference]).into()),
            Op::SetTool(names) => {
                let names = names.iter().map(|name| name.render(&self.variables));
                let names = names.collect::<Result<Vec<_>, _>>()?;
                Next::Configure(action(&Vec::from_iter(names.iter().map(|name| &**name))).into())
            }
            Op::Prompt(_) if self.variables.metadata.get(REJECTED_KEY).is_some() => {
                return Err(Failure::refused("a prompt is not sent after a reject"));
            }
            Op::Prompt(text) => {
                let text = self.text(text)?;
                Query::check_prompt(&text)?;
                self.query_llm(act, action(&[&text]))
            }
            Op::Status | Op::ListTools => self.query_llm(act, action(&[])),
            Op::Call(None) => Next::ToNode(self.sequence.input().clone()),
            Op::Call(Some(arguments)) => Next::ToNode(self.value(arguments)?.into()),
            Op::Send(arguments) => {
                let arguments = self.value(arguments)?;
                Next::ToActor(json!({ "action": act.method, "arguments": arguments }).into())
            }
        })
    }

    fn query_llm(&mut self, act: &Act, action: Action) -> Next {
        Next::ToActor(Payload::from_body(LlmAction { actor: self.llm_actor(act).clone(), action }))
    }

    fn llm_actor(&mut self, act: &Act) -> &Addr<LlmActor> {
        let sequence = self.sequence;
        let start =
            || sequence.start_actor(LlmActor::new().for_thread(sequence.names().clone(), None));
        self.llm_actors.entry(act.actor).or_insert_with(start)
    }

    fn value(&self, template: &JsonTemplate) -> Result<Value, Failure> {
        let value = template.render(&self.variables, Missing::Fail)?;
        self.sequence.check_size(&value).map(|()| value.into_owned())
    }

    fn text(&self, template: &JsonTemplate) -> Result<String, Failure> {
        Ok(match self.value(template)? {
            Value::String(text) => text,
            other => other.to_string(),
        })
    }

    /// The egress rules trust a host that the file chose, and not one from data. A placeholder counts
    /// as the file's choice if it has the same value with no input and no earlier action, as `env`
    /// and a parameter's default do.
    fn url(&self, template: &Template) -> Result<UrlText, Failure> {
        let no_input = Payload::default();
        let file_alone = Variables::new(self.machine, self.sequence, &no_input);
        Ok(UrlText::render(template, &self.variables, self.sequence.secrets(), |lookup, text| {
            lookup.text(&file_alone).is_ok_and(|own| own == text)
        })?)
    }

    async fn call(&mut self, node: usize, payload: Payload) -> Result<Payload, FailedAction> {
        let blueprint = self.sequence.node(node);
        let reads_nodes = !blueprint.facts.reads_nodes.is_empty();
        let earlier = if reads_nodes { self.variables.outputs() } else { MessagePath::default() };
        let message = Message { payload, metadata: self.variables.metadata.clone() };
        let Message { payload, metadata } = self.send(node, message, earlier).await?;
        self.variables.metadata = metadata;
        self.variables.note_output(&blueprint.id, node, payload.clone());
        Ok(payload)
    }

    async fn send(
        &mut self,
        actor: usize,
        message: Message,
        earlier: MessagePath,
    ) -> Result<Message, FailedAction> {
        self.messages += 1;
        let hop = Hop {
            node: self.sequence.node(self.machine.this).id.clone(),
            place: self.machine.this,
            port: self.machine.states[self.variables.state].name().to_owned().into(),
            index: self.messages,
            payload: message.payload.clone(),
        };
        let handled = self.sequence.send(actor, message, earlier, hop).await;
        handled.and_then(reply_of).map_err(|failure| FailedAction { actor, failure })
    }
}

/// A failure that a node's policy routed or dropped is still the action's failure.
fn reply_of(Handled { mut outputs, failure }: Handled) -> Result<Message, Failure> {
    let is_failure = |output: &Output| output.port == FAILURE_PORT || output.port == ERROR_PORT;
    if outputs.iter().any(is_failure) || (outputs.is_empty() && failure.is_some()) {
        return Err(failure.unwrap_or_else(|| Failure::new("the node reported a failure")));
    }
    Ok(match outputs.len() {
        1 => outputs.remove(0).message,
        _ => {
            Message::new(Value::from_iter(outputs.iter().map(|o| o.message.payload.json().clone())))
        }
    })
}

/// A model's `content` or a tool's `text`, or else the whole payload.
fn text_of(reply: &Payload) -> Value {
    let field = ["content", "text"].iter().find_map(|key| reply.field(key)?.as_str());
    field.map_or_else(|| as_text(reply).into(), Value::from)
}
