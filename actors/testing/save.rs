//! Making a test of a replay.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::{Ran, Start, masking};
use crate::actors::effects::Substitutes;
use crate::actors::effects::{CallProgress, Functions, RecordedCall, Recording, output_of};
use crate::actors::nodes::FUNCTIONS;
use crate::actors::script::write::{self, push};
use crate::actors::workflow::Workflow;
use crate::failure::FailureKind;
use crate::mcp::McpTool;
use crate::policy::calls::{CallState, digest_of};
use crate::report::{RunStatus, Step, StepKind};
use crate::secret::Secrets;

/// A run and its replay, with all that it takes to make a test of them.
pub(crate) struct Replayed<'a> {
    pub run: Ran,
    pub replay: Ran,
    /// The one that was replayed.
    pub workflow: &'a Workflow,
    pub start: &'a Start,
    /// See [`surroundings`].
    pub surroundings: Value,
    pub substitutes: Substitutes,
    pub functions: &'a Functions,
    pub secrets: &'a Secrets,
}

/// A script with no results, which says what a run found around it: its conversations and its tools.
/// `scripted` is that of the run's own script, if that stood in for its tools.
pub(crate) fn surroundings(run: &Recording, scripted: Option<Value>) -> Value {
    let mut script = scripted.unwrap_or_else(|| json!({ "tools": {}, "schemas": schemas(run) }));
    script["history"] = run.histories().into();
    script
}

/// By server, every tool that it listed during the run. A list that differs from that of another
/// node's server of the same name goes under `node/server`.
fn schemas(run: &Recording) -> Map<String, Value> {
    let mut lists = BTreeMap::<_, Vec<McpTool>>::new();
    for listing in &run.listings {
        let Some(tools) = listing.tools() else { continue };
        let list = lists.entry((&*listing.server, &*listing.step.node_id)).or_default();
        list.retain(|known| tools.iter().all(|tool| tool.name != known.name));
        list.extend(tools.iter().cloned());
    }
    // An `MCP_TOOL_CALL` journals no list. A rule may still ask whether its tool only reads.
    for call in run.calls_made().filter(|call| call.reads && call.step.name() == "tool") {
        let list = lists.entry((call.step.local_id(), &*call.step.node_id)).or_default();
        if list.iter().all(|tool| tool.name != call.tool) {
            let (name, description) = (call.tool.clone(), String::new());
            list.push(McpTool {
                name,
                description,
                input_schema: json!({}),
                read_only: Some(true),
            });
        }
    }
    let mut schemas = Map::new();
    for ((server, node), list) in lists {
        let list = json!(list);
        if *schemas.entry(server).or_insert_with(|| list.clone()) != list {
            schemas.insert(format!("{node}/{server}"), list);
        }
    }
    schemas
}

impl Replayed<'_> {
    /// The test, but for its `workflow`.
    pub(super) fn test(&self) -> Map<String, Value> {
        let Start { input, caller, variables, run_id, is_in_a_batch, model_retries } = self.start;
        let mut steps = self.replay.recording.steps.iter();
        let has_model_errors = steps.any(|it| it.kind == StepKind::Model && it.failure.is_some());
        let mut test = json!({
            "workflowId": self.workflow.is_in_a_bundle().then(|| self.workflow.id()),
            "input": input,
            "caller": caller,
            "variables": variables,
            "runId": run_id.as_ref().filter(|id| self.calls_mention(id)),
            "batch": (has_model_errors && *is_in_a_batch).then_some(true),
            "modelRetries": (has_model_errors && *model_retries > 0).then_some(model_retries),
            "expect": self.expect(),
            "replies": self.replies(),
            "tools": self.tools(),
            "answers": self.answers(),
            "steps": self.workflow.has_custom_nodes().then(|| self.steps()),
            "history": self.surroundings["history"],
            "schemas": self.surroundings["schemas"],
        });
        let functions = self.offered_functions();
        if !functions.is_empty() {
            test["schemas"][FUNCTIONS] = json!(functions);
        }
        masking::mask(&mut test, self.workflow, self.secrets);

        let Value::Object(mut test) = test else { return Map::new() };
        test.retain(|key, value| match (key.as_str(), &*value) {
            ("input", _) | ("tools" | "steps", Value::Object(_)) => true,
            (_, Value::Object(map)) => !map.is_empty(),
            (_, value) => !value.is_null() && value != "",
        });
        test
    }

    /// Whether a call's arguments hold `text`, so that the test has to bring it back.
    fn calls_mention(&self, text: &str) -> bool {
        self.run.recording.calls.iter().any(|call| call.arguments.to_string().contains(text))
    }

    fn expect(&self) -> Value {
        let Ran { report, recording } = &self.replay;
        let mut expect = json!({ "status": RunStatus::Success });
        for subject in BTreeSet::from_iter(recording.questions.iter().map(|it| &it.subject)) {
            push(&mut expect, &["asked"], json!(subject));
        }
        if report.status == RunStatus::Success && recording.calls.is_empty() {
            expect["calls"] = json!([]);
        }
        // A call that went wrong in a run that failed may be just what has to be mended.
        let is_expected = |call: &&RecordedCall| {
            call.step.kind == StepKind::Tool
                && (report.status == RunStatus::Success
                    || call.progress == CallProgress::Made(CallState::Done))
        };
        let mut listed = HashSet::new();
        let equal = equal_calls(recording);
        for call in recording.calls_made().filter(is_expected) {
            let mut entry = json!({ "tool": call.tool });
            if !call.starts_sub_agent {
                entry["arguments"] = call.arguments.clone();
                let equal = equal.get(&key_of(call)).map_or(&[][..], |calls| calls);
                if !call.reads && equal.iter().all(|it| it.progress == call.progress) {
                    entry["times"] = equal.len().into();
                }
            }
            if listed.insert(digest_of(&entry)) {
                push(&mut expect, &["calls"], entry);
            }
        }
        expect
    }

    fn replies(&self) -> Value {
        // A script's counts are estimates, and would not reach the limit that the real ones did.
        let with_usage =
            self.run.recording.steps.iter().filter_map(|it| it.failure.as_ref()).any(|failure| {
                matches!(failure.kind(), FailureKind::BudgetSpent | FailureKind::HardStop)
            });
        // Under a script, a summary is made of excerpts.
        let is_a_reply =
            |step: &Step| step.kind == StepKind::Model && !step.name().starts_with("summary");
        self.by_node_or_message(is_a_reply, |step| write::reply(step, with_usage))
    }

    fn steps(&self) -> Value {
        let was_replayed =
            |step: &Step| step.kind == StepKind::Custom && step.sends > 0 && step.reused;
        self.by_node_or_message(was_replayed, write::custom_step)
    }

    /// The entries for some of the replay's steps. Those of a node that had several messages go by
    /// message, since the order in which messages arrive depends on timing.
    fn by_node_or_message(
        &self,
        is_wanted: impl Fn(&Step) -> bool,
        entry: impl Fn(&Step) -> Value,
    ) -> Value {
        let steps = self.replay.recording.steps.iter();
        let steps = Vec::from_iter(steps.filter(|it| is_wanted(it) && it.has_outside_outcome()));
        let mut messages = HashMap::<_, HashSet<_>>::new();
        for step in &steps {
            messages.entry(&step.node_id).or_default().insert(step.message());
        }
        let mut lists = json!({});
        for step in steps {
            let is_in_order = messages.get(&step.node_id).is_none_or(|all| all.len() == 1)
                || (self.workflow.is_state_machine() && step.child_runs().next().is_none());
            let name = match is_in_order {
                _ if step.kind == StepKind::Model && step.name() == "ask" => step.local_id(),
                true => &step.node_id,
                false => step.message(),
            };
            push(&mut lists, &[name], entry(step));
        }
        lists
    }

    /// All the run's results, also those that the replay did not come to.
    fn tools(&self) -> Value {
        let run = &self.run.recording;
        let made: HashSet<_> = run.calls_made().map(key_of).collect();
        let has_a_result = |call: &&RecordedCall| match call.progress {
            CallProgress::Made(_) => !call.starts_sub_agent,
            CallProgress::Forestalled => !made.contains(&key_of(call)),
            CallProgress::Refused => false,
        };
        let mut tools = self.surroundings["tools"].clone();
        for call in run.calls.iter().filter(has_a_result) {
            if let Some(case) = write::tool_case(call) {
                push(&mut tools, &[&call.tool, "byArguments"], case);
            }
        }
        tools
    }

    fn answers(&self) -> Option<Vec<Value>> {
        let questions = self.replay.recording.questions.iter();
        let questions = Vec::from_iter(questions.filter(|it| it.step.output.is_some()));
        let first = &questions.first()?.step;
        let differ = questions.iter().any(|it| write::answer(&it.step) != write::answer(first));
        let is_one_path = questions.windows(2).all(|pair| {
            let [before, after] = [pair[0], pair[1]].map(|it| format!("{}/", it.step.message()));
            after.starts_with(&before) || before.starts_with(&after)
        });
        let depends_on_timing = differ && !is_one_path && !self.workflow.is_state_machine();
        let answers = questions.into_iter().map(|question| {
            let mut answer = write::answer(&question.step);
            if depends_on_timing {
                answer["question"] = question.prompt().into();
            }
            if let Some(responder) = output_of(&question.step)["responder"].as_str()
                && self.calls_mention(responder)
            {
                answer["responder"] = responder.into();
            }
            let is_bare = answer.as_object().is_some_and(|it| it.len() == 1);
            answer.get("decision").filter(|_| is_bare).cloned().unwrap_or(answer)
        });
        Some(answers.collect())
    }

    /// The registered functions that a model was offered, so that the test also runs without them.
    fn offered_functions(&self) -> Vec<&McpTool> {
        let steps = self.replay.recording.steps.iter();
        let nodes = BTreeSet::from_iter(steps.map(|step| &step.node_id));
        let names = nodes.into_iter().flat_map(|node| self.workflow.function_names(node));
        let registered = |name: String| Some(&self.functions.by_name.get(&name)?.tool);
        BTreeSet::from_iter(names).into_iter().filter_map(registered).collect()
    }
}

fn key_of(call: &RecordedCall) -> (&str, String) {
    (&call.tool, digest_of(&call.arguments))
}

/// The calls that no rule refused, by what they asked.
fn equal_calls(recording: &Recording) -> HashMap<(&str, String), Vec<&RecordedCall>> {
    let mut equal = HashMap::<_, Vec<_>>::new();
    for call in recording.calls.iter().filter(|call| call.progress != CallProgress::Refused) {
        equal.entry(key_of(call)).or_default().push(call);
    }
    equal
}
