//! Reading a structured answer.

use serde_json::Value;

use crate::llm::embedded::{bracketed, fenced};
use crate::long_numbers::parse_json;
use crate::policy::schema::Schema;

/// The whole answer as JSON that fits `schema`. Servers with no schema support tend to add a fence.
pub(super) fn read_data(answer: &str, schema: &Schema) -> Result<Value, String> {
    let answer = answer.trim();
    let fenced = answer.strip_prefix("```").and_then(|rest| rest.strip_suffix("```"));
    let json = fenced.map_or(answer, |code| code.strip_prefix("json").unwrap_or(code));
    let data = parse_json(json).map_err(|error| format!("it is not JSON ({error})"))?;
    schema.check(&data).map(|()| data)
}

/// The JSON among the sentences of `answer`: that in its fences, or else its objects and lists. With
/// more than one value, nothing tells the answer from a draft or an example.
pub(super) fn find_data(answer: &str, schema: &Schema) -> Option<Value> {
    let mut values: Vec<Value> = fenced(answer).filter_map(|code| parse_json(code).ok()).collect();
    if values.is_empty() {
        values.extend(bracketed(answer).filter_map(|part| parse_json(part).ok()));
    }
    // A list beside an object is a citation or the like.
    if values.iter().any(Value::is_object) {
        values.retain(Value::is_object);
    }
    values.dedup();
    let [data] = <[Value; 1]>::try_from(values).ok()?;
    schema.check(&data).is_ok().then_some(data)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_is_found_among_sentences_only_if_it_is_the_one_whole_value() {
        let schema = Schema::compile(&json!({ "type": "object", "required": ["n"] })).unwrap();
        for answer in [
            "Here it is:\n```json\n{\"n\": 2}\n```\nAnything else?",
            "With {\"n\": 1} as the form:\n```JSON\n{\"n\": 2}\n```",
            "As [1] and {this} show, it is {\"n\": 2}.",
        ] {
            assert_eq!(find_data(answer, &schema), Some(json!({ "n": 2 })), "{answer}");
        }
        for answer in [
            "Either {\"n\": 1} or {\"n\": 2}",
            "Not {\"n\": 1}, but {\"m\": 2}",
            "So: {\"all\": [{\"n\": 2}, ",
            "So: {\"a\": \"}\",, \"b\": {\"n\": 2}}",
            "So: {\"n\": 25000000000000000001}",
        ] {
            assert_eq!(find_data(answer, &schema), None, "{answer}");
        }
    }
}
