//! Following a run that another process drives.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{RelayMessage, send};
use crate::actors::effects::{Event, Listeners};
use crate::actors::run::Engine;
use crate::llm::Delta;

/// How long a run's end is held back for its last events, whose sender may have died.
const LAST_EVENTS_TIMEOUT: Duration = Duration::from_secs(2);

/// The runs whose events are coming in. A run's token is cancelled when its last events have come.
#[derive(Default)]
pub(super) struct Subscriptions(Mutex<HashMap<Arc<str>, CancellationToken>>);

/// Asks whichever process drives `run`, now or soon, for its events.
pub(in crate::actors::run) fn subscribe(engine: &Engine, run: &str) {
    let listeners = engine.store().relay().and_then(|_| engine.registry.followers(run));
    request_events(engine, listeners.map(|listeners| (run.into(), listeners)));
}

/// Asks again for the events of every followed run, since a publisher forgets a silent subscriber.
pub(super) fn renew(engine: &Engine) {
    engine.relay.subscriptions.0.lock().retain(|run, _| engine.registry.followers(run).is_some());
    request_events(engine, engine.registry.followed_runs());
}

fn request_events(engine: &Engine, runs: impl IntoIterator<Item = (Arc<str>, Arc<Listeners>)>) {
    // A full queue cannot slow a run in another process down, so no more is asked for it.
    let reading = runs.into_iter().filter(|(_, listeners)| listeners.have_room());
    let runs = Vec::from_iter(reading.filter_map(|(run, to)| Some((run, to.most_wanted()?))));
    if !runs.is_empty() {
        drop(send(engine, None, &RelayMessage::Follow(runs)));
    }
}

pub(super) fn receive(engine: &Arc<Engine>, run: Arc<str>, events: Vec<Event>, last: bool) {
    let Some(listeners) = engine.registry.followers(&run) else { return };
    for event in events {
        match event {
            Event::Text { source, text } => listeners.send_delta(&source, Delta::Text(&text)),
            Event::Reasoning { source, text } => {
                listeners.send_delta(&source, Delta::Reasoning(&text));
            }
            retry @ Event::Retry { .. } => listeners.send_retry(retry),
            Event::Waiting { report, stored, .. } => listeners.send_waiting(&report, stored),
            event => listeners.send(|| event.clone()),
        }
    }
    let mut subscriptions = engine.relay.subscriptions.0.lock();
    if last {
        subscriptions.remove(&run).inspect(|ended| ended.cancel());
        engine.wake(run);
    } else {
        subscriptions.entry(run).or_default();
    }
}

/// Waits for the events of `run` that are still on their way, so that its report comes after them.
pub(in crate::actors::run) async fn wait_for_last_events(engine: &Engine, run: &str) {
    let subscriptions = &engine.relay.subscriptions.0;
    let ended = subscriptions.lock().get(run).cloned();
    if let Some(ended) = ended.filter(|_| !engine.is_shutting_down())
        && tokio::time::timeout(LAST_EVENTS_TIMEOUT, ended.cancelled()).await.is_err()
    {
        subscriptions.lock().remove(run);
    }
}
