//! A machine as boxes and arrows.

use std::collections::HashMap;

use super::{Actor, State, Step};
use crate::workflow::diagram::Label;

/// Keeps a state's id distinct from every actor's, since no node's id contains a slash.
const ID_PREFIX: &str = "state/";

/// A machine's diagram. A pattern such as `!end` gets a box of its own, so that its step is one
/// arrow and not one from each state that it matches.
pub(crate) struct Drawing {
    boxes: Vec<String>,
    end: Option<usize>,
    /// One for each step.
    arrows: Vec<Arrow>,
}

struct Arrow {
    from: usize,
    to: usize,
    caption: String,
}

impl Drawing {
    /// `sources` are the steps' patterns, as written.
    pub(super) fn new(
        states: &[State],
        steps: &[Step],
        sources: &[String],
        actors: &[Actor],
    ) -> Self {
        let mut names: Vec<_> = states.iter().map(State::name).collect();
        let mut places: HashMap<_, _> = names.iter().copied().zip(0..names.len()).rev().collect();
        let mut arrows = Vec::new();
        for (step, source) in steps.iter().zip(sources) {
            let from = *places.entry(source).or_insert_with(|| {
                names.push(source);
                names.len() - 1
            });
            let calls =
                step.actions.iter().map(|a| format!("{}.{}", actors[a.actor].name, a.method));
            let parts = Some(step.caption.clone()).filter(|text| !text.is_empty()).into_iter();
            let caption = parts.chain(calls).collect::<Vec<_>>().join(", ");
            arrows.push(Arrow { from, to: step.to, caption });
        }
        let boxes = names.iter().map(|name| format!("{ID_PREFIX}{name}")).collect();
        Self { boxes, end: states.iter().position(|state| state.exits.is_none()), arrows }
    }

    pub(crate) fn box_ids(&self) -> impl Iterator<Item = &str> {
        self.boxes.iter().map(String::as_str)
    }

    /// For each step: the id that it starts from, its caption, and the id that it leads to.
    pub(crate) fn arrows(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.arrows.iter().map(|a| (&*self.boxes[a.from], &*a.caption, &*self.boxes[a.to]))
    }

    pub(crate) fn mermaid(&self) -> String {
        let boxes = self.boxes.iter().enumerate().map(|(place, id)| {
            let name = Label(&id[ID_PREFIX.len()..]);
            format!("    state \"{name}\" as s{place}\n")
        });
        let arrows = self.arrows.iter().map(|Arrow { from, to, caption }| match &**caption {
            "" => format!("    s{from} --> s{to}\n"),
            caption => format!("    s{from} --> s{to}: {}\n", Label(caption)),
        });
        let lines = ["stateDiagram-v2\n".into()].into_iter().chain(boxes);
        let lines = lines.chain(["    [*] --> s0\n".into()]).chain(arrows);
        lines.chain(self.end.map(|end| format!("    s{end} --> [*]\n"))).collect()
    }
}
