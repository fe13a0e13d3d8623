//! Replies that end without an answer, and reasoning inside the text.

use super::*;
use crate::failure::ModelFault;

/// What a reply with `text` comes to, where the tool `pay.back` is offered.
fn judged(text: &str, finish_reason: &str) -> Result<String, ReplyError> {
    let tools = tool_set(&["pay.back", "find"]);
    let request = ChatRequest { tools: Some(&tools), ..ask(&[]) };
    let deltas = text.chars().map(|c| json!({ "content": c }));
    let stream = chat_stream(deltas, finish_reason);
    let completion = decode(&chat(), &request, EVENTS, stream.as_bytes().chunks(7))?;
    completion.judge(&chat(), &request).map(|()| completion.turn.content().into())
}

#[test]
fn a_reply_with_no_answer_fails_and_is_transient_where_another_try_can_help() {
    for (text, reason, part, transient) in [
        (" \n", "stop", "neither text nor a tool call", true),
        ("<think>Hm.</think>\n", "stop", "neither text nor a tool call", true),
        ("Half an", "network_error", "voided", true),
        ("Half an", "insufficient_system_resource", "voided", true),
        ("", "error", "voided", true),
        ("<think>Hm", "length", "raise maxTokens", false),
        ("", "model_length", "window was full", false),
        ("", "content_filter: SAFETY", "content filter", false),
        ("Let me go on.", "pause_turn", "paused", false),
        ("", "function_call_filter: MALFORMED_FUNCTION_CALL", "malformed call", false),
    ] {
        let error = judged(text, reason).unwrap_err();
        assert!(error.to_string().contains(part), "{reason}: {error}");
        assert_eq!(error.is_transient(), transient, "{reason}");
    }
}

#[test]
fn only_a_leading_think_block_is_reasoning() {
    for (text, answer) in [
        ("\n<think>a < b</think>\n\nYes.", "Yes."),
        ("<think><tool_call>find</tool_call></think>Yes.", "Yes."),
        ("Write <think>so</think>.", "Write <think>so</think>."),
        (" <thing>", " <thing>"),
        ("<thi", "<thi"),
    ] {
        assert_eq!(judged(text, "stop").unwrap(), answer);
    }
    let mut seen = Vec::new();
    let mut decoder = Decoder::new(&chat(), Some(EVENTS), 1, 1000);
    let stream = chat_stream([json!({ "content": "<think>Hm</think>A" })], "stop");
    decoder.feed(stream.as_bytes()).unwrap();
    decoder.show(|delta| seen.push(format!("{delta:?}")));
    assert_eq!(seen, [r#"Reasoning("Hm")"#, r#"Text("A")"#]);
}

#[test]
fn a_call_written_as_text_is_a_mistake_and_talk_of_one_is_not() {
    for text in [
        r#"<tool_call>{"name": "pay.back", "arguments": {}}</tool_call>"#,
        "I will look.\n<function=find>\n<parameter=q>a</parameter>",
        r#"[TOOL_CALLS]find{"q": 1}"#,
        r#"{"name": "find", "parameters": {"q": 1}}"#,
        "Now:\n```json\n[{\"function\": {\"name\": \"find\", \"arguments\": \"{}\"}}]\n```",
        "find(q=1)",
    ] {
        assert_eq!(judged(text, "stop").unwrap_err().fault(), Some(ModelFault::Mistake), "{text}");
    }
    for text in [
        r#"<tool_call>{"name": "other", "arguments": {}}</tool_call>"#,
        "A model writes `<tool_call>` before find.",
        r#"I sent {"name": "find", "arguments": {}} and got nothing."#,
        r#"{"name": "find", "description": "Finds.", "parameters": {}}"#,
        r#"{"name": "find"}"#,
        "I could not find (it)",
    ] {
        assert_eq!(judged(text, "stop").unwrap(), text);
    }
}
