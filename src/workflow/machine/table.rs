//! Working out, once, which steps leave each state, and which steps no run can come to.

use std::collections::HashMap;

use super::pattern::Pattern;
use super::{State, Step};
use crate::suggest::did_you_mean;
use crate::workflow::Place;
use crate::workflow::shape::Reader;

pub(super) const START: &str = "0";
pub(super) const END: &str = "end";

/// A step's `states`.
pub(super) struct Transition {
    pub from: Pattern,
    /// The pattern as it was written.
    pub written: String,
    pub to: String,
    pub place: Place,
}

/// The states that can be reached, nearest first. Points each of `steps` at its next state.
pub(super) fn connect(routes: &[Transition], steps: &mut [Step]) -> Vec<State> {
    let mut by_name = HashMap::<&str, Vec<usize>>::new();
    let mut broad = Vec::new();
    for (step, route) in routes.iter().enumerate() {
        match &route.from {
            Pattern::Named(names) => {
                names.iter().for_each(|name| by_name.entry(name).or_default().push(step));
            }
            _ => broad.push(step),
        }
    }
    let mut names = vec![START];
    let mut numbers = HashMap::from([(START, 0)]);
    let mut states = Vec::new();
    while let Some(&name) = names.get(states.len()) {
        let exits = (name != END).then(|| {
            let mut exits = by_name.remove(name).unwrap_or_default();
            exits.extend(broad.iter().filter(|&&step| routes[step].from.matches(name)));
            exits.sort_unstable();
            exits.dedup();
            exits
        });
        for &step in exits.iter().flatten() {
            steps[step].to = *numbers.entry(&routes[step].to).or_insert_with(|| {
                names.push(&routes[step].to);
                names.len() - 1
            });
        }
        states.push(State { name: name.into(), exits });
    }
    states
}

pub(super) fn report_unreachable(reader: &mut Reader<'_>, routes: &[Transition], states: &[State]) {
    let mut taken = vec![false; routes.len()];
    states.iter().flat_map(|state| &state.exits).flatten().for_each(|&step| taken[step] = true);
    if !taken.contains(&true) {
        let first = routes.first().map(|route| route.place.clone()).unwrap_or_default();
        return reader.fault(&first, format!("no step starts from \"{START}\", the first state"));
    }
    let reached: HashMap<_, _> = states.iter().map(|state| (state.name(), state)).collect();
    // A misspelt name leaves a state that is entered and never left.
    let stuck = states.iter().filter(|state| state.exits.as_ref().is_some_and(Vec::is_empty));
    let stuck: Vec<_> = stuck.map(State::name).take(100).collect();
    if taken.iter().all(|taken| *taken)
        && !reached.contains_key(END)
        && let Some(route) = routes.iter().find(|route| stuck.contains(&route.to.as_str()))
    {
        let shown = route.to.escape_debug();
        reader.fault(&route.place, format!("no step leaves '{shown}', and none leads to '{END}'"));
    }
    for (route, taken) in routes.iter().zip(taken) {
        let Pattern::Named(names) = &route.from else {
            if !taken {
                let pattern = route.written.escape_debug();
                reader.fault(&route.place, format!("'{pattern}' matches no reachable state"));
            }
            continue;
        };
        for name in names {
            if name == END {
                reader.fault(&route.place, "no step can start from 'end', where a run is over");
            } else if !reached.contains_key(name.as_str()) {
                let shown = name.escape_debug();
                let hint = did_you_mean(name, stuck.clone());
                reader.fault(&route.place, format!("state '{shown}' is unreachable{hint}"));
            }
        }
    }
}
