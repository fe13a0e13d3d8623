//! A bad day at a desk of two processes: messages overlap, replies are lost, people reject and
//! correct, and the processes are killed and redeployed. [`rules`] says what has to hold after it.
//!
//! A seed fixes the choices and not the timing, so a failure may take a few tries to come again.
//! `CALLBOARD_TEST_SEEDS=7` or `CALLBOARD_TEST_SEEDS=100..400` picks the seeds.

mod history;
mod model;
mod night;
mod rules;

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::time::Duration;

use callboard::{RunFilter, RunOptions, Runtime, Store};
use fastrand::Rng;
use tempfile::TempDir;

use self::history::{Decision, EVERY_EVENT, EndedRun, History, Message};
use super::desk::settle;
use super::process::Process;
use super::*;

const CALLERS: [&str; 2] = ["ann", "bob"];
const SESSIONS: [&str; 2] = ["s", "t"];
const MOVES: usize = 60;
/// Further seeds are played only until each kind of event has occurred.
const FEWEST_SEEDS: u64 = 3;
const MOST_SEEDS: u64 = 100;
/// No message asks for this amount, so only an approval can lead to it.
const CORRECTED_AMOUNT: u64 = 150;

/// What only this caller says, and so what no other may be shown.
fn account_of(caller: &str) -> String {
    format!("account-of-{caller}")
}

struct Simulation<'a> {
    random: Rng,
    store: &'a TestStore,
    bank: Bank,
    model: MockModel,
    processes: Vec<Process>,
    /// Which of the bank's addresses is deployed.
    address: usize,
    /// The deployed workflow asks about payments from this amount up.
    threshold: u64,
    flow: Option<Workflow>,
    last_order: u64,
    /// The latest payment that each conversation asked for.
    last_payments: HashMap<(&'static str, &'static str), Value>,
    /// The address under which each question was asked that was open when the address changed.
    asked_at: HashMap<String, usize>,
    /// The runs that a change of address interrupted, perhaps half-way through asking.
    moved_runs: BTreeSet<String>,
    history: History,
}

impl<'a> Simulation<'a> {
    async fn new(store: &'a TestStore, seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let bank = Bank::open().await;
        bank.plan((0..1000).map(|_| match random.u8(..10) {
            0..2 => Fate::Lost,
            2 => Fate::Declined,
            3..6 => Fate::Slow(random.u64(10..80)),
            _ => Fate::Answered,
        }));
        let mut simulation = Self {
            random,
            store,
            bank,
            model: MockModel::with(|request, _| model::reply(request)).await,
            processes: Vec::new(),
            address: 0,
            threshold: 20,
            flow: None,
            last_order: 0,
            last_payments: HashMap::new(),
            asked_at: HashMap::new(),
            moved_runs: BTreeSet::new(),
            history: History::default(),
        };
        simulation.start_processes();
        simulation
    }

    async fn play(mut self) -> History {
        for _ in 0..MOVES {
            match self.random.u8(..20) {
                0..9 => self.send_message().await,
                9..15 => self.answer_questions().await,
                15..17 => self.cancel().await,
                17..19 => self.crash().await,
                _ if self.random.bool() => self.move_the_bank().await,
                _ => self.change_the_workflow(),
            }
            if self.random.bool() {
                tokio::time::sleep(Duration::from_millis(self.random.u64(..25))).await;
            }
        }
        self.wind_down().await;
        self.close().await
    }

    fn workflow(&self) -> Workflow {
        let when = format!("arguments.amount >= {}", self.threshold);
        let agent = |id: &str, more| {
            let own = json!({
                "model": id,
                "memory": { "sessionId": "${payload.session}", "maxTurns": 8 },
                "servers": { "bank": {
                    "url": "decrypted:bank",
                    "requireApproval": [{ "tool": "pay", "when": when, "editable": ["amount"] }],
                    "once": { "refund": ["order"] },
                } },
            });
            node(id, "AGENT", self.model.config(merged(own, more)))
        };
        let main = agent("main", json!({ "engine": { "onError": "ROUTE" } }));
        graph([main, agent("spare", json!({}))], &[["main", "error", "spare"]])
    }

    fn any_runtime(&mut self) -> Runtime {
        self.processes[self.random.usize(..self.processes.len())].runtime.clone()
    }

    async fn unfinished(&self) -> Vec<RunReport> {
        let records = self.processes[0].runtime.runs(Default::default()).await.unwrap();
        records.into_iter().map(|it| it.report).filter(|it| !it.status.has_ended()).collect()
    }

    async fn send_message(&mut self) {
        let caller = self.random.choice(CALLERS).unwrap();
        let session = self.random.choice(SESSIONS).unwrap();
        let mut calls = vec![self.first_wish(caller, session)];
        if self.random.u8(..4) == 0 {
            calls.push(self.new_payment(caller));
        }
        let text = json!({
            "number": self.history.messages.len(),
            "from": [account_of(caller), session],
            "calls": calls,
            "breaksMain": self.random.u8(..4) == 0,
        });
        let unfinished = self.unfinished().await;
        let overlaps = self.history.messages.iter().any(|earlier| {
            (earlier.caller, earlier.session) == (caller, session)
                && unfinished.iter().any(|report| report.run_id == earlier.run)
        });
        self.history.note("overlapping messages", overlaps);

        let runtime = self.any_runtime();
        let flow = self.flow.take().unwrap_or_else(|| self.workflow());
        let input = json!({ "session": session, "message": text.to_string() });
        let run = runtime.start_with(&flow, input, RunOptions::default().caller(caller)).await;
        let run = run.unwrap().detach();
        self.flow = Some(flow);
        let threshold = self.threshold;
        self.history.messages.push(Message { run, caller, session, calls, threshold });
    }

    /// A refund that others ask for too, the conversation's last payment again, or a new one.
    fn first_wish(&mut self, caller: &'static str, session: &'static str) -> Value {
        if self.random.u8(..3) == 0 {
            let order = 1 + self.history.messages.len() / 8;
            return call("refund", json!({ "order": order, "account": account_of(caller) }));
        }
        let again = self.last_payments.remove(&(caller, session)).filter(|_| self.random.bool());
        let payment = again.unwrap_or_else(|| self.new_payment(caller));
        self.last_payments.insert((caller, session), payment.clone());
        payment
    }

    /// Its order belongs to one conversation, so equal payments are always in the same one.
    fn new_payment(&mut self, caller: &str) -> Value {
        self.last_order += 1;
        let amount = self.random.choice([5, 5, 50, 200]);
        let account = account_of(caller);
        call("pay", json!({ "order": self.last_order, "amount": amount, "account": account }))
    }

    async fn answer_questions(&mut self) {
        let runtime = self.any_runtime();
        let mut open = runtime.inputs().await.unwrap();
        self.random.shuffle(&mut open);
        for question in open.iter().take(2) {
            self.answer(&runtime, question).await;
        }
    }

    /// People here decide at random, and never look at the bank's log.
    async fn answer(&mut self, runtime: &Runtime, question: &InputRequest) {
        let is_approval = question.kind == InputKind::Approval;
        let word = match is_approval {
            true => self.random.choice(["approve", "approve", "reject"]).unwrap(),
            false => self.random.choice(["retry", "retry", "done", "done", "fail"]).unwrap(),
        };
        let mut answer = Answer::new(word);
        let mut call = subject_of(question);
        if word == "approve" && question.context["editable"].is_array() && self.random.bool() {
            answer = answer.arguments(json!({ "amount": CORRECTED_AMOUNT }));
            call["arguments"]["amount"] = json!(CORRECTED_AMOUNT);
        }
        if word == "done" {
            answer = answer.text("receipt by hand");
        }
        let decision = Decision {
            run: question.run_id.clone(),
            word,
            call,
            address: self.address_of(question).filter(|_| is_approval),
            calls_before: self.bank.count(),
        };
        match in_time(runtime.answer(&question.id, answer, &operator())).await {
            Ok(_) => self.history.decisions.push(decision),
            Err(Error::Answer(AnswerError::Closed(_))) => {}
            Err(error) => panic!("{error}: {question:?}"),
        }
    }

    /// The address is a secret, so a question does not show it.
    fn address_of(&self, question: &InputRequest) -> Option<usize> {
        let address = self.asked_at.get(&question.id).unwrap_or(&self.address);
        (!self.moved_runs.contains(&question.run_id)).then_some(*address)
    }

    /// Sends a message, and gives its call a moment to get to the bank.
    async fn stir(&mut self) {
        let calls = self.bank.count();
        self.send_message().await;
        let _ = tokio::time::timeout(Duration::from_millis(60), self.bank.has_had(calls + 1)).await;
    }

    async fn cancel(&mut self) {
        self.stir().await;
        let unfinished = self.unfinished().await;
        let place = if self.random.bool() { 0 } else { self.random.usize(..=unfinished.len()) };
        let Some(report) = unfinished.get(place) else { return };
        self.history.cancelled.insert(report.run_id.clone());
        in_time(self.any_runtime().cancel(&report.run_id)).await.unwrap();
    }

    async fn crash(&mut self) {
        self.stir().await;
        let is_abrupt = self.random.u8(..4) > 0 && !matches!(self.store, TestStore::Memory(_));
        self.stop_processes(is_abrupt).await;
        self.start_processes();
    }

    async fn move_the_bank(&mut self) {
        self.stop_processes(false).await;
        let bystander = Runtime::builder().store(self.store.open()).resume_unfinished(false);
        let bystander = bystander.start().unwrap();
        for question in bystander.inputs().await.unwrap() {
            self.asked_at.entry(question.id).or_insert(self.address);
        }
        let running = bystander.runs(RunFilter::default().status(RunStatus::Running)).await;
        self.moved_runs.extend(running.unwrap().into_iter().map(|record| record.report.run_id));
        drop(bystander);

        self.address = 1 - self.address;
        self.start_processes();
        let runtime = self.any_runtime();
        for report in self.unfinished().await {
            if report.status == RunStatus::Paused {
                self.history.note("a paused run", true);
                settle(runtime.join(&report.run_id).await.unwrap()).await;
            }
        }
    }

    fn change_the_workflow(&mut self) {
        self.threshold = if self.threshold == 20 { 100 } else { 20 };
        self.flow = None;
    }

    fn start_processes(&mut self) {
        for _ in 0..2 {
            let builder = Runtime::builder().store(self.store.open());
            let url = self.bank.urls[self.address].clone();
            self.processes.push(Process::start(builder.secret("bank", url)));
        }
    }

    async fn stop_processes(&mut self, is_abrupt: bool) {
        self.flow = None;
        let stop = async |process: Process| {
            if !is_abrupt {
                in_time(process.runtime.shutdown()).await;
            }
            process.kill().await;
        };
        futures_util::future::join_all(self.processes.drain(..).map(stop)).await;
        self.store.end_leases();
    }

    /// Answers every question, and goes back to the address that a paused run needs.
    async fn wind_down(&mut self) {
        let began = std::time::Instant::now();
        loop {
            let unfinished = self.unfinished().await;
            if unfinished.is_empty() {
                return;
            }
            assert!(began.elapsed() < PATIENCE, "these runs do not end: {unfinished:#?}");
            if unfinished.iter().all(|report| report.status == RunStatus::Paused) {
                self.move_the_bank().await;
            }
            self.answer_questions().await;
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn close(mut self) -> History {
        let runtime = self.any_runtime();
        for Message { run, caller, .. } in &self.history.messages {
            let report = runtime.report(run).await.unwrap();
            let steps = runtime.steps(run).await.unwrap();
            self.history.runs.push(EndedRun { caller, report, steps });
        }
        drop(runtime);
        self.stop_processes(false).await;
        self.history.arrivals = self.bank.log();
        self.history.requests = self.model.requests().into_iter().map(|it| it.body).collect();
        self.history
    }
}

/// Prints its seed if the test fails while it lives.
struct Playing(u64);

impl Drop for Playing {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("this failed with CALLBOARD_TEST_SEEDS={}", self.0);
        }
    }
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("CALLBOARD_TEST_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("a seed is a whole number");
    Some(match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    })
}

/// The kinds of event that occurred.
type Events = BTreeSet<&'static str>;

fn play<T>(
    seed: u64,
    new_store: fn(&TempDir) -> TestStore,
    game: impl AsyncFn(&TestStore, u64) -> T,
) -> T {
    let folder = TempDir::new().unwrap();
    let store = new_store(&folder);
    // The servers of a seed end with its tokio runtime.
    let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    tokio.block_on(game(&store, seed))
}

async fn bad_day(store: &TestStore, seed: u64) -> Events {
    let history = Simulation::new(store, seed).await.play().await;
    rules::check(&history);
    history.events()
}

fn database(folder: &TempDir) -> TestStore {
    TestStore::postgres_or_sqlite(folder.path().join(Store::FILE_NAME))
}

/// Plays each seed on a new store.
fn simulate(
    new_store: fn(&TempDir) -> TestStore,
    game: impl AsyncFn(&TestStore, u64) -> Events + Copy,
    every_event: &[&'static str],
) {
    let chosen = chosen_seeds();
    let mut missing = Events::from_iter(every_event.iter().copied());
    for seed in chosen.clone().unwrap_or(0..MOST_SEEDS) {
        let _playing = Playing(seed);
        missing = &missing - &play(seed, new_store, game);
        if chosen.is_none() && missing.is_empty() && seed + 1 >= FEWEST_SEEDS {
            break;
        }
    }
    let is_short = chosen.is_some_and(|seeds| seeds.count() < MOST_SEEDS as usize);
    assert!(missing.is_empty() || is_short, "these never occurred: {missing:?}");
}

#[test]
fn the_rules_hold_in_memory() {
    simulate(|_| TestStore::Memory(Store::memory()), bad_day, &EVERY_EVENT);
}

#[test]
fn the_rules_hold_in_a_database() {
    simulate(database, bad_day, &EVERY_EVENT);
}
