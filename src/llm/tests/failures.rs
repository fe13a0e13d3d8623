//! Replies that fail, and whether another attempt is worthwhile.

use super::*;
use crate::Secret;
use crate::failure::ModelFault;

#[track_caller]
fn assert_fails(outcome: Result<Completion, ReplyError>, part: &str, transient: bool) {
    let error = outcome.unwrap_err();
    assert!(error.to_string().contains(part), "{error}");
    assert_eq!(error.is_transient(), transient, "{error}");
}

fn http_error(status: u16, body: impl ToString, should_retry: Option<bool>) -> ReplyError {
    ReplyError::Provider(ProviderError::new(Some(status), &body.to_string(), should_retry))
}

fn call(arguments: &str) -> Value {
    json!({ "tool_calls": [{ "function": { "name": "f", "arguments": arguments } }] })
}

#[test]
fn the_message_is_found_in_every_shape_of_error() {
    for body in [
        json!({ "error": { "message": "Why", "code": null } }),
        json!([{ "error": { "message": "Why", "code": 400 } }]),
        json!({ "object": "error", "message": "Why" }),
        json!({ "error": "Bad Request", "message": "Why" }),
        json!({ "error": "Why" }),
        json!({ "detail": "Why" }),
    ] {
        assert_eq!(http_error(400, &body, None).to_string(), "the provider answered HTTP 400: Why");
        assert_fails(read(&chat(), JSON, &body), "reported an error: Why", false);
    }
    assert_eq!(http_error(503, "", None).to_string(), "the provider answered HTTP 503");
}

#[test]
fn only_some_statuses_are_transient() {
    let transient = |status| http_error(status, "", None).is_transient();
    assert!([408, 409, 429, 500, 529].into_iter().all(transient));
    assert!(![302, 400, 401, 404, 413].into_iter().any(transient));
    assert!(http_error(400, "", Some(true)).is_transient());
    assert!(!http_error(500, "", Some(false)).is_transient());
    for spent in [
        json!({ "code": "insufficient_quota" }),
        json!({
            "type": "rate_limit_error", "details": { "error_code": "enforced_spend_limit_reached" },
        }),
    ] {
        assert!(!http_error(429, json!({ "error": spent }), Some(true)).is_transient());
    }
}

#[test]
fn an_error_under_a_200_is_judged_by_its_type_or_code() {
    for (error, transient) in [
        (json!({ "message": "Why", "code": 502 }), true),
        (json!({ "message": "Why", "code": "429" }), true),
        (json!({ "message": "Why", "type": "overloaded_error" }), true),
        (json!({ "message": "Why", "code": "server_error" }), true),
        (json!({ "message": "Why", "type": "invalid_request_error" }), false),
        (json!({ "message": "Why", "type": "server_error", "code": 400 }), false),
    ] {
        let body = json!({ "error": error });
        for route in [chat(), responses(), anthropic(), ollama()] {
            assert_fails(read(&route, JSON, &body), "Why", transient);
            assert_fails(read(&route, EVENTS, events([body.clone()])), "Why", transient);
        }
        assert_fails(read(&chat(), JSON, json!({ "choices": [body] })), "Why", transient);
        let failed = events([json!({ "type": "response.failed", "response": body })]);
        assert_fails(read(&responses(), EVENTS, failed), "Why", transient);
    }
}

#[test]
fn a_secret_is_masked_before_a_long_message_is_cut() {
    let body = format!("{}\nsk-0123456789abcdef{}", "x".repeat(484), "y".repeat(9000));
    let shown =
        http_error(401, body, None).masked(&[Secret::from("sk-0123456789abcdef")]).to_string();
    assert!(shown.ends_with("x [redacted]yyyyy…"), "{shown}");
}

#[test]
fn a_refusal_is_no_empty_success() {
    let deltas = [json!({ "refusal": "I can" }), json!({ "refusal": "not." })];
    assert_fails(read(&chat(), EVENTS, chat_stream(deltas, "stop")), "refused: I cannot.", false);
    assert_fails(read(&chat(), EVENTS, chat_stream([], "content_filter")), "content filter", false);
    let message =
        json!({ "type": "message", "content": [{ "type": "refusal", "refusal": "No." }] });
    assert_fails(read(&responses(), JSON, json!({ "output": [message] })), "refused: No.", false);
    let stopped = json!({ "stop_reason": "refusal", "stop_details": { "explanation": "No." } });
    assert_fails(read(&anthropic(), JSON, stopped), "refused: No.", false);
    assert_fails(read(&chat(), EVENTS, chat_stream([], "sensitive")), "content filter", false);
}

#[test]
fn no_call_is_run_after_a_cut_or_with_broken_arguments() {
    for reason in ["length", "content_filter"] {
        let body = chat_stream([call("{}")], reason) + &chat_stream([], "stop");
        assert_fails(read(&chat(), EVENTS, body), "cut short", false);
    }
    for arguments in ["{\"a\":", "[1]", "null", "{}{}"] {
        let body = chat_stream([call(arguments)], "tool_calls");
        assert_fails(read(&chat(), EVENTS, body), "call to 'f' are not a JSON object", false);
    }
    let line = json!({ "message": call("{}"), "done": true, "done_reason": "length" });
    assert_fails(read(&ollama(), LINES, line), "cut short", false);
    let begun = events([
        json!({ "type": "response.output_item.added", "item": { "type": "function_call" } }),
        json!({ "type": "response.incomplete", "response": {} }),
    ]);
    assert_fails(read(&responses(), EVENTS, begun), "cut short", false);
}

#[test]
fn a_body_without_the_end_signal_is_incomplete() {
    let stop = json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" } });
    let text = json!({ "type": "response.output_text.delta", "delta": "Hi" });
    for (route, media_type, body) in [
        (chat(), EVENTS, "data: [DONE]\n\n".into()),
        (chat(), JSON, String::new()),
        (anthropic(), EVENTS, events([stop])),
        (responses(), EVENTS, events([text])),
        (ollama(), JSON, json!({ "message": { "content": "Hi" }, "done": false }).to_string()),
    ] {
        assert_fails(read(&route, media_type, body), "ended before", true);
    }
}

#[test]
fn nonsense_is_never_skipped() {
    let body = format!("data: {{\"choices\":\n\n{}", chat_stream([], "stop"));
    assert_fails(read(&chat(), EVENTS, body), "not understood", false);
    let body = "event: content_block_delta\ndata: {oops\n\n";
    assert_fails(read(&anthropic(), EVENTS, body), "not understood", false);
    for route in [chat(), responses(), anthropic(), ollama()] {
        assert_fails(read(&route, "text/html", "<html>Sign in</html>"), "Sign in", false);
        assert!(read(&route, JSON, "{}").is_err());
        assert!(read(&route, JSON, "[".repeat(10_000)).is_err());
    }
}

#[test]
fn limits_are_named() {
    let endless = std::iter::repeat(&b": still here, and nothing more to say\n\n"[..]);
    assert_fails(decode(&chat(), &ask(&[]), EVENTS, endless), "limits.payload-bytes", false);
    let reply = json!({ "message": { "tool_calls": vec![json!({}); 5000] } });
    assert_fails(read(&ollama(), JSON, reply), "more than 4096 tool calls", false);
}

#[test]
fn an_error_says_what_can_be_done_about_it() {
    use ModelFault::{Busy, Denied, Down, Mistake};
    let daily = json!({ "details": [{ "violations": [{ "quotaId": "GenerateRequestsPerDay" }] }] });
    for (status, error, fault, transient) in [
        (Some(429), json!({}), Some(Busy), true),
        (Some(529), json!({}), Some(Busy), true),
        (Some(503), json!({ "message": "The model is overloaded" }), Some(Busy), true),
        (None, json!({ "code": "too_many_requests" }), Some(Busy), true),
        (Some(503), json!({}), Some(Down), true),
        (Some(429), json!({ "message": "Request too large for m" }), Some(Down), false),
        (Some(401), json!({}), Some(Denied), false),
        (Some(402), json!({}), Some(Denied), false),
        (None, json!({ "code": "model_not_found" }), Some(Denied), false),
        (Some(429), json!({ "code": "project_spend_limit_exceeded" }), Some(Denied), false),
        (Some(429), daily, Some(Denied), false),
        (Some(400), json!({ "message": "Your credit balance is too low" }), Some(Denied), false),
        (Some(400), json!({ "code": "tool_use_failed" }), Some(Mistake), false),
        (Some(500), json!("error parsing tool call: raw='{'"), Some(Mistake), false),
        (Some(400), json!({}), None, false),
    ] {
        let body = json!({ "error": error }).to_string();
        let error = ReplyError::Provider(ProviderError::new(status, &body, None));
        assert_eq!((error.fault(), error.is_transient()), (fault, transient), "{body}");
    }
}

#[test]
fn a_gateways_cause_and_googles_delay_are_read() {
    let routed =
        json!({ "error": { "message": "Failed", "metadata": { "raw": "upstream is full" } } });
    assert!(http_error(429, routed, None).to_string().ends_with("Failed: upstream is full"));
    let millis = |delay: &str| {
        let body = json!([{ "error": { "details": [{}, { "retryDelay": delay }] } }]);
        http_error(429, body, None).retry_delay().map(|delay| delay.as_millis())
    };
    assert_eq!(
        ["37.5s", "0s", "-1s", "1e99s", "soon"].map(millis),
        [Some(37_500), None, None, None, None]
    );
}
