//! A night in which the features cross. A schedule's agent hands its work to a sub-agent, which
//! compacts its context, falls back to another model and is killed, until the day's budget is spent.
//! The runs that failed are then retried, and at last the conversation is forgotten.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use callboard::{ConversationFilter, RetryOptions, Step, Timestamp};
use parking_lot::Mutex;

use super::*;
use crate::calls::desk::{latest_exchange, reply_with};

const EVERY_EVENT: [&str; 7] = [
    "a summary",
    "a fallback",
    "a model call that a kill cut off",
    "a payment that a kill cut off",
    "a retry that reused a payment",
    "a spent budget of calls",
    "a spent budget of cost",
];
/// Only the models and the bank say this, so it is in no workflow.
const PRIVATE: &str = "private-account";
const SESSION: &str = "night";
const ORDERS: u64 = 4;
const MOST_CALLS: usize = 70;
/// Each reply of a model costs 1.
const MOST_COST: usize = 30;

/// Has the clerk pay the account of the run's due time.
fn lead(request: &Value) -> ModelReply {
    let (due_at, since) = latest_exchange(request);
    let task = json!({ "message": format!("{PRIVATE}-{due_at}"), "sessionId": SESSION });
    if since.is_empty() { ModelReply::call("clerk", task) } else { ModelReply::text("Done.") }
}

/// Pays each order in turn, whatever came of the last. It goes by its task and its latest round,
/// which no compaction takes out of view.
fn clerk(request: &Value) -> ModelReply {
    let (task, since) = latest_exchange(request);
    if task.starts_with("<conversation>") {
        return ModelReply::text(format!("Notes on {PRIVATE}"));
    }
    let latest = since.iter().rfind(|turn| turn["role"] == "assistant");
    let order = 1 + latest.map_or(0, |turn| {
        let arguments = turn["tool_calls"][0]["function"]["arguments"].as_str().unwrap();
        serde_json::from_str::<Value>(arguments).unwrap()["order"].as_u64().unwrap()
    });
    let account = task.lines().last().unwrap();
    if order > ORDERS {
        return ModelReply::text(format!("Paid {account}"));
    }
    // Long arguments cannot be set aside, so they bring a summary on.
    let statement = call("statement", json!({ "order": order, "filler": "word ".repeat(150) }));
    reply_with([&statement, &call("pay", json!({ "order": order, "account": account }))])
}

struct Night<'a> {
    random: Rng,
    store: &'a TestStore,
    bank: Bank,
    model: MockModel,
    /// How many requests got an error, which costs nothing.
    refusals: Arc<AtomicUsize>,
    processes: Vec<Process>,
    /// The payments that a person has rejected, or has said went through.
    waived: Vec<Value>,
    events: Events,
}

impl<'a> Night<'a> {
    async fn new(store: &'a TestStore, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let bank = Bank::open().await;
        bank.plan((0..1000).map(|_| match random.u8(..20) {
            0 => Fate::Lost,
            1..12 => Fate::Slow(random.u64(10..40)),
            _ => Fate::Answered,
        }));
        let refusals = Arc::<AtomicUsize>::default();
        let (refused, luck) = (refusals.clone(), Mutex::new(random.fork()));
        let model = MockModel::with(move |request, _| {
            if request["model"] == "lead" {
                return lead(request);
            }
            if luck.lock().u8(..4) > 0 {
                return clerk(request);
            }
            refused.fetch_add(1, SeqCst);
            ModelReply::error(500, &format!("no luck with {PRIVATE}"))
        })
        .await;
        let (processes, waived, events) = Default::default();
        Self { random, store, bank, model, refusals, processes, waived, events }
    }

    /// `limit` is the day's budget.
    fn workflow(&self, limit: Value) -> Workflow {
        let prices = json!({ "input": 0, "output": 200_000 });
        let agent = |model: &str, more| {
            let own = json!({
                "model": model, "prices": prices, "maxTokens": 5, "retries": 0, "timeout": 2,
                "memory": { "sessionId": "${start.sessionId}" },
            });
            node("agent", "AGENT", self.model.config(merged(own, more)))
        };
        let spare = json!({ "provider": "openai", "model": "spare", "baseUrl": self.model.url, "prices": prices });
        let servers = json!({ "bank": { "url": self.bank.urls[0] } });
        let clerk = agent(
            "main",
            json!({ "fallback": [spare], "context": { "window": 1500 }, "servers": servers }),
        );
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("clerk.json");
        std::fs::write(&file, merged(clerk, json!({ "workflowId": "clerk" })).to_string()).unwrap();

        let budget = merged(limit, json!({ "per": "day", "timezone": zone_far_from_midnight() }));
        let agents = json!({ "clerk": { "file": file, "description": "Pays" } });
        let lead = agent(
            "lead",
            json!({ "prompt": "${start.dueAt}", "budget": budget, "agents": agents }),
        );
        let schedule = json!({ "every": "100ms", "input": { "sessionId": SESSION } });
        workflow(merged(lead, json!({ "workflowId": "night", "schedule": schedule })))
    }

    fn any_runtime(&mut self) -> Runtime {
        self.processes[self.random.usize(..self.processes.len())].runtime.clone()
    }

    /// Kills the processes that there are, and starts two that keep the schedule of `flow`.
    async fn restart(&mut self, flow: Option<&Workflow>) {
        if !self.processes.is_empty() {
            futures_util::future::join_all(self.processes.drain(..).map(Process::kill)).await;
            self.store.end_leases();
        }
        for _ in 0..2 {
            let process = Process::start(Runtime::builder().store(self.store.open()));
            flow.inspect(|flow| process.runtime.schedule(flow).unwrap());
            self.processes.push(process);
        }
    }

    /// Oldest first.
    async fn reports(&mut self) -> Vec<RunReport> {
        let records = self.any_runtime().runs(RunFilter::default()).await.unwrap();
        records.into_iter().rev().map(|record| record.report).collect()
    }

    /// People here never let a payment be sent that may have been made.
    async fn answer_questions(&mut self) {
        let runtime = self.any_runtime();
        for question in runtime.inputs().await.unwrap() {
            let payment = subject_of(&question);
            let word = match question.kind {
                InputKind::Approval if self.bank.calls().contains(&payment) => "reject",
                InputKind::Approval => "approve",
                _ => "done",
            };
            self.waived.extend((word != "approve").then_some(payment));
            self.events.extend((word == "done").then_some("a payment that a kill cut off"));
            let run = in_time(runtime.answer(&question.id, word, &operator())).await.unwrap();
            run.unwrap().detach();
        }
    }

    async fn wind_down(&mut self) {
        eventually(async || {
            self.answer_questions().await;
            self.reports().await.iter().all(|report| report.status.has_ended())
        })
        .await;
    }

    async fn retry(&mut self, run: &str, flow: &Workflow) {
        let options = RetryOptions::default().workflow(flow);
        self.any_runtime().retry_with(run, options).await.unwrap().detach();
    }

    /// Waits a moment for a call to be under way.
    async fn catch_a_call(&mut self) {
        let (at_the_model, calls) = (self.random.bool(), self.bank.count());
        if at_the_model {
            self.model.hold();
        }
        let is_paying = || self.bank.calls()[calls..].iter().any(|call| call["tool"] == "pay");
        let caught = eventually(async || self.model.in_flight() > 0 && at_the_model || is_paying());
        let _ = tokio::time::timeout(Duration::from_millis(300), caught).await;
    }

    async fn work_until_the_budget_is_spent(&mut self, flow: &Workflow) {
        self.restart(Some(flow)).await;
        let is_refused =
            |it: &RunReport| it.error.as_ref().is_some_and(|it| it.contains("budget exceeded"));
        let began = std::time::Instant::now();
        loop {
            let reports = self.reports().await;
            if reports.iter().any(is_refused) {
                return;
            }
            assert!(began.elapsed() < 4 * PATIENCE, "the budget is never spent: {reports:#?}");
            let failed = reports.iter().rfind(|it| it.status == RunStatus::Failure);
            match self.random.u8(..8) {
                0 => {
                    self.catch_a_call().await;
                    self.restart(Some(flow)).await;
                    self.model.release();
                }
                1 if failed.is_some() => self.retry(&failed.unwrap().run_id, flow).await,
                _ => self.answer_questions().await,
            }
            tokio::time::sleep(Duration::from_millis(self.random.u64(..40))).await;
        }
    }

    async fn retry_until_it_succeeds(&mut self, run: &str, flow: &Workflow) {
        for _ in 0..20 {
            self.retry(run, flow).await;
            self.wind_down().await;
            let latest = self.any_runtime().latest_attempt(run).await.unwrap().report;
            if latest.status == RunStatus::Success {
                return;
            }
        }
        panic!("run {run} never succeeds: {:#?}", self.reports().await);
    }

    /// No payment is made twice, and none of a run that has succeeded is left out unasked.
    async fn check_payments(&mut self) {
        let made = self.bank.calls();
        let times = |payment: &Value| made.iter().filter(|call| *call == payment).count();
        for payment in made.iter().filter(|call| call["tool"] == "pay") {
            assert_eq!(times(payment), 1, "{payment}");
        }
        let succeeded = RunFilter::default().status(RunStatus::Success);
        for run in self.any_runtime().runs(succeeded).await.unwrap() {
            let account = format!("{PRIVATE}-{}", run.input["dueAt"].as_str().unwrap());
            for order in 1..=ORDERS {
                let payment = call("pay", json!({ "order": order, "account": account }));
                assert!(times(&payment) == 1 || self.waived.contains(&payment), "{payment}");
            }
        }
    }

    async fn note_events(&mut self) {
        for report in self.reports().await {
            let steps = self.any_runtime().steps(&report.run_id).await.unwrap();
            for Step { key, kind, request, sends, reused, .. } in steps {
                let is_a_model_call = kind == callboard::StepKind::Model;
                let found = [
                    ("a summary", is_a_model_call && key.contains("/summary.")),
                    ("a fallback", request.get().contains("\"spare\"")),
                    ("a model call that a kill cut off", is_a_model_call && sends > 1),
                    (
                        "a retry that reused a payment",
                        reused && request.get().starts_with(r#"{"tool":"pay""#),
                    ),
                ];
                self.events.extend(found.into_iter().filter(|it| it.1).map(|it| it.0));
            }
        }
    }

    /// The last run is cut short, so that forgetting has to cancel it.
    async fn forget(&mut self, flow: &Workflow) {
        let input = json!({ "sessionId": SESSION, "dueAt": "dawn" });
        self.any_runtime().start(flow, input).await.unwrap().detach();
        self.catch_a_call().await;
        assert!(self.store.holds(PRIVATE));
        let spend = self.any_runtime().spend().await.unwrap();
        in_time(self.any_runtime().forget(ConversationFilter::session(SESSION))).await.unwrap();
        self.model.release();
        assert!(!self.store.holds(PRIVATE));
        let kept = self.any_runtime().spend().await.unwrap();
        assert!(kept[0].periods[0].cost >= spend[0].periods[0].cost, "{kept:?}");
    }
}

/// Keeps the whole night inside one day of its budget.
fn zone_far_from_midnight() -> &'static str {
    static ZONE: std::sync::OnceLock<&str> = std::sync::OnceLock::new();
    let hour = Timestamp::now().to_string()[11..13].parse().unwrap();
    ZONE.get_or_init(|| if (6..18).contains::<u8>(&hour) { "UTC" } else { "Etc/GMT-12" })
}

async fn bad_night(store: &TestStore, seed: u64) -> Events {
    let mut night = Night::new(store, seed).await;
    let limits_calls = seed.is_multiple_of(2);
    let limit = if limits_calls {
        json!({ "maxCalls": MOST_CALLS })
    } else {
        json!({ "maxCost": MOST_COST })
    };
    let flow = night.workflow(limit);
    night.work_until_the_budget_is_spent(&flow).await;
    night.restart(None).await;
    night.wind_down().await;
    if limits_calls {
        let calls = night.model.calls() + night.bank.count();
        assert!((MOST_CALLS / 2..=MOST_CALLS).contains(&calls), "{calls}");
        night.events.insert("a spent budget of calls");
    } else {
        let cost = night.model.calls() - night.refusals.load(SeqCst);
        assert!((MOST_COST / 2..=MOST_COST + 1).contains(&cost), "{cost}");
        night.events.insert("a spent budget of cost");
    }

    let raised = night.workflow(json!({ "maxCalls": 10_000 }));
    let mut failed = Vec::new();
    for report in night.reports().await {
        let latest = night.any_runtime().latest_attempt(&report.run_id).await.unwrap().report;
        failed.extend(
            (latest.run_id == report.run_id && latest.status == RunStatus::Failure)
                .then_some(report.run_id),
        );
    }
    for run in failed.iter().take(2) {
        night.retry_until_it_succeeds(run, &raised).await;
    }
    night.check_payments().await;
    night.note_events().await;
    night.forget(&raised).await;
    futures_util::future::join_all(night.processes.into_iter().map(Process::kill)).await;
    night.events
}

#[test]
fn the_promises_hold_where_the_features_cross() {
    simulate(database, bad_night, &EVERY_EVENT);
}
