//! The questions of the store in memory.

use super::Tables;
use super::runs::AT_ONCE;
use crate::policy::input::InputRequest;
use crate::store::Entry;
use crate::store::backend::*;
use crate::timestamp::Timestamp;

/// How many closed questions that belong to no stored run are kept, so that someone who answers
/// late can be told that the question is closed.
const CLOSED_INPUTS_KEPT: usize = 1_000;

impl Tables {
    pub(super) fn open_input(
        &mut self,
        request: InputRequest,
        entries: Vec<Entry>,
    ) -> Result<Input, StoreError> {
        if let Some((_, known)) = self.inputs.get(&request.id) {
            return Ok(known.clone());
        }
        self.last_seq += 1;
        let id = request.id.clone();
        let place = self.last_seq;
        self.open.insert(place, id.clone());
        self.open_by_run.entry(request.run_id.clone()).or_default().insert(place);
        if let Some(run) = self.runs.get_mut(&request.run_id) {
            run.inputs.push(id.clone());
        }
        let input = Input { request, state: InputState::Open };
        self.inputs.insert(id, (place, input.clone()));
        self.entries.add(entries);
        Ok(input)
    }

    pub(super) fn open_inputs(&self, run: Option<&str>, now: Timestamp) -> Vec<InputRequest> {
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

    pub(super) fn close_input(
        &mut self,
        id: &str,
        state: InputState,
    ) -> Option<(InputState, bool)> {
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

    pub(super) fn withdraw_inputs(&mut self, run: &str) {
        for id in self.runs.get(run).map(|run| run.inputs.clone()).unwrap_or_default() {
            self.close_input(&id, InputState::Withdrawn);
        }
    }
}
