//! The store that keeps everything in memory, and so loses it when the process ends.

mod calls;
mod conversations;
mod entries;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::future::ready;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use self::calls::Calls;
use self::conversations::Conversations;
use self::entries::Entries;
use super::backend::*;
use super::{
    CallWrite, ConversationFilter, ConversationId, Entry, EntryFilter, History, Retention, Swap,
};
use crate::llm::{Role, Turn};
use crate::message::Payload;
use crate::policy::calls::{EarlierCall, RunState};
use crate::policy::input::InputRequest;
use crate::report::{RunRecord, RunReport, RunStatus, Step, TurnRange};
use crate::timestamp::Timestamp;

const FINISHED_RUNS_KEPT: usize = 10_000;
/// How many closed questions that belong to no stored run are kept, so that someone who answers
/// late can be told that the question is closed.
const CLOSED_INPUTS_KEPT: usize = 1_000;

#[derive(Default)]
pub(super) struct MemoryStore(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    conversations: Conversations,
    calls: Calls,
    runs: HashMap<String, StoredRun>,
    /// The last sequence number given out. It orders runs and questions by creation.
    last_seq: u64,
    by_idempotency_key: HashMap<String, String>,
    queues: HashMap<String, VecDeque<String>>,
    /// The runs that have no owner, as (time at which it can be claimed, `seq`, id).
    wake_ups: BTreeSet<(Timestamp, u64, String)>,
    finished: VecDeque<String>,
    inputs: HashMap<String, (u64, Input)>,
    open: BTreeMap<u64, String>,
    open_by_run: HashMap<String, BTreeSet<u64>>,
    closed_without_run: VecDeque<String>,
    allowances: HashMap<String, Balance>,
    entries: Entries,
}

struct StoredRun {
    start: NewRun,
    seq: u64,
    report: RunReport,
    ended_at: Option<Timestamp>,
    owned: bool,
    wake_at: Option<Timestamp>,
    cancel_requested: bool,
    steps: Vec<Step>,
    step_index_by_key: HashMap<String, usize>,
    inputs: Vec<String>,
}

impl StoredRun {
    fn is_ready(&self, now: Timestamp) -> bool {
        self.wake_at.is_some_and(|at| at <= now)
    }

    fn status(&self, now: Timestamp) -> RunStatus {
        match self.report.status {
            RunStatus::Waiting if self.is_ready(now) => RunStatus::Running,
            status => status,
        }
    }
}

const AT_ONCE: Option<Timestamp> = Some(Timestamp::EPOCH);

impl Tables {
    fn owned(&mut self, id: &str) -> Result<&mut StoredRun, StoreError> {
        self.runs.get_mut(id).filter(|run| run.owned).ok_or(StoreError::NotOwner)
    }

    /// Sets when a run can be claimed. A run that has an owner or has ended is never scheduled.
    fn schedule(&mut self, id: &str, at: Option<Timestamp>) {
        let Some(run) = self.runs.get_mut(id) else { return };
        let at = at.filter(|_| !run.owned && run.ended_at.is_none());
        if let Some(old) = std::mem::replace(&mut run.wake_at, at) {
            self.wake_ups.remove(&(old, run.seq, id.into()));
        }
        self.wake_ups.extend(at.map(|at| (at, run.seq, id.into())));
    }

    fn open_inputs(&self, run: Option<&str>, now: Timestamp) -> Vec<InputRequest> {
        let ids: Vec<&String> = match run {
            None => self.open.values().collect(),
            Some(run) => {
                let places = self.open_by_run.get(run).into_iter().flatten();
                places.filter_map(|place| self.open.get(place)).collect()
            }
        };
        let requests = ids.into_iter().filter_map(|id| Some(&self.inputs.get(id)?.1.request));
        requests.filter(|request| now < request.expires_at).cloned().collect()
    }

    fn close_input(&mut self, id: &str, state: InputState) -> Option<(InputState, bool)> {
        let (place, input) = self.inputs.get_mut(id)?;
        if input.state != InputState::Open {
            return Some((input.state.clone(), false));
        }
        input.state = state.clone();
        let run = input.request.run_id.clone();
        self.open.remove(place);
        if let Some(places) = self.open_by_run.get_mut(&run)
            && places.remove(place)
            && places.is_empty()
        {
            self.open_by_run.remove(&run);
        }
        if self.runs.contains_key(&run) {
            self.schedule(&run, AT_ONCE);
        } else {
            self.closed_without_run.push_back(id.into());
            if self.closed_without_run.len() > CLOSED_INPUTS_KEPT {
                self.closed_without_run.pop_front().and_then(|id| self.inputs.remove(&id));
            }
        }
        Some((state, true))
    }

    fn withdraw_inputs(&mut self, run: &str) {
        for id in self.runs.get(run).map(|run| run.inputs.clone()).unwrap_or_default() {
            self.close_input(&id, InputState::Withdrawn);
        }
    }

    fn record(&self, run: &StoredRun, now: Timestamp) -> RunRecord {
        let mut report = RunReport { status: run.status(now), ..run.report.clone() };
        if run.ended_at.is_none() {
            report.usage = run.steps.iter().map(|step| step.usage).sum();
            report.inputs = self.open_inputs(Some(&run.start.id), now);
        }
        let NewRun { input, caller, tag, idempotency_key, started_at, .. } = run.start.clone();
        let caller = Some(caller).filter(|name| !name.is_empty());
        let ended_at = run.ended_at;
        let driven = run.owned;
        RunRecord { report, input, caller, tag, idempotency_key, started_at, ended_at, driven }
    }

    /// Removes a run from its queue. If it was first, returns the id of the new first run.
    fn leave_queue(&mut self, key: &str, id: &str) -> Option<String> {
        let queue = self.queues.get_mut(key)?;
        let place = queue.iter().position(|queued| queued == id)?;
        queue.remove(place);
        let Some(first) = queue.front() else {
            self.queues.remove(key);
            return None;
        };
        (place == 0).then(|| first.clone())
    }

    fn forget_oldest_finished(&mut self) {
        let Some(run) = self.finished.pop_front().and_then(|id| self.runs.remove(&id)) else {
            return;
        };
        run.start.idempotency_key.and_then(|key| self.by_idempotency_key.remove(&key));
        run.inputs.iter().for_each(|id| drop(self.inputs.remove(id)));
        self.calls.prune_run(&run.start.id);
        self.conversations.unlink(&run.start.id, &mut self.calls);
    }

    /// Erases the text of a run that has ended.
    fn erase_text(&mut self, id: &str) {
        let Some(run) = self.runs.get_mut(id) else { return };
        run.start.input = Payload::default();
        run.start.queue_key = None;
        run.report = run.report.without_text();
        run.steps.clear();
        run.step_index_by_key.clear();
        run.inputs.drain(..).for_each(|id| drop(self.inputs.remove(&id)));
        self.calls.erase_text_of_run(id);
        self.conversations.unlink(id, &mut self.calls);
    }

    fn put_call(&mut self, mut call: CallWrite) -> Option<calls::Place> {
        let run = &call.record.facts.run;
        let run = self.runs.contains_key(run).then_some(run.as_str());
        let access = call.conversation.as_ref();
        let opened = access.map(|to| self.conversations.open_for_call(to, run, &mut self.calls));
        let (place, is_current) = opened.unzip();
        let is_of_stored_run = run.is_some();
        if is_current == Some(false) {
            call.pending = None;
            call.record.text.take_if(|_| !is_of_stored_run);
        }
        self.calls.put(call, place, is_of_stored_run);
        place
    }

    /// A run that is not stored writes the last state of its calls however it ends.
    fn run_state(&self, id: &str, is_stored: bool) -> RunState {
        match self.runs.get(id) {
            Some(run) if run.owned => RunState::Driven,
            Some(run) if run.ended_at.is_none() => RunState::Stopped,
            None if !is_stored => RunState::Driven,
            _ => RunState::Ended,
        }
    }
}

impl MemoryStore {
    fn with<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&mut Tables) -> Result<T, StoreError>,
    ) -> Pending<T> {
        Box::pin(ready(operation(&mut self.0.lock())))
    }
}

impl Backend for MemoryStore {
    fn folder(&self) -> Option<&Path> {
        None
    }

    fn history(
        &self,
        id: &ConversationId,
        reader: Option<&str>,
        retention: Retention,
    ) -> Pending<History> {
        self.with(|state| {
            let mut history = state.conversations.read(id, reader, retention, &mut state.calls);
            let place = (history.range.conversation, history.epoch);
            history.pending =
                state.calls.pending(place, |run, stored| state.run_state(run, stored));
            Ok(history)
        })
    }

    fn turn_roles(&self, id: &ConversationId, retention: Retention) -> Pending<(u64, Vec<Role>)> {
        self.with(|state| Ok(state.conversations.roles(id, retention, &mut state.calls)))
    }

    fn turns(&self, range: TurnRange) -> Pending<Vec<Arc<Turn>>> {
        self.with(|state| Ok(state.conversations.turns(range)))
    }

    fn add_call(&self, call: CallWrite) -> Pending<Vec<EarlierCall>> {
        self.with(|state| {
            let facts = call.record.facts.clone();
            let place = state.put_call(call);
            Ok(state.calls.bearing_on(&facts, place, |run, stored| state.run_state(run, stored)))
        })
    }

    fn calls(&self, run: &str) -> Pending<Vec<EarlierCall>> {
        self.with(|state| Ok(state.calls.of_run(run, |run, stored| state.run_state(run, stored))))
    }

    fn forget(&self, filter: ConversationFilter) -> Pending<Erasure> {
        self.with(|state| {
            let (conversations, runs) = state.conversations.forget(&filter, &mut state.calls);
            let has_ended =
                |id: &String| state.runs.get(id).is_some_and(|it| it.ended_at.is_some());
            let (ended, unfinished): (Vec<_>, _) = runs.into_iter().partition(has_ended);
            ended.iter().for_each(|id| state.erase_text(id));
            Ok(Erasure { conversations, runs: ended.len(), unfinished })
        })
    }

    fn hand_over(&self, filter: ConversationFilter, to: &str) -> Pending<usize> {
        self.with(|state| {
            let (conversations, runs) = state.conversations.hand_over(&filter, to);
            for id in runs {
                state.runs.get_mut(&id).into_iter().for_each(|run| run.start.caller = to.into());
            }
            Ok(conversations)
        })
    }

    fn write(&self, step: Option<(&str, Step)>, changes: Vec<Change>) -> Pending<()> {
        self.with(|state| {
            let writer = step.as_ref().map(|(run, _)| *run);
            if let Some((id, step)) = step {
                let run = state.owned(id)?;
                if run.cancel_requested && !step.has_ended() {
                    return Err(StoreError::Cancelled);
                }
                let place =
                    *run.step_index_by_key.entry(step.key.clone()).or_insert(run.steps.len());
                match run.steps.get_mut(place) {
                    Some(earlier) => *earlier = step,
                    None => run.steps.push(step),
                }
            }
            for change in changes {
                match change {
                    Change::Append(append) => {
                        state.conversations.append(append, writer, &mut state.calls)
                    }
                    Change::Delete(id) => state.conversations.delete(&id, writer, &mut state.calls),
                    Change::Call(call) => _ = state.put_call(*call),
                    Change::Review(id, review) => state.calls.review(&id, review),
                }
            }
            Ok(())
        })
    }

    fn create(&self, mut start: NewRun) -> Pending<Created> {
        self.with(|state| {
            let id = start.id.clone();
            let key = start.idempotency_key.as_ref();
            if let Some(holder) = key.and_then(|key| state.by_idempotency_key.get(key)) {
                return Ok(Created::Existing(holder.clone()));
            }
            if state.runs.contains_key(&id) {
                return Err(StoreError::Storage(format!("the store already has a run {id}")));
            }
            state.by_idempotency_key.extend(key.map(|key| (key.clone(), id.clone())));
            let owned = start.queue_key.as_ref().is_none_or(|key| {
                let queue = state.queues.entry(key.clone()).or_default();
                queue.push_back(id.clone());
                queue.len() == 1
            });
            let status = if owned { RunStatus::Running } else { RunStatus::Queued };
            start.conversations.drain(..).for_each(|it| state.conversations.link_by_id(&it, &id));
            state.last_seq += 1;
            let run = StoredRun {
                seq: state.last_seq,
                report: RunReport::new(&id, &start.workflow_id, status),
                start,
                ended_at: None,
                owned,
                wake_at: None,
                cancel_requested: false,
                steps: Vec::new(),
                step_index_by_key: HashMap::new(),
                inputs: Vec::new(),
            };
            state.runs.insert(id, run);
            Ok(if owned { Created::Owned } else { Created::Queued })
        })
    }

    fn claim(&self, id: &str, now: Timestamp) -> Pending<Option<Claim>> {
        self.with(|state| {
            let Some(run) = state.runs.get_mut(id) else { return Ok(None) };
            if run.is_ready(now) {
                run.owned = true;
                run.report.status = RunStatus::Running;
                run.report.error = None;
                let steps = run.steps.clone();
                let cancel_requested = run.cancel_requested;
                let run = Box::new(run.start.clone());
                state.schedule(id, None);
                return Ok(Some(Claim::Taken { run, steps, cancel_requested }));
            }
            let queue = run.start.queue_key.as_ref().filter(|_| run.ended_at.is_none());
            let first = queue.and_then(|key| state.queues.get(key)?.front());
            Ok(state.runs.get(first.map_or(id, String::as_str)).map(|first| match first {
                _ if first.owned => Claim::Busy,
                _ if first.is_ready(now) && first.report.status.is_waiting() => {
                    Claim::Behind(first.start.id.clone())
                }
                _ => Claim::NotRunnable,
            }))
        })
    }

    fn park(&self, id: &str, inputs: Vec<String>) -> Pending<()> {
        self.with(|state| {
            let deadlines = inputs.iter().map(|id| match state.inputs.get(id) {
                Some((_, Input { request, state: InputState::Open })) => request.expires_at,
                _ => Timestamp::EPOCH,
            });
            let deadline = deadlines.min().unwrap_or_default();
            let run = state.owned(id)?;
            run.owned = false;
            run.report.status = RunStatus::Waiting;
            let wake_at = if run.cancel_requested { AT_ONCE } else { Some(deadline) };
            state.schedule(id, wake_at);
            Ok(())
        })
    }

    fn release_with(
        &self,
        id: &str,
        paused_for: Option<String>,
        entries: Vec<Entry>,
    ) -> Pending<()> {
        self.with(|state| {
            let run = state.owned(id)?;
            run.owned = false;
            if paused_for.is_some() {
                run.report.status = RunStatus::Paused;
                run.report.error = paused_for;
            }
            state.entries.add(entries);
            state.schedule(id, AT_ONCE);
            Ok(())
        })
    }

    fn finish_with(
        &self,
        report: RunReport,
        now: Timestamp,
        entries: Vec<Entry>,
    ) -> Pending<Option<String>> {
        self.with(|state| {
            let id = report.run_id.clone();
            let run = state.owned(&id)?;
            run.owned = false;
            run.ended_at = Some(now);
            run.report = report;
            let next = run.start.queue_key.clone().and_then(|key| state.leave_queue(&key, &id));
            next.iter().for_each(|next| state.schedule(next, AT_ONCE));
            state.withdraw_inputs(&id);
            state.entries.add(entries);
            state.finished.push_back(id);
            if state.finished.len() > FINISHED_RUNS_KEPT {
                state.forget_oldest_finished();
            }
            Ok(next)
        })
    }

    fn request_cancel(&self, id: &str) -> Pending<()> {
        self.with(|state| {
            state.runs.get_mut(id).into_iter().for_each(|run| run.cancel_requested = true);
            state.withdraw_inputs(id);
            state.schedule(id, AT_ONCE);
            Ok(())
        })
    }

    fn run(&self, id: &str, now: Timestamp) -> Pending<Option<RunRecord>> {
        self.with(|state| Ok(state.runs.get(id).map(|run| state.record(run, now))))
    }

    fn runs(&self, filter: RunFilter, now: Timestamp) -> Pending<Vec<RunRecord>> {
        self.with(|state| {
            let mut runs: Vec<_> = (state.runs.values())
                .filter(|run| filter.status.is_none_or(|status| status == run.status(now)))
                .filter(|run| filter.tag.is_none() || filter.tag == run.start.tag)
                .collect();
            runs.sort_unstable_by_key(|run| std::cmp::Reverse(run.seq));
            runs.truncate(filter.limit.unwrap_or(usize::MAX));
            Ok(runs.into_iter().map(|run| state.record(run, now)).collect())
        })
    }

    fn steps(&self, id: &str) -> Pending<Vec<Step>> {
        self.with(|state| Ok(state.runs.get(id).map(|run| run.steps.clone()).unwrap_or_default()))
    }

    fn open_input_with(&self, request: InputRequest, entries: Vec<Entry>) -> Pending<Input> {
        self.with(|state| {
            if let Some((_, known)) = state.inputs.get(&request.id) {
                return Ok(known.clone());
            }
            state.last_seq += 1;
            let id = request.id.clone();
            let place = state.last_seq;
            state.open.insert(place, id.clone());
            state.open_by_run.entry(request.run_id.clone()).or_default().insert(place);
            if let Some(run) = state.runs.get_mut(&request.run_id) {
                run.inputs.push(id.clone());
            }
            let input = Input { request, state: InputState::Open };
            state.inputs.insert(id, (place, input.clone()));
            state.entries.add(entries);
            Ok(input)
        })
    }

    fn input(&self, id: &str) -> Pending<Option<Input>> {
        self.with(|state| Ok(state.inputs.get(id).map(|(_, input)| input.clone())))
    }

    fn close_input_with(
        &self,
        id: &str,
        closed: InputState,
        entries: Vec<Entry>,
    ) -> Pending<Option<(InputState, bool)>> {
        self.with(|state| {
            let closing = state.close_input(id, closed);
            if let Some((_, true)) = closing {
                state.entries.add(entries);
            }
            Ok(closing)
        })
    }

    fn open_inputs(&self, run: Option<&str>, now: Timestamp) -> Pending<Vec<InputRequest>> {
        self.with(|state| Ok(state.open_inputs(run, now)))
    }

    fn charge(&self, allowance: &str, cost: f64, max_cost: Option<f64>) -> Pending<Balance> {
        self.with(|state| {
            let balance = state.allowances.entry(allowance.into()).or_default();
            balance.spent += cost;
            balance.max_cost = max_cost.unwrap_or(balance.max_cost);
            Ok(*balance)
        })
    }

    fn entry(&self, kind: &'static str, key: &str) -> Pending<Option<Entry>> {
        self.with(|state| Ok(state.entries.get(kind, key).cloned()))
    }

    fn entries(
        &self,
        kind: &'static str,
        filter: EntryFilter,
        limit: usize,
    ) -> Pending<Vec<Entry>> {
        self.with(|state| Ok(state.entries.list(kind, filter, limit)))
    }

    fn swap(&self, swaps: Vec<Swap>) -> Pending<bool> {
        self.with(|state| Ok(state.entries.swap(swaps)))
    }

    fn signals(&self) -> Pending<Signals> {
        self.with(|_| Ok(Signals::default()))
    }

    fn claimable(&self, group: &str, now: Timestamp, limit: usize) -> Pending<Vec<String>> {
        self.with(|state| {
            let due = state.wake_ups.iter().take_while(|(at, ..)| *at <= now);
            let runs = due.filter_map(|(.., id)| state.runs.get(id));
            let ours = runs.filter(|run| run.start.group == group);
            Ok(ours.take(limit).map(|run| run.start.id.clone()).collect())
        })
    }

    fn prune(&self, ended_before: Timestamp, retention: Retention) -> Pending<bool> {
        self.with(|state| {
            state.conversations.expire(retention, &mut state.calls);
            for _ in 0..PRUNE_BATCH {
                let oldest = state.finished.front().and_then(|id| state.runs.get(id)?.ended_at);
                if oldest.is_none_or(|ended| ended >= ended_before) {
                    return Ok(false);
                }
                state.forget_oldest_finished();
            }
            Ok(true)
        })
    }
}
