//! The node behind `this`, `out`, `log` and each `LlmActor` of a machine. It takes their effects as
//! steps, so that a resumed run repeats none of them.

use std::time::Duration;

use serde_json::{Value, json};

use crate::actors::account::Reservation;
use crate::actors::event::Event;
use crate::actors::llm_actor::{Line, Query, reply_text};
use crate::actors::node::{Context, Effect, Node, Output, Repeat, SideEffects};
use crate::actors::nodes::lacking;
use crate::actors::script::Playback;
use crate::failure::Failure;
use crate::message::{Body, Message, Payload};
use crate::policy::budget::WorstCase;
use crate::report::StepKind;
use crate::timestamp::{Timestamp, millis};
use crate::usage::Usage;
use crate::workflow::machine::Channel;

const ASK_STEP: &str = "ask";

/// What a machine wants done. The node is shared by all runs, so this brings the run's own line.
pub(super) enum Errand {
    Say(Channel, String),
    /// Answered with the [`Timestamp`] that lies so far ahead.
    Alarm(Duration),
    Ask(Line, Query),
}

/// No template reads an errand.
impl Body for Errand {
    fn json(&self) -> &Value {
        &Value::Null
    }
}

pub(super) struct BuiltIn;

impl Node for BuiltIn {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let reply: Payload =
            match message.payload.body().ok_or_else(|| Failure::fatal("no errand"))? {
                Errand::Say(channel, text) => {
                    say(*channel, text, cx).await.map(|()| json!(text))?.into()
                }
                Errand::Alarm(time) => {
                    let set = async |_: &Effect<'_>| Ok(Timestamp::now().after(*time));
                    Payload::typed(
                        cx.step(StepKind::Custom, "sleep", || millis(*time), set).await?,
                        None,
                    )
                }
                Errand::Ask(line, query) => {
                    Value::String(Box::pin(ask(line, query, cx)).await?).into()
                }
            };
        Ok(message.with_payload(reply).into())
    }

    /// It takes its steps itself.
    fn side_effects(&self) -> SideEffects {
        SideEffects::None
    }

    /// A line has a time limit of its own.
    fn timeout(&self, _: &Context) -> Option<Duration> {
        None
    }
}

async fn say(channel: Channel, text: &str, cx: &Context) -> Result<(), Failure> {
    let take = async |effect: &Effect<'_>| {
        if effect.sends() > 0 {
            return Ok(());
        }
        effect.begin(Usage::default()).await?;
        let text = cx.shared().secrets.redact(text);
        match channel {
            Channel::Out => cx.send_text(&format!("{text}\n")),
            Channel::Error => cx.emit(|source| Event::Notice { source, text: text.to_string() }),
            Channel::Log(level) => log::log!(level, "run {}: {text}", cx.run_id()),
        }
        Ok(())
    };
    cx.step(StepKind::Custom, "say", || text, take).await
}

async fn ask(line: &Line, query: &Query, cx: &Context) -> Result<String, Failure> {
    let request = || {
        let call = line.tool_call(query);
        call.map(|(tool, arguments)| json!({ "tool": tool, "arguments": arguments }))
    };
    let take = async |effect: &Effect<'_>| {
        if query.is_prompt() && (effect.sends() > 0 || cx.follows_a_doubt()) {
            let what = format!("A prompt to '{}'", cx.node_id());
            let asking = cx.ask_about_unknown(ASK_STEP, effect.sends(), &what, json!(request()));
            if let Repeat::Done(reply) = asking.await? {
                return Ok(reply);
            }
        }
        call(line, query, effect, cx).await
    };
    let kind = match query {
        Query::Prompt(_) => StepKind::Model,
        Query::Status => StepKind::Tool,
        Query::ListTools => StepKind::ToolList,
    };
    cx.step(kind, ASK_STEP, request, take).await
}

async fn call(
    line: &Line,
    query: &Query,
    effect: &Effect<'_>,
    cx: &Context,
) -> Result<String, Failure> {
    let covers = |script: &&Playback| {
        if query.is_prompt() { script.has_replies() } else { script.has_tools() }
    };
    if let Some(script) = cx.run.script.as_deref().filter(covers) {
        line.guarded_call(query, &cx.shared().settings)?;
        let _reservation = charge(query, effect, cx).await?;
        let reply = scripted(script, line, query, cx)?;
        if query.is_prompt() {
            cx.send_text(&reply);
        }
        return Ok(reply);
    }
    let token = line.token(&cx.shared().secrets).map_err(|error| lacking(cx, error))?;
    let admitted = line.admit(query, token, &cx.services, &cx.run.names)?;
    let _reservation = charge(query, effect, cx).await?;

    let step_id = cx.outside_id(ASK_STEP);
    let relay = |text: &str| cx.send_text(text);
    let streams = query.is_prompt() && cx.is_streamed();
    let reply = admitted.send(Some(&step_id), streams.then_some(&relay as _)).await?;
    if query.is_prompt() && !streams {
        cx.send_text(&reply);
    }
    Ok(reply)
}

/// Takes one call from the run's budget and records the intent. A listing is free.
async fn charge(
    query: &Query,
    effect: &Effect<'_>,
    cx: &Context,
) -> Result<Option<Reservation>, Failure> {
    if matches!(query, Query::ListTools) {
        return Ok(None);
    }
    let mut reservation = effect.reserve(cx.run.budget(None)?, WorstCase::FREE).await?;
    effect.begin(Usage::ONE_CALL).await?;
    reservation.spent = Usage::ONE_CALL;
    effect.spent(Usage::ONE_CALL);
    Ok(Some(reservation))
}

fn scripted(
    script: &Playback,
    line: &Line,
    query: &Query,
    cx: &Context,
) -> Result<String, Failure> {
    if query.is_prompt() {
        return Ok(script.next_reply(cx.node_id())?.content().into());
    }
    match line.tool_call(query).and_then(|(tool, _)| script.tool_result(tool)) {
        Some(result) => reply_text(&result?),
        None => {
            let tools =
                script.tool_names().into_iter().flatten().map(|name| json!({ "name": name }));
            Ok(json!({ "tools": Value::from_iter(tools) }).to_string())
        }
    }
}
