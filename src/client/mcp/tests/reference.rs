//! Against a server built on rmcp, which checks what it is sent.

use std::net::TcpListener;
use std::sync::Arc;

use futures_util::future::join_all;
use rmcp::model::*;
use rmcp::service::{RequestContext, RoleServer};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::{Value, from_value, json};
use tokio::sync::oneshot;

use super::{
    Connection, LEGACY, MODERN, Outcome, PATIENCE, Recorder, VersionChoice, client_of, connection,
    run,
};
use crate::mcp::ProtocolVersion::*;

#[derive(Clone)]
struct Tools;

fn echo_tool() -> Tool {
    let text = json!({ "type": "string", "x-mcp-header": "Text" });
    let schema = json!({ "type": "object", "properties": { "text": text } });
    from_value(json!({ "name": "echo", "description": "Repeats", "inputSchema": schema })).unwrap()
}

fn question() -> Value {
    let properties =
        json!({ "name": { "type": "string" }, "title": { "type": "string", "default": "Dr" } });
    json!({ "mode": "form", "message": "Who?", "requestedSchema": { "type": "object", "properties": properties } })
}

fn greet(answer: &Value) -> String {
    let field = |name| answer["content"][name].as_str().unwrap();
    format!("{} {}", field("title"), field("name"))
}

impl rmcp::ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        (name == "echo").then(echo_tool)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(vec![echo_tool()]))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let text = match (&*call.name, call.input_responses) {
            ("echo", _) => {
                let text = call.arguments.unwrap()["text"].as_str().unwrap().to_owned();
                for (number, word) in text.split(' ').enumerate() {
                    let token = context.meta.get_progress_token().unwrap();
                    let progress = ProgressNotificationParam::new(token, number as f64);
                    context.peer.notify_progress(progress.with_message(word)).await.unwrap();
                }
                text
            }
            ("ask", _) => {
                let answer = context.peer.create_elicitation(from_value(question()).unwrap()).await;
                greet(&json!(answer.unwrap()))
            }
            ("ask_and_return", None) => {
                let asks =
                    json!({ "who": { "method": "elicitation/create", "params": question() } });
                let asks = Some(from_value(asks).unwrap());
                return Ok(InputRequiredResult::new(asks, Some("a \"state\"".into())).into());
            }
            ("ask_and_return", Some(answers)) => {
                assert_eq!(call.request_state.as_deref(), Some("a \"state\""));
                greet(&answers["who"])
            }
            _ => return Err(ErrorData::invalid_params("no such tool", None)),
        };
        Ok(CallToolResult::success(vec![ContentBlock::text(text)]).into())
    }
}

/// Has a runtime of its own, so that stopping it cuts every connection, as a crash would.
struct Running {
    stop: oneshot::Sender<()>,
    thread: std::thread::JoinHandle<()>,
}

impl Running {
    fn on(port: &TcpListener) -> Self {
        let listener = port.try_clone().unwrap();
        let (stop, stopped) = oneshot::channel();
        let thread = std::thread::spawn(|| {
            run(async {
                let sessions = Arc::new(LocalSessionManager::default());
                let config = StreamableHttpServerConfig::default();
                let service = StreamableHttpService::new(|| Ok(Tools), sessions, config);
                let router = axum::Router::new().route_service("/mcp", service);
                let listener = tokio::net::TcpListener::from_std(listener).unwrap();
                tokio::spawn(axum::serve(listener, router).into_future());
                stopped.await.ok();
            });
        });
        Self { stop, thread }
    }

    async fn stop(self) {
        drop(self.stop);
        tokio::task::spawn_blocking(|| self.thread.join().unwrap()).await.unwrap();
    }
}

fn port() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let url = format!("http://{}/mcp", listener.local_addr().unwrap());
    (listener, url)
}

#[test]
fn every_revision_lists_calls_and_reports_progress() {
    run(async {
        let (port, url) = port();
        let _server = Running::on(&port);
        let pinned = [V2025_03_26, V2025_06_18, V2025_11_25, V2026_07_28]
            .map(|version| (VersionChoice::Pinned(version), version));
        for (choice, version) in pinned.into_iter().chain([(VersionChoice::Detect, V2026_07_28)]) {
            let client = client_of(connection(&url, choice));
            let recorder = Recorder::default();
            let result =
                client.try_call("echo", json!({ "text": "é b" }), PATIENCE, &recorder).await;
            assert_eq!(result.unwrap().text(""), "é b");
            assert_eq!(recorder.heard.take(), ["é", "b"], "{choice:?}");
            assert_eq!(client.protocol_version(), Some(version));
            assert_eq!(client.session_id().is_none(), version.is_modern());
            assert_eq!(client.list_tools(PATIENCE).await.unwrap()[0].description, "Repeats");

            let error = client.failure_of("missing").await;
            assert_eq!(
                (error.outcome(), error.rpc_message()),
                (Outcome::Answered, Some("no such tool"))
            );
            client.close().await;
        }
    });
}

#[test]
fn questions_reach_the_observer_in_both_eras() {
    run(async {
        let (port, url) = port();
        let _server = Running::on(&port);
        for (version, tool) in [(LEGACY, "ask"), (MODERN, "ask_and_return")] {
            let client = client_of(Connection { elicitation: true, ..connection(&url, version) });
            let recorder = Recorder::default();
            let result = client.try_call(tool, json!({}), PATIENCE, &recorder).await;
            assert_eq!(result.unwrap().text(""), "Dr Ada");
            assert_eq!(recorder.heard.take(), ["Who?"]);
        }
    });
}

#[test]
fn concurrent_calls_work_before_and_after_a_restart() {
    run(async {
        let (port, url) = port();
        for version in [LEGACY, MODERN] {
            let client = client_of(connection(&url, version));
            for _ in 0..2 {
                let server = Running::on(&port);
                join_all((0..8).map(async |number| {
                    let text = number.to_string();
                    let result =
                        client.try_call("echo", json!({ "text": text }), PATIENCE, &()).await;
                    assert_eq!(result.unwrap().text(""), text);
                }))
                .await;
                server.stop().await;
                // One turn of the reactor, in which the client sees its connections close.
                tokio::task::yield_now().await;
            }
        }
    });
}
