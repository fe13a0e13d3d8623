//! Replies that succeed, in ways that no scripted reply shows.

use super::*;

fn streamed_calls(pieces: &[Value]) -> Completion {
    let deltas = pieces.iter().map(|piece| json!({ "tool_calls": [piece] }));
    read(&chat(), EVENTS, chat_stream(deltas, "tool_calls")).unwrap()
}

fn piece(id: &str, name: &str, arguments: &str) -> Value {
    json!({ "index": 0, "id": id, "function": { "name": name, "arguments": arguments } })
}

fn tokens(completion: Result<Completion, ReplyError>) -> (u64, u64) {
    let usage = completion.unwrap().usage;
    (usage.input_tokens, usage.output_tokens)
}

#[test]
fn a_name_may_be_repeated_or_come_in_pieces() {
    let repeated = streamed_calls(&[piece("", "add", "{\"a\":"), piece("", "add", "1}")]);
    assert_eq!(calls_of(&repeated), json!([["add", { "a": 1 }]]));
    let split = streamed_calls(&[piece("", "get_", ""), piece("late", "time", "")]);
    assert_eq!(calls_of(&split), json!([["get_time", {}]]));
    assert_eq!(split.turn.actions()[0].id, "late");
}

#[test]
fn a_name_after_whole_arguments_starts_a_call() {
    let two = streamed_calls(&[piece("", "add", "{\"a\":1}"), piece("", "add", "{\"a\":2}")]);
    assert_eq!(calls_of(&two), json!([["add", { "a": 1 }], ["add", { "a": 2 }]]));
}

#[test]
fn calls_that_share_an_index_interleave_by_id() {
    let pieces = [piece("p", "f", "{"), piece("q", "g", "{}"), piece("p", "", "\"a\":1}")];
    assert_eq!(calls_of(&streamed_calls(&pieces)), json!([["f", { "a": 1 }], ["g", {}]]));
}

#[test]
fn no_id_is_used_twice() {
    let calls = [piece("same", "f", ""), piece("same", "f", ""), piece("", "f", "")];
    let reply = json!({ "choices": [{ "message": { "tool_calls": calls } }] });
    let turns = [(); 2].map(|()| read(&chat(), JSON, &reply).unwrap().turn);
    let ids = turns.iter().flat_map(|turn| turn.actions()).map(|call| &call.id);
    assert_eq!(ids.collect::<std::collections::HashSet<_>>().len(), 5);
}

#[test]
fn finish_reasons_are_normalised() {
    for (given, expected) in [
        ("end_turn", "stop"),
        ("tool_use", "stop"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("refusal", "content_filter"),
        ("pause_turn", "pause_turn"),
    ] {
        let reply = json!({ "content": [{ "type": "text", "text": "So" }], "stop_reason": given });
        assert_eq!(read(&anthropic(), JSON, reply).unwrap().finish_reason, expected);
    }
    let cut =
        json!({ "status": "incomplete", "incomplete_details": { "reason": "max_output_tokens" } });
    assert_eq!(read(&responses(), JSON, cut).unwrap().finish_reason, "length");
}

#[test]
fn comments_foreign_events_and_other_choices_are_skipped() {
    let body = format!(
        "\u{feff}data: : keep-alive\n\nevent: ping\ndata: 12:00\n\n{}{}data: [DONE]\n\ndata: junk\n\n",
        events([
            json!({ "choices": [{ "index": 1, "delta": { "content": "No" } }], "error": null })
        ]),
        chat_stream([json!({ "content": "Yes", "tool_calls": null }), json!(null)], "stop"),
    );
    assert_eq!(read(&chat(), EVENTS, body).unwrap().turn.content(), "Yes");
}

#[test]
fn events_without_names_are_known_by_their_type() {
    let body = [
        json!({ "type": "novelty", "delta": 7 }),
        json!({
            "type": "content_block_delta", "index": 0,
            "delta": { "type": "text_delta", "text": "Hi" },
        }),
        json!({ "type": "message_stop" }),
    ];
    let body = body.map(|data| format!("data: {data}\n\n")).concat();
    assert_eq!(read(&anthropic(), EVENTS, body).unwrap().turn.content(), "Hi");
}

#[test]
fn a_tool_that_the_server_runs_is_no_action() {
    let block = json!({ "type": "server_tool_use", "id": "s", "name": "web_search", "input": {} });
    let input = json!({ "type": "input_json_delta", "partial_json": "{\"q\":1}" });
    let body = events([
        json!({ "type": "content_block_start", "index": 0, "content_block": block }),
        json!({ "type": "content_block_delta", "index": 0, "delta": input }),
        json!({ "type": "message_stop" }),
    ]);
    let turns = [read(&anthropic(), EVENTS, body).unwrap().turn];
    assert_eq!(turns[0].actions(), []);
    assert_eq!(
        sent(&anthropic(), &ask(&turns))["messages"][0]["content"][0]["input"],
        json!({ "q": 1 })
    );
}

#[test]
fn reasoning_is_a_delta_of_its_own_and_one_read_is_one_delta() {
    let deltas =
        [json!({ "reasoning": "Hm" }), json!({ "content": "A" }), json!({ "content": "B" })];
    let mut seen = Vec::new();
    let mut decoder = Decoder::new(&chat(), Some("Text/Event-Stream"), 1, 1000);
    decoder.feed(chat_stream(deltas, "stop").as_bytes()).unwrap();
    decoder.show(|delta| seen.push(format!("{delta:?}")));
    assert_eq!(seen, [r#"Reasoning("Hm")"#, r#"Text("AB")"#]);
}

#[test]
fn anthropics_input_counts_the_cache_and_later_fields_overwrite() {
    let start = json!({
        "input_tokens": 9, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 30,
    });
    let end = json!({ "input_tokens": 4, "cache_read_input_tokens": null, "output_tokens": 7 });
    let body = events([
        json!({ "type": "message_start", "message": { "usage": start } }),
        json!({ "type": "message_delta", "delta": {}, "usage": end }),
        json!({ "type": "message_stop" }),
    ]);
    assert_eq!(tokens(read(&anthropic(), EVENTS, body)), (234, 7));
}

#[test]
fn usage_is_found_where_each_vendor_puts_it_and_else_estimated() {
    let text = chat_stream([json!({ "content": "12345678" })], "stop");
    assert_eq!(tokens(read(&chat(), EVENTS, &text)), (100, 2));
    let groq = json!({ "x_groq": { "usage": { "prompt_tokens": 5, "completion_tokens": 6.0 } } });
    assert_eq!(tokens(read(&chat(), EVENTS, text + &events([groq]))), (5, 6));
    let usage = json!({ "prompt_tokens": 5, "completion_tokens": 6, "total_tokens": 111 });
    let reasoned = json!({ "choices": [{ "message": {} }], "usage": usage });
    assert_eq!(tokens(read(&chat(), JSON, reasoned)), (5, 106));
    let response = json!({ "output": [], "usage": { "input_tokens": 3, "output_tokens": 4 } });
    assert_eq!(tokens(read(&responses(), JSON, response)), (3, 4));
    assert_eq!(tokens(read(&ollama(), JSON, json!({ "done": true, "eval_count": 8 }))), (100, 8));
}

#[test]
fn pieces_of_a_reasoning_detail_go_back_as_one() {
    let piece = |text, signature: Option<&str>| json!({ "type": "reasoning.text", "index": 0, "text": text, "signature": signature });
    let pieces =
        [piece("Let ", None), piece("me", None), piece("", Some("S")), piece("Next", None)];
    let stream = chat_stream(pieces.map(|it| json!({ "reasoning_details": [it] })), "stop");
    let turns = [read(&chat(), EVENTS, stream).unwrap().turn];
    assert_eq!(
        sent(&chat(), &ask(&turns))["messages"][0]["reasoning_details"],
        json!([piece("Let me", Some("S")), piece("Next", None)])
    );
}

#[test]
fn commentary_is_no_part_of_the_answer_and_goes_back_with_its_phase() {
    let said = [("commentary", "I will check."), ("final_answer", "{}")];
    let item =
        |(phase, text)| json!({ "type": "message", "phase": phase, "content": [{ "text": text }] });
    let response = json!({ "output": said.map(item) });
    let begun = said.into_iter().flat_map(|(phase, text)| {
        let added = json!({ "type": "response.output_item.added", "item": item((phase, "")) });
        [added, json!({ "type": "response.output_text.delta", "delta": text })]
    });
    let stream =
        events(begun.chain([json!({ "type": "response.completed", "response": response })]));
    for (media_type, reply) in [(EVENTS, stream), (JSON, response.to_string())] {
        let turns = [read(&responses(), media_type, reply).unwrap().turn];
        assert_eq!(turns[0].content(), "{}");
        assert_eq!(sent(&responses(), &ask(&turns))["input"], response["output"]);
    }
}

#[test]
fn an_opening_that_repeats_changes_nothing_and_hides_nothing() {
    let chunk = |opening: &str, rest: &str| {
        format!("data: {{{opening}\"choices\":[{{\"delta\":{{\"content\":\"a\"}}}}]{rest}}}\n\n")
    };
    let usual = r#""id":"1","model":"m","#;
    let done = "data: [DONE]\n\n";
    let counted = r#""usage":{"prompt_tokens":7,"completion_tokens":3},"#;
    let recounted = r#","usage":{"prompt_tokens":1,"completion_tokens":1}"#;
    for opening in [usual, r#""x":{"choices":[]},"#, counted] {
        let stream = [chunk(opening, ""), chunk(usual, recounted), chunk(opening, "")].concat();
        let reply = read(&chat(), EVENTS, stream + done).unwrap();
        assert_eq!((reply.turn.content(), reply.model.as_deref()), ("aaa", Some("m")));
        assert_eq!(reply.usage.input_tokens, if opening == counted { 7 } else { 1 });
    }
    for (rest, quoted) in [(r#","error":"overloaded""#, "overloaded"), (",", r#""id":"1""#)] {
        let error = read(&chat(), EVENTS, chunk(usual, "") + &chunk(usual, rest) + done);
        assert!(error.unwrap_err().to_string().contains(quoted), "{rest}");
    }
}
