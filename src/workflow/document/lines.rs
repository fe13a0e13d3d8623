//! The line of every key and list item in a document.

use std::collections::HashMap;

use crate::workflow::fault::{Place, Step};

/// Values are numbered as they appear, from 0 for the root.
#[derive(Clone, Default)]
pub(super) struct LineIndex {
    lines: Vec<usize>,
    children: HashMap<(usize, Step), usize>,
}

impl LineIndex {
    /// The line of `place`, or of its nearest ancestor that exists. It is 0 if no lines were
    /// recorded.
    pub(super) fn of(&self, place: &Place) -> usize {
        let mut value = 0;
        for step in place.steps() {
            let Some(&child) = self.children.get(&(value, step.clone())) else { break };
            value = child;
        }
        self.lines.get(value).copied().unwrap_or(0)
    }
}

/// Builds [`LineIndex`] from a document's tokens, in order.
#[derive(Default)]
pub(super) struct LineRecorder {
    found: LineIndex,
    open: Vec<(usize, Next)>,
}

/// What an open map or list takes next.
enum Next {
    Item(usize),
    Key,
    Value { key: String, line: usize },
}

impl LineRecorder {
    /// A key, or a value without parts. `text` is called only for a key.
    pub(super) fn scalar(&mut self, line: usize, text: impl FnOnce() -> String) {
        match self.open.last_mut() {
            Some((_, next @ Next::Key)) => *next = Next::Value { key: text(), line },
            _ => {
                self.add(line);
            }
        }
    }

    pub(super) fn open_map(&mut self, line: usize) {
        let map = self.add(line);
        self.open.push((map, Next::Key));
    }

    pub(super) fn open_list(&mut self, line: usize) {
        let list = self.add(line);
        self.open.push((list, Next::Item(0)));
    }

    pub(super) fn close(&mut self) {
        self.open.pop();
    }

    pub(super) fn finish(self) -> LineIndex {
        self.found
    }

    /// Records a value and returns its number. A value in a map gets the line of its key.
    fn add(&mut self, mut line: usize) -> usize {
        let value = self.found.lines.len();
        if let Some((parent, next)) = self.open.last_mut() {
            let step = match std::mem::replace(next, Next::Key) {
                Next::Item(index) => {
                    *next = Next::Item(index + 1);
                    Some(Step::Index(index))
                }
                Next::Value { key, line: key_line } => {
                    line = key_line;
                    Some(Step::Key(key))
                }
                Next::Key => None,
            };
            self.found.children.extend(step.map(|step| ((*parent, step), value)));
        }
        self.found.lines.push(line);
        value
    }
}
