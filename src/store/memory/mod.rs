//! The store that keeps everything in memory, and so loses it when the process ends.

mod calls;
mod conversations;
mod entries;
mod inputs;
mod listing;
mod runs;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::future::ready;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use self::calls::Calls;
use self::conversations::Conversations;
use self::entries::Entries;
use self::runs::{AT_ONCE, StoredRun};
use super::backend::*;
use super::{
    CallWrite, ConversationFilter, ConversationId, Entry, EntryFilter, History, InputFilter, Page,
    Retention, RunFilter, Span, Swap,
};
use crate::llm::{Role, Turn};
use crate::policy::calls::{EarlierCall, RunState};
use crate::policy::input::InputRequest;
use crate::report::{RunRecord, RunReport, Step, TurnRange};
use crate::timestamp::Timestamp;

#[derive(Default)]
pub(super) struct MemoryStore(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    conversations: Conversations,
    calls: Calls,
    runs: HashMap<String, StoredRun>,
    by_seq: BTreeMap<i64, String>,
    /// The last sequence number given out. It orders runs and questions by creation.
    last_seq: i64,
    by_idempotency_key: HashMap<String, String>,
    queues: HashMap<String, VecDeque<String>>,
    /// The runs that have no owner, as (time at which it can be claimed, `seq`, id).
    wake_ups: BTreeSet<(Timestamp, i64, String)>,
    finished: VecDeque<String>,
    finished_bytes: usize,
    unfinished_bytes: usize,
    inputs: HashMap<String, (i64, Input)>,
    open: BTreeMap<i64, String>,
    open_by_run: HashMap<String, BTreeSet<i64>>,
    closed_without_run: VecDeque<String>,
    entries: Entries,
}

impl Tables {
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

    fn check_writable(&self) -> Pending<()> {
        self.with(|state| state.check_room(0))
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
            Ok(Erasure { conversations, runs: ended, unfinished })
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

    fn create(&self, start: NewRun) -> Pending<Created> {
        self.with(|state| state.create(start))
    }

    fn footprint(&self, id: &str, now: Timestamp) -> Pending<Option<Footprint>> {
        self.with(|state| Ok(state.footprint(id, now)))
    }

    fn claim(&self, id: &str, now: Timestamp) -> Pending<Option<Claim>> {
        self.with(|state| state.claim(id, now))
    }

    fn park(&self, id: &str, awaited: Awaited) -> Pending<()> {
        self.with(|state| state.park(id, &awaited))
    }

    fn release_with(
        &self,
        id: &str,
        paused_for: Option<String>,
        entries: Vec<Entry>,
    ) -> Pending<()> {
        self.with(|state| state.release(id, paused_for, entries))
    }

    fn finish_with(
        &self,
        report: RunReport,
        now: Timestamp,
        entries: Vec<Entry>,
    ) -> Pending<Option<String>> {
        self.with(|state| state.finish(report, now, entries))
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

    fn list_runs(
        &self,
        filter: &RunFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Pending<Page<RunRecord>> {
        self.with(|state| state.list_runs(filter, span, now))
    }

    fn list_inputs(
        &self,
        filter: &InputFilter,
        span: Option<Span>,
        now: Timestamp,
    ) -> Pending<Page<InputRequest>> {
        self.with(|state| state.list_inputs(filter, span, now))
    }

    fn start_of(&self, id: &str) -> Pending<Option<NewRun>> {
        self.with(|state| Ok(state.runs.get(id).map(|run| run.start.clone())))
    }

    fn run_with_key(&self, key: &str) -> Pending<Option<String>> {
        self.with(|state| Ok(state.by_idempotency_key.get(key).cloned()))
    }

    fn erase_run(&self, id: &str) -> Pending<()> {
        self.with(|state| {
            state.erase_if_ended(id);
            Ok(())
        })
    }

    fn steps(&self, id: &str) -> Pending<Vec<Step>> {
        self.with(|state| Ok(state.runs.get(id).map(|run| run.steps.clone()).unwrap_or_default()))
    }

    fn open_input_with(&self, request: InputRequest, entries: Vec<Entry>) -> Pending<Input> {
        self.with(|state| state.open_input(request, entries))
    }

    fn input(&self, id: &str) -> Pending<Option<Input>> {
        self.with(|state| Ok(state.inputs.get(id).map(|(_, input)| input.clone())))
    }

    fn inputs_of(&self, run: &str) -> Pending<Vec<Input>> {
        self.with(|state| {
            let ids = state.runs.get(run).into_iter().flat_map(|run| &run.inputs);
            Ok(ids.filter_map(|id| Some(state.inputs.get(id)?.1.clone())).collect())
        })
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
            Ok(state.prune_runs(retention.now, ended_before))
        })
    }
}
