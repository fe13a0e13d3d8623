//! The keys and indexes of a placeholder: `a.b`, `a[0]`, `a.0` and `a['x.y']`.

use serde_json::Value;

use crate::expr::MAX_NESTING;
use crate::message::Payload;
use crate::suggest::nearest_key;

/// These end a bare key. Operators are among them, so that an expression is not taken for a key.
const NOT_IN_A_KEY: &str = ".[]:{}'\"()?+*=!&|<>\n";

#[derive(Clone, Debug)]
pub(super) struct Key {
    pub(super) name: String,
    index: Option<usize>,
    bracketed: bool,
}

impl Key {
    fn new(name: &str, bracketed: bool) -> Self {
        Self { name: name.to_owned(), index: name.parse().ok(), bracketed }
    }
}

/// Reads the keys at the start of `text`, and returns them with what is left.
pub(super) fn parse_keys(text: &str) -> Result<(Vec<Key>, &str), String> {
    let (first, mut rest) = bare_key(text)?;
    let mut keys = vec![first];
    loop {
        let (key, after) = match rest.trim_start().split_at_checked(1) {
            Some((".", after)) => bare_key(after)?,
            Some(("[", after)) => bracketed_key(after.trim_start())?,
            _ => return Ok((keys, rest)),
        };
        if keys.len() > MAX_NESTING {
            return Err(format!("the path is deeper than the limit of {MAX_NESTING}"));
        }
        keys.push(key);
        rest = after;
    }
}

fn bare_key(text: &str) -> Result<(Key, &str), String> {
    let (name, rest) = text.split_at(text.find(|c| NOT_IN_A_KEY.contains(c)).unwrap_or(text.len()));
    match name.trim() {
        "" => Err("a name is missing (write '$${' for a literal '${')".into()),
        name => Ok((Key::new(name, false), rest)),
    }
}

fn bracketed_key(text: &str) -> Result<(Key, &str), String> {
    let read = || {
        let (name, rest) = match text.split_at_checked(1)? {
            (quote @ ("'" | "\""), quoted) => quoted.split_once(quote)?,
            _ => text.split_at(text.find(|c: char| !c.is_ascii_digit()).filter(|&end| end > 0)?),
        };
        Some((Key::new(name, true), rest.trim_start().strip_prefix(']')?))
    };
    read().ok_or_else(|| "brackets hold an index or a quoted key, as in [0] or ['a.b']".into())
}

/// The keys after a root.
#[derive(Clone, Debug, Default)]
pub(super) struct Path {
    keys: Vec<Key>,
    /// The leading keys joined by dots, because a node id or a metadata key may span several.
    dotted: String,
    /// Where each of those keys ends in `dotted`.
    ends: Vec<usize>,
}

impl Path {
    pub(super) fn new(keys: Vec<Key>) -> Self {
        let mut dotted = String::new();
        let mut ends = Vec::new();
        let bare = keys.iter().take_while(|key| !key.bracketed).count();
        for key in keys.iter().take(bare.max(1)) {
            if !ends.is_empty() {
                dotted.push('.');
            }
            dotted.push_str(&key.name);
            ends.push(dotted.len());
        }
        Self { keys, dotted, ends }
    }

    pub(super) fn keys(&self) -> &[Key] {
        &self.keys
    }

    pub(super) fn dotted(&self) -> &str {
        &self.dotted
    }

    /// Each way to read this as a dotted name followed by keys, the longest name first.
    pub(super) fn splits(&self) -> impl Iterator<Item = (&str, &[Key])> {
        let ends = self.ends.iter().enumerate().rev();
        ends.map(|(last, &end)| (&self.dotted[..end], &self.keys[last + 1..]))
    }
}

pub(super) fn descend<'a>(value: &'a Value, keys: &[Key]) -> Option<&'a Value> {
    keys.iter().try_fold(value, |value, key| match value {
        Value::Array(items) => items.get(key.index?),
        other => other.get(&key.name),
    })
}

/// Like [`descend`], without making a payload build all of its JSON for the sake of one field.
pub(super) fn descend_payload<'a>(payload: &'a Payload, keys: &[Key]) -> Option<&'a Value> {
    match keys {
        [first, rest @ ..] if first.index.is_none() => descend(payload.field(&first.name)?, rest),
        _ => descend(payload.json(), keys),
    }
}

/// A "did you mean" hint for the first of `keys` that is not found.
pub(super) fn near_miss(value: &Value, keys: &[Key]) -> String {
    let step = |value, key: &Key| {
        descend(value, std::slice::from_ref(key)).ok_or_else(|| nearest_key(&key.name, value))
    };
    keys.iter().try_fold(value, step).err().unwrap_or_default()
}
