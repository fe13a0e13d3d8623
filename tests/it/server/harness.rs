//! Starting the server, and asking it things.

use std::process::Stdio;

use callboard::{Value, json};
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::stream::Events;
use crate::support::{MockModel, TestStore, eventually, in_time, merged};

pub const OPERATOR: &str = "first-operator-key";
pub const ANN: &str = "key-of-ann";
pub const BOB: &str = "key-of-bob";
pub const CAUTIOUS: &str = "key-of-cautious";

/// The callers ann and bob, and an operator who may answer only at low risk.
pub const KEYS: [&str; 2] = [
    "--set",
    r#"server.keys=[{name="ann", role="caller", key="decrypted:ann"},
        {name="bob", role="caller", key="${env.BOBS_KEY}"},
        {name="cautious", role="operator", key="key-of-cautious", maxRisk="LOW"}]"#,
];

/// A folder of workflows, and the model that they call.
pub struct Project {
    pub folder: TempDir,
    pub model: MockModel,
    pub store: TestStore,
}

impl Project {
    pub async fn new() -> Self {
        Self::with(MockModel::echo().await)
    }

    pub fn with(model: MockModel) -> Self {
        let node =
            |id: &str, kind: &str, config| json!({ "nodeId": id, "type": kind, "config": config });
        let say = |id, prompt: &str| {
            let prices = json!({ "input": 100_000, "output": 200_000 });
            node(id, "LLM_CALL", model.config(json!({ "prompt": prompt, "prices": prices })))
        };
        let ask = |config| node("ask", "ASK_INPUT", config);
        let gate = ask(json!({ "prompt": "Send it?" }));
        let remembers = json!({ "memory": { "sessionId": "${payload.sessionId}" }, "attach": "${payload.files}" });
        let workflows = json!({ "workflows": {
            "chat": { "description": "Says it back", "nodes": [say("say", "${payload.message}")] },
            "gated": { "nodes": [say("draft", "${payload.message}"), gate, say("send", "sent it")] },
            "private": { "nodes": [ask(json!({ "prompt": "Well?", "risk": "LOW", "audience": ["cautious"] }))] },
            "desk": { "queueBy": "${payload.user}", "nodes": [gate] },
            "friend": { "nodes": [node("talk", "AGENT", model.config(remembers))] },
        } });
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("flows.json"), workflows.to_string()).unwrap();
        Self { store: TestStore::of_project(folder.path()), folder, model }
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_callboard"));
        let keys = [
            ("CALLBOARD_OPERATOR_KEY", OPERATOR),
            ("CALLBOARD_SECRET_ANN", ANN),
            ("BOBS_KEY", BOB),
        ];
        command.current_dir(&self.folder).env_clear().envs(keys).args(arguments);
        command.envs(self.store.variable()).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub fn serve_command(&self, flags: &[&str]) -> Command {
        self.command(&[&["serve", ".", "--listen", "127.0.0.1:0"], flags].concat())
    }

    pub async fn serve(&self, flags: &[&str]) -> Served {
        Served::by(&mut self.serve_command(flags)).await
    }
}

pub struct Served {
    pub url: String,
    pub child: Child,
    pub openapi: Value,
    client: Client,
}

pub struct Answered {
    pub status: u16,
    pub headers: HeaderMap,
    /// JSON, or else the text.
    pub body: Value,
}

impl Answered {
    #[track_caller]
    pub fn expect(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body
    }

    #[track_caller]
    pub fn refusal(self, status: u16, naming: &str) {
        let body = self.expect(status);
        // OpenAI's form has the text one level down.
        let error = body["error"].as_str().or(body["error"]["message"].as_str());
        assert!(error.unwrap().contains(naming), "{body}");
    }
}

impl Served {
    pub async fn by(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut line = String::new();
        in_time(BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut line)).await.unwrap();
        let Some(url) = line.trim().strip_prefix("listening on ") else {
            panic!("{:?}", in_time(child.wait_with_output()).await);
        };
        let client = Client::builder().no_proxy().build().unwrap();
        let document = in_time(client.get(format!("{url}/openapi.json")).send()).await.unwrap();
        Self { url: url.into(), child, openapi: document.json().await.unwrap(), client }
    }

    /// `line` is a method and a path. An empty `key` is none.
    pub fn request(&self, key: &str, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let method: Method = method.parse().unwrap();
        let request = self.client.request(method, format!("{}{path}", self.url));
        if key.is_empty() { request } else { request.bearer_auth(key) }
    }

    pub async fn send(&self, request: RequestBuilder) -> Answered {
        let request = request.build().unwrap();
        let documented = self.operation(request.method().as_str(), request.url().path());
        let response = in_time(self.client.execute(request)).await.unwrap();
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let text = in_time(response.text()).await.unwrap();
        let is_json = headers.get("content-type").is_some_and(|kind| kind == "application/json");
        let body = if is_json { serde_json::from_str(&text).unwrap() } else { text.into() };
        if let Some(operation) = documented {
            let reply = &operation["responses"][status.to_string()];
            assert!(
                reply.is_object(),
                "{status} is not documented for {}",
                operation["operationId"]
            );
            if is_json {
                let schema = self.validator(&reply["content"]["application/json"]["schema"]);
                schema.validate(&body).unwrap_or_else(|fault| panic!("{fault}: {body}"));
            }
        }
        Answered { status, headers, body }
    }

    pub async fn get(&self, key: &str, path: &str) -> Answered {
        self.send(self.request(key, &format!("GET {path}"))).await
    }

    pub async fn post(&self, key: &str, path: &str, body: Value) -> Answered {
        self.send(self.request(key, &format!("POST {path}")).json(&body)).await
    }

    /// Runs a workflow until it ends or waits.
    pub async fn run(&self, key: &str, workflow: &str) -> Value {
        self.post(key, &runs_of(workflow), hello()).await.expect(200)
    }

    pub async fn launch(&self, workflow: &str) -> Value {
        self.post(OPERATOR, &format!("{}?wait=false", runs_of(workflow)), hello()).await.expect(202)
    }

    pub async fn answer(&self, key: &str, waiting: &Value, decision: &str) -> Answered {
        self.post(key, &answer_to(waiting), json!({ "decision": decision })).await
    }

    pub async fn until(&self, run: &Value, status: &str) {
        let path = path_of(run, "");
        eventually(async || self.get(OPERATOR, &path).await.body["status"] == status).await;
    }

    pub async fn events(&self, request: RequestBuilder) -> Events {
        let response = in_time(request.header("accept", "text/event-stream").send()).await.unwrap();
        let documented = &self.openapi["paths"]["/v1/runs/{id}/events"]["get"]["responses"]["200"];
        Events::new(response, self.validator(&documented["content"]["text/event-stream"]["schema"]))
    }

    /// Calls a tool in a new MCP session at `path`, and gives the result.
    pub async fn call_tool(&self, key: &str, path: &str, tool: &str, arguments: Value) -> Value {
        let post = |message| {
            let request = self.request(key, &format!("POST {path}"));
            let request = request.header("accept", "application/json, text/event-stream");
            request.json(&merged(json!({ "jsonrpc": "2.0" }), message))
        };
        let client = json!({ "name": "test", "version": "1" });
        let params =
            json!({ "protocolVersion": "2025-03-26", "capabilities": {}, "clientInfo": client });
        let opened = self.send(post(json!({ "id": 0, "method": "initialize", "params": params })));
        let session = opened.await.headers["mcp-session-id"].clone();
        let within = |message| post(message).header("mcp-session-id", &session);
        in_time(within(json!({ "method": "notifications/initialized" })).send()).await.unwrap();
        let params = json!({ "name": tool, "arguments": arguments });
        let call = within(json!({ "id": 1, "method": "tools/call", "params": params }));
        let events = self.send(call).await.expect(200);
        let data = events.as_str().unwrap().lines().find_map(|line| line.strip_prefix("data:"));
        serde_json::from_str::<Value>(data.unwrap()).unwrap()["result"].take()
    }

    pub async fn follow(&self, run: &Value, after: &str) -> Events {
        let request = self.request(OPERATOR, &format!("GET {}", path_of(run, "/events")));
        self.events(request.header("last-event-id", after)).await
    }

    pub fn terminate(&self) {
        let pid = Pid::from_raw(self.child.id().unwrap().try_into().unwrap()).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
    }

    fn operation(&self, method: &str, path: &str) -> Option<&Value> {
        let fits = |pattern: &str| {
            let mut pairs = pattern.split('/').zip(path.split('/'));
            pattern.split('/').count() == path.split('/').count()
                && pairs.all(|(wanted, given)| wanted == given || wanted.starts_with('{'))
        };
        let (_, item) = self.openapi["paths"].as_object()?.iter().find(|(known, _)| fits(known))?;
        item.get(method.to_lowercase())
    }

    fn validator(&self, schema: &Value) -> jsonschema::Validator {
        let whole = json!({ "allOf": [schema], "components": self.openapi["components"] });
        jsonschema::draft202012::new(&whole).unwrap()
    }
}

pub fn hello() -> Value {
    json!({ "message": "hello out there" })
}

pub fn runs_of(workflow: &str) -> String {
    format!("/v1/workflows/{workflow}/runs")
}

pub fn path_of(run: &Value, rest: &str) -> String {
    format!("/v1/runs/{}{rest}", run["runId"].as_str().unwrap())
}

pub fn answer_to(waiting: &Value) -> String {
    format!("/v1/inputs/{}/answer", waiting["inputs"][0]["id"].as_str().unwrap())
}
