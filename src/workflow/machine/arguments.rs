//! The three ways to write an action's argument: `"text"`, `["text"]` and `text`.

use std::borrow::Cow;

/// Text that only looks like JSON stays as typed. `[]` is how a machine says "no argument".
pub(crate) fn text_of(arguments: &str) -> Cow<'_, str> {
    match decode(arguments) {
        Some(mut texts) if texts.len() <= 1 => texts.pop().unwrap_or_default().into(),
        _ => arguments.into(),
    }
}

/// The same, for an action that takes several.
pub(crate) fn texts_of(arguments: &str) -> Vec<String> {
    decode(arguments).unwrap_or_else(|| vec![arguments.into()])
}

fn decode(arguments: &str) -> Option<Vec<String>> {
    let json = arguments.trim();
    match json.as_bytes().first()? {
        b'"' => serde_json::from_str(json).ok().map(|text| vec![text]),
        b'[' => serde_json::from_str(json).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn text_that_only_looks_like_json_stays_as_typed() {
        for typed in [
            r#""Hamlet" or "Macbeth""#,
            r#"["a", "b"]"#,
            "[1]",
            "[draft] shorten this",
            "\"unclosed",
            r#""bad \q escape""#,
            "  indented\n",
        ] {
            assert_eq!(text_of(typed), typed);
        }
        assert_eq!(text_of(r#" [ "a\n\u00e9\ud83d\ude00" ] "#), "a\né😀");
        assert_eq!(text_of("[]"), "");
    }

    #[test]
    fn any_text_survives_each_form() {
        let pieces = ["\"", "[", "]", "\\", "\\n", "\n", ",", " ", "a", "é", "😀", "\0", "${x}"];
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..20_000 {
            let length = random.usize(..8);
            let text: String = (0..length).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert_eq!(text_of(&json!(text).to_string()), text);
            assert_eq!(text_of(&format!(" {:#}\n", json!([text]))), text);
            if serde_json::from_str::<Value>(&text).is_err() {
                assert_eq!(text_of(&text), text);
            }
        }
    }
}
