//! All that happened under one seed.

use callboard::Step;

use super::*;
use crate::calls::bank::Arrival;

pub const EVERY_EVENT: [&str; 15] = [
    "overlapping messages",
    "a lost reply",
    "a declined call",
    "a call that a kill cut off",
    "a call that a cancel cut off",
    "a fallback after a payment",
    "a trimmed conversation",
    "a rejection",
    "an approved payment",
    "a corrected payment",
    "a repeat of a call of unknown outcome",
    "a refund that two callers asked for",
    "a changed address",
    "a changed workflow",
    "a paused run",
];

#[derive(Debug)]
pub struct Message {
    pub run: String,
    pub caller: &'static str,
    pub session: &'static str,
    pub calls: Vec<Value>,
    /// That of the workflow which its run started on.
    pub threshold: u64,
}

/// An answer that was taken.
#[derive(Debug)]
pub struct Decision {
    pub run: String,
    pub word: &'static str,
    /// With its correction, if it had one.
    pub call: Value,
    /// The address that an approval was asked for, if that is certain.
    pub address: Option<usize>,
    /// How many calls the bank had had just before it was given.
    pub calls_before: usize,
}

pub struct EndedRun {
    pub caller: &'static str,
    pub report: RunReport,
    pub steps: Vec<Step>,
}

#[derive(Default)]
pub struct History {
    pub messages: Vec<Message>,
    pub decisions: Vec<Decision>,
    pub cancelled: BTreeSet<String>,
    pub arrivals: Vec<Arrival>,
    /// What the model was sent.
    pub requests: Vec<Value>,
    pub runs: Vec<EndedRun>,
    /// The events that cannot be told from the rest.
    noted: BTreeSet<&'static str>,
}

impl History {
    pub fn note(&mut self, event: &'static str, has_occurred: bool) {
        self.noted.extend(has_occurred.then_some(event));
    }

    /// Those of [`EVERY_EVENT`] that occurred.
    pub fn events(&self) -> BTreeSet<&'static str> {
        let arrived = |test: &dyn Fn(&Arrival) -> bool| self.arrivals.iter().any(test);
        let paid = |amount: u64| arrived(&|it| it.call["arguments"]["amount"] == amount);
        let decided = |words: &[&str]| self.decisions.iter().any(|it| words.contains(&it.word));
        let found = [
            ("a lost reply", arrived(&|it| it.fate == Fate::Lost)),
            ("a declined call", arrived(&|it| it.fate == Fate::Declined)),
            ("a call that a kill cut off", decided(&["retry", "done", "fail"])),
            ("a call that a cancel cut off", self.runs.iter().any(was_cancelled_in_a_call)),
            ("a fallback after a payment", self.runs.iter().any(fell_back_after_a_payment)),
            ("a trimmed conversation", self.has_trimmed()),
            ("a rejection", decided(&["reject"])),
            ("an approved payment", paid(200)),
            ("a corrected payment", paid(CORRECTED_AMOUNT)),
            ("a repeat of a call of unknown outcome", arrived(&|it| self.repeats_in_doubt(it))),
            ("a refund that two callers asked for", arrived(&|it| self.is_wanted_by_all(it))),
            ("a changed address", arrived(&|it| it.address == 1)),
            ("a changed workflow", self.messages.iter().any(|it| it.threshold == 100)),
        ];
        let found = found.into_iter().filter_map(|(event, occurred)| occurred.then_some(event));
        found.chain(self.noted.iter().copied()).collect()
    }

    /// Whether it came while the last equal call had no answer: in flight, lost or cut off.
    pub fn repeats_in_doubt(&self, arrival: &Arrival) -> bool {
        let mut earlier = self.arrivals[..arrival.number].iter();
        let last = earlier.rfind(|it| (it.address, &it.call) == (arrival.address, &arrival.call));
        last.is_some_and(|last| arrival.unanswered.contains(&last.number))
    }

    fn is_wanted_by_all(&self, Arrival { call, .. }: &Arrival) -> bool {
        let wants_it = |caller| {
            let wishes = self.messages.iter().filter(|it| it.caller == caller);
            wishes.flat_map(|it| &it.calls).any(|wish| have_one_key(wish, call))
        };
        CALLERS.into_iter().all(wants_it)
    }

    /// Whether two requests of one conversation had histories that began with different messages.
    fn has_trimmed(&self) -> bool {
        let mut beginnings = HashMap::new();
        self.requests.iter().any(|request| {
            let turns = request["messages"].as_array().unwrap().iter();
            let said = Vec::from_iter(turns.filter(|turn| turn["role"] == "user"));
            let first: Value = serde_json::from_str(said[0]["content"].as_str().unwrap()).unwrap();
            said.len() > 1
                && *beginnings.entry(first["from"].to_string()).or_insert(first.clone()) != first
        })
    }
}

/// Whether both are refunds with one `once` key.
pub fn have_one_key(one: &Value, other: &Value) -> bool {
    [one, other].iter().all(|call| call["tool"] == "refund")
        && one["arguments"]["order"] == other["arguments"]["order"]
}

fn was_cancelled_in_a_call(EndedRun { report, steps, .. }: &EndedRun) -> bool {
    let is_cut_off =
        |step: &Step| step.sends > 0 && step.output.is_none() && step.failure.is_none();
    report.status == RunStatus::Cancelled
        && !report.unknown_calls.is_empty()
        && tool_steps(steps).any(is_cut_off)
}

fn fell_back_after_a_payment(EndedRun { steps, .. }: &EndedRun) -> bool {
    tool_steps(steps).any(|step| step.node_id == "main" && step.sends > 0 && step.output.is_some())
        && steps.iter().any(|step| step.node_id == "spare")
}

pub fn tool_steps(steps: &[Step]) -> impl Iterator<Item = &Step> {
    steps.iter().filter(|step| step.kind == callboard::StepKind::Tool)
}
