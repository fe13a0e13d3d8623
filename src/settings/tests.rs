use serde_json::json;

use super::*;

fn with(assignment: &str) -> Settings {
    let mut settings = Settings::default();
    settings.set_text(assignment).unwrap();
    settings
}

fn from_toml(text: &str) -> Result<Settings, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let name = file.path().display().to_string();
    Settings::from_file(&file).map_err(|error| error.to_string().replace(&name, "FILE"))
}

#[test]
fn a_file_may_nest_or_dot_its_keys() {
    let text = "\u{feff}# Guards
yukta.llm.max-input-chars = '500'
'limits.nodes' = 1_000
egress.by-workflow.'a.b' = ['one', 'two']
[llm.rate-limit]
openai-compatible = 0.5
ollama = -1
[[input.routes.default]]
responders = 'key:bot'
timeout = 30
[[input.routes.default]]
responders = ['role:OPERATOR']
";
    let settings = from_toml(&text.replace('\n', "\r\n")).unwrap();
    assert_eq!((settings.llm.max_input_chars, settings.limits.nodes), (Some(500), 1_000));
    assert_eq!(settings.egress.by_workflow["a.b"], ["one", "two"]);
    assert_eq!(settings.llm.rate_limits, HashMap::from([("openai".to_owned(), 0.5)]));
    let tier = |who: &str, timeout| Tier { responders: vec![who.to_owned()], timeout };
    let route = [tier("key:bot", Some(Duration::from_secs(30))), tier("role:OPERATOR", None)];
    assert_eq!(settings.input.routes["default"], route);
    assert_eq!(settings.mcp.max_argument_bytes, 65_536);
}

#[test]
fn a_mistake_in_a_file_has_its_line() {
    let unknown = from_toml("[limits]\n\nnode = 3").unwrap_err();
    assert_eq!(unknown, "FILE:3: unknown setting 'limits.node' (did you mean 'limits.nodes'?)");
    let broken = from_toml("\nkey = hunter2").unwrap_err();
    assert!(broken.starts_with("FILE:2: invalid TOML") && !broken.contains("hunter2"), "{broken}");
}

#[test]
fn durations_take_every_form() {
    for (text, millis) in [
        ("90", 90_000),
        ("'1.5'", 1_500),
        ("500ms", 500),
        ("1h 30m", 5_400_000),
        ("PT1H30M", 5_400_000),
        ("pt0.25s", 250),
        ("P1DT1S", 86_401_000),
    ] {
        let ttl = with(&format!("session-memory.ttl={text}")).memory.ttl;
        assert_eq!(ttl, Some(Duration::from_millis(millis)), "{text}");
    }
}

#[test]
fn commas_part_hosts_but_not_patterns() {
    assert_eq!(
        with("egress.allowed-hosts = a.test, *.b.test").egress.allowed_hosts,
        ["a.test", "*.b.test"]
    );
    let denied = with(r"llm.deny-input-patterns=x=\d{2,3}").llm.deny_input.unwrap();
    assert!(denied.is_match("x=12") && !denied.is_match("x=1 3}"));
}

#[test]
fn empty_and_zero_values_have_their_meanings() {
    assert!(with("llm.deny-output-patterns=[]").llm.deny_output.is_none());
    assert_eq!(with("llm.max-input-chars=0").llm.max_input_chars, None);
    assert_eq!(with("mcp-client.allowed-tools=[]").mcp.allowed_tools, Some(Vec::new()));
}

#[test]
fn a_map_sets_the_keys_under_it() {
    let mut settings = Settings::default();
    settings.set("yukta.llm", json!({"rate-limit": {"anthropic": "60"}})).unwrap();
    assert_eq!(settings.llm.rate_limits["anthropic"], 60.0);
}

#[test]
fn a_bad_setting_is_named() {
    for (assignment, expected) in [
        ("limits.nodes", "KEY=VALUE"),
        ("limits.nodes=0", "limits.nodes must be a whole number above 0"),
        ("limits.nodes=1.5", "limits.nodes must be a whole number above 0"),
        ("limits.nodes.x=1", "unknown setting 'limits.nodes.x'"),
        ("llm.ratelimit.openai=1", "(did you mean 'llm.rate-limit.openai'?)"),
        ("llm.rate-limit.gemini=1", "llm.rate-limit.gemini must end in openai"),
        ("llm.rate-limit.openai=NaN", "must be a number"),
        ("store.retention=soon", "store.retention must be a time"),
        ("store.retention=-1", "store.retention must be a time"),
        ("store.retention=1e18", "store.retention must be a time"),
        ("egress.allowed-hosts=,", "egress.allowed-hosts must not be blank"),
        (
            "llm.deny-input-patterns=['a', '(hunter2']",
            "patterns has a bad pattern (item 2): unclosed group",
        ),
        (
            "input.routes.r=[{responders='a'}, {responders='b'}]",
            "input.routes.r tier 1: needs a timeout",
        ),
        (r#"llm.deny-input-patterns=["\bword\b"]"#, "has a backspace"),
        (r#"llm.deny-input-patterns=["\d{16}"]"#, "is not valid TOML"),
        (r#"llm.deny-input-patterns="\d{16}""#, "is not valid TOML"),
        ("input.routes.r=[{responder='a'}]", "(did you mean 'responders'?)"),
        ("input.routes.r=[{timeout=1}]", "needs at least one responder"),
    ] {
        let message = Settings::default().set_text(assignment).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
}
