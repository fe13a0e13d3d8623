use super::*;

const ROUNDS: Caching = Caching {
    continues: true,
    shared: Some(SharedStart { turns: 0, bytes: 0, files: 0 }),
    settled: [0; 2],
    is_long: false,
    charges_writes: true,
    trusts_gateway: false,
};
const ROW: Caching = Caching {
    continues: false,
    shared: Some(SharedStart { turns: 0, bytes: 6, files: 0 }),
    ..ROUNDS
};

fn openai(api: Api) -> Route {
    Route::new(Provider::OpenAi, Some(api), None, "m").unwrap().0
}

fn sent_with(route: &Route, caching: Caching) -> Value {
    let turns = [user("Sort: row")];
    sent(route, &ChatRequest { system: Some("Be brief."), caching, ..ask(&turns) })
}

#[test]
fn anthropic_gets_a_mark_on_the_system_prompt_and_one_that_moves() {
    let body = sent_with(&anthropic(), Caching { is_long: true, ..ROUNDS });
    let mark = json!({ "type": "ephemeral", "ttl": "1h" });
    assert_eq!(
        body["system"],
        json!([{ "type": "text", "text": "Be brief.", "cache_control": mark }])
    );
    assert_eq!(body["cache_control"], mark);
    assert!(!sent_with(&anthropic(), Caching::default()).to_string().contains("cache"));
}

#[test]
fn a_row_is_marked_where_its_own_text_begins_and_not_at_its_end() {
    let body = sent_with(&anthropic(), ROW);
    let blocks = json!([
        { "type": "text", "text": "Sort: ", "cache_control": { "type": "ephemeral" } },
        { "type": "text", "text": "row" },
    ]);
    assert_eq!((&body["messages"][0]["content"], body.get("cache_control")), (&blocks, None));

    for (api, list) in [(Api::Chat, "messages"), (Api::Responses, "input")] {
        let body = sent_with(&openai(api), ROW);
        assert_eq!(body["prompt_cache_options"], json!({ "mode": "explicit" }));
        for (message, text) in [(0, "Be brief."), (1, "Sort: ")] {
            let block = &body[list][message]["content"][0];
            assert_eq!(block["text"], text);
            assert_eq!(block["prompt_cache_breakpoint"]["mode"], "explicit");
        }
        assert_eq!(body.get("instructions"), None);
    }
}

#[test]
fn what_the_last_two_compactions_settled_ends_in_a_mark() {
    let round = |n: usize| {
        let call = Action { tool: "find".into(), arguments: json!({}), id: format!("c{n}") };
        let result = Turn::tool_result(&call, "found".into(), false);
        [Turn::assistant_with_actions(String::new(), vec![call]), result].map(Arc::new)
    };
    let turns = Vec::from_iter([user("Go")].into_iter().chain((0..4).flat_map(round)));
    let caching = Caching { settled: [4, 8], ..ROUNDS };
    let body = sent(&anthropic(), &ChatRequest { caching, ..ask(&turns) });
    let is_marked = |n: &usize| body["messages"][n].to_string().contains("cache_control");
    assert_eq!(Vec::from_iter((0..turns.len()).filter(is_marked)), [2, 6]);
}

#[test]
fn after_a_wide_round_the_end_of_the_previous_request_is_marked_too() {
    let tools = tool_set(&["find"]);
    let round = |calls: usize| {
        let call = |n| json!({ "tool": "find", "arguments": {}, "id": format!("c{calls}-{n}") });
        let reply = json!({ "role": "assistant", "actions": Vec::from_iter((0..calls).map(call)) });
        let reply = Turn::from_json(&reply).unwrap();
        let result = |call| Turn::tool_result(call, "found".into(), false);
        let results = Vec::from_iter(reply.actions().iter().map(result));
        [reply].into_iter().chain(results).map(Arc::new)
    };
    for (calls, is_marked) in [(2, false), (9, true)] {
        let turns = Vec::from_iter([user("Go")].into_iter().chain(round(1)).chain(round(calls)));
        let request = ChatRequest { tools: Some(&tools), caching: ROUNDS, ..ask(&turns) };
        let body = sent(&anthropic(), &request);
        assert_eq!(body["messages"][2]["content"][0].get("cache_control").is_some(), is_marked);
        assert_eq!(body["tools"][0]["cache_control"]["type"], "ephemeral");
    }
}

#[test]
fn a_lifetime_in_the_extra_body_holds_for_every_mark() {
    let extra = json!({ "cache_control": { "ttl": "1h" } });
    let extra_body = extra.as_object();
    let request = ChatRequest { system: Some("s"), extra_body, caching: ROUNDS, ..ask(&[]) };
    let body = sent(&anthropic(), &request);
    assert_eq!(body["system"][0]["cache_control"], body["cache_control"]);
    assert!(request.caches_for_long());
}

#[test]
fn openai_gets_the_fields_that_its_model_knows() {
    let route = openai(Api::Responses);
    let long = Caching { is_long: true, ..ROUNDS };
    assert_eq!(sent_with(&route, long)["prompt_cache_options"], json!({ "ttl": "12h" }));
    assert!(openai(Api::Chat).cannot_cache(&long).is_some());

    let older = sent_with(&route, Caching { charges_writes: false, ..long });
    assert_eq!(older["prompt_cache_retention"], "24h");
    assert!(older["prompt_cache_key"].is_string());
    assert_eq!(older.to_string().matches("cache").count(), 2);

    let lone = sent_with(&route, Caching { charges_writes: true, ..Caching::default() });
    assert_eq!(lone["prompt_cache_options"]["mode"], "explicit");
    assert_eq!(lone.to_string().matches("cache").count(), 1);
}

#[test]
fn a_server_that_imitates_openai_gets_no_cache_field() {
    for route in [chat(), responses(), ollama()] {
        for caching in [ROUNDS, ROW] {
            assert_eq!(sent_with(&route, caching), sent_with(&route, Caching::default()));
            assert!(!sent_with(&route, caching).to_string().contains("cache"));
        }
    }
}
