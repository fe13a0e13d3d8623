//! A bank, a model that does what it is asked, and a runtime on a store.

use callboard::{Run, RunOptions, Runtime, RuntimeBuilder, Store};
use tempfile::TempDir;

use super::*;

pub struct Desk {
    pub bank: Bank,
    pub model: MockModel,
    pub runtime: Runtime,
    pub store: TestStore,
    _folder: TempDir,
}

impl Desk {
    pub async fn open() -> Self {
        Self::with(|builder| builder).await
    }

    pub async fn with(set_up: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder) -> Self {
        let folder = TempDir::new().unwrap();
        let store = TestStore::postgres_or_sqlite(folder.path().join(Store::FILE_NAME));
        let runtime = set_up(builder_on(&store)).start().unwrap();
        let model = MockModel::with(|request, _| obey(request)).await;
        Self { bank: Bank::open().await, model, runtime, store, _folder: folder }
    }

    /// For one more process on the store. It resumes only what it is asked to.
    pub fn builder(&self) -> RuntimeBuilder {
        builder_on(&self.store)
    }

    /// Shuts the runtime down, and goes on with a new one.
    pub async fn restart(&mut self, set_up: impl FnOnce(RuntimeBuilder) -> RuntimeBuilder) {
        in_time(self.runtime.shutdown()).await;
        self.runtime = set_up(self.builder()).start().unwrap();
    }

    /// Restarts with `decrypted:bank` as one of the bank's addresses.
    pub async fn deploy_at(&mut self, address: usize) {
        let url = self.bank.urls[address].clone();
        self.restart(|builder| builder.secret("bank", url)).await;
    }

    /// `server` and `more` add to the options of the agent's server, and to its own.
    pub fn agent_node(&self, id: &str, server: Value, more: Value) -> Value {
        let own = json!({
            "prompt": "${start.message}",
            "memory": { "sessionId": "${start.session}" },
            "servers": { "bank": merged(json!({ "url": self.bank.urls[0] }), server) },
        });
        node(id, "AGENT", self.model.config(merged(own, more)))
    }

    pub fn agent(&self, server: Value) -> Workflow {
        self.agent_with(server, json!({}))
    }

    pub fn agent_with(&self, server: Value, more: Value) -> Workflow {
        chain([self.agent_node("agent", server, more)])
    }

    /// A node that makes the call `{tool, arguments}` of the run's input.
    pub fn tool_node(&self, more: Value) -> Value {
        let url = &self.bank.urls[0];
        let own = json!({ "url": url, "tool": "${start.tool}", "arguments": "start.arguments" });
        node("tool", "MCP_TOOL_CALL", merged(own, more))
    }

    pub async fn start(&self, flow: &Workflow, input: Value) -> Run {
        self.runtime.start(flow, input).await.unwrap()
    }

    pub async fn send(&self, flow: &Workflow, input: Value) -> RunReport {
        settle(self.start(flow, input).await).await
    }

    pub async fn send_as(&self, caller: &str, flow: &Workflow, input: Value) -> RunReport {
        let options = RunOptions::default().caller(caller);
        settle(self.runtime.start_with(flow, input, options).await.unwrap()).await
    }

    /// Answers the one question that a run waits on.
    pub async fn answer(&self, waiting: &RunReport, answer: impl Into<Answer>) -> RunReport {
        self.answer_to(question_of(waiting), answer).await
    }

    pub async fn answer_to(&self, question: &InputRequest, answer: impl Into<Answer>) -> RunReport {
        let run = self.runtime.answer(&question.id, answer, &operator()).await;
        settle(run.unwrap().unwrap()).await
    }

    pub async fn resume(&self, run: &str) -> RunReport {
        settle(self.runtime.join(run).await.unwrap()).await
    }

    /// The turns that the model was last sent, as JSON text.
    pub fn last_heard(&self) -> String {
        self.model.requests().pop().unwrap().body["messages"].to_string()
    }
}

fn builder_on(store: &TestStore) -> RuntimeBuilder {
    Runtime::builder().store(store.open()).resume_unfinished(false)
}

/// Lets the run get as far as it can without people, and leaves it there.
pub async fn settle(mut run: Run) -> RunReport {
    let report = in_time(run.settle()).await;
    run.detach();
    report
}

/// The user's latest message in a request, and the turns after it.
pub fn latest_exchange(request: &Value) -> (&str, &[Value]) {
    let turns = request["messages"].as_array().unwrap();
    let latest = turns.iter().rposition(|turn| turn["role"] == "user").unwrap();
    (turns[latest]["content"].as_str().unwrap(), &turns[latest + 1..])
}

pub fn reply_with<'a>(calls: impl IntoIterator<Item = &'a Value>) -> ModelReply {
    let pair = |call: &Value| (call["tool"].as_str().unwrap().into(), call["arguments"].clone());
    ModelReply::Calls(calls.into_iter().map(pair).collect())
}

/// Makes the rounds of calls that the message lists, and then gives their results as a JSON list.
/// The model `failing` fails in place of that.
pub fn obey(request: &Value) -> ModelReply {
    let (message, since) = latest_exchange(request);
    let rounds: Vec<Vec<Value>> = serde_json::from_str(message).unwrap_or_default();
    let of = |role| since.iter().filter(move |turn| turn["role"] == role);
    let results = Value::from_iter(of("tool").map(|turn| turn["content"].clone()));
    match rounds.get(of("assistant").count()) {
        Some(calls) => reply_with(calls),
        None if request["model"] == "failing" => ModelReply::error(400, "out of order"),
        None => ModelReply::text(results.to_string()),
    }
}
