//! Recognising a provider's word that a request is too long for the model.

use std::sync::LazyLock;

use regex::Regex;

use crate::failure::Overflow;

/// What servers say, in a message or a code.
const SIGNALS: [&str; 10] = [
    "context_length_exceeded",
    "prompt is too long",
    "exceed context limit",
    "maximum context length",
    "reduce the length of the messages",
    "exceed_context_size_error",
    "exceeds the available context size",
    "exceeds the context length",
    "exceeded max context length",
    "exceeds the maximum number of tokens allowed",
];

/// The ways in which they state the window. Its size is the one group that matches.
static WINDOW: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let before =
        r"> |context length (?:is|of) |n_ctx[^,0-9]+|context size \(|allowed \(?|limit of ";
    Regex::new(&format!("(?:{before})([0-9]+)|([0-9]+) maximum context length")).ok()
});

/// Searches the whole body of an error, in lower case, since gateways nest the cause, even as JSON in a string.
pub(super) fn reported_in(body: &str) -> Option<Overflow> {
    if !SIGNALS.iter().any(|signal| body.contains(signal)) {
        return None;
    }
    let groups = WINDOW.as_ref().and_then(|pattern| pattern.captures(body));
    let digits = groups.and_then(|groups| groups.get(1).or(groups.get(2)));
    let window = digits.and_then(|digits| digits.as_str().parse().ok());
    Some(Overflow { window: window.filter(|tokens| *tokens > 0) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::llm::{ProviderError, ReplyError};

    fn window(status: Option<u16>, body: &str) -> Option<Option<u64>> {
        let error = ReplyError::Provider(ProviderError::new(status, body, None));
        assert!(error.overflow().is_none() || !error.is_transient());
        error.overflow().map(|overflow| overflow.window)
    }

    #[test]
    fn each_servers_error_is_recognised_with_the_window_that_it_states() {
        let said = |message: &str| json!({ "error": { "message": message } });
        let llama = json!({ "error": {
            "type": "exceed_context_size_error", "n_prompt_tokens": 9000, "n_ctx": 2048,
        } });
        let vllm =
            "This model's Maximum Context Length is 8192 tokens. However, you requested 9000";
        let cases = [
            (json!({ "error": { "code": "context_length_exceeded" } }), None),
            (said("prompt is too long: 208310 tokens > 200000 maximum"), Some(200_000)),
            (said("input and `max_tokens` exceed context limit: 1900 + 200 > 2000"), Some(2000)),
            (said(vllm), Some(8192)),
            (json!({ "error": { "message": "failed", "metadata": { "raw": vllm } } }), Some(8192)),
            (said("9000 tokens, too large for model with 4096 maximum context length"), Some(4096)),
            (said("Please reduce the length of the messages or completion."), None),
            (json!({ "error": llama.to_string() }), Some(2048)),
            (llama, Some(2048)),
            (json!({ "error": "the input length exceeds the context length" }), None),
            (json!({ "error": "prompt too long; exceeded max context length by 7 tokens" }), None),
            (said("count (9) exceeds the maximum number of tokens allowed (1000)"), Some(1000)),
        ];
        for (body, expected) in cases {
            for status in [Some(400), Some(500), None] {
                assert_eq!(window(status, &body.to_string()), Some(expected), "{body}");
            }
        }
        let escaped = r#"{"error":{"message":"prompt is too long: 9 tokens \u003e 8 maximum"}}"#;
        assert_eq!(window(Some(400), escaped), Some(Some(8)));
    }

    #[test]
    fn a_long_field_and_a_rate_limit_are_no_overflow() {
        assert_eq!(window(Some(400), r#"{"error":{"code":"string_above_max_length"}}"#), None);
        assert_eq!(window(Some(429), "Wait, or reduce the length of the messages"), None);
    }
}
