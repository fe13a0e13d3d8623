//! What a mistake in a node's options is called. No node here is ever run.

use super::*;

/// Each line is options to put over `base`, ` => `, and a part of the error.
fn assert_refused(kind: &str, base: Value, table: &str) {
    for (more, expected) in table.trim().lines().map(|line| line.split_once(" => ").unwrap()) {
        let config = merged(base.clone(), more.parse().unwrap());
        let loaded = Workflow::parse("test.json", &node("it", kind, config).to_string());
        assert_has(loaded.expect_err(more), expected);
    }
}

#[test]
fn of_llm_call() {
    let table = r#"
        {"provider": null} => provider is mandatory
        {"provider": "opnai"} => provider must be one of openai, openai-compatible, anthropic, ollama
        {"model": " "} => model is mandatory
        {"prompt": null} => messages or prompt is mandatory
        {"timeout": 0} => timeout must be positive, got: 0
        {"timeout": -3} => timeout must be positive, got: -3
        {"retries": -1} => retries must not be negative
        {"allowAskInput": "maybe"} => allowAskInput must be true or false
        {"routeByStatus": true} => routeByStatus requires failureMode: CONTINUE
        {"failureMode": "IGNORE"} => failureMode must be one of ERROR, CONTINUE
        {"concurrency": 0} => concurrency must be positive
        {"concurrency": "${payload.n}"} => concurrency is settled at load
        {"messages": "${payload.history}"} => templates are not for it
        {"tools": [{}]} => every tool needs a name
        {"cache": "5m"} => cache must be true, false or 1h
        {"budget": 5} => budget must be a map
        {"budget": {"maxTokens": 0}} => budget.maxTokens must be a positive number
        {"budget": {"maxCost": 1}} => budget.maxCost needs prices to measure cost
        {"budget": {"maxCost": 1}, "prices": {"input": 3}} => budget.maxCost needs prices
        {"budget": {"agent": 1}} => budget.agent must be text
        {"budget": {"hardStop": 1}} => budget.hardStop must be true or false
        {"budget": {"maxCall": 1}} => unknown key 'budget.maxCall' (did you mean 'maxCalls'?)
        {"budget": []} => budget must not be an empty list
        {"budget": [{"maxCalls": 1}, {"maxCost": 1, "per": "day"}]} => budget.maxCost needs prices
        {"budget": [{"maxCalls": 1}, {"maxCalls": 1, "agent": "a"}]} => the others must name the same
        {"budget": {"maxCalls": 1, "per": "year"}} => budget.per must be one of hour, day, week, month
        {"budget": {"per": "day", "timezone": "Berlin"}} => budget.timezone must be an IANA name
        {"budget": {"maxCalls": 1, "by": "${start.who}"}} => budget.by need budget.per
        {"budget": {"per": "day", "by": ""}} => budget.by is empty
        {"budget": {"per": "day", "by": null}} => budget.by must be text
        {"budget": {"per": "day", "by": "${metadata.who}"}} => it can only use start and env
        {"budget": {"per": "daily", "by": "${start.who}"}} => budget.per must be one of
        {"budget": {"maxCalls": "${start.n}", "maxToken": 1}} => unknown key 'budget.maxToken'
        {"budget": ["${start.more}", {"maxCalls": -1}]} => budget.maxCalls must be a positive number
        {"apiKey": "sk-literal"} => apiKey must be decrypted:<name> or ${env.NAME}
        {"apiKey": "${payload.key}"} => apiKey must be decrypted:<name> or ${env.NAME}
        {"apiKey": "${env.KEY:-sk-literal}"} => apiKey must be decrypted:<name> or ${env.NAME}
        {"baseUrl": "http://me:hunter2@127.0.0.1"} => baseUrl cannot hold a literal password
        {"headers": {"Authorization": "Bearer sk-literal"}} => header 'Authorization' cannot hold a literal key
        {"prompt": "${decrypted:key}"} => prompt cannot hold a secret
        {"extraBody": {"stream": true}} => extraBody cannot set stream
        {"model": 3.10} => model must be text: put quotes around the number
        {"temprature": 1} => unknown option 'temprature' (did you mean 'temperature'?)
        {"timeoutSeconds": 0} => timeoutSeconds must be positive
        {"engine": {"retry": {"maxAttempts": 11}}} => engine.retry.maxAttempts must be 10 at most
        {"engine": {"retry": {"retryOn": []}}} => engine.retry.retryOn is not supported
        {"engine": {"deadlineMs": 1}} => engine.deadlineMs is not supported
        {"engine": {"onErorr": "FAIL"}} => unknown option 'engine.onErorr'
    "#;
    assert_refused("LLM_CALL", json!({ "provider": "openai", "model": "m", "prompt": "p" }), table);
}

#[test]
fn of_the_mcp_nodes() {
    let shared = r#"
        {"url": "ftp://127.0.0.1"} => url must be http(s), got: ftp://127.0.0.1
        {"url": "http://me:a/b@127.0.0.1?k=v"} => url must be http(s), got: http://[redacted]@127.0.0.1
        {"url": "ftp://a-token@127.0.0.1"} => url must be http(s), got: ftp://[redacted]@127.0.0.1
        {"url": "http://me:hunter2@127.0.0.1"} => url cannot hold a literal password
        {"timeout": 0} => timeout must be positive, got: 0
        {"allowedTools": "echo"} => allowedTools must be a list of tool names
        {"allowedTools": null} => allowedTools must be a list of tool names
        {"authToken": "literal"} => authToken must be decrypted:<name> or ${env.NAME}
        {"command": "sh"} => url cannot be used with command
        {"args": []} => args needs command
        {"url": null, "command": "sh", "args": ["${payload.x}"]} => args cannot use message data
        {"url": null, "command": "${payload.x}"} => command cannot use message data
    "#;
    let url = json!({ "url": "http://127.0.0.1/mcp" });
    assert_refused("MCP_LIST_TOOLS", url.clone(), shared);
    assert_refused("MCP_LIST_TOOLS", url.clone(), r#"{"url": null} => url is mandatory"#);
    let table = r#"
        {"url": null} => url and tool are mandatory
        {"tool": null} => url and tool are mandatory
        {"arguments": [1]} => arguments must evaluate to a map
        {"routeByStatus": true} => routeByStatus requires failureMode: CONTINUE
        {"budget": {"maxTokens": 1}} => budget of MCP_TOOL_CALL supports maxCalls, agent, hardStop
        {"idempotent": 3} => idempotent must be true, false or a list of tool names
        {"inputRiskFloor": "NONE"} => inputRiskFloor must be one of LOW, MEDIUM, HIGH
        {"inputOnTimeout": "WAIT"} => inputOnTimeout must be one of ERROR, FAIL
    "#;
    for table in [shared, table] {
        assert_refused("MCP_TOOL_CALL", merged(url.clone(), json!({ "tool": "echo" })), table);
    }
}

#[test]
fn of_the_other_nodes() {
    let memory = r#"
        {} => mode is mandatory
        {"mode": "append", "maxTurns": 0} => maxTurns must be positive, got: 0
        {"mode": "load", "sessionId": "s"} => LOAD requires sessionId (and message for load)
        {"mode": "delete"} => DELETE requires sessionId (and message for load)
    "#;
    let ask = r#"
        {"prompt": null} => prompt is mandatory
        {"options": ["only"]} => a choice needs at least two options
        {"onTimeout": "USE_DEFAULT"} => USE_DEFAULT and defaultDecision need each other
        {"onTimeout": "USE_DEFAULT", "defaultDecision": "no"} => defaultDecision: 'no' is not an answer
        {"kind": "STRUCTURED"} => STRUCTURED and responseSchema need each other
    "#;
    assert_refused("SESSION_MEMORY", json!({}), memory);
    assert_refused("ASK_INPUT", json!({ "prompt": "?" }), ask);
    assert_refused("BRANCH", json!({}), "{} => cases is mandatory\n{} => selector is mandatory");
    assert_refused("MAPPER", json!({}), r#"{"mode": "SCRIPT"} => mode SCRIPT is not supported"#);
    assert_refused("MAPER", json!({}), "{} => Plugin not found for type: MAPER (did you mean");
}

#[test]
fn all_of_a_file_are_reported_together_with_their_lines() {
    let text = "nodes:\n- nodeId: a\n  type: LLM_CALL\n  config:\n    provider: ollama\n    \
                model: m\n    prompt: p\n    timeout: 0\n    retries: -1\n- nodeId: b\n  type: NO\n";
    let error = Workflow::parse("flow.yaml", text).unwrap_err();
    assert_eq!(Vec::from_iter(error.faults().iter().map(|fault| fault.line)), [8, 9, 11]);
}

#[test]
fn a_mistake_in_a_budget_has_the_line_of_its_key() {
    let text = "nodeId: a\ntype: LLM_CALL\nconfig:\n  provider: ollama\n  model: m\n  prompt: p\n  \
                budget:\n  - maxCalls: 1\n  - by: ${start.who}\n    per: year\n";
    let error = Workflow::parse("flow.yaml", text).unwrap_err();
    assert_eq!(Vec::from_iter(error.faults().iter().map(|fault| fault.line)), [10]);
}

#[test]
fn a_cost_limit_on_the_run_needs_the_prices_of_every_model() {
    let load = |budget: Value| {
        let model = json!({ "provider": "openai", "model": "m", "prompt": "p" });
        let priced = json!({ "prices": { "input": 1, "output": 1 }, "budget": budget });
        let nodes =
            [node("a", "LLM_CALL", merged(model.clone(), priced)), node("b", "LLM_CALL", model)];
        Workflow::parse("f.json", &json!({ "nodes": nodes }).to_string())
    };
    assert_has(load(json!({ "maxCost": 1 })).unwrap_err(), "node 'b': it needs prices");
    load(json!({ "maxCost": 1, "agent": "own" })).unwrap();
}
