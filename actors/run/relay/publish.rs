//! Passing the events of a run that this process drives to the processes that follow it.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{RelayMessage, send};
use crate::actors::effects::{Event, Listen, Listener};
use crate::actors::run::Engine;
use crate::store::Address;

/// How long a subscription lasts unless it is renewed.
const SUBSCRIPTION_LIFE: Duration = Duration::from_secs(10);

/// The runs that this process drives, and those that others follow, which it may come to drive.
#[derive(Default)]
pub(super) struct Publications(Mutex<HashMap<Arc<str>, Publication>>);

#[derive(Default)]
struct Publication {
    /// Set while this process drives the run, and cancelled if the run is taken from it.
    driving: Option<CancellationToken>,
    /// This process has just stopped driving the run, so a new subscriber has come too late.
    just_stopped: bool,
    subscribers: HashMap<Address, Subscriber>,
}

struct Subscriber {
    listen: Listen,
    renewed_at: Instant,
    /// Dropping this makes the task that forwards events send what is left and end.
    forwarder: Option<DropGuard>,
}

impl Publications {
    pub(super) fn ownership_lost(&self, run: &str) {
        self.0.lock().get(run).and_then(|it| it.driving.as_ref()).inspect(|token| token.cancel());
    }

    pub(super) fn remove_expired(&self) {
        self.0.lock().retain(|_, publication| {
            publication.subscribers.retain(|_, it| it.renewed_at.elapsed() < SUBSCRIPTION_LIFE);
            publication.just_stopped = false;
            publication.driving.is_some() || !publication.subscribers.is_empty()
        });
    }
}

impl Publication {
    fn start_forwarders(&mut self, engine: &Arc<Engine>, run: &Arc<str>) {
        if self.driving.is_none() {
            return;
        }
        for (to, subscriber) in self.subscribers.iter_mut().filter(|it| it.1.forwarder.is_none()) {
            let Some(local) = engine.registry.subscribe_known(run, subscriber.listen) else {
                return;
            };
            // This arrives before the store shows the run's end, so the subscriber knows to wait for
            // the remaining events.
            let first = RelayMessage::Events { run: run.clone(), events: Vec::new(), last: false };
            drop(send(engine, Some(*to), &first));
            let stop = CancellationToken::new();
            let forwarding =
                forward(engine.clone(), *to, run.clone(), local.listener, stop.clone());
            engine.arbiter.spawn(forwarding);
            subscriber.forwarder = Some(stop.drop_guard());
        }
    }
}

/// Adds or renews the subscriptions of the process `from`.
pub(super) fn add_subscriber(engine: &Arc<Engine>, from: Address, runs: Vec<(Arc<str>, Listen)>) {
    let mut publications = engine.relay.publications.0.lock();
    let renewed_at = Instant::now();
    for (run, listen) in runs {
        let publication = publications.entry(run.clone()).or_default();
        let is_new = !publication.subscribers.contains_key(&from);
        if is_new && publication.just_stopped && publication.driving.is_none() {
            let last = RelayMessage::Events { run: run.clone(), events: Vec::new(), last: true };
            drop(send(engine, Some(from), &last));
        }
        let new = Subscriber { listen, renewed_at, forwarder: None };
        let subscriber = publication.subscribers.entry(from).or_insert(new);
        if subscriber.listen == Listen::Outcome && listen != Listen::Outcome {
            // It now wants events, which the old forwarder does not get.
            subscriber.forwarder = None;
        }
        subscriber.listen = subscriber.listen.max(listen);
        subscriber.renewed_at = renewed_at;
        publication.start_forwarders(engine, &run);
    }
}

/// Events gather while a message is being sent, so a slow relay gets fewer and larger messages.
async fn forward(
    engine: Arc<Engine>,
    to: Address,
    run: Arc<str>,
    from: Listener,
    stop: CancellationToken,
) {
    let next = || poll_fn(|cx| from.poll_next(cx));
    // The subscriber learns from the store that the run is parked or has ended.
    let is_forwarded = |event: &Event| {
        !matches!(event, Event::RunEnd { .. } | Event::Waiting { stored: true, .. })
    };
    loop {
        let first = tokio::select! {
            biased;
            () = stop.cancelled() => None,
            event = next() => event,
        };
        let last = first.is_none();
        let rest = std::iter::from_fn(|| next().now_or_never().flatten());
        let events = first.into_iter().chain(rest).filter(is_forwarded).collect();
        let sending =
            send(&engine, Some(to), &RelayMessage::Events { run: run.clone(), events, last });
        if last {
            return;
        }
        sending.await.unwrap_or_else(|error| log::debug!("run {run}: events were lost: {error}"));
    }
}

/// Publishes a run's events to other processes until it is dropped.
pub(in crate::actors::run) struct PublishGuard {
    engine: Arc<Engine>,
    run: Arc<str>,
    ownership_lost: CancellationToken,
}

impl PublishGuard {
    /// `None` if the store has no relay.
    pub(in crate::actors::run) fn begin(engine: &Arc<Engine>, run: &Arc<str>) -> Option<Self> {
        engine.store().relay()?;
        let ownership_lost = CancellationToken::new();
        let mut publications = engine.relay.publications.0.lock();
        let publication = publications.entry(run.clone()).or_default();
        publication.driving = Some(ownership_lost.clone());
        publication.start_forwarders(engine, run);
        Some(Self { engine: engine.clone(), run: run.clone(), ownership_lost })
    }

    /// Resolves if the run is taken from this process.
    pub(in crate::actors::run) async fn ownership_lost(&self) {
        self.ownership_lost.cancelled().await;
    }
}

impl Drop for PublishGuard {
    fn drop(&mut self) {
        if let Some(publication) = self.engine.relay.publications.0.lock().get_mut(&self.run) {
            publication.driving = None;
            publication.just_stopped = true;
            publication.subscribers.values_mut().for_each(|subscriber| subscriber.forwarder = None);
        }
    }
}
