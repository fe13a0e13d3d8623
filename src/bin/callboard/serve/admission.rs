//! Which new runs the server takes.
//!
//! It takes any while it is within `server.max-queued-runs` and `server.max-queued-bytes`. Past
//! them, it still takes a run whose caller or queue has less than an equal share, so that whoever has
//! filled the server shuts nobody else out.
//!
//! Each caller takes at most half of the extra room that it finds, so that some is left for the next.
//! With a limit of 12, four callers that flood the server in turn get 12, 6, 3 and 2 places.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use actix_web::http::StatusCode;
use callboard::cli_support::ServerSettings;
use parking_lot::Mutex;

use super::refusal::Refusal;

pub struct Admission {
    limit: Load,
    /// Names are kept as hashes, since a `queueBy` key can be as long as a body.
    hasher: RandomState,
    held: Mutex<Held>,
}

#[derive(Clone, Copy, Default)]
struct Load {
    runs: usize,
    bytes: usize,
}

#[derive(Default)]
struct Held {
    total: Load,
    callers: HashMap<u64, Caller>,
}

#[derive(Default)]
struct Caller {
    total: Load,
    queues: HashMap<u64, Load>,
}

/// A run's place in the server. Dropping it frees the place.
pub struct Place {
    admission: Arc<Admission>,
    caller: u64,
    queue: u64,
    bytes: usize,
}

impl Admission {
    pub fn new(settings: &ServerSettings) -> Arc<Self> {
        let limit = Load { runs: settings.max_queued_runs, bytes: settings.max_queued_bytes };
        Arc::new(Self { limit, hasher: RandomState::new(), held: Mutex::default() })
    }

    /// A place for a run with an input of `bytes`. `queue` is its workflow and its `queueBy` key.
    pub fn admit(
        self: &Arc<Self>,
        caller: &str,
        queue: (&str, Option<&str>),
        bytes: usize,
    ) -> Result<Place, Refusal> {
        let (caller, queue) = (self.hasher.hash_one(caller), self.hasher.hash_one(queue));
        let place = Place { admission: self.clone(), caller, queue, bytes };
        let mut held = self.held.lock();
        let callers = held.callers.len() + usize::from(!held.callers.contains_key(&caller));
        held.total.add(bytes);
        let total = held.total;
        let of_caller = held.callers.entry(caller).or_default();
        of_caller.total.add(bytes);
        let of_queue = of_caller.queues.entry(queue).or_default();
        of_queue.add(bytes);
        let (of_queue, queues, of_caller) = (*of_queue, of_caller.queues.len(), of_caller.total);
        drop(held);

        let fits = |measure: fn(Load) -> usize| {
            let limit = measure(self.limit);
            let before_this_run = |own| measure(own) - measure(Load { runs: 1, bytes });
            // Counting what it has a second time keeps as much again free for others.
            let is_fair = |own, share, extra_room| {
                measure(own) <= share
                    && measure(total) + before_this_run(own) <= limit.saturating_add(extra_room)
            };
            // Queues get only half of the extra room, or one caller with many could shut out the rest.
            measure(total) <= limit
                || is_fair(of_caller, limit / callers, limit)
                || is_fair(of_queue, limit / callers / queues, limit.div_ceil(2))
        };
        let Load { runs, bytes } = self.limit;
        let error = if !fits(|load| load.runs) {
            format!("server.max-queued-runs ({runs}) runs are under way already")
        } else if !fits(|load| load.bytes) && total.runs > 1 {
            format!("the runs under way leave no room within server.max-queued-bytes ({bytes})")
        } else {
            return Ok(place);
        };
        Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, error))
    }
}

impl Load {
    fn add(&mut self, bytes: usize) {
        self.runs += 1;
        self.bytes += bytes;
    }

    /// Returns whether no run is left.
    fn remove(&mut self, bytes: usize) -> bool {
        self.runs -= 1;
        self.bytes -= bytes;
        self.runs == 0
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut held = self.admission.held.lock();
        held.total.remove(self.bytes);
        let Some(caller) = held.callers.get_mut(&self.caller) else { return };
        if caller.queues.get_mut(&self.queue).is_some_and(|queue| queue.remove(self.bytes)) {
            caller.queues.remove(&self.queue);
        }
        if caller.total.remove(self.bytes) {
            held.callers.remove(&self.caller);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admission(max_queued_runs: usize, max_queued_bytes: usize) -> Arc<Admission> {
        let mut settings = ServerSettings::default();
        (settings.max_queued_runs, settings.max_queued_bytes) = (max_queued_runs, max_queued_bytes);
        Admission::new(&settings)
    }

    #[test]
    fn a_full_server_leaves_room_for_the_next_caller_and_queue() {
        let admission = admission(12, 1000);
        let fill = |caller, key| {
            let admit = || admission.admit(caller, ("flow", Some(key)), 1).ok();
            Vec::from_iter(std::iter::from_fn(admit))
        };
        let held = [fill("ann", "a"), fill("ann", "b"), fill("bob", "a"), fill("cy", "a")];
        assert_eq!(held.each_ref().map(Vec::len), [12, 3, 5, 2]);
        drop(held);
        assert!(admission.held.lock().callers.is_empty());
    }

    #[test]
    fn each_flooding_caller_takes_half_of_the_room_that_is_left() {
        let admission = admission(12, 1000);
        let held = ["ann", "bob", "cy", "di"].map(|caller| {
            Vec::from_iter(std::iter::from_fn(|| admission.admit(caller, ("flow", None), 1).ok()))
        });
        assert_eq!(held.each_ref().map(Vec::len), [12, 6, 3, 2]);
    }

    #[test]
    fn a_new_key_for_each_run_gains_nothing() {
        let admission = admission(10, 1000);
        let admit = |key: usize| admission.admit("ann", ("flow", Some(&key.to_string())), 1).ok();
        assert_eq!(Vec::from_iter((0..30).filter_map(admit)).len(), 10);
    }

    #[test]
    fn one_callers_queues_leave_room_for_other_callers() {
        let admission = admission(10, 1000);
        let admit =
            |caller, key: usize| admission.admit(caller, ("flow", Some(&key.to_string())), 1);
        let keys = [0; 10].into_iter().chain(1..30);
        let flood = Vec::from_iter(keys.filter_map(|key| admit("ann", key).ok()));
        let others = ["bob", "cy", "di"].map(|caller| admit(caller, 0));
        assert!(flood.len() == 15 && others.iter().all(Result::is_ok));
    }

    #[test]
    fn bytes_count_but_never_against_a_lone_run() {
        let admission = admission(10, 100);
        let admit = |caller, bytes| admission.admit(caller, ("flow", None), bytes);
        let _lone = admit("ann", 150).unwrap();
        assert!(
            admit("ann", 1).err().unwrap().to_string().contains("server.max-queued-bytes (100)")
        );
        assert!(admit("bob", 51).is_err() && admit("bob", 50).is_ok());
    }
}
