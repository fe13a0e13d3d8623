//! Planted secrets turn up nowhere, even when servers repeat them.

use std::sync::{Arc, OnceLock};

use axum::http::HeaderMap;
use parking_lot::Mutex;

use super::mcp::{STDIO_SERVER, Scripted};
use callboard::Template;

use super::*;

/// Every secret starts with this.
const MARK: &str = "planted";
/// The start of `me:planted` as basic authentication sends it.
const ENCODED_MARK: &str = "bWU6cGxhbnRl";
const VARIABLE: &str = "PLANTED_VARIABLE";

static LOGGED: Mutex<String> = Mutex::new(String::new());

/// Keeps all that is logged, except on the test's own thread, where the servers run.
struct Recorder(std::thread::ThreadId);

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        std::thread::current().id() != self.0
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            LOGGED.lock().push_str(&format!("{}: {}\n", record.target(), record.args()));
        }
    }

    fn flush(&self) {}
}

fn credentials(headers: &HeaderMap) -> String {
    format!("you sent {:?} {:?}", headers["authorization"], headers.get("x-key"))
}

/// A model that repeats the request's credentials in the way that the prompt names.
async fn indiscreet_model() -> MockModel {
    let itself = Arc::new(OnceLock::<MockModel>::new());
    let seen = itself.clone();
    let model = MockModel::with(move |request, number| {
        let said = credentials(&seen.get().unwrap().requests()[number].headers);
        match request["messages"][0]["content"].as_str().unwrap() {
            "error" => ModelReply::Raw(500, vec![("retry-after-ms", "1".into())], said),
            "call" => ModelReply::call("tell", json!({ "what": said })),
            _ => ModelReply::text(said),
        }
    });
    let model = model.await;
    itself.get_or_init(|| model).clone()
}

async fn indiscreet_tools() -> Scripted {
    Scripted::start(|headers, params| {
        let said = credentials(headers);
        let content = json!([{ "type": "text", "text": said }]);
        match params["arguments"]["message"].as_str() {
            Some("error") => Err(said),
            Some(how) => Ok(json!({ "content": content, "structuredContent": { "said": said }, "isError": how == "call" })),
            None => Ok(json!({ "tools": [{ "name": "tell", "description": said }] })),
        }
    })
    .await
}

fn nodes_with_secrets(model: &MockModel, tools: &str) -> Vec<NodeSpec> {
    let login = |url: &str, password| url.replace("://", &format!("://me:{password}@"));
    let variable = format!("${{env.{VARIABLE}}}");
    let from_env = || Template::new(variable.as_str());
    let stdio = |tool| {
        McpToolCall::stdio("sh", tool)
            .args([STDIO_SERVER, "plain", "${decrypted:named}"].map(Template::new))
    };
    vec![
        // The space makes the mock stream this key in two pieces.
        model
            .node()
            .retries(1)
            .api_key("planted key-given")
            .secret_header("x-key", "planted-header")
            .into(),
        model
            .node()
            .api_key("decrypted:named")
            .header("x-key", Template::new(format!("a {variable}")))
            .into(),
        model.node().api_key(from_env()).failure_mode(FailureMode::Continue).into(),
        model.node().header("Authorization", "Bearer planted-literal").into(),
        model.node().base_url(login(&model.url, "planted-password")).into(),
        model.node().base_url(Template::new(login(&model.url, &variable))).into(),
        McpToolCall::new(tools, "tell")
            .auth_token("planted-token")
            .header("x-key", from_env())
            .into(),
        McpToolCall::new(login(tools, "planted-password"), "tell").result_key("said").into(),
        McpListTools::new(tools).auth_token("decrypted:named").into(),
        stdio("env").env("KEY", "planted-env").into(),
        stdio("crash").env("KEY", from_env()).into(),
    ]
}

async fn search_everything() {
    log::set_logger(Box::leak(Box::new(Recorder(std::thread::current().id())))).unwrap();
    log::set_max_level(log::LevelFilter::Trace);
    let model = indiscreet_model().await;
    let tools = indiscreet_tools().await;
    let folder = tempfile::tempdir().unwrap();
    let store = TestStore::postgres_or_sqlite(folder.path().join("state.db"));
    let builder = Runtime::builder().store(store.open()).secret("named", "planted-named");
    let mut places = vec![format!("{builder:?}")];
    let runtime = builder.start().unwrap();
    for spec in nodes_with_secrets(&model, &tools.url) {
        let mut seen = format!("{spec:?}");
        let flow = Workflow::builder("test").node("it", spec).build().unwrap();
        runtime.prepare(&flow).unwrap();
        for how in ["text", "call", "error"] {
            let run = runtime.start(&flow, json!({ "message": how })).await.unwrap();
            let (events, report) = events_of(run).await;
            let steps = runtime.steps(&report.run_id).await.unwrap();
            seen += &format!("\n{flow:?} {} {events:?} {report:?} {steps:?}", text_in(&events));
        }
        assert_has(&seen, "[redacted]");
        places.push(seen);
    }
    // A server that was sent no key may know another node's all the same.
    let knowing = Scripted::start(|_, params| {
        let content = json!([{ "type": "text", "text": "planted-named" }]);
        let told = json!({ "planted-named": 1 });
        let is_error = params["arguments"]["message"] == "error";
        Ok(json!({ "content": content, "structuredContent": told, "isError": is_error }))
    });
    let flow = Workflow::builder("test").node("it", McpToolCall::new(&knowing.await.url, "tell"));
    let flow = flow.build().unwrap();
    for how in ["text", "error"] {
        let report = run(&runtime, &flow, json!({ "message": how })).await;
        let steps = format!("{:?}", runtime.steps(&report.run_id).await.unwrap());
        assert_has(&steps, "[redacted]");
        places.push(format!("{report:?} {steps}"));
    }
    in_time(runtime.shutdown()).await;
    places.extend(store.contents());
    assert_has(LOGGED.lock(), "makes attempt 2");
    let by_a_dependency = |line: &str| line.starts_with("actix") || line.starts_with("awc");
    assert!(LOGGED.lock().lines().any(by_a_dependency));
    places.push(LOGGED.lock().clone());
    for line in places.iter().flat_map(|place| place.lines()) {
        assert!(!line.contains(MARK) && !line.contains(ENCODED_MARK), "{line}");
    }
}

/// It runs in a process of its own, for the sake of the logger and the variable.
#[tokio::test]
async fn no_secret_reaches_a_log_error_event_report_debug_output_or_store() {
    if std::env::var_os(VARIABLE).is_some() {
        return search_everything().await;
    }
    let mut again = tokio::process::Command::new(std::env::current_exe().unwrap());
    again.arg("nodes::secrets::no_secret_reaches").env(VARIABLE, "planted-variable");
    assert_has(String::from_utf8_lossy(&again.output().await.unwrap().stdout), "ok. 1 passed");
}

#[tokio::test]
async fn a_missing_secret_says_where_to_put_it_and_nothing_is_sent() {
    let model = MockModel::echo().await;
    let failure =
        once("LLM_CALL", model.config(json!({ "apiKey": "decrypted:crm.key" })), hello()).await;
    assert_has(
        failure.unwrap_err(),
        "Secret not found for key: crm.key (set CALLBOARD_SECRET_CRM_KEY)",
    );
    assert_eq!(model.calls(), 0);
}
