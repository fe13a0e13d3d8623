//! The runs of the store in memory: who owns each, and when it can go on.

use std::collections::HashMap;

use super::Tables;
use crate::message::Payload;
use crate::report::{RunRecord, RunReport, RunStatus, Step, retried_run};
use crate::store::Entry;
use crate::store::backend::*;
use crate::timestamp::Timestamp;

const FINISHED_RUNS_KEPT: usize = 10_000;
/// How much the inputs, steps and results of those may take.
const FINISHED_BYTES_KEPT: usize = 256 << 20;
/// How much the inputs of the runs that wait or are at work may take.
const MOST_UNFINISHED_BYTES: usize = 512 << 20;

pub(super) struct StoredRun {
    pub start: NewRun,
    pub seq: i64,
    /// What it counts for in `finished_bytes` or `unfinished_bytes`.
    bytes: usize,
    pub report: RunReport,
    pub ended_at: Option<Timestamp>,
    pub owned: bool,
    pub wake_at: Option<Timestamp>,
    pub cancel_requested: bool,
    pub steps: Vec<Step>,
    pub step_index_by_key: HashMap<String, usize>,
    pub inputs: Vec<String>,
}

impl StoredRun {
    fn step_bytes(&self) -> usize {
        let parts = self.steps.iter().flat_map(|step| step.output.iter().chain([&step.request]));
        parts.map(|part| part.get().len()).sum()
    }

    /// What a reader parses of the input must not stay in the store.
    fn copy_of_start(&self) -> NewRun {
        NewRun { input: self.start.input.compact(), ..self.start.clone() }
    }

    pub(super) fn is_ready(&self, now: Timestamp) -> bool {
        self.wake_at.is_some_and(|at| at <= now)
    }

    pub(super) fn status(&self, now: Timestamp) -> RunStatus {
        match self.report.status {
            RunStatus::Waiting if self.is_ready(now) => RunStatus::Running,
            status => status,
        }
    }
}

pub(super) const AT_ONCE: Option<Timestamp> = Some(Timestamp::EPOCH);

impl Tables {
    pub(super) fn owned(&mut self, id: &str) -> Result<&mut StoredRun, StoreError> {
        self.runs.get_mut(id).filter(|run| run.owned).ok_or(StoreError::NotOwner)
    }

    /// Sets when a run can be claimed. A run that has an owner or has ended is never scheduled.
    pub(super) fn schedule(&mut self, id: &str, at: Option<Timestamp>) {
        let Some(run) = self.runs.get_mut(id) else { return };
        let at = at.filter(|_| !run.owned && run.ended_at.is_none());
        if let Some(old) = std::mem::replace(&mut run.wake_at, at) {
            self.wake_ups.remove(&(old, run.seq, id.into()));
        }
        self.wake_ups.extend(at.map(|at| (at, run.seq, id.into())));
    }

    pub(super) fn check_room(&self, bytes: usize) -> Result<(), StoreError> {
        if self.unfinished_bytes.saturating_add(bytes) < MOST_UNFINISHED_BYTES {
            return Ok(());
        }
        let limit = MOST_UNFINISHED_BYTES >> 20;
        Err(StoreError::Storage(format!(
            "the memory store holds its limit of {limit} MiB of unfinished runs"
        )))
    }

    pub(super) fn create(&mut self, mut start: NewRun) -> Result<Created, StoreError> {
        let id = start.id.clone();
        let key = start.idempotency_key.as_ref();
        if let Some(holder) = key.and_then(|key| self.by_idempotency_key.get(key)) {
            return Ok(Created::Existing(holder.clone()));
        }
        if self.runs.contains_key(&id) {
            return Err(StoreError::Storage(format!("the store already has a run {id}")));
        }
        let bytes = start.input.compact_bytes();
        self.check_room(bytes)?;
        if !self.entries.swap(std::mem::take(&mut start.swaps)) {
            return Ok(Created::Declined);
        }
        self.unfinished_bytes += bytes;
        start.input = start.input.compact();
        self.by_idempotency_key.extend(key.map(|key| (key.clone(), id.clone())));
        let owned = start.queue_key.as_ref().is_none_or(|key| {
            let queue = self.queues.entry(key.clone()).or_default();
            queue.push_back(id.clone());
            queue.len() == 1
        });
        let status = if owned { RunStatus::Running } else { RunStatus::Queued };
        start.conversations.drain(..).for_each(|it| self.conversations.link_by_id(&it, &id));
        self.last_seq += 1;
        let run = StoredRun {
            seq: self.last_seq,
            bytes,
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
        self.by_seq.insert(run.seq, id.clone());
        self.runs.insert(id, run);
        Ok(if owned { Created::Owned } else { Created::Queued })
    }

    pub(super) fn footprint(&self, id: &str, now: Timestamp) -> Option<Footprint> {
        let run = self.runs.get(id).filter(|run| run.is_ready(now) && !run.cancel_requested)?;
        Some(Footprint {
            workflow_id: run.start.workflow_id.clone(),
            caller: run.start.caller.clone(),
            bytes: run.start.input.size().bytes() + run.step_bytes(),
        })
    }

    pub(super) fn claim(&mut self, id: &str, now: Timestamp) -> Result<Option<Claim>, StoreError> {
        let Some(run) = self.runs.get_mut(id) else { return Ok(None) };
        if run.is_ready(now) {
            run.owned = true;
            run.report.status = RunStatus::Running;
            run.report.error = None;
            let steps = run.steps.clone();
            let cancel_requested = run.cancel_requested;
            let run = Box::new(run.copy_of_start());
            self.schedule(id, None);
            return Ok(Some(Claim::Taken { run, steps, cancel_requested }));
        }
        let queue = run.start.queue_key.as_ref().filter(|_| run.ended_at.is_none());
        let first = queue.and_then(|key| self.queues.get(key)?.front());
        Ok(self.runs.get(first.map_or(id, String::as_str)).map(|first| match first {
            _ if first.owned => Claim::Busy,
            _ if first.is_ready(now) && first.report.status.is_waiting() => {
                Claim::Behind(first.start.id.clone())
            }
            _ => Claim::NotRunnable,
        }))
    }

    pub(super) fn park(&mut self, id: &str, awaited: &Awaited) -> Result<(), StoreError> {
        let deadlines = awaited.inputs.iter().map(|id| match self.inputs.get(id) {
            Some((_, Input { request, state: InputState::Open })) => request.expires_at,
            _ => Timestamp::EPOCH,
        });
        let deadline = deadlines.chain(awaited.until).min().unwrap_or_default();
        let run = self.owned(id)?;
        run.owned = false;
        run.report.status = RunStatus::Waiting;
        let wake_at = if run.cancel_requested { AT_ONCE } else { Some(deadline) };
        self.schedule(id, wake_at);
        Ok(())
    }

    pub(super) fn release(
        &mut self,
        id: &str,
        paused_for: Option<String>,
        entries: Vec<Entry>,
    ) -> Result<(), StoreError> {
        let run = self.owned(id)?;
        run.owned = false;
        if paused_for.is_some() {
            run.report.status = RunStatus::Paused;
            run.report.error = paused_for;
        }
        self.entries.add(entries);
        self.schedule(id, AT_ONCE);
        Ok(())
    }

    pub(super) fn finish(
        &mut self,
        report: RunReport,
        now: Timestamp,
        entries: Vec<Entry>,
    ) -> Result<Option<String>, StoreError> {
        let id = report.run_id.clone();
        let run = self.owned(&id)?;
        run.owned = false;
        run.ended_at = Some(now);
        run.report = report;
        let unfinished = run.bytes;
        run.bytes += run.step_bytes();
        for result in &mut run.report.results {
            result.payload = result.payload.compact();
            run.bytes += result.payload.compact_bytes();
        }
        let finished = run.bytes;
        let next = run.start.queue_key.clone().and_then(|key| self.leave_queue(&key, &id));
        next.iter().for_each(|next| self.schedule(next, AT_ONCE));
        self.withdraw_inputs(&id);
        self.entries.add(entries);
        self.finished.push_back(id);
        self.unfinished_bytes -= unfinished;
        self.finished_bytes += finished;
        while self.finished.len() > FINISHED_RUNS_KEPT
            || (self.finished_bytes > FINISHED_BYTES_KEPT && self.finished.len() > 1)
        {
            self.finished.pop_front().into_iter().for_each(|oldest| self.erase_run(&oldest));
        }
        Ok(next)
    }

    pub(super) fn record(&self, run: &StoredRun, now: Timestamp) -> RunRecord {
        let mut report = RunReport { status: run.status(now), ..run.report.clone() };
        if run.ended_at.is_none() {
            report.usage = run.steps.iter().map(|step| step.usage).sum();
            report.inputs = self.open_inputs(Some(&run.start.id), now);
        }
        let NewRun { input, caller, tag, idempotency_key, started_at, .. } = run.copy_of_start();
        let caller = Some(caller).filter(|name| !name.is_empty());
        let ended_at = run.ended_at;
        let driven = run.owned;
        RunRecord {
            report,
            input,
            caller,
            tag,
            retry_of: retried_run(idempotency_key.as_deref()),
            idempotency_key,
            started_at,
            ended_at,
            driven,
            abridged: false,
        }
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

    /// Erases a batch of the runs that are past their retention, or have none and ended before
    /// `cutoff`. Returns whether more may be left.
    pub(super) fn prune_runs(&mut self, now: Timestamp, cutoff: Timestamp) -> bool {
        let is_expired = |id: &&String| {
            let run = self.runs.get(*id);
            let cutoff =
                run.and_then(|run| run.start.retention).map_or(cutoff, |time| now.before(time));
            run.and_then(|run| run.ended_at).is_some_and(|ended| ended < cutoff)
        };
        let expired =
            Vec::from_iter(self.finished.iter().filter(is_expired).take(PRUNE_BATCH).cloned());
        expired.iter().for_each(|id| self.erase_run(id));
        self.finished.retain(|id| self.runs.contains_key(id));
        expired.len() == PRUNE_BATCH
    }

    pub(super) fn erase_if_ended(&mut self, id: &str) {
        if let Some(place) = self.finished.iter().rposition(|ended| ended == id) {
            self.finished.remove(place);
            self.erase_run(id);
        }
    }

    /// Erases a run that has ended, from all but `finished`.
    fn erase_run(&mut self, id: &str) {
        let Some(run) = self.runs.remove(id) else { return };
        self.by_seq.remove(&run.seq);
        self.finished_bytes -= run.bytes;
        run.start.idempotency_key.and_then(|key| self.by_idempotency_key.remove(&key));
        run.inputs.iter().for_each(|id| drop(self.inputs.remove(id)));
        self.calls.prune_run(&run.start.id);
        self.conversations.unlink(&run.start.id, &mut self.calls);
    }

    /// Erases the text of a run that has ended.
    pub(super) fn erase_text(&mut self, id: &str) {
        let Some(run) = self.runs.get_mut(id) else { return };
        run.start.input = Payload::default();
        run.start.setup = "{}".into();
        run.start.queue_key = None;
        run.report = run.report.without_text();
        run.steps.clear();
        run.step_index_by_key.clear();
        run.inputs.drain(..).for_each(|id| drop(self.inputs.remove(&id)));
        self.calls.erase_text_of_run(id);
        self.conversations.unlink(id, &mut self.calls);
    }
}
