//! Carrying out one action.

use std::time::Duration;

use serde_json::{Value, json};

use super::built_in::Errand;
use super::{Failed, Memory, Walk};
use crate::actors::llm_actor::{Line, Query};
use crate::actors::node::{ERROR_PORT, FAILURE_PORT, Handled, Output};
use crate::actors::run::{Hop, Trail};
use crate::expr::{JsonTemplate, Missing, Template, UrlText, as_text};
use crate::failure::{Failure, FailureKind};
use crate::message::{Message, Payload};
use crate::timestamp::Timestamp;
use crate::workflow::machine::{Act, Op};

/// What is left of an action once its arguments are known.
enum Next {
    Done(Value),
    Sleep(Duration),
    /// To a built-in actor or an application's.
    Send(Payload),
    /// To one of the file's nodes.
    Call(Payload),
}

impl Walk<'_> {
    pub(super) async fn perform(&mut self, act: &Act) -> Result<(), Failed> {
        let next = self.prepare(act).map_err(|failure| self.announce(act.actor, failure))?;
        let (text, whole) = match next {
            Next::Done(text @ Value::String(_)) => (text, None),
            Next::Done(value) => (value.to_string().into(), Some(value.into())),
            Next::Sleep(time) => self.sleep(time).await.map(|()| ("".into(), None))?,
            Next::Send(payload) => {
                let sent = self.send(act.actor, Message::new(payload), Trail::default());
                (sent.await?.payload.json().clone(), None)
            }
            Next::Call(payload) => {
                let reply = self.call(act.actor, payload).await?;
                (text_of(&reply), Some(reply))
            }
        };
        if let Some(name) = &act.keep_as {
            let kept = whole.as_deref().unwrap_or(&text).clone();
            self.memory.variables.insert(name.clone(), kept);
        }
        self.memory.result = text;
        Ok(())
    }

    /// The time to wake is what is journaled, so a resumed run sleeps only for what is left.
    pub(super) async fn sleep(&mut self, time: Duration) -> Result<(), Failed> {
        let errand = Message::new(Payload::from_body(Errand::Alarm(time)));
        let alarm = self.send(self.machine.this, errand, Trail::default()).await?;
        let left = alarm.payload.into_typed::<Timestamp>().map(|at| at.since(Timestamp::now()));
        if let Some(left) = left.filter(|left| !left.is_zero()) {
            tokio::time::sleep(left).await;
        }
        Ok(())
    }

    fn prepare(&mut self, act: &Act) -> Result<Next, Failure> {
        let done = |text: String| Next::Done(text.into());
        let errand = |errand| Next::Send(Payload::from_body(errand));
        Ok(match &act.op {
            Op::Nothing => done(String::new()),
            Op::Say(channel, text) => errand(Errand::Say(*channel, self.text(text)?)),
            Op::Sleep(millis) => {
                let invalid = |_| Failure::invalid("sleep takes a number of milliseconds");
                Next::Sleep(Duration::from_millis(self.text(millis)?.parse().map_err(invalid)?))
            }
            Op::Put(path, value) => {
                let value = self.value(value)?;
                self.memory.put(path, value.clone());
                Next::Done(value)
            }
            Op::Get(path) => done(path.render(&self.memory)?.into()),
            Op::Has(path) => Next::Done(path.value(&self.memory)?.is_some().into()),
            Op::Clear => {
                self.memory.variables.clear();
                done(String::new())
            }
            Op::SetUrl(url) => {
                let url = self.url(url)?;
                done(self.line(act).set_url(url)?)
            }
            Op::SetToken(token) => done(self.line(act).set_token(token.clone())),
            Op::SetTool(names) => {
                let names = names.iter().map(|name| name.render(&self.memory).map(String::from));
                let names = names.collect::<Result<Vec<_>, _>>()?;
                done(self.line(act).set_tool(&names)?)
            }
            Op::Prompt(_) if self.run.follows_a_reject(&self.memory.metadata) => {
                return Err(Failure::refused("a prompt is not sent after a reject"));
            }
            Op::Prompt(text) => {
                let prompt = Query::prompt(self.text(text)?)?;
                errand(Errand::Ask(self.line(act).clone(), prompt))
            }
            Op::Status => errand(Errand::Ask(self.line(act).clone(), Query::Status)),
            Op::ListTools => errand(Errand::Ask(self.line(act).clone(), Query::ListTools)),
            Op::Call(None) => Next::Call(self.run.input.clone()),
            Op::Call(Some(arguments)) => Next::Call(self.value(arguments)?.into()),
            Op::Send(arguments) => {
                let arguments = self.value(arguments)?;
                Next::Send(json!({ "action": act.method, "arguments": arguments }).into())
            }
        })
    }

    fn line(&mut self, act: &Act) -> &mut Line {
        self.lines.entry(act.actor).or_default()
    }

    fn value(&self, template: &JsonTemplate) -> Result<Value, Failure> {
        let value = template.render(&self.memory, Missing::Fail)?;
        self.shared.check_size(&value).map(|()| value.into_owned())
    }

    fn text(&self, template: &JsonTemplate) -> Result<String, Failure> {
        Ok(match self.value(template)? {
            Value::String(text) => text,
            other => other.to_string(),
        })
    }

    /// A placeholder is the file's own word if it reads the same with no input and no history, as
    /// a parameter's default and `env` do. Anything else is data.
    fn url(&self, template: &Template) -> Result<UrlText, Failure> {
        let no_input = Payload::default();
        let file_alone = Memory::new(self.machine, self.run, &no_input);
        Ok(UrlText::render(template, &self.memory, &self.shared.secrets, |lookup, text| {
            lookup.text(&file_alone).is_ok_and(|own| own == text)
        })?)
    }

    async fn call(&mut self, node: usize, payload: Payload) -> Result<Payload, Failed> {
        let blueprint = &self.hosts[node].blueprint;
        let reads_nodes = !blueprint.facts.reads_nodes.is_empty();
        let earlier = if reads_nodes { self.memory.outputs() } else { Trail::default() };
        let message = Message { payload, metadata: self.memory.metadata.clone() };
        let Message { payload, metadata } = self.send(node, message, earlier).await?;
        self.memory.metadata = metadata;
        self.memory.note_output(&blueprint.id, node, payload.clone());
        Ok(payload)
    }

    async fn send(
        &mut self,
        actor: usize,
        message: Message,
        earlier: Trail,
    ) -> Result<Message, Failed> {
        let host = &self.hosts[actor];
        let most = self.shared.settings.limits.run_messages;
        let failed = |failure| Failed { actor, failure };
        self.messages += 1;
        if self.messages > most {
            let limit = format!("the run exceeds limits.run-messages ({most})");
            return Err(failed(Failure::fatal(limit)));
        }
        let trail = earlier.then(Hop {
            node: self.hosts[self.machine.this].blueprint.id.clone(),
            place: self.machine.this,
            port: self.machine.states[self.memory.state].name().to_owned().into(),
            index: self.messages,
            payload: message.payload.clone(),
        });
        if let Some(listeners) = &self.run.listeners {
            listeners.room().await;
        }
        let permit = host.permit().await.map_err(failed)?;
        let retraced =
            self.journal_ahead().map(|it| (it, format!("{trail}{}/", host.blueprint.id)));
        retraced.iter().for_each(|(journal, keys)| journal.come_to(Some(keys)));
        let handled = host.send(permit, self.run.clone(), message, trail).await;
        retraced.iter().for_each(|(journal, keys)| journal.pass(keys));
        let failure = handled.as_ref().map_or_else(Some, |handled| handled.failure.as_ref());
        if failure.is_some_and(|failure| failure.kind() == FailureKind::OutcomeUnknown) {
            self.run.note_doubt(&host.blueprint.id);
        }
        handled.and_then(reply_of).map_err(failed)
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
