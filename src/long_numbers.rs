//! Whole numbers past 64 bits, which a JSON parser would round to the nearest float.

use std::borrow::Cow;
use std::ops::Range;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::surrogates;

/// Such a number has 19 digits or more, so it fills one of any text's chunks of this size.
const CHUNK_BYTES: usize = 10;

/// Parses JSON without rounding a whole number, such as a long id or an amount in tiny units. Half
/// an emoji, such as a lone `\ud83d`, is read as U+FFFD.
///
/// # Errors
///
/// If the text is not JSON for a `T`, or holds a whole number that does not fit 64 bits.
pub fn parse_json<T: DeserializeOwned>(json: impl AsRef<[u8]>) -> Result<T, serde_json::Error> {
    parse_with(json.as_ref(), |json| serde_json::from_slice(json))
}

/// As [`parse_json`], with `read` as the parser.
pub(crate) fn parse_with<T>(
    json: &[u8],
    read: impl Fn(&[u8]) -> Result<T, serde_json::Error>,
) -> Result<T, serde_json::Error> {
    let value =
        read(json).or_else(|error| match str::from_utf8(json).map(surrogates::replaced) {
            Ok(Cow::Owned(whole)) => read(whole.as_bytes()),
            _ => Err(error),
        })?;
    match long_numbers(json).into_iter().next() {
        None => Ok(value),
        Some(place) => Err(serde_json::Error::custom(format_args!(
            "the number {:.60} does not fit 64 bits and would be rounded; write it as a string",
            String::from_utf8_lossy(&json[place])
        ))),
    }
}

/// Reads a value that cannot be refused, with the digits of each long number as a string.
pub(crate) fn as_strings<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    let Some(raw) = Option::<Box<RawValue>>::deserialize(from)? else { return Ok(None) };
    serde_json::from_str(&quoted(raw.get())).map_err(D::Error::custom)
}

/// Valid `json` with the digits of each long number as a string.
pub(crate) fn quoted(json: &str) -> Cow<'_, str> {
    let places = long_numbers(json.as_bytes());
    if places.is_empty() {
        return json.into();
    }
    let mut quoted = String::new();
    let mut copied = 0;
    for Range { start, end } in places {
        quoted.extend([&json[copied..start], "\"", &json[start..end], "\""]);
        copied = end;
    }
    (quoted + &json[copied..]).into()
}

/// Where they are in valid `json`.
fn long_numbers(json: &[u8]) -> Vec<Range<usize>> {
    let mut places = Vec::new();
    if !json.chunks(CHUNK_BYTES).any(|chunk| chunk.iter().all(u8::is_ascii_digit)) {
        return places;
    }
    let mut at = 0;
    let mut in_string = false;
    while let Some(byte) = json.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'\\' => at += 1,
            b'"' => in_string = !in_string,
            b'-' | b'0'..=b'9' if !in_string => {
                at += json[at..].iter().take_while(|it| b"0123456789+-.eE".contains(it)).count();
                let number = str::from_utf8(&json[start..at]).unwrap_or_default();
                let fits = number.parse::<i64>().is_ok() || number.parse::<u64>().is_ok();
                if !fits && !number.contains(['.', 'e', 'E']) {
                    places.push(start..at);
                }
            }
            _ => {}
        }
    }
    places
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_whole_number_that_would_be_rounded_is_refused() {
        for padding in 0..CHUNK_BYTES {
            let parse = |json| parse_json::<Value>(" ".repeat(padding) + json);
            for long in ["18446744073709551616", "[1,-9223372036854775809]"] {
                assert!(parse(long).unwrap_err().to_string().contains("would be rounded"));
            }
            let exact = r#"[18446744073709551615, -9223372036854775808, 6.02e23,
                25000000000000000001.5, "\"25000000000000000001"]"#;
            assert_eq!(parse(exact).unwrap()[0], u64::MAX);
        }
    }

    #[test]
    fn a_value_that_cannot_be_refused_keeps_the_digits_in_strings() {
        let json = r#"{"a": [25000000000000000001, 2], "b": -25000000000000000001}"#;
        assert_eq!(
            as_strings(&mut serde_json::Deserializer::from_str(json)).unwrap(),
            Some(json!({ "a": ["25000000000000000001", 2], "b": "-25000000000000000001" }))
        );
    }
}
