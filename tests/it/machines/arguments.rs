//! How a machine's file may write the arguments of an `LlmActor`, and where it may name a secret.

use callboard::{ActionResult, Actions, json};

use super::*;

fn machine(actions: &[(&str, Value)]) -> String {
    let code = actions.iter().map(|(action, args)| json!({ "action": action, "args": args }));
    json!({ "states": { "ask": { "code": Value::from_iter(code) } } }).to_string()
}

#[tokio::test]
async fn each_action_takes_quoted_text_a_json_list_and_bare_text() {
    let forms: [fn(&str) -> Value; 4] = [
        |text| json!(text).to_string().into(),
        |text| json!([text]).to_string().into(),
        |text| text.into(),
        |text| json!([text]),
    ];
    let runtime = Runtime::builder().secret("key", "the-token").start().unwrap();
    for form in forms {
        let server = LlmServer::start().await;
        let file = machine(&[
            ("setUrl", form(&format!("{}/${{path}}", server.url))),
            ("setToken", form("decrypted:key")),
            ("setTool", form("${tool}")),
            ("prompt", form("Say \"hi\"\nto ${name}")),
        ]);
        let input = json!({ "path": "mcp", "tool": "chat", "name": "\"Ada\\n\"" });
        result(&play(&runtime, &file, input).await.0);
        assert_eq!(server.prompts(), ["Say \"hi\"\nto \"Ada\\n\""]);
        assert_eq!(server.seen("tools/call")[0].params["name"], "chat");
        assert_eq!(server.headers("authorization"), ["Bearer the-token"]);
    }
}

#[tokio::test]
async fn text_is_decoded_once_and_data_never() {
    let server = LlmServer::start().await;
    let file = machine(&[
        ("setUrl", json!(server.url)),
        ("prompt", json!("${quoted}")),
        ("prompt", json!(r#"["${listed}"]"#)),
        ("prompt", json!([r#""in a list""#])),
        ("prompt", json!(r#""${quoted}" or "not""#)),
        ("setTool", json!(r#"["chat", "text"]"#)),
        ("prompt", json!("last")),
    ]);
    result(&play(&runtime(), &file, json!({ "quoted": r#""a""#, "listed": r#"["b"]"# })).await.0);
    assert_eq!(
        server.prompts()[..4],
        [r#""a""#, r#"["b"]"#, r#""in a list""#, r#"""a"" or "not""#]
    );
    assert_eq!(server.seen("tools/call")[4].params["arguments"], json!({ "text": "last" }));
}

#[test]
fn a_secret_is_a_mistake_where_it_would_not_be_looked_up() {
    let other = Actions::new(["send", "setToken"], async |_| ActionResult::ok(""));
    let loader = callboard::Loader::new().actor("other", other);
    let load = |file: &str| loader.text("m.yaml", file).map(drop).map_err(|e| e.to_string());
    let acting = |action: &str| format!("states: {{a: {{code: [{action}]}}}}");
    for file in [
        acting("{action: prompt, args: 'decrypted:key'}"),
        acting(r#"{action: prompt, args: '["Use ${decrypted:key}"]'}"#),
        acting("{action: setTool, args: ['decrypted:key']}"),
        acting("{actor: out, action: print, args: 'it is decrypted:key'}"),
        acting("{actor: other, action: send, args: {key: 'decrypted:key'}}"),
        acting("{actor: other, action: setToken, args: '${decrypted:key}'}"),
        acting("") + "\noutput: {key: 'decrypted:key'}",
        acting("") + "\nparams: {key: {default: 'decrypted:key'}}",
    ] {
        assert!(load(&file).unwrap_err().contains("cannot hold a secret; only apiKey"), "{file}");
    }
    let bare = load(&acting("{action: setUrl, args: 'decrypted:url'}")).unwrap_err();
    assert!(bare.contains("write ${decrypted:<name>}"), "{bare}");
    let quoted = load(&acting(r#"{action: setUrl, args: '["http://me:pw@127.0.0.1"]'}"#));
    assert!(quoted.unwrap_err().contains("literal password"));
    load(&acting("{actor: other, action: setToken, args: 'decrypted:key'}")).unwrap();
}
