//! What a test expects of its run, and checking that.

use serde_json::Value;

use super::{Mismatch, Ran, text_of_results};
use crate::actors::effects::{RecordedCall, output_of};
use crate::actors::host::parse;
use crate::actors::script::includes;
use crate::policy::input::InputRequest;
use crate::report::{RunReport, RunStatus, StepKind};
use crate::workflow::{Document, Fault, Place};

const STATUSES: [(&str, RunStatus); 3] = [
    ("SUCCESS", RunStatus::Success),
    ("FAILURE", RunStatus::Failure),
    ("WAITING", RunStatus::Waiting),
];

/// What must come of a [`Test`](crate::Test). By default, only that its run succeeds.
#[derive(Clone, Debug)]
#[must_use]
pub struct Expect {
    status: RunStatus,
    contains: Vec<String>,
    /// Here and in `calls`, an empty list means that there must be none.
    asked: Option<Vec<String>>,
    calls: Option<Vec<ExpectedCall>>,
    max_cost: Option<f64>,
}

/// A tool call that a run must make: at least once, unless it has [`times`](ExpectedCall::times).
#[derive(Clone, Debug)]
#[must_use]
pub struct ExpectedCall {
    tool: String,
    arguments: Option<Value>,
    times: Option<u32>,
}

impl Default for Expect {
    fn default() -> Self {
        let status = RunStatus::Success;
        Self { status, contains: Vec::new(), asked: None, calls: None, max_cost: None }
    }
}

impl ExpectedCall {
    /// A call of `tool` with any arguments.
    pub fn new(tool: impl Into<String>) -> Self {
        Self { tool: tool.into(), arguments: None, times: None }
    }

    /// Only a call that has these arguments counts. It may have others too.
    pub fn arguments(mut self, arguments: Value) -> Self {
        self.arguments = Some(arguments);
        self
    }

    /// Exactly so many. Zero forbids the call.
    pub fn times(mut self, times: u32) -> Self {
        self.times = Some(times);
        self
    }

    fn read(call: &Value) -> Result<Self, String> {
        let [tool, arguments, times] =
            parse::entries("calls", call, ["tool", "arguments", "times"])?;
        Ok(Self {
            tool: parse::text("tool", tool.ok_or("each of calls needs a tool")?)?,
            arguments: arguments
                .map(|it| parse::map("arguments", it))
                .transpose()?
                .map(Value::from),
            times: times.map(|times| parse::zero_or_more("times", times)).transpose()?,
        })
    }

    fn check(&self, made: &[&RecordedCall]) -> Option<Mismatch> {
        let Self { tool, arguments, times } = self;
        let of_tool = Vec::from_iter(made.iter().copied().filter(|call| call.tool == *tool));
        let fits = |call: &&&RecordedCall| arguments.iter().all(|it| includes(it, &call.arguments));
        let count = of_tool.iter().filter(fits).count();
        if times.map_or(count > 0, |times| count == times as usize) {
            return None;
        }
        let with = arguments.iter().map(|it| format!(" with {it}")).collect::<String>();
        let expected = match times {
            Some(times) => format!("{} of {tool}{with}", number_of_calls(*times as usize)),
            None => format!("a call of {tool}{with}"),
        };
        Some(Mismatch::new(expected, describe(if of_tool.is_empty() { made } else { &of_tool })))
    }
}

impl From<&str> for ExpectedCall {
    fn from(tool: &str) -> Self {
        Self::new(tool)
    }
}

impl Expect {
    /// Expects the run to succeed.
    pub fn new() -> Self {
        Self::default()
    }

    /// How the run ends. It is `Waiting` if it asks a question and the script has no answers at all.
    pub fn status(mut self, status: RunStatus) -> Self {
        self.status = status;
        self
    }

    /// Adds a text that the run's results hold, or its error.
    pub fn contains(mut self, text: impl Into<String>) -> Self {
        self.contains.push(text.into());
        self
    }

    /// Adds a tool whose call is put to a person, or the id of an `ASK_INPUT` that asks.
    pub fn asked(mut self, tool: impl Into<String>) -> Self {
        self.asked.get_or_insert_default().push(tool.into());
        self
    }

    /// Nobody is asked anything.
    pub fn nothing_asked(mut self) -> Self {
        self.asked = Some(Vec::new());
        self
    }

    /// Adds a call that is made. Other calls may be made too.
    pub fn call(mut self, call: impl Into<ExpectedCall>) -> Self {
        self.calls.get_or_insert_default().push(call.into());
        self
    }

    /// No tool is called.
    pub fn no_calls(mut self) -> Self {
        self.calls = Some(Vec::new());
        self
    }

    /// The most that the run costs. Every model that it asks must have a price.
    pub fn max_cost(mut self, cost: f64) -> Self {
        self.max_cost = Some(cost);
        self
    }

    /// Reads a test's `expect`, and adds each mistake to `faults`.
    pub(super) fn read(document: &Document, faults: &mut Vec<Fault>) -> Self {
        let mut expect = Self::default();
        let place = Place::default().key("expect");
        let Some(written) = document.at(&place).filter(|it| !it.is_null()) else { return expect };
        let keys = ["status", "contains", "asked", "calls", "maxCost"];
        let known = parse::entries("expect", written, keys);
        faults.extend(known.err().map(|why| document.fault(&place, why)));
        for (key, value) in keys.into_iter().filter_map(|key| Some((key, written.get(key)?))) {
            let read = match (key, value) {
                ("status", _) => parse::one_of(key, value, &STATUSES).map(|it| expect.status = it),
                ("contains", Value::Array(_)) => {
                    parse::texts(key, value).map(|it| expect.contains = it)
                }
                ("contains", _) => parse::text(key, value).map(|it| expect.contains = vec![it]),
                ("asked", _) => parse::tool_names(key, value).map(|it| expect.asked = Some(it)),
                ("calls", Value::Array(calls)) => {
                    let calls: Result<_, _> = calls.iter().map(ExpectedCall::read).collect();
                    calls.map(|calls| expect.calls = Some(calls))
                }
                ("calls", _) => Err("calls must be a list of {tool, arguments, times}".into()),
                _ => parse::not_negative(key, value).map(|it| expect.max_cost = Some(it)),
            };
            faults.extend(read.err().map(|why| document.fault(&place.key(key), why)));
        }
        expect
    }

    pub(super) fn check(&self, ran: &Ran) -> Vec<Mismatch> {
        let mut mismatches = Vec::from_iter(self.check_status(&ran.report));
        let text = ran.report.error.clone().unwrap_or_else(|| text_of_results(&ran.report));
        mismatches.extend(self.contains.iter().filter(|part| !text.contains(*part)).map(|part| {
            Mismatch::new(format!("text that contains \"{part}\""), format!("\"{text}\""))
        }));
        mismatches.extend(self.check_questions(ran));
        let made = Vec::from_iter(ran.recording.calls_made());
        if self.calls.as_ref().is_some_and(Vec::is_empty) && !made.is_empty() {
            mismatches.push(Mismatch::new("no call", describe(&made)));
        }
        mismatches.extend(self.calls.iter().flatten().filter_map(|call| call.check(&made)));
        mismatches.extend(self.check_cost(ran));
        mismatches
    }

    fn check_status(&self, report: &RunReport) -> Option<Mismatch> {
        let question = report.inputs.first().map(|question| &question.prompt);
        let why = report.error.as_ref().or(question).map(|why| format!(": {why}"));
        let happened = format!("{}{}", report.status, why.unwrap_or_default());
        (report.status != self.status).then(|| Mismatch::new(self.status.to_string(), happened))
    }

    fn check_questions(&self, ran: &Ran) -> Vec<Mismatch> {
        let Some(expected) = &self.asked else { return Vec::new() };
        let closed = ran.recording.questions.iter().map(|question| question.subject.as_str());
        let mut asked = Vec::from_iter(closed.chain(ran.report.inputs.iter().map(subject_of)));
        let happened = match &asked[..] {
            [] => "nobody was asked".into(),
            all => format!("a person was asked about {}", all.join(", ")),
        };
        if expected.is_empty() && !asked.is_empty() {
            return vec![Mismatch::new("nobody is asked", happened)];
        }
        // A tool that is named twice has to be asked about twice.
        let is_unmet = |tool: &&String| {
            asked.iter().position(|it| it == tool).map(|index| asked.remove(index)).is_none()
        };
        let mismatch = |tool| Mismatch::new(format!("a person is asked about {tool}"), &happened);
        expected.iter().filter(is_unmet).map(mismatch).collect()
    }

    fn check_cost(&self, ran: &Ran) -> Option<Mismatch> {
        let most = self.max_cost?;
        let cost = ran.report.usage.cost;
        let unpriced = ran.recording.steps.iter().find(|step| {
            let reply = (step.kind == StepKind::Model).then(|| output_of(step));
            reply.is_some_and(|reply| reply.is_object() && reply["cost"].is_null())
        });
        let happened = match unpriced {
            Some(step) => format!("an unknown cost: the model of '{}' has no price", step.node_id),
            None if cost <= most => return None,
            None => format!("a cost of {}", (cost * 1e9).round() / 1e9),
        };
        Some(Mismatch::new(format!("a cost of at most {most}"), happened))
    }
}

/// What [`Expect::asked`] calls a question that is still open.
fn subject_of(question: &InputRequest) -> &str {
    let tool = question.call_to_approve().map(|(tool, _)| tool);
    tool.or(question.context["askedBy"].as_str()).unwrap_or(&question.node_id)
}

fn number_of_calls(count: usize) -> String {
    match count {
        0 => "no call".into(),
        1 => "1 call".into(),
        _ => format!("{count} calls"),
    }
}

fn describe(calls: &[&RecordedCall]) -> String {
    let each = Vec::from_iter(calls.iter().map(|call| format!("{} {}", call.tool, call.arguments)));
    let colon = if calls.is_empty() { "" } else { ": " };
    format!("{}{colon}{}", number_of_calls(calls.len()), each.join(", "))
}
