//! The second request of a tool loop, in each format.

use super::*;

/// A conversation in which the model has made two calls, of which the second failed.
struct Loop {
    tools: ToolSet,
    turns: Vec<Arc<Turn>>,
}

impl Loop {
    fn after(route: &Route, media_type: &str, reply: impl ToString) -> Self {
        let mut this = Self { tools: tool_set(&["add"]), turns: vec![user("Sum?")] };
        let reply = reply.to_string();
        let completion = decode(route, &this.request(), media_type, reply.as_bytes().chunks(1));
        // By way of a store, as in a run that was resumed.
        let Completion { turn, finish_reason, .. } =
            serde_json::from_str(&json!(completion.unwrap()).to_string()).unwrap();
        assert_eq!(finish_reason, "tool_calls");
        let [first, second] = turn.actions() else { panic!("{turn:?}") };
        let results = [
            Turn::tool_result(first, "3".into(), false),
            Turn::tool_result(second, "no".into(), true),
        ];
        this.turns.push(turn);
        this.turns.extend(results.map(Arc::new));
        this
    }

    fn request(&self) -> ChatRequest<'_> {
        ChatRequest {
            system: Some("Be brief."),
            tools: Some(&self.tools),
            temperature: Some(0.5),
            max_tokens: Some(64),
            stream: true,
            ..ask(&self.turns)
        }
    }

    /// Checks that `opaque` goes back to the model that made it, and nowhere else.
    fn assert_bound(&self, provider: Provider, api: Option<Api>, opaque: &str) {
        let holds = |route: &Route, request| sent(route, &request).to_string().contains(opaque);
        let own = route(provider, api);
        let elsewhere = Route::new(provider, api, Some("http://h"), "m");
        assert!(holds(&own, self.request()));
        assert!(!holds(&own, ChatRequest { model: "other", ..self.request() }));
        assert!(!holds(&elsewhere.unwrap().0, self.request()));
        assert!(!holds(&own, ChatRequest { turns: &self.remembered(), ..self.request() }));
    }

    fn remembered(&self) -> Vec<Arc<Turn>> {
        let mut turns = self.turns.clone();
        let asked = &self.turns[1];
        turns[1] = Arc::new(asked.remembered(asked.content(), asked.actions().to_vec()));
        turns
    }
}

fn no_arguments() -> Value {
    json!({ "type": "object", "properties": {} })
}

fn function_tools() -> Value {
    let function = json!({ "name": "add", "description": "", "parameters": no_arguments() });
    json!([{ "type": "function", "function": function }])
}

#[test]
fn chat_completions() {
    let signature = json!({ "google": { "thought_signature": "SIGNED" } });
    let call = |id, arguments| {
        json!({
            "id": id, "type": "function", "function": { "name": "add", "arguments": arguments },
        })
    };
    let deltas = [
        json!({ "reasoning_content": "Hm", "reasoning": "Hm", "reasoning_details": [{ "n": 1 }] }),
        json!({ "reasoning_content": "m.", "reasoning_details": [{ "n": 2 }] }),
        json!({ "tool_calls": [call("c1", r#"{"a": 1}"#)] }),
        json!({ "tool_calls": [{ "extra_content": signature }] }),
        json!({ "tool_calls": [call("c2", "")] }),
    ];
    let conversation = Loop::after(&chat(), EVENTS, chat_stream(deltas, "stop"));
    let mut signed = call("c1", r#"{"a":1}"#);
    signed["extra_content"] = signature;
    assert_eq!(
        sent(&chat(), &conversation.request()),
        json!({
            "model": "m", "stream": true, "stream_options": { "include_usage": true },
            "temperature": 0.5, "max_tokens": 64, "tools": function_tools(),
            "messages": [
                { "role": "system", "content": "Be brief." },
                { "role": "user", "content": "Sum?" },
                {
                    "role": "assistant", "tool_calls": [signed, call("c2", "{}")],
                    "reasoning_content": "Hmm.", "reasoning_details": [{ "n": 1 }, { "n": 2 }],
                },
                { "role": "tool", "tool_call_id": "c1", "content": "3" },
                { "role": "tool", "tool_call_id": "c2", "content": "Error: no" },
            ],
        })
    );
    conversation.assert_bound(Provider::OpenAi, None, "SIGNED");
    let later = sent(&chat(), &ask(&conversation.remembered()));
    assert_eq!(later["messages"][1]["reasoning_content"], "Hmm.");
}

#[test]
fn openai_responses() {
    let items = [
        json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "SEALED" }),
        json!({
            "type": "message", "role": "assistant",
            "content": [{ "type": "output_text", "text": "Adding." }],
        }),
        json!({
            "type": "function_call", "id": "fc_1", "call_id": "c1", "name": "add",
            "arguments": "{\"a\": 1}",
        }),
        json!({
            "type": "function_call", "id": "fc_2", "call_id": "c2", "name": "add",
            "arguments": "{}",
        }),
    ];
    let mut stream = vec![json!({ "type": "response.output_text.delta", "delta": "Adding." })];
    stream
        .extend(items.iter().map(|it| json!({ "type": "response.output_item.done", "item": it })));
    stream.push(json!({ "type": "response.completed", "response": { "output": [] } }));
    let whole = json!({ "status": "completed", "error": null, "output": items });

    for (media_type, reply) in [(EVENTS, events(stream)), (JSON, whole.to_string())] {
        let conversation = Loop::after(&responses(), media_type, reply);
        assert_eq!(conversation.turns[1].content(), "Adding.");
        assert_eq!(
            sent(&responses(), &conversation.request()),
            json!({
                "model": "m", "stream": true, "store": false, "instructions": "Be brief.",
                "include": ["reasoning.encrypted_content"], "temperature": 0.5, "max_output_tokens": 64,
                "tools": [{
                    "type": "function", "name": "add", "description": "",
                    "parameters": no_arguments(), "strict": false,
                }],
                "input": [
                    { "role": "user", "content": "Sum?" }, items[0], items[1], items[2], items[3],
                    { "type": "function_call_output", "call_id": "c1", "output": "3" },
                    { "type": "function_call_output", "call_id": "c2", "output": "Error: no" },
                ],
            })
        );
        conversation.assert_bound(Provider::OpenAi, Some(Api::Responses), "SEALED");
        let input =
            &sent(&responses(), &ChatRequest { model: "other", ..conversation.request() })["input"];
        assert_eq!(input[1], json!({ "role": "assistant", "content": "Adding." }));
        assert_eq!(
            input[2],
            json!({
                "type": "function_call", "call_id": "c1", "name": "add", "arguments": "{\"a\":1}",
            })
        );
    }
}

fn anthropic_blocks() -> Value {
    json!([
        { "type": "thinking", "thinking": "Hmm.", "signature": "SIGNED" },
        { "type": "text", "text": "Adding." },
        { "type": "tool_use", "id": "c1", "name": "add", "input": { "a": 1 } },
        { "type": "redacted_thinking", "data": "SEALED" },
        { "type": "tool_use", "id": "c2", "name": "add", "input": { "a": 2 } },
    ])
}

#[test]
fn anthropic_messages() {
    let blocks = anthropic_blocks();
    let start = |index, block: &Value| {
        json!({
            "type": "content_block_start", "index": index, "content_block": block,
        })
    };
    let delta = |index, kind: &str, key: &str, piece| {
        json!({
            "type": "content_block_delta", "index": index, "delta": { "type": kind, key: piece },
        })
    };
    let stream = events([
        start(0, &json!({ "type": "thinking", "thinking": "" })),
        delta(0, "thinking_delta", "thinking", "Hmm."),
        delta(0, "signature_delta", "signature", "SIGNED"),
        start(1, &json!({ "type": "text", "text": "Add" })),
        delta(1, "text_delta", "text", "ing."),
        start(2, &json!({ "type": "tool_use", "id": "c1", "name": "add", "input": {} })),
        delta(2, "input_json_delta", "partial_json", "{\"a\": 1}"),
        start(3, &blocks[3]),
        start(4, &blocks[4]),
        start(5, &json!({ "type": "text", "text": "" })),
        json!({ "type": "message_stop" }),
    ]);
    for (media_type, reply) in [(EVENTS, stream), (JSON, json!({ "content": blocks }).to_string())]
    {
        let conversation = Loop::after(&anthropic(), media_type, reply);
        assert_eq!(
            sent(&anthropic(), &conversation.request()),
            json!({
                "model": "m", "stream": true, "system": "Be brief.", "temperature": 0.5, "max_tokens": 64,
                "tools": [{ "name": "add", "description": "", "input_schema": no_arguments() }],
                "messages": [
                    { "role": "user", "content": "Sum?" },
                    { "role": "assistant", "content": blocks },
                    { "role": "user", "content": [
                        { "type": "tool_result", "tool_use_id": "c1", "content": "3" },
                        {
                            "type": "tool_result", "tool_use_id": "c2", "content": "no",
                            "is_error": true,
                        },
                    ] },
                ],
            })
        );
        conversation.assert_bound(Provider::Anthropic, None, "SIGNED");
    }
}

#[test]
fn anthropic_thinking_is_dropped_when_anything_before_it_has_changed() {
    let conversation = Loop::after(&anthropic(), JSON, json!({ "content": anthropic_blocks() }));
    let request = conversation.request();
    let turns = &conversation.turns;
    let thinks = |request| sent(&anthropic(), &request).to_string().contains("thinking");
    let longer = [&turns[..], &[user("And?")]].concat();
    let edited = [&[user("Product?")], &turns[1..]].concat();
    assert!(thinks(ChatRequest { turns: &longer, ..request }));
    assert!(!thinks(ChatRequest { turns: &edited, ..request }));
    assert!(!thinks(ChatRequest { turns: &turns[1..], ..request }));
    assert!(!thinks(ChatRequest { system: Some("It is noon."), ..request }));
    assert!(!thinks(ChatRequest { tools: None, ..request }));
}

#[test]
fn ollama_chat() {
    let function = |a| json!({ "name": "add", "arguments": { "a": a } });
    let lines = [
        json!({
            "message": { "thinking": "PONDERED", "tool_calls": [{ "id": "c1", "function": function(1) }] },
        }),
        json!({ "message": { "tool_calls": [{ "function": function(2) }] } }),
        json!({ "done": true, "done_reason": "stop" }),
    ];
    let conversation = Loop::after(&ollama(), LINES, lines.map(|line| line.to_string()).join("\n"));
    let invented = &conversation.turns[1].actions()[1].id;
    assert_eq!(
        sent(&ollama(), &conversation.request()),
        json!({
            "model": "m", "stream": true, "truncate": false, "shift": false, "tools": function_tools(),
            "options": { "temperature": 0.5, "num_predict": 64 },
            "messages": [
                { "role": "system", "content": "Be brief." },
                { "role": "user", "content": "Sum?" },
                { "role": "assistant", "content": "", "thinking": "PONDERED", "tool_calls": [
                    {
                        "id": "c1", "function": function(1),
                    }, { "id": invented, "function": function(2) },
                ] },
                { "role": "tool", "content": "3", "tool_name": "add", "tool_call_id": "c1" },
                {
                    "role": "tool", "content": "Error: no", "tool_name": "add",
                    "tool_call_id": invented,
                },
            ],
        })
    );
    conversation.assert_bound(Provider::Ollama, None, "PONDERED");
}
