//! Half a character in JSON: an escape such as `\ud83d` without its other half.
//!
//! A program that counts in UTF-16 writes one when it cuts text inside an emoji. JSON allows it, a Rust
//! string cannot hold it, and so serde_json would refuse the whole document.

use std::borrow::Cow;
use std::ops::Range;

const ESCAPE_BYTES: usize = r"\ud83d".len();
const REPLACEMENT: &str = r"\ufffd";

#[derive(Clone, Copy, PartialEq)]
enum Half {
    First,
    Second,
}

/// `json` with U+FFFD in place of each half.
pub(crate) fn replaced(json: &str) -> Cow<'_, str> {
    let mut whole = Cow::Borrowed(json);
    for (place, _) in halves(json) {
        whole.to_mut().replace_range(place, REPLACEMENT);
    }
    whole
}

pub(crate) fn has_any(json: &str) -> bool {
    !halves(json).is_empty()
}

/// Whether a string in `json` ends with a first half, whose second may come in a stream's next event.
pub(crate) fn is_cut(json: &str) -> bool {
    cut_at(json).is_some()
}

/// If `earlier` [is cut](is_cut) and a string of `later` begins with a second half, moves that over.
pub(crate) fn rejoin(earlier: &mut String, later: &mut String) {
    let begins_a_string = |(place, half): &(Range<usize>, Half)| {
        *half == Half::Second && later[..place.start].ends_with('"')
    };
    let second = halves(later).into_iter().find(begins_a_string);
    if let Some((end, (second, _))) = cut_at(earlier).zip(second) {
        earlier.insert_str(end, later.drain(second).as_str());
    }
}

fn cut_at(json: &str) -> Option<usize> {
    let ends_a_string = |(place, half): &(Range<usize>, Half)| {
        *half == Half::First && json[place.end..].starts_with('"')
    };
    Some(halves(json).into_iter().find(ends_a_string)?.0.end)
}

fn halves(json: &str) -> Vec<(Range<usize>, Half)> {
    let bytes = json.as_bytes();
    let mut found = Vec::new();
    // Most events of a stream have no escape at all, and this search costs nothing to set up.
    if memchr::memchr(b'\\', bytes).is_none() {
        return found;
    }
    for at in memchr::memmem::find_iter(bytes, br"\u") {
        let Some(half) = half_at(json, at) else { continue };
        let backslashes_before =
            bytes[..at].iter().rev().take_while(|byte| **byte == b'\\').count();
        if backslashes_before % 2 == 1 {
            continue;
        }
        let is_its_first = |(place, earlier): &mut (Range<usize>, Half)| {
            place.end == at && (*earlier, half) == (Half::First, Half::Second)
        };
        if found.pop_if(is_its_first).is_none() {
            found.push((at..at + ESCAPE_BYTES, half));
        }
    }
    found
}

fn half_at(json: &str, at: usize) -> Option<Half> {
    match u16::from_str_radix(json.get(at + r"\u".len()..at + ESCAPE_BYTES)?, 16).ok()? {
        0xD800..0xDC00 => Some(Half::First),
        0xDC00..0xE000 => Some(Half::Second),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_half_without_its_other_half_is_replaced() {
        for (json, text) in [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\uDE00\uD83D\ud83d\ude00é""#, "\u{fffd}\u{fffd}😀é"),
            (r#""\\ud83d\ude00 \\\ud83d\u00e9""#, "\\ud83d\u{fffd} \\\u{fffd}é"),
        ] {
            assert_eq!(serde_json::from_str::<String>(&replaced(json)).unwrap(), text);
        }
        for other in [r#""\ud83d\ude00""#, r"\ud8", r"\uéééé", ""] {
            assert!(matches!(replaced(other), Cow::Borrowed(_)), "{other}");
        }
    }
}
