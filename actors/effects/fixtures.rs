//! What a script holds beside replies, results and answers.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use super::{Effects, Listing, ReplayedRun};
use crate::failure::Failure;
use crate::llm::Turn;

/// The servers' lists, the earlier conversations and the custom steps of a script.
pub(crate) trait Fixtures {
    /// Whether it has replies or steps for this very message, and not just for its node.
    fn has_entries_for(&self, message: &str) -> bool;

    /// The tools of the server that `node` calls `server`.
    fn listing(&self, node: &str, server: &str) -> Option<Listing>;

    fn history(&self, session: &str) -> Option<&[Arc<Turn>]>;

    /// The outcome of the next custom step with this `label` under `name`. `None` if those are really taken.
    fn next_step(&self, name: &str, label: &str) -> Option<Result<Value, Failure>>;
}

impl Effects {
    /// Whether this is a replay or a test. Those have a store of their own, and wait for no clock.
    pub(crate) fn is_in_sandbox(&self) -> bool {
        self.services().is_sandbox
    }

    /// What a script has this message's entries under: its own key, or else its node's id.
    pub(super) fn name_in_script(&self) -> Cow<'_, str> {
        let own = self.run.substitutes.fixtures.as_ref().and_then(|fixtures| {
            let message = format!("{}{}", self.path, self.local_id());
            fixtures.has_entries_for(&message).then_some(message)
        });
        own.map_or(self.node_id().into(), Cow::Owned)
    }

    pub(crate) fn scripted_listing(&self, server: &str) -> Option<Listing> {
        self.run.substitutes.fixtures.as_ref()?.listing(self.node_id(), server)
    }

    /// Whether this run has the whole list of `server` without asking it.
    pub(crate) fn has_recorded_listing(&self, server: &str) -> bool {
        self.replayed().is_some_and(ReplayedRun::has_listings)
            || self.scripted_listing(server).is_some()
    }
}
