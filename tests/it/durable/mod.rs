//! Stored runs. Two runtimes on one store stand for two processes.

#[cfg(all(unix, feature = "cli"))]
mod bank;
mod faults;
mod fixtures;
mod keeping;
#[cfg(all(unix, feature = "cli"))]
mod kills;
#[cfg(all(unix, feature = "server"))]
mod released;
mod resuming;
mod sharing;
mod soak;
mod support_desk;

use std::path::PathBuf;

use callboard::{
    Answer, Run, RunReport, RunStatus, Runtime, RuntimeBuilder, Settings, Store, Value, Workflow,
    json,
};
use tempfile::TempDir;

use crate::support::*;

/// A folder with a store in it.
struct Site {
    folder: TempDir,
    store: TestStore,
}

impl Site {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { store: TestStore::postgres_or_sqlite(folder.path().join(Store::FILE_NAME)), folder }
    }

    /// For a test about SQLite itself. List it in `scripts/interop.d/82-postgres-tests`.
    fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        Self { store: TestStore::Sqlite(folder.path().join(Store::FILE_NAME)), folder }
    }

    fn file(&self) -> PathBuf {
        self.folder.path().join(Store::FILE_NAME)
    }

    /// A runtime that resumes only what it is asked to.
    fn builder(&self) -> RuntimeBuilder {
        Runtime::builder().store(self.store.open()).resume_unfinished(false)
    }

    fn runtime(&self) -> Runtime {
        self.builder().start().unwrap()
    }

    fn runtime_with(&self, setting: &str) -> Runtime {
        let mut settings = Settings::default();
        settings.set_text(setting).unwrap();
        self.builder().settings(settings).start().unwrap()
    }

    fn sql(&self, sql: &str) {
        self.store.execute(sql);
    }

    fn sqlite_connection(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(self.file()).unwrap();
        connection.busy_timeout(PATIENCE).unwrap();
        connection
    }

    /// Whether `text` is anywhere in SQLite's bytes, or in PostgreSQL's rows.
    fn holds(&self, text: &str) -> bool {
        if self.store.is_postgres() {
            return self.store.contents().iter().any(|row| row.contains(text));
        }
        // Closing a file drops this process's POSIX locks on it, so another process does the reading.
        let mut grep = std::process::Command::new("grep");
        grep.args(["-rqaF", text]).arg(self.folder.path()).status().unwrap().success()
    }
}

/// A model, a tool server, and the agent that uses them.
struct Shop {
    model: MockModel,
    tools: ToolServer,
}

impl Shop {
    /// Its model asks for a refund when the user does, and otherwise repeats the last turn.
    async fn open() -> Self {
        let model = MockModel::with(|request, _| {
            let last = request["messages"].as_array().unwrap().last().unwrap();
            match last["content"].as_str().unwrap() {
                "refund" => ModelReply::call("refund", json!({ "order": 7, "customer": "c" })),
                text => ModelReply::text(format!("re: {text}")),
            }
        });
        Self { model: model.await, tools: ToolServer::start().await }
    }

    /// `server` and `more` add to the options of the agent's server, and to its own.
    fn agent_node(&self, server: Value, more: Value) -> Value {
        let shop = merged(json!({ "url": self.tools.url }), server);
        let own =
            json!({ "servers": { "shop": shop }, "memory": { "sessionId": "${payload.user}" } });
        node("agent", "AGENT", self.model.config(merged(own, more)))
    }

    fn agent(&self, server: Value) -> Workflow {
        chain([self.agent_node(server, json!({}))])
    }

    fn careful_agent(&self) -> Workflow {
        self.agent(approval())
    }

    fn refunds(&self) -> usize {
        self.tools.calls().len()
    }

    /// The turns that the model was last sent.
    fn last_heard(&self) -> Vec<String> {
        let request = self.model.requests().pop().unwrap().body;
        let turns = request["messages"].as_array().unwrap().iter();
        turns
            .filter_map(|turn| turn["content"].as_str().filter(|text| !text.is_empty()))
            .map(String::from)
            .collect()
    }
}

fn approval() -> Value {
    json!({ "requireApproval": ["refund"] })
}

fn node(id: &str, kind: &str, config: Value) -> Value {
    json!({ "nodeId": id, "type": kind, "config": config })
}

fn question(id: &str, more: Value) -> Value {
    node(id, "ASK_INPUT", merged(json!({ "prompt": "Go on?" }), more))
}

fn chain(nodes: impl IntoIterator<Item = Value>) -> Workflow {
    workflow(json!({ "workflowId": "desk", "nodes": Value::from_iter(nodes) }))
}

fn says(message: &str) -> Value {
    json!({ "user": "ann", "message": message })
}

/// Lets the run get as far as it can without people, and leaves it in `status`.
async fn leave(mut run: Run, status: RunStatus) -> RunReport {
    let report = in_time(run.settle()).await;
    assert_eq!(report.status, status, "{report:?}");
    run.detach();
    report
}

async fn start_and_wait(runtime: &Runtime, flow: &Workflow, input: Value) -> RunReport {
    leave(runtime.start(flow, input).await.unwrap(), RunStatus::Waiting).await
}

async fn answer(runtime: &Runtime, waiting: &RunReport, answer: impl Into<Answer>) -> RunReport {
    let run = runtime.answer(&waiting.inputs[0].id, answer, &operator()).await.unwrap();
    in_time(run.unwrap().settle()).await
}

async fn resume(runtime: &Runtime, run: &str) -> RunReport {
    in_time(runtime.join(run).await.unwrap().settle()).await
}

/// Shuts `runtime` down under `run`, and gives the run's id.
async fn interrupt(runtime: Runtime, run: Run) -> String {
    in_time(runtime.shutdown()).await;
    let report = in_time(run.finish()).await;
    assert_eq!(report.status, RunStatus::Running);
    assert!(error_of(&report).contains("shut down"), "{report:?}");
    report.run_id
}

/// The turns of a conversation of the workflow `desk`.
async fn history_of(runtime: &Runtime, user: &str) -> Value {
    let load = json!({ "mode": "load", "sessionId": user, "message": "-" });
    let report =
        in_time(runtime.run(&chain([node("load", "SESSION_MEMORY", load)]), json!({}))).await;
    report.unwrap().output().unwrap()["history"].clone()
}

fn content_of(report: &RunReport) -> &str {
    assert_eq!(report.status, RunStatus::Success, "{report:?}");
    report.output().unwrap()["content"].as_str().unwrap()
}

fn error_of(report: &RunReport) -> &str {
    report.error.as_deref().unwrap_or_else(|| panic!("no error in {report:?}"))
}

async fn holds_nothing(runtime: &Runtime) {
    eventually(async || runtime.stats().await == Default::default()).await;
}
