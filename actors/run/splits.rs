//! Knowing when an `AGGREGATE` has all that it will get.
//!
//! Each time that a `SPLITTER` splits a message, its items and all that comes of them form a
//! *frame*. Frames nest. For each frame and aggregate, this counts the messages of the frame, and of
//! the frames inside it, that could still reach the aggregate. At zero, the aggregate emits.

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::actors::effects::{MessagePath, REJECTED_KEY};
use crate::message::{Message, Metadata};
use crate::workflow::Graph;

/// The frame outside every split.
pub(super) const WHOLE_RUN: usize = 0;

/// A message on its way to a node.
#[derive(Clone)]
pub(super) struct Delivery {
    pub message: Message,
    pub path: MessagePath,
    pub frame: usize,
}

/// A frame and an aggregate node: what one output of that aggregate is gathered for.
type Group = (usize, usize);

pub(super) struct Splits<'a> {
    graph: &'a Graph,
    /// The message that was split, for each frame from 1 on. The aggregate's output continues its path.
    origins: Vec<Delivery>,
    under_way: HashMap<Group, usize>,
    gathered: HashMap<Group, Vec<Delivery>>,
    maybe_complete: Vec<Group>,
}

impl<'a> Splits<'a> {
    pub(super) fn new(graph: &'a Graph) -> Self {
        let under_way = HashMap::default();
        let gathered = HashMap::default();
        Self { graph, origins: Vec::new(), under_way, gathered, maybe_complete: Vec::new() }
    }

    /// Opens a frame for the items of `origin`. Its aggregates emit even if no item reaches them.
    pub(super) fn open(&mut self, splitter: usize, origin: Delivery) -> usize {
        self.origins.push(origin);
        let frame = self.origins.len();
        for &aggregate in self.graph.closers_of(splitter) {
            self.group((frame, aggregate));
        }
        frame
    }

    pub(super) fn gather(&mut self, aggregate: usize, delivery: Delivery) {
        self.group((delivery.frame, aggregate)).push(delivery);
    }

    /// Counts a message in `frame` that is at `node`.
    pub(super) fn enter(&mut self, frame: usize, node: usize) {
        for group in self.fed_by(frame, node) {
            *self.under_way.entry(group).or_default() += 1;
        }
    }

    pub(super) fn leave(&mut self, frame: usize, node: usize) {
        for group in self.fed_by(frame, node) {
            if let Some(count) = self.under_way.remove(&group).filter(|count| *count > 1) {
                self.under_way.insert(group, count - 1);
            } else {
                self.maybe_complete.push(group);
            }
        }
    }

    /// An aggregate that has all its items, and its message `{items, count}`. [`Splits::enter`] has
    /// already been called for that message.
    pub(super) fn next_complete(&mut self) -> Option<(usize, Delivery)> {
        loop {
            let group @ (frame, aggregate) = self.maybe_complete.pop()?;
            if !self.under_way.contains_key(&group)
                && let Some(items) = self.gathered.remove(&group)
            {
                return Some((aggregate, self.combine(frame, items)));
            }
        }
    }

    fn combine(&self, frame: usize, mut items: Vec<Delivery>) -> Delivery {
        items.sort_by_cached_key(|item| item.path.map_hops(|hop| (hop.place, hop.index)));
        let payloads: Vec<Value> =
            items.iter().map(|item| item.message.payload.json().clone()).collect();
        let mut payload = json!({ "items": null, "count": items.len() });
        payload["items"] = payloads.into();
        if let Some(origin) = self.origin(frame) {
            let mut message = origin.message.with_payload(payload);
            if let Some(node) =
                items.iter().find_map(|item| item.message.metadata.get(REJECTED_KEY))
            {
                message.metadata.insert(REJECTED_KEY, node.clone());
            }
            return Delivery { message, ..origin.clone() };
        }
        let entries = items.iter().flat_map(|item| item.message.metadata.as_object()).flatten();
        let metadata: serde_json::Map<_, _> =
            entries.map(|(k, v)| (k.clone(), v.clone())).collect();
        let message = Message { payload: payload.into(), metadata: Metadata::from(metadata) };
        Delivery { message, path: MessagePath::joining(items.iter().map(|item| &item.path)), frame }
    }

    fn group(&mut self, group @ (frame, aggregate): Group) -> &mut Vec<Delivery> {
        if !self.gathered.contains_key(&group) {
            // The group will become a message in the frame around its own.
            self.enter(self.origin(frame).map_or(WHOLE_RUN, |origin| origin.frame), aggregate);
            self.maybe_complete.push(group);
        }
        self.gathered.entry(group).or_default()
    }

    fn origin(&self, frame: usize) -> Option<&Delivery> {
        self.origins.get(frame.checked_sub(1)?)
    }

    fn fed_by(&self, frame: usize, node: usize) -> Vec<Group> {
        let frames =
            || std::iter::successors(Some(frame), |&inner| Some(self.origin(inner)?.frame));
        let aggregates = self.graph.aggregates_after(node).iter();
        aggregates.flat_map(|&aggregate| frames().map(move |frame| (frame, aggregate))).collect()
    }
}
