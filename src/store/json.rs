//! Reading stored JSON back. A payload may nest as deeply as `serde_json` reads, and what is stored
//! wraps it in a few levels more.

use serde::Serialize;
use serde::de::{DeserializeOwned, Deserializer, Error, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Result, Value, from_str};

/// The deepest that a store reads, and so the deepest that it takes.
const MAX_DEPTH: usize = 400;
/// The deepest that `serde_json` reads by itself.
const PARSER_DEPTH: usize = 127;

/// `serde_json` writes a map with this key, and then reads it as something else.
const RESERVED_KEY: &str = r#""$serde_json::private::RawValue":"#;
pub(crate) const UNREADABLE: &str =
    "is nested more than 400 deep, or has a key that serde_json reserves";

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    from_str(text).or_else(|_| T::deserialize(peel(text, MAX_DEPTH - PARSER_DEPTH)?))
}

/// Whether [`parse`] can read `text`, which is well-formed.
pub(crate) fn is_readable(text: &str) -> bool {
    let is_shallow = memchr::memchr2_iter(b'[', b'{', text.as_bytes()).nth(MAX_DEPTH).is_none();
    !text.contains(RESERVED_KEY) && (is_shallow || parse::<Value>(text).is_ok())
}

/// Whether `item` can be read back from a list in a stored object, as a result is from its report.
pub(crate) fn can_hold(item: &impl Serialize) -> bool {
    serde_json::to_string(&[[item]]).is_ok_and(|text| is_readable(&text))
}

/// Takes up to `levels` outer levels apart, until the parser can read what is inside them.
fn peel(text: &str, levels: usize) -> Result<Value> {
    if let Ok(value) = from_str(text) {
        return Ok(value);
    }
    let too_deep = || Error::custom(format_args!("it is nested more than {MAX_DEPTH} deep"));
    let levels = levels.checked_sub(1).ok_or_else(too_deep)?;
    if text.starts_with('[') {
        let items: Vec<&RawValue> = from_str(text)?;
        return items.into_iter().map(|item| peel(item.get(), levels)).collect();
    }
    let entries = serde_json::Deserializer::from_str(text).deserialize_map(Entries)?;
    entries.into_iter().map(|(key, item)| Ok((key, peel(item.get(), levels)?))).collect()
}

/// Reads an object's entries in their order.
struct Entries;

impl<'de> Visitor<'de> for Entries {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    fn visit_map<A: MapAccess<'de>>(
        self,
        mut map: A,
    ) -> std::result::Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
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
}
