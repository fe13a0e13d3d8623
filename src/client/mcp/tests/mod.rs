//! The client against the reference SDK's server, and against scripted ones that misbehave.

mod faults;
mod mock;
mod reference;
mod sessions;
#[cfg(unix)]
mod stdio;
mod streams;

use std::cell::RefCell;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::task::LocalSet;
use tokio::time::{sleep, timeout};

use super::{Connection, McpClient, McpError, Observer, Outcome, Server, ToolCall};
use crate::client::http::{Http, Target};
use crate::mcp::{Elicitation, ElicitationAnswer, ProtocolVersion, ToolResult, VersionChoice};
use crate::policy::egress::Egress;

const PATIENCE: Duration = Duration::from_secs(30);
const REPLY_LIMIT: usize = 256 * 1024;
const TOKEN: &str = "t0p-s3cret";
const LEGACY: VersionChoice = VersionChoice::Offer(ProtocolVersion::V2025_11_25);
const MODERN: VersionChoice = VersionChoice::Pinned(ProtocolVersion::V2026_07_28);

fn run(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, async { timeout(2 * PATIENCE, test).await.unwrap() });
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        sleep(Duration::from_millis(5)).await;
    }
}

fn connection(url: &str, version: VersionChoice) -> Connection {
    let mut target = Target::new(url.parse().unwrap()).unwrap();
    target.header("authorization", &format!("Bearer {TOKEN}")).unwrap();
    target.conceal(TOKEN.into());
    Connection { server: Server::Http(target), version, elicitation: false, credentials: None }
}

fn client_of(connection: Connection) -> McpClient {
    McpClient::new(Http::new(Egress::default()), connection, REPLY_LIMIT)
}

impl McpClient {
    async fn try_call(
        &self,
        name: &str,
        arguments: Value,
        timeout: Duration,
        observer: &impl Observer,
    ) -> Result<ToolResult, McpError> {
        // Indented, because line breaks must survive every transport.
        let arguments = serde_json::value::RawValue::from_string(format!("{arguments:#}")).unwrap();
        let call =
            ToolCall { name, arguments: &arguments, step_id: Some("step-1"), trace: None, timeout };
        self.call_tool(call, observer).await
    }

    async fn text_of(&self, name: &str) -> String {
        self.try_call(name, json!({}), PATIENCE, &()).await.unwrap().text("")
    }

    async fn failure_of(&self, name: &str) -> McpError {
        self.try_call(name, json!({}), PATIENCE, &()).await.unwrap_err()
    }
}

/// Notes what it is told, and accepts every question as Ada.
#[derive(Default)]
struct Recorder {
    heard: RefCell<Vec<String>>,
}

impl Observer for Recorder {
    fn progress(&self, message: Option<&str>) {
        self.heard.borrow_mut().extend(message.map(String::from));
    }

    async fn elicit(&self, request: Elicitation) -> ElicitationAnswer {
        self.heard.borrow_mut().push(request.message);
        ElicitationAnswer::Accept([("name".into(), json!("Ada"))].into_iter().collect())
    }
}

#[test]
fn the_clock_stops_while_a_person_thinks() {
    struct Slow;
    impl Observer for Slow {
        async fn elicit(&self, _: Elicitation) -> ElicitationAnswer {
            sleep(Duration::from_secs(20)).await;
            ElicitationAnswer::Cancel
        }
    }
    run(async {
        tokio::time::pause();
        let server = connection("http://127.0.0.1/mcp", LEGACY).server;
        let form = crate::mcp::Form { message: "Go?".into(), requested_schema: json!({}) };
        let call = super::call::CallContext::new(&Slow, Duration::from_secs(5));
        let start = tokio::time::Instant::now();
        let work = std::pin::pin!(async {
            sleep(Duration::from_secs(2)).await;
            assert_eq!(call.ask(&server, &form).await?, json!({ "action": "cancel" }));
            std::future::pending::<Result<(), McpError>>().await
        });
        let error = call.with_timeout(work).await.unwrap_err();
        assert_eq!(error.to_string(), "MCP request timed out after 5s");
        assert_eq!((start.elapsed().as_secs(), error.outcome()), (25, Outcome::NeverRan));
    });
}
