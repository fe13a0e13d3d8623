//! The part of a result's `structuredContent` that its other content does not repeat.

use serde_json::Value;

/// `None` if the `blocks` say it all. `text` is their text, joined.
///
/// SDKs wrap a tool's value in a map, as in `{"result": ...}`, so each entry is judged by itself too.
pub(crate) fn unrepeated(structured: Value, blocks: &[Value], text: &str) -> Option<Value> {
    if is_repeated(&structured, blocks, text) {
        return None;
    }
    let Value::Object(mut entries) = structured else { return Some(structured) };
    entries.retain(|_, value| !is_repeated(value, blocks, text));
    (!entries.is_empty()).then(|| entries.into())
}

fn is_repeated(value: &Value, blocks: &[Value], text: &str) -> bool {
    let is_block = |value: &Value, block: &Value| {
        value == block || block["text"].as_str().is_some_and(|text| spells(text, value))
    };
    let is_item_by_item = |items: &Vec<Value>| {
        items.len() == blocks.len()
            && items.iter().zip(blocks).all(|(it, block)| is_block(it, block))
    };
    let is_among_words = || {
        value.is_object()
            && [value.to_string(), format!("{value:#}")].iter().any(|it| text.contains(it))
    };
    blocks.iter().any(|block| is_block(value, block))
        || value.as_array().is_some_and(is_item_by_item)
        || is_among_words()
}

fn spells(text: &str, value: &Value) -> bool {
    value == text || serde_json::from_str::<Value>(text).is_ok_and(|parsed| parsed == *value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn beside(texts: &[&str], structured: Value) -> Option<Value> {
        let blocks = Vec::from_iter(texts.iter().map(|it| json!({ "type": "text", "text": it })));
        unrepeated(structured, &blocks, &texts.join("\n"))
    }

    #[test]
    fn what_the_text_repeats_is_left_out() {
        assert_eq!(beside(&["Found:", "{\"b\": 2, \"a\": 1}"], json!({ "a": 1, "b": 2 })), None);
        assert_eq!(beside(&["Found {\"a\":1} there"], json!({ "a": 1 })), None);
        assert_eq!(beside(&["Echo: hi"], json!({ "result": "Echo: hi" })), None);
        assert_eq!(beside(&["a", "7"], json!({ "result": ["a", 7] })), None);
        let image = [json!({ "type": "image", "data": "AAAA" })];
        assert_eq!(unrepeated(json!({ "content": image }), &image, ""), None);
    }

    #[test]
    fn the_rest_stays() {
        assert_eq!(beside(&["Order 17"], json!({ "id": 7 })), Some(json!({ "id": 7 })));
        assert_eq!(beside(&["body"], json!({ "text": "body", "n": 1 })), Some(json!({ "n": 1 })));
        assert_eq!(beside(&["Two"], json!([1, 2])), Some(json!([1, 2])));
    }
}
