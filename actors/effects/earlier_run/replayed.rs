//! What a replay takes from the run that it plays again.
//!
//! Outcomes are found by their request, so that they outlast a change of the workflow. A place only
//! decides between equal requests.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::recording::{CallProgress, RecordedCall, Recording};
use super::{label_of, message_of, name_of, place_of, request_of};
use crate::digest;
use crate::failure::Failure;
use crate::policy::calls::{CallState, digest_of};
use crate::policy::input::InputRequest;
use crate::report::{Step, StepKind};
use crate::wording::shortened;

const LONGEST_REQUEST_SHOWN: usize = 300;

/// A [`Recording`], while it is replayed.
pub(crate) struct ReplayedRun {
    recording: Arc<Recording>,
    /// By the digest of their request, the steps that have not been used yet. Tool calls are apart.
    steps: Mutex<HashMap<String, Vec<Arc<Step>>>>,
    calls: Mutex<HashMap<String, Vec<RecordedCall>>>,
    /// By place, the questions of nodes and the decisions of agents.
    by_place: HashMap<String, Arc<Step>>,
    dialogues: Mutex<Dialogues>,
    has_listings: bool,
}

/// Follows each message's requests to its model. The journal has only what is new in a request, so
/// two requests are equal only if all those before them were.
#[derive(Default)]
struct Dialogues(HashMap<String, Exchange>);

#[derive(Default)]
struct Exchange {
    name: String,
    /// The digests of the dialogue before it, and with it.
    before: String,
    with: String,
}

impl Dialogues {
    /// Adds the request at `place`, and gives a digest of all that its model is asked.
    fn add(&mut self, node: &str, place: &str, request: &Value) -> String {
        let last = self.0.entry(message_of(place).into()).or_default();
        let name = name_of(place);
        if last.name != name {
            (last.name, last.before) = (name.into(), last.with.clone());
        }
        let [system, tools, messages] =
            ["system", "tools", "messages"].map(|part| digest_of(&request[part]));
        last.with = digest::short(&[&last.before, name, &system, &tools, &messages]);
        digest::short(&[node, &last.with, request["model"].as_str().unwrap_or_default()])
    }
}

impl ReplayedRun {
    /// `still_holds` says whether the workflow still asks its model as it did for a step. The journal
    /// does not have options such as `temperature`.
    pub(crate) fn new(
        recording: Arc<Recording>,
        has_listings: bool,
        still_holds: &dyn Fn(&Step) -> bool,
    ) -> Self {
        let mut steps = HashMap::<_, Vec<_>>::new();
        let mut by_place = HashMap::new();
        let mut dialogues = Dialogues::default();
        for step in &recording.steps {
            let request = request_of(step);
            let key = match step.kind {
                StepKind::Model if request.get("messages").is_some() => {
                    let key = dialogues.add(&step.node_id, place_of(step), &request);
                    Some(key).filter(|_| still_holds(step))
                }
                StepKind::Custom if step.sends == 0 && still_holds(step) => {
                    by_place.insert(place_of(step).to_owned(), step.clone());
                    Some(key_of_step(&step.node_id, place_of(step), &request))
                }
                StepKind::Question | StepKind::Memory | StepKind::Failure => None,
                _ => Some(key_of_step(&step.node_id, place_of(step), &request)),
            };
            if let Some(key) = key.filter(|_| step.has_outside_outcome()) {
                steps.entry(key).or_default().push(step.clone());
            }
        }
        for question in recording.questions.iter().filter(|it| it.step.output.is_some()) {
            let step = &question.step;
            let key = match &question.arguments {
                Some(arguments) => key_of("", &json!([question.subject, arguments])),
                None => {
                    by_place.insert(place_of(step).to_owned(), step.clone());
                    key_of("", &request_of(step))
                }
            };
            steps.entry(key).or_default().push(step.clone());
        }
        let mut calls = HashMap::<_, Vec<_>>::new();
        for call in recording.calls.iter().filter(|it| it.progress != CallProgress::Refused) {
            calls.entry(key_of(&call.tool, &call.asked_arguments)).or_default().push(call.clone());
        }
        Self {
            recording,
            steps: steps.into(),
            calls: calls.into(),
            by_place,
            dialogues: Mutex::default(),
            has_listings,
        }
    }

    /// The next attempt that asked the same model the same thing.
    pub(in crate::actors::effects) fn model_call(
        &self,
        node: &str,
        place: &str,
        request: &Value,
    ) -> Option<Arc<Step>> {
        let key = self.dialogues.lock().add(node, place, request);
        self.take(&key, place)
    }

    /// The equal call, if it was decided before anybody could be asked about it.
    pub(in crate::actors::effects) fn forestalled_call(
        &self,
        place: &str,
        tool: &str,
        asked: &Value,
    ) -> Option<Arc<Step>> {
        let mut calls = self.calls.lock();
        let equal = calls.get_mut(&key_of(tool, asked))?;
        let next = nearest(equal.iter().map(|call| &*call.step), place);
        (equal.get(next)?.progress == CallProgress::Forestalled).then(|| equal.remove(next).step)
    }

    /// The equal call, and the state that it ended in. An act is there as often as it was made, and a
    /// read any number of times.
    pub(in crate::actors::effects) fn call(
        &self,
        place: &str,
        tool: &str,
        asked: &Value,
        sent: &Value,
    ) -> Result<(Arc<Step>, CallState), Failure> {
        let mut calls = self.calls.lock();
        let equal = calls.entry(key_of(tool, asked)).or_default();
        let call = match &equal[..] {
            [] => None,
            [last] if last.reads => Some(last.clone()),
            all => {
                let next = nearest(all.iter().map(|call| &*call.step), place);
                Some(equal.remove(next))
            }
        };
        let is_usable = |call: &RecordedCall| {
            call.step.has_ended() && digest_of(&call.arguments) == digest_of(sent)
        };
        match call.filter(is_usable) {
            Some(RecordedCall { step, progress: CallProgress::Made(state), .. }) => {
                Ok((step, state))
            }
            _ => Err(not_recorded(format!("result of {tool} {sent}"))),
        }
    }

    /// An approval holds for an equal call. Any other answer also holds at its place, since its
    /// question often quotes a model.
    pub(in crate::actors::effects) fn answer(
        &self,
        place: &str,
        question: &InputRequest,
        journaled: &Value,
    ) -> Result<Arc<Step>, Failure> {
        if let Some((tool, arguments)) = question.call_to_approve() {
            let earlier = self.take(&key_of("", &json!([tool, arguments])), place);
            return earlier.ok_or_else(|| not_recorded(format!("approval of {tool} {arguments}")));
        }
        let at_place = || {
            let step = self.by_place.get(place)?;
            (request_of(step)["options"] == journaled["options"]).then(|| step.clone())
        };
        let earlier = self.take(&key_of("", journaled), place).or_else(at_place);
        earlier.ok_or_else(|| not_recorded(format!("answer to \"{}\"", question.prompt)))
    }

    pub(in crate::actors::effects) fn custom_step(
        &self,
        node: &str,
        place: &str,
        request: &Value,
    ) -> Result<Arc<Step>, Failure> {
        let earlier = self.take(&key_of_step(node, place, request), place);
        earlier.ok_or_else(|| {
            not_recorded(format!("result of the step '{}' for {request}", label_of(place)))
        })
    }

    /// What an agent decided at `place`, such as when to compact its context.
    pub(super) fn decision(&self, place: &str) -> Option<&Step> {
        self.by_place.get(place).map(|step| &**step).filter(|step| step.kind == StepKind::Custom)
    }

    /// False if a script stood in for the run's tools. What that listed was no server's own list.
    pub(in crate::actors::effects) fn has_listings(&self) -> bool {
        self.has_listings
    }

    /// The list of the server with this name, or else of the one that had its place.
    pub(in crate::actors::effects) fn listing(
        &self,
        node: &str,
        place: &str,
        server: &str,
    ) -> Result<&Step, Failure> {
        let ended = self.recording.listings.iter().filter(|it| it.step.has_ended());
        let scored = ended.map(|listing| {
            let step = &*listing.step;
            let has_same_name = step.node_id == node && step.name() == name_of(place);
            let likeness = [
                listing.server == server,
                has_same_name,
                place_of(step) == place,
                step.node_id == node,
            ];
            (likeness, step)
        });
        let best = scored.rev().filter(|(it, _)| it[0] || it[1]).max_by_key(|(it, _)| *it);
        let missing = || not_recorded(format!("list of the tools of '{server}'"));
        best.map(|(_, step)| step).ok_or_else(missing)
    }

    fn take(&self, key: &str, place: &str) -> Option<Arc<Step>> {
        let mut steps = self.steps.lock();
        let equal = steps.get_mut(key).filter(|equal| !equal.is_empty())?;
        let next = nearest(equal.iter().map(|step| &**step), place);
        Some(equal.remove(next))
    }
}

fn key_of(name: &str, request: &Value) -> String {
    digest::short(&[name, &digest_of(request)])
}

fn key_of_step(node: &str, place: &str, request: &Value) -> String {
    key_of(&format!("{node}/{}", label_of(place)), request)
}

/// Which of some equal steps to use: the first at `place`, or else the first of all.
fn nearest<'a>(mut steps: impl Iterator<Item = &'a Step>, place: &str) -> usize {
    steps.position(|step| place_of(step) == place).unwrap_or(0)
}

fn not_recorded(what: String) -> Failure {
    let what = shortened(&what, LONGEST_REQUEST_SHOWN);
    Failure::fatal(format_args!("not recorded: the run has no {what}"))
}
