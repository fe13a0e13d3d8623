use serde_json::json;

use super::*;

fn translate(entry: Value, source: Source<'_>) -> Entry {
    Entry::translate(entry.as_object().unwrap(), source)
}

fn in_file(path: &str, entry: Value) -> Entry {
    translate(entry, Source::of_file(Path::new(path)))
}

#[test]
fn an_editors_file_may_have_comments_and_trailing_commas() {
    let text = "{ // ours\n \"inputs\": [], /* \" */ \"servers\": { \"a\": { \"url\": \"http://h/*,}\", }, }, }";
    let entries = read_entries(Path::new("mcp.json"), text).unwrap();
    assert_eq!(json!(entries), json!({ "a": { "url": "http://h/*,}" } }));
}

#[test]
fn a_file_that_restricts_its_servers_or_has_none_is_refused() {
    for (text, fault) in [
        (
            "{\"mcpServers\": {},\n\"mcp\": {\"excluded\": [\"a\"]}}",
            "m.json:2: 'mcp.excluded' restricts",
        ),
        ("{\"nodes\": []}", "expected a map under 'mcpServers' or 'servers'"),
    ] {
        let error = read_entries(Path::new("m.json"), text).unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[cfg(unix)]
#[test]
fn each_dialects_variables_become_placeholders() {
    let args = json!([
        "${A}",
        "${b:-c d}",
        "${env:E}",
        "${input:key}",
        "${workspaceFolder}${/}x",
        "${userHome}",
        "$F ${1} ${",
        3.5
    ]);
    let entry =
        json!({ "type": "stdio", "command": "x", "args": args, "env": { "N": 1, "O": null } });
    assert_eq!(
        json!(in_file("/w/.vscode/mcp.json", entry).options),
        json!({
            "command": "x",
            "args": ["${env.A}", "${env.b:-c d}", "${env.E}", "${decrypted:key}", "/w/x", "${env.HOME}", "$F $${1} $${", "3.5"],
            "env": { "N": "1" },
            "cwd": "/w",
        })
    );
    let gemini = json!({ "httpUrl": "http://h/$F", "url": "http://old", "timeout": 5000 });
    assert_eq!(
        json!(in_file("/w/.gemini/settings.json", gemini).options),
        json!({ "url": "http://h/${env.F}", "timeout": 5.0 })
    );
    assert_eq!(
        in_file("/w/.mcp.json", json!({ "command": "x", "cwd": "sub" })).options["cwd"],
        "/w/sub"
    );
}

#[test]
fn a_pasted_entry_keeps_our_own_placeholders_and_options() {
    let url = "${HOST}/${payload}/${start.a}/${decrypted:b}/$${C}";
    let entry =
        translate(json!({ "type": "http", "url": url, "readOnly": true }), Source::Workflow);
    let url = "${env.HOST}/${payload}/${start.a}/${decrypted:b}/$${C}";
    assert_eq!(json!(entry.options), json!({ "url": url, "readOnly": true }));
}

#[test]
fn what_would_loosen_is_not_obeyed_and_what_restricts_is_kept_or_refused() {
    let written = json!({ "url": "u", "trust": true, "autoApprove": ["a"], "alwaysAllow": [], "tools": ["a"], "disabledTools": ["b"] });
    let mut entry = in_file("mcp.json", written);
    entry.extend(Map::from_iter([("excludeTools".into(), json!(["c"]))]));
    assert_eq!(
        json!(entry.options),
        json!({ "url": "u", "includeTools": ["a"], "excludeTools": ["b", "c"] })
    );
    assert_eq!((entry.warnings.len(), entry.faults.len()), (2, 0));
    for (key, value) in [
        ("sandboxEnabled", json!(true)),
        ("readOnly", json!(true)),
        ("tools", json!([{ "name": "a" }])),
        ("type", json!("sse")),
        ("type", json!("stdio")),
        ("disabled", json!("yes")),
        ("headers", json!({ "a": "${config:b}" })),
    ] {
        let faults = in_file("mcp.json", json!({ "url": "u", key: value })).faults;
        assert!(faults.len() == 1 && faults[0].1.contains(key), "{key}: {faults:?}");
    }
}

#[test]
fn keys_are_found_wherever_a_file_spells_them_out() {
    let mut options = json!({
        "url": "https://h.test/s/aBcD1234eFgH5678iJkL/mcp",
        "args": ["-y", "@modelcontextprotocol/server-x", "--api-key", "key-in-arg", "--token=key-in-flag", "db://me:key-in-url@h", "/srv/data"],
        "env": { "API_KEY": "key-in-env", "STAGE": "production", "TOKEN": "${env.TOKEN}" },
    });
    let keys = take_keys("a", options.as_object_mut().unwrap());
    let masked = keys.iter().filter(|(name, _)| name.starts_with(FILE_KEY_PREFIX));
    assert_eq!(
        Vec::from_iter(masked.map(|(_, key)| key.expose())),
        ["aBcD1234eFgH5678iJkL", "key-in-arg", "key-in-flag", "key-in-url", "key-in-env"]
    );
    let (name, key) = keys.last().unwrap();
    assert_eq!(key.expose(), "key-in-env");
    assert_eq!(options["env"]["API_KEY"], format!("decrypted:{name}"));
}
