//! `MAPPER`: a new payload, with one expression for each field.

use serde_json::{Map, Value};

use super::flow::pure;
use crate::actors::host::{Node, Options, parse};
use crate::expr::MAX_NESTING;
use crate::message::JsonSize;

pub(super) fn read(options: &mut Options<'_>) -> Option<impl Node + use<>> {
    options.fixed("mode", |key, value| {
        let known = parse::one_of(key, value, &[("PROJECTION", ())]);
        known.map_err(|_| format!("mode {} is not supported, only PROJECTION", parse::shown(value)))
    });
    options.mandatory("mapping");
    let drop_original = options.dynamic_or("dropOriginal", parse::boolean, true);
    let strict = options.dynamic_or("strictMode", parse::boolean, true);
    let mapping = options.raw("mapping").map(|mapping| parse::map("mapping", mapping))?;
    let fields: Vec<_> = (options.accept("mapping", mapping)?.into_iter())
        .filter_map(|(path, source)| Some((path, options.expression_in("mapping", &source)?)))
        .collect();
    pure(move |message, cx| {
        let original = if drop_original.value(cx)? { None } else { message.payload.as_object() };
        original.map_or(Ok(()), |_| cx.hold_memory(message.payload.size().memory()))?;
        let mut mapped = original.cloned().unwrap_or_default();
        let mut total = JsonSize::default();
        for (path, expression) in &fields {
            match expression.eval(cx) {
                Ok(value) => {
                    // Before the copy, or many fields could each take the whole limit.
                    let size = JsonSize::of(&value);
                    total = total + size;
                    total.check(cx.settings())?;
                    cx.hold_memory(size.memory())?;
                    put_nested(&mut mapped, path, value.into_owned());
                }
                Err(error) if strict.value(cx)? => return Err(error.into()),
                Err(error) => log::debug!(
                    "run {}: node '{}' left out {path}: {error}",
                    cx.run_id(),
                    cx.node_id()
                ),
            }
        }
        let mapped = Value::Object(mapped);
        JsonSize::of(&mapped).check(cx.settings())?;
        Ok(message.with_payload(mapped).into())
    })
}

/// Sets `a.b` as `{a: {b: value}}`, replacing anything on the way that is not a map.
pub(super) fn put_nested(mut map: &mut Map<String, Value>, path: &str, value: Value) {
    let mut keys = path.splitn(MAX_NESTING, '.');
    let mut key = keys.next().unwrap_or_default();
    for next in keys {
        let inner = map.entry(key).or_insert(Value::Null);
        if !inner.is_object() {
            *inner = Value::Object(Map::new());
        }
        let Value::Object(inner) = inner else { return };
        map = inner;
        key = next;
    }
    map.insert(key.into(), value);
}
