//! The node behind a machine's actors `this`, `out` and `log`. It journals what they do, so that a
//! resumed run neither prints a line again nor starts a sleep again.

use std::time::Duration;

use serde_json::{Value, json};

use crate::actors::effects::{CustomStep, Event, IfUnknown};
use crate::actors::host::{Context, Node, Output, SideEffects};
use crate::failure::Failure;
use crate::message::{Body, Message, Payload};
use crate::report::StepKind;
use crate::timestamp::{Timestamp, millis};
use crate::workflow::machine::Channel;

/// The payload of a message to [`BuiltInNode`].
pub(super) enum BuiltInAction {
    Print(Channel, String),
    /// Answered with the [`Timestamp`] at which a sleep of this length ends.
    StartSleep(Duration),
}

/// No template reads this payload.
impl Body for BuiltInAction {
    fn json(&self) -> &Value {
        &Value::Null
    }
}

pub(super) struct BuiltInNode;

impl Node for BuiltInNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        let action = message.payload.body().ok_or_else(|| Failure::fatal("no action"))?;
        let reply = match action {
            BuiltInAction::Print(channel, text) => {
                print(*channel, text, cx).await?;
                json!(text).into()
            }
            BuiltInAction::StartSleep(time) => {
                let wait = if cx.is_in_sandbox() { Duration::ZERO } else { *time };
                let ends_at = cx.record("sleep", millis(*time), Timestamp::now().after(wait));
                Payload::typed(ends_at.await?, None)
            }
        };
        Ok(message.with_payload(reply).into())
    }

    /// It journals its steps itself.
    fn side_effects(&self) -> SideEffects {
        SideEffects::None
    }

    fn timeout(&self, _: &Context) -> Option<Duration> {
        None
    }
}

async fn print(channel: Channel, text: &str, cx: &Context) -> Result<(), Failure> {
    let step = CustomStep {
        kind: StepKind::Custom,
        name: "say",
        if_unknown: IfUnknown::Assume(()),
        precondition: Ok(()),
        is_a_call: false,
    };
    let printing = cx.custom_step(
        step,
        || text,
        async |_| {
            let text = cx.secrets().redact(text);
            match channel {
                Channel::Out => cx.send_text(&format!("{text}\n")),
                Channel::Error => {
                    cx.emit(|source| Event::Notice { source, text: text.to_string() })
                }
                Channel::Log(level) => log::log!(level, "run {}: {text}", cx.run_id()),
            }
            Ok(())
        },
    );
    printing.await
}
