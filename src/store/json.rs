//! Reads stored JSON back. A payload may nest up to `serde_json`'s limit of 128 levels, and a stored
//! record wraps it in a few more, so the store needs a higher limit of its own.

use std::ops::Range;

use serde::Serialize;
use serde::de::{DeserializeOwned, Error as _};
use serde_json::{Deserializer, Error, Result};

use crate::message::RESERVED_KEY;

/// The deepest nesting that a store accepts and parses. It bounds the parser's use of the stack.
const MAX_DEPTH: usize = 400;

/// A shorter string takes little more room than a reference to it.
pub(super) const SHORTEST_STRING: usize = 1024;

pub(crate) const UNREADABLE: &str =
    "is nested more than 400 deep, or has a key that serde_json reserves";

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    if is_too_deep(text) {
        // The depth may all be inside a `RawValue`, such as a step's output. `serde_json` copies
        // that without recursing, and its own limit refuses anything else.
        return serde_json::from_str(text)
            .map_err(|_| Error::custom(format_args!("it is nested more than {MAX_DEPTH} deep")));
    }
    let mut parser = Deserializer::from_str(text);
    parser.disable_recursion_limit();
    let value = T::deserialize(&mut parser)?;
    parser.end()?;
    Ok(value)
}

/// Whether [`parse`] can read `text`, which is well-formed, as a `Value`.
pub(crate) fn is_readable(text: &str) -> bool {
    !text.contains(RESERVED_KEY) && !is_too_deep(text)
}

/// Whether `item` can still be read back from two levels down, where a run's report keeps results.
pub(crate) fn can_hold(item: &impl Serialize) -> bool {
    serde_json::to_string(&[[item]]).is_ok_and(|text| is_readable(&text))
}

/// The long strings in a stretch of `json` that begins outside any string, with their quotes. Keys
/// are left out, since no placeholder can stand for one.
pub(super) fn long_strings(json: &str, within: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let bytes = &json.as_bytes()[..within.end];
    let mut next = within.start;
    let strings = std::iter::from_fn(move || {
        let start = next + memchr::memchr(b'"', bytes.get(next..)?)?;
        next = start + 1;
        loop {
            next += memchr::memchr2(b'"', b'\\', bytes.get(next..)?)? + 1;
            if bytes[next - 1] == b'"' {
                return Some(start..next);
            }
            next += 1;
        }
    });
    strings.filter(|range| range.len() >= SHORTEST_STRING && bytes.get(range.end) != Some(&b':'))
}

/// Whether the brackets outside strings nest more than [`MAX_DEPTH`] deep.
fn is_too_deep(text: &str) -> bool {
    // Most texts have too few brackets to be too deep, and counting them is much faster.
    if memchr::memchr2_iter(b'[', b'{', text.as_bytes()).nth(MAX_DEPTH).is_none() {
        return false;
    }
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => _ = bytes.next(),
            _ if in_string => {}
            b'[' | b'{' if depth == MAX_DEPTH => return true,
            b'[' | b'{' => depth += 1,
            b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use serde_json::value::RawValue;

    use super::*;

    fn nested(pairs: usize) -> String {
        format!("{}0.1{}", r#"{"z":1,"a":["#.repeat(pairs), "]}".repeat(pairs))
    }

    #[test]
    fn deep_text_is_read_back_as_it_was_up_to_the_limit() {
        let deepest = nested(MAX_DEPTH / 2);
        assert_eq!(parse::<Value>(&deepest).unwrap().to_string(), deepest);
        assert!(is_readable(&deepest) && !is_readable(&format!("[{deepest}]")));
        assert!(
            !is_readable(&format!("{{{RESERVED_KEY}1}}"))
                && UNREADABLE.contains(&MAX_DEPTH.to_string())
        );
        assert!(parse::<Value>("[1,").is_err() && parse::<u8>("[]").is_err());
    }

    #[test]
    fn brackets_in_strings_do_not_count() {
        let opening = "[".repeat(MAX_DEPTH * 2);
        let closing = "]".repeat(MAX_DEPTH * 2);
        assert!(is_readable(&format!(r#"["\"{opening}"]"#)));
        assert!(!is_readable(&format!(r#"["\\",{opening}{closing}]"#)));
        let half = MAX_DEPTH / 2 + 1;
        let hidden = format!(r#"{0}"{closing}",{0}{1}{1}"#, &opening[..half], &closing[..half]);
        assert!(!is_readable(&hidden));
    }

    #[test]
    fn text_past_the_limit_is_read_only_as_a_raw_value() {
        let text = nested(100_000);
        let error = parse::<Value>(&text).unwrap_err();
        assert_eq!(error.to_string(), "it is nested more than 400 deep");
        assert_eq!(parse::<Box<RawValue>>(&text).unwrap().get(), text);
        assert!(parse::<Value>("1 2").is_err());
    }
}
