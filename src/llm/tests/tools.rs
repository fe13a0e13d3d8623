use std::collections::HashSet;

use super::*;

fn wire_names(route: &Route, tools: &ToolSet) -> Vec<String> {
    let body = sent(route, &ChatRequest { tools: Some(tools), ..ask(&[]) });
    let name = |tool: &Value| tool.get("function").unwrap_or(tool)["name"].as_str().unwrap().into();
    body["tools"].as_array().unwrap().iter().map(name).collect()
}

fn offered_schema(schema: Value) -> Value {
    let tools =
        ToolSet::new(vec![Tool { name: "t".into(), description: "".into(), input_schema: schema }]);
    sent(&anthropic(), &ChatRequest { tools: Some(&tools), ..ask(&[]) })["tools"][0]["input_schema"]
        .take()
}

#[test]
fn names_keep_their_spelling_where_the_provider_allows_it() {
    let long = "n".repeat(100);
    let names = ["get-time", "2fa", &long, "a.b"];
    let kept = |route| {
        wire_names(&route, &tool_set(&names)).iter().zip(names).filter(|(a, b)| a == b).count()
    };
    assert_eq!([chat(), responses(), anthropic(), ollama()].map(kept), [1, 2, 3, 4]);
}

#[test]
fn renamed_tools_never_collide_and_come_back_under_their_real_names() {
    let taken = wire_names(&chat(), &tool_set(&["a.b"])).remove(0);
    let long_a = "n".repeat(80) + "a";
    let long_b = "n".repeat(80) + "b";
    let names = ["a.b", "a/b", "a_b", &taken, &long_a, &long_b, "天気", "時間"];
    let tools = tool_set(&names);
    let wire = wire_names(&chat(), &tools);
    let rule = regex::Regex::new("^[a-zA-Z][a-zA-Z0-9_-]{0,63}$").unwrap();
    assert_eq!(
        wire.iter().filter(|it| rule.is_match(it)).collect::<HashSet<_>>().len(),
        names.len()
    );

    let calls: Value = wire.iter().map(|name| json!({ "function": { "name": name } })).collect();
    let reply = json!({ "choices": [{ "message": { "tool_calls": calls } }] }).to_string();
    let request = ChatRequest { tools: Some(&tools), ..ask(&[]) };
    let turns = [decode(&chat(), &request, JSON, [reply.as_bytes()]).unwrap().turn];
    assert!(turns[0].actions().iter().map(|call| &call.tool).eq(names));

    // History follows the tool list of each request, whatever an earlier one made of it.
    let first_call = |tools| {
        let mut body = sent(&chat(), &ChatRequest { tools, ..ask(&turns) });
        body["messages"][0]["tool_calls"][0]["function"]["name"].take()
    };
    assert_eq!(first_call(None), taken);
    assert_eq!(first_call(Some(&tools)), wire[0]);
}

#[test]
fn every_schema_gets_an_object_at_its_root() {
    for bare in [json!({}), json!(true), json!({ "type": "object" }), json!({ "$ref": "#" })] {
        assert_eq!(offered_schema(bare), json!({ "type": "object", "properties": {} }));
    }
    let nested = json!({ "type": "object", "properties": { "a": { "oneOf": [{ "const": 1 }] } } });
    assert_eq!(offered_schema(nested.clone()), nested);
    let anything = offered_schema(json!({ "properties": { "a": { "items": true }, "b": true } }));
    assert_eq!(anything["properties"], json!({ "a": { "items": {} }, "b": {} }));
}

#[test]
fn branches_at_the_root_are_flattened() {
    let defs =
        json!({ "Base": { "properties": { "id": { "type": "string" } }, "required": ["id"] } });
    let schema = json!({
        "$defs": defs,
        "allOf": [{ "$ref": "#/$defs/Base" }],
        "oneOf": [
            { "properties": { "kind": { "const": "a" }, "x": {} }, "required": ["kind", "x"] },
            { "properties": { "kind": { "const": "b" } }, "required": ["kind"] },
        ],
    });
    let kind = json!({ "anyOf": [{ "const": "a" }, { "const": "b" }] });
    assert_eq!(
        offered_schema(schema),
        json!({
            "$defs": defs, "type": "object", "required": ["id", "kind"],
            "properties": { "id": { "type": "string" }, "kind": kind, "x": {} },
        })
    );
}

#[test]
fn a_faulty_tools_option_says_what_is_wrong() {
    let error = |option| parse_tools(&option).unwrap_err().to_string();
    assert_eq!(error(json!("t")), "tools must be a list of {name, description, inputSchema}");
    assert_eq!(error(json!([{ "nam": "t" }])), r#"every tool needs a name: {"nam":"t"}"#);
    assert_eq!(error(json!([{ "name": "t" }, { "name": "t" }])), "two tools are named 't'");
    assert_eq!(tool_set(&["t"]).tools()[0].description, "");
}
