//! Following a run that another process drives.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::{Message, relay_of, send};
use crate::actors::event::Event;
use crate::actors::listeners::Listeners;
use crate::actors::run::attend;
use crate::actors::runtime::Shared;
use crate::actors::sync::Flag;
use crate::llm::Delta;

/// How long a run's end is held back for its last events, whose sender may have died.
const PATIENCE: Duration = Duration::from_secs(2);

/// The runs whose events are coming in, each with a flag for when the last have.
#[derive(Default)]
pub(super) struct Hearing(Mutex<HashMap<Arc<str>, Arc<Flag>>>);

/// Asks whichever process drives `run`, now or soon, for its events.
pub(in crate::actors::run) fn ask(shared: &Shared, run: &str) {
    let Some(listeners) = relay_of(shared).and_then(|_| shared.runs.followers(run)) else { return };
    request(shared, [(run.into(), listeners)]);
}

pub(super) fn remind(shared: &Shared) {
    shared.relaying.hearing.0.lock().retain(|run, _| shared.runs.followers(run).is_some());
    request(shared, shared.runs.followed_elsewhere());
}

/// A listener that has stopped reading cannot hold up a run elsewhere, so it is not asked for.
fn request(shared: &Shared, runs: impl IntoIterator<Item = (Arc<str>, Arc<Listeners>)>) {
    let reading = runs.into_iter().filter(|(_, listeners)| listeners.have_room());
    let runs = Vec::from_iter(reading.filter_map(|(run, to)| Some((run, to.keenest()?))));
    if !runs.is_empty() {
        drop(send(shared, None, &Message::Follow(runs)));
    }
}

pub(super) fn hear(shared: &Arc<Shared>, run: Arc<str>, events: Vec<Event>, last: bool) {
    let Some(listeners) = shared.runs.followers(&run) else { return };
    for event in events {
        match event {
            Event::Text { source, text } => listeners.send_delta(&source, Delta::Text(&text)),
            Event::Reasoning { source, text } => {
                listeners.send_delta(&source, Delta::Reasoning(&text));
            }
            Event::Waiting { report, stored, .. } => listeners.send_waiting(&report, stored),
            event => listeners.send(|| event.clone()),
        }
    }
    let mut hearing = shared.relaying.hearing.0.lock();
    if last {
        hearing.remove(&run).inspect(|over| over.raise());
        attend(shared, run);
    } else {
        hearing.entry(run).or_default();
    }
}

/// Waits for the events of `run` that are still on their way, so that its end does not pass them.
pub(in crate::actors::run) async fn heard_out(shared: &Shared, run: &str) {
    let hearing = &shared.relaying.hearing.0;
    let over = hearing.lock().get(run).cloned();
    if let Some(over) = over.filter(|_| !shared.closing.is_raised())
        && tokio::time::timeout(PATIENCE, over.raised()).await.is_err()
    {
        hearing.lock().remove(run);
    }
}
