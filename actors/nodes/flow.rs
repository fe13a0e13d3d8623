//! The nodes that start, end, split and join a flow. The run does the joining itself.

use serde_json::{Map, Value};

use super::mapper::put_nested;
use crate::actors::host::{Context, Dynamic, Node, Options, Output, SideEffects, parse};
use crate::expr::Expression;
use crate::failure::Failure;
use crate::message::{JsonSize, Message};
use crate::workflow::graph::DEFAULT_PORT;

/// The memory that a message takes on its way through a run, beside its payload.
const MESSAGE_BYTES: usize = 512;

/// A node whose outputs follow from the message alone.
pub(super) struct Pure<F>(pub F, pub Vec<String>);

impl<F> Node for Pure<F>
where
    F: Fn(&Message, &Context) -> Result<Vec<Output>, Failure> + Send + Sync + 'static,
{
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        (self.0)(message, cx)
    }

    fn ports(&self) -> Vec<String> {
        self.1.clone()
    }

    fn side_effects(&self) -> SideEffects {
        SideEffects::None
    }
}

/// A [`Pure`] node with the one port `default`.
pub(super) fn pure<F>(process: F) -> Option<Pure<F>>
where
    F: Fn(&Message, &Context) -> Result<Vec<Output>, Failure>,
{
    Some(Pure(process, vec![DEFAULT_PORT.into()]))
}

/// `API_TRIGGER` and `CONSOLE_TERMINAL`.
pub(super) fn read_pass_through(_: &mut Options<'_>) -> Option<impl Node + use<>> {
    pure(|message, _| Ok(message.clone().into()))
}

/// `CONSTANT_SOURCE`.
pub(super) fn read_constant(options: &mut Options<'_>) -> Option<impl Node + use<>> {
    let variables = options.dynamic_or("variables", parse::map, Map::new());
    let targets = |key: &str, value: &Value| {
        parse::one_of(key, value, &[("PAYLOAD", false), ("METADATA", true)])
    };
    let into_metadata: Dynamic<bool> = options.dynamic_or("target", targets, false);
    pure(move |_, cx| {
        let variables = variables.value(cx)?;
        let size: JsonSize = variables.values().map(JsonSize::of).sum();
        size.check(cx.settings())?;
        cx.hold_memory(size.memory())?;
        let mut payload = Map::new();
        if into_metadata.value(cx)? {
            return Ok(Message { metadata: variables.into(), ..Message::default() }.into());
        }
        variables.into_iter().for_each(|(path, value)| put_nested(&mut payload, &path, value));
        Ok(Message::new(Value::Object(payload)).into())
    })
}

/// `SPLITTER`.
pub(super) fn read_splitter(options: &mut Options<'_>) -> Option<impl Node + use<>> {
    for key in ["headerMapping", "parallel", "strictMode", "errorPort"] {
        options.refuse(key, "is not supported");
    }
    let items = options.expression("itemsPath").or_else(|| Expression::parse("payload").ok())?;
    pure(move |message, cx| {
        let items = items.eval(cx)?;
        let items = items
            .as_array()
            .ok_or_else(|| Failure::invalid("itemsPath must evaluate to a list"))?;
        let most = cx.settings().limits.run_messages;
        if items.len() > most {
            return Err(Failure::fatal(format_args!(
                "the list exceeds limits.run-messages ({most})"
            )));
        }
        let size: JsonSize = items.iter().map(JsonSize::of).sum();
        cx.hold_memory(size.memory() + items.len() * MESSAGE_BYTES)?;
        Ok(items
            .iter()
            .map(|item| Output::on(DEFAULT_PORT, message.with_payload(item.clone())))
            .collect())
    })
}

/// `AGGREGATE`, which is handed `{items, count}` when no more can arrive.
pub(super) fn read_aggregate(options: &mut Options<'_>) -> Option<impl Node + use<>> {
    for key in ["size", "timeoutMs", "by"] {
        options.refuse(key, "is not supported: AGGREGATE emits when no more items can arrive");
    }
    pure(|message, cx| {
        message.payload.size().check(cx.settings())?;
        Ok(message.clone().into())
    })
}
