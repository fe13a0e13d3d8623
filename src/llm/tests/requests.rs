use super::*;

fn sent_with(route: &Route, request: ChatRequest<'_>, extra: Value) -> Value {
    sent(route, &ChatRequest { extra_body: extra.as_object(), ..request })
}

#[test]
fn what_is_unset_is_left_out() {
    let turns = [user("hi")];
    let no_tools = tool_set(&[]);
    let request = ChatRequest { system: Some(" "), tools: Some(&no_tools), ..ask(&turns) };
    let hi = json!([{ "role": "user", "content": "hi" }]);
    assert_eq!(sent(&chat(), &request), json!({ "model": "m", "stream": false, "messages": hi }));
    assert_eq!(
        sent(&anthropic(), &request),
        json!({ "model": "m", "stream": false, "messages": hi, "max_tokens": 20_000 })
    );
}

#[test]
fn extra_body_replaces_adds_merges_and_removes() {
    let turns = [user("hi")];
    let request = ChatRequest { temperature: Some(0.5), max_tokens: Some(9), ..ask(&turns) };
    let extra = json!({
        "model": "other", "messages": [], "shift": null, "absent": null, "think": { "a": null },
        "options": { "num_ctx": 512, "temperature": null },
    });
    assert_eq!(
        sent_with(&ollama(), request, extra),
        json!({
            "model": "other", "stream": false, "messages": [], "truncate": false,
            "options": { "num_predict": 9, "num_ctx": 512 }, "think": { "a": null },
        })
    );
}

#[test]
fn stream_options_go_only_with_a_stream_and_can_be_removed() {
    let request = ChatRequest { stream: true, ..ask(&[]) };
    let options = |extra| sent_with(&chat(), request, extra).get("stream_options").cloned();
    assert_eq!(options(json!({})), Some(json!({ "include_usage": true })));
    assert_eq!(sent(&chat(), &ask(&[])).get("stream_options"), None);
    assert_eq!(options(json!({ "stream_options": null })), None);
}

#[test]
fn the_token_limit_goes_under_one_name_that_suits_the_host() {
    let limits = |base, extra| {
        let route = Route::new(Provider::OpenAi, Some(Api::Chat), base, "m").unwrap().0;
        let body = sent_with(&route, ChatRequest { max_tokens: Some(9), ..ask(&[]) }, extra);
        (body["max_tokens"].as_u64(), body["max_completion_tokens"].as_u64())
    };
    let other = Some("http://h/v1");
    assert_eq!(limits(None, json!({})), (None, Some(9)));
    assert_eq!(limits(Some("https://r.openai.azure.com/openai/v1"), json!({})), (None, Some(9)));
    assert_eq!(limits(other, json!({})), (Some(9), None));
    assert_eq!(limits(other, json!({ "max_completion_tokens": 5 })), (None, Some(5)));
    assert_eq!(limits(other, json!({ "max_tokens": null })), (None, Some(9)));
}

#[test]
fn ollamas_context_doubles_to_hold_a_long_history() {
    let context = |bytes: usize, max_tokens| {
        let turns = [user(&"x".repeat(bytes))];
        sent(&ollama(), &ChatRequest { max_tokens, ..ask(&turns) })["options"]["num_ctx"].as_u64()
    };
    assert_eq!(context(8_000, None), None);
    assert_eq!(context(12_000, None), Some(8192));
    assert_eq!(context(100_000, None), Some(65_536));
    assert_eq!(context(10, Some(u64::MAX)), Some(1 << 24));
}

#[test]
fn any_text_arrives_as_it_was() {
    let all: String = ('\0'..='\u{2030}').chain(['😀']).collect();
    for length in (1..200).chain([usize::MAX]) {
        let text: String = all.chars().take(length).collect();
        let turns = [user(&text)];
        assert_eq!(sent(&chat(), &ask(&turns))["messages"][0]["content"], text);
    }
}

#[test]
fn structured_output_uses_each_providers_own_field() {
    let schema = json!({
        "type": "object", "required": ["minimum"],
        "properties": { "minimum": { "type": "integer", "description": "Floor.", "minimum": 1 } },
    });
    let request = ChatRequest { output_schema: Some(&schema), ..ask(&[]) };
    assert_eq!(
        sent(&chat(), &request)["response_format"],
        json!({
            "type": "json_schema",
            "json_schema": { "name": "output", "schema": schema, "strict": false },
        })
    );
    assert_eq!(
        sent(&responses(), &request)["text"]["format"],
        json!({ "type": "json_schema", "name": "output", "schema": schema, "strict": false })
    );
    assert_eq!(sent(&ollama(), &request)["format"], schema);
    let closed = json!({
        "type": "object", "required": ["minimum"], "additionalProperties": false,
        "properties": { "minimum": { "type": "integer", "description": r#"Floor. {"minimum":1}"# } },
    });
    assert_eq!(
        sent_with(
            &anthropic(),
            request,
            json!({
                "output_config": { "effort": "low" },
            })
        )["output_config"],
        json!({ "format": { "type": "json_schema", "schema": closed }, "effort": "low" })
    );
}

#[test]
fn strict_mode_is_asked_for_only_when_the_schema_suits_it() {
    let is_strict = |inner: Value| {
        let schema = json!({
            "type": "object", "additionalProperties": false, "required": ["a"],
            "properties": { "a": { "type": "array", "items": inner } },
        });
        let request = ChatRequest { output_schema: Some(&schema), ..ask(&[]) };
        sent(&responses(), &request)["text"]["format"]["strict"] == true
    };
    assert!(is_strict(json!({ "type": "string", "enum": ["x"] })));
    assert!(!is_strict(json!({ "type": "object", "properties": {} })));
    assert!(is_strict(json!({ "$ref": "#/$defs/A" })));
    assert!(!is_strict(json!({ "$ref": "#/properties/a" })));
    assert!(!is_strict(json!({ "oneOf": [{ "type": "string" }] })));
}

#[test]
fn anthropic_is_held_only_to_schemas_that_it_can_follow() {
    let suits = |field: Value| {
        let leaf = json!({ "type": "string" });
        let tree = json!({ "type": "array", "items": { "$ref": "#/$defs/Tree" } });
        let defs = json!({ "Leaf": leaf, "Tree": tree });
        suits_anthropic(&json!({ "type": "object", "properties": { "a": field }, "$defs": defs }))
    };
    assert!(suits(json!({ "anyOf": [{ "$ref": "#/$defs/Leaf" }, { "type": "null" }] })));
    for field in [
        json!({ "type": "object", "additionalProperties": { "type": "integer" } }),
        json!({ "type": "object" }),
        json!({ "type": "string", "oneOf": [{ "const": "a" }] }),
        json!({ "enum": [{ "a": 1 }] }),
        json!({ "$ref": "#/$defs/Tree" }),
        json!({ "$ref": "#" }),
        json!(true),
    ] {
        assert!(!suits(field.clone()), "{field}");
    }
}

#[test]
fn a_failure_with_no_text_still_has_some_for_anthropic() {
    let call = Action { tool: "t".into(), arguments: json!({}), id: "1".into() };
    let turns = [Arc::new(Turn::tool_result(&call, String::new(), true))];
    assert_eq!(sent(&anthropic(), &ask(&turns))["messages"][0]["content"][0]["content"], "Error");
}

#[test]
fn a_turn_that_was_encoded_in_one_format_is_right_in_another() {
    let call = Action { tool: "a.b".into(), arguments: json!({}), id: "fn.a:0".into() };
    let history = || {
        let asking = Turn::assistant_with_actions(" ".into(), vec![call.clone()]);
        [Turn::assistant(String::new()), asking, Turn::tool_result(&call, "ok".into(), false)]
            .map(Arc::new)
    };
    let shared = history();
    for route in [chat(), anthropic(), chat(), ollama(), responses()] {
        assert_eq!(sent(&route, &ask(&shared)), sent(&route, &ask(&history())));
    }
    // Anthropic takes neither blank text nor such an id.
    let messages = &sent(&anthropic(), &ask(&shared))["messages"];
    let id = messages[1]["content"][0]["id"].as_str().unwrap();
    assert!(id.starts_with("fn_a_0_"), "{messages}");
    assert_eq!(messages[2]["content"][0]["tool_use_id"], id);
}

#[test]
fn a_long_request_is_written_without_growing_its_buffer() {
    let turns: Vec<_> = (0..100).map(|_| user(&"\"quoted\" ".repeat(100))).collect();
    let first = ask(&turns).encode(&chat(), Vec::new());
    let again = ask(&turns).encode(&chat(), Vec::new());
    assert_eq!(first, again);
    assert!(again.capacity() < again.len() + 2048);
}

#[test]
fn entries_of_messages_are_read_leniently_but_bring_no_reasoning() {
    let read = |entry| Turn::from_json(&entry).map(|turn| json!(turn)).map_err(|e| e.to_string());
    assert_eq!(
        read(json!({ "role": "system", "content": [1] })).unwrap(),
        json!({ "role": "user", "content": "[1]" })
    );
    assert_eq!(
        read(json!({ "role": "ASSISTANT", "actions": [{}, { "tool": "t" }], "reasoning": {} }))
            .unwrap(),
        json!({
            "role": "assistant", "content": "",
            "actions": [{ "tool": "t", "arguments": {}, "id": "" }],
        })
    );
    let result = json!({
        "role": "tool", "content": "x", "toolCallId": "1", "toolName": "t", "isError": true,
    });
    assert_eq!(read(result.clone()).unwrap(), result);
    assert!(read(json!("hi")).unwrap_err().contains("must be a map"));
    let broken = json!({ "role": "assistant", "actions": [{ "tool": "t", "arguments": 1 }] });
    assert!(read(broken).unwrap_err().contains("arguments of 't'"));
}

#[test]
fn tools_in_extra_body_are_added_to_the_others() {
    let tools = tool_set(&["own"]);
    let search = json!({ "type": "web_search" });
    for route in [chat(), responses(), anthropic(), ollama()] {
        let request = ChatRequest { tools: Some(&tools), ..ask(&[]) };
        let own = &sent(&route, &request)["tools"][0];
        let extra = || json!({ "tools": [search] });
        assert_eq!(sent_with(&route, request, extra())["tools"], json!([own, search]));
        assert_eq!(sent_with(&route, ask(&[]), extra())["tools"], json!([search]));
    }
}

#[test]
fn a_schema_that_extra_body_takes_out_goes_in_the_prompt() {
    let schema = json!({ "type": "object", "properties": { "a": { "type": "string" } } });
    let request = ChatRequest { output_schema: Some(&schema), ..ask(&[]) };
    for (route, extra, is_taken_out) in [
        (chat(), json!({ "response_format": null }), true),
        (
            chat(),
            json!({ "response_format": { "type": "json_object", "json_schema": null } }),
            true,
        ),
        (chat(), json!({ "response_format": { "json_schema": { "strict": false } } }), false),
        (responses(), json!({ "text": { "format": null } }), true),
        (responses(), json!({ "text": { "verbosity": "low" } }), false),
        (anthropic(), json!({ "output_config": null }), true),
        (ollama(), json!({ "format": "json" }), true),
    ] {
        let body = sent_with(&route, request, extra).to_string();
        assert_eq!(body.contains("fits this schema"), is_taken_out, "{body}");
    }
}

#[test]
fn anthropic_gets_a_schema_with_too_many_optional_or_nullable_fields_in_the_prompt() {
    let is_enforced = |count: usize, kind: Value| {
        let fields = Value::from_iter((0..count).map(|n| (n.to_string(), json!({ "type": kind }))));
        let schema = json!({ "type": "object", "properties": fields });
        let body = sent(&anthropic(), &ChatRequest { output_schema: Some(&schema), ..ask(&[]) });
        assert_ne!(body.get("output_config").is_some(), body.get("system").is_some());
        body.get("output_config").is_some()
    };
    assert_eq!([24, 25].map(|count| is_enforced(count, json!("string"))), [true, false]);
    assert_eq!([16, 17].map(|count| is_enforced(count, json!(["string", "null"]))), [true, false]);
}

#[test]
fn every_array_in_a_tools_schema_has_items() {
    let list = json!({ "type": ["array", "null"] });
    let map = json!({ "type": "object", "additionalProperties": list });
    let schema = json!({ "type": "object", "properties": { "list": list, "map": map } });
    let tools =
        ToolSet::new(parse_tools(&json!([{ "name": "t", "inputSchema": schema }])).unwrap());
    let body = sent(&responses(), &ChatRequest { tools: Some(&tools), ..ask(&[]) });
    let fields = &body["tools"][0]["parameters"]["properties"];
    assert_eq!(
        [&fields["list"]["items"], &fields["map"]["additionalProperties"]["items"]],
        [&json!({}); 2]
    );
}

#[test]
fn no_turn_is_sent_blank() {
    let turns = [user("a"), Arc::new(Turn::assistant(" ".into())), user("")];
    for route in [chat(), responses(), anthropic(), ollama()] {
        assert_eq!(sent(&route, &ask(&turns)).to_string().matches("(no text)").count(), 2);
    }
}
