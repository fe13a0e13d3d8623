use std::collections::{BTreeSet, HashSet};

use super::*;

const EVENTS: [Event; 17] = {
    use Event::*;
    [
        Owned,
        Overloaded,
        NoRoom,
        Queued,
        CancelRequested,
        NotResumable,
        BusyElsewhere,
        NotRunnable,
        Stalled,
        Interrupted,
        RunEnded,
        Duplicate,
        NotFound,
        StoreFailed,
        ShuttingDown,
        Done,
        Woken,
    ]
};

const USUAL: Conditions = Conditions {
    is_stored: true,
    has_listeners: true,
    is_shutting_down: false,
    waits_for_store: false,
};

struct Transition {
    from: State,
    event: Event,
    conditions: Conditions,
    to: State,
}

/// Every transition that can be reached from a state in which a run's task starts.
fn transitions() -> Vec<Transition> {
    let mut unvisited = vec![State::Creating, State::Driving, State::Idle(Idle::Waiting)];
    let mut seen: HashSet<_> = unvisited.iter().copied().collect();
    let mut found = Vec::new();
    while let Some(from) = unvisited.pop() {
        for (event, bits) in EVENTS.into_iter().flat_map(|event| (0..16).map(move |n| (event, n))) {
            let conditions = Conditions {
                is_stored: bits & 1 != 0,
                has_listeners: bits & 2 != 0,
                is_shutting_down: bits & 4 != 0,
                waits_for_store: bits & 8 != 0,
            };
            if let Some(to) = from.next(event, conditions) {
                unvisited.extend(seen.insert(to).then_some(to));
                found.push(Transition { from, event, conditions, to });
            }
        }
    }
    found
}

fn after(start: State, events: &[Event], conditions: Conditions) -> Vec<State> {
    let next = |state: &mut State, event: &Event| {
        *state = state.next(*event, conditions).unwrap();
        Some(*state)
    };
    events.iter().scan(start, next).collect()
}

#[test]
fn a_run_is_parked_for_an_approval_and_driven_to_its_end_after_the_answer() {
    use Event::{Done, NotRunnable, Owned, RunEnded, Stalled, Woken};
    use State::{Claiming, Creating, Driving, Ended, Finishing, Parking, Reporting};
    let waits = after(Creating, &[Owned, Stalled, Done, NotRunnable, NotRunnable], USUAL);
    assert_eq!(waits, [Driving, Parking, Claiming, Reporting, State::Idle(Idle::Waiting)]);
    let ends = after(State::Idle(Idle::Waiting), &[Woken, Owned, RunEnded, Done], USUAL);
    assert_eq!(ends, [Claiming, Driving, Finishing, Ended]);
}

#[test]
fn listeners_outlast_a_failure_of_the_store_only_if_the_runtime_waits_for_it() {
    let events = [Event::StoreFailed, Event::Done];
    assert_eq!(after(State::Finishing, &events, USUAL)[1], State::Closed);
    let waiting = Conditions { waits_for_store: true, ..USUAL };
    assert_eq!(after(State::Finishing, &events, waiting)[1], State::Idle(Idle::Waiting));
}

#[test]
fn only_an_owned_run_is_driven() {
    for Transition { event, to, .. } in transitions() {
        assert_eq!(to == State::Driving, event == Event::Owned);
    }
}

#[test]
fn a_stored_run_is_never_left_without_telling_the_store() {
    for Transition { from, to, conditions, .. } in transitions() {
        if from == State::Driving && conditions.is_stored {
            assert!(to.is_driven_here(), "{to:?}");
        }
    }
}

#[test]
fn the_end_of_a_stored_run_is_announced_only_once_it_is_stored() {
    for Transition { from, event, to, conditions } in transitions() {
        if to == State::Ended && conditions.is_stored {
            assert_eq!((from, event), (State::Finishing, Event::Done));
        }
    }
}

#[test]
fn a_shutdown_claims_no_run_and_leaves_no_listener_waiting() {
    for Transition { to, conditions, .. } in transitions() {
        if conditions.is_shutting_down {
            assert_ne!(to, State::Claiming);
            assert!(!(conditions.has_listeners && matches!(to, State::Idle(_))));
        }
    }
}

#[test]
fn every_state_but_the_last_two_has_a_way_on() {
    let transitions = transitions();
    for Transition { to, .. } in &transitions {
        let goes_on = transitions.iter().any(|transition| transition.from == *to);
        assert_eq!(goes_on, !matches!(to, State::Ended | State::Closed), "{to:?}");
    }
}

#[test]
fn the_diagram_in_the_manual_has_every_transition_outside_a_shutdown() {
    let name = |state: State| format!("{state:?}").split('(').next().unwrap().to_owned();
    let usual = transitions().into_iter().filter(|it| !it.conditions.is_shutting_down);
    let in_code =
        BTreeSet::from_iter(usual.map(|it| format!("{} --> {}", name(it.from), name(it.to))));
    let lines = include_str!("../../../docs/architecture.md").lines();
    let arrows = lines.filter(|line| line.contains(" --> ") && !line.contains("[*]"));
    let drawn = arrows.map(|line| line.split(':').next().unwrap().trim().to_owned());
    assert_eq!(BTreeSet::from_iter(drawn), in_code);
}
