//! Passing the events of a run that this process drives to the processes that follow it.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::asking::listen;
use super::{Message, relay_of, send};
use crate::actors::event::Event;
use crate::actors::listeners::Listener;
use crate::actors::run::RunState;
use crate::actors::runtime::Shared;
use crate::actors::sync::Flag;
use crate::store::Address;

/// How long a follower is remembered after it last asked.
const MEMORY: Duration = Duration::from_secs(10);

/// The runs that this process drives, and those that others follow, which it may come to drive.
#[derive(Default)]
pub(super) struct Audiences(Mutex<HashMap<Arc<str>, Audience>>);

#[derive(Default)]
struct Audience {
    driven: Option<(Arc<RunState>, Arc<Flag>)>,
    followers: HashMap<Address, Follower>,
}

struct Follower {
    streamed: bool,
    asked_at: Instant,
    teller: Option<Teller>,
}

/// A task that passes events on. Once this is dropped, it sends what is left and ends.
struct Teller(Arc<Flag>);

impl Drop for Teller {
    fn drop(&mut self) {
        self.0.raise();
    }
}

impl Audiences {
    pub(super) fn lose(&self, run: &str) {
        let audiences = self.0.lock();
        audiences.get(run).and_then(|of| of.driven.as_ref()).inspect(|(_, lost)| lost.raise());
    }

    pub(super) fn drop_the_silent(&self) {
        self.0.lock().retain(|_, audience| {
            audience.followers.retain(|_, follower| follower.asked_at.elapsed() < MEMORY);
            audience.driven.is_some() || !audience.followers.is_empty()
        });
    }
}

impl Audience {
    fn start_tellers(&mut self, shared: &Arc<Shared>) {
        let Some((run, _)) = &self.driven else { return };
        let Some(listeners) = &run.listeners else { return };
        for (to, follower) in self.followers.iter_mut().filter(|(_, one)| one.teller.is_none()) {
            let (listener, stop) =
                (listeners.add(listen(follower.streamed)), Arc::<Flag>::default());
            run.activity.repeat_stall();
            // Ahead of the run's end in the store, so that the follower knows to wait for the rest.
            let greeting = Message::Events { run: run.id.clone(), events: Vec::new(), last: false };
            drop(send(shared, Some(*to), &greeting));
            shared.spawn(tell(shared.clone(), *to, run.id.clone(), listener, stop.clone()));
            follower.teller = Some(Teller(stop));
        }
    }
}

pub(super) fn admit(shared: &Arc<Shared>, from: Address, runs: Vec<(Arc<str>, bool)>) {
    let (mut audiences, asked_at) = (shared.relaying.audiences.0.lock(), Instant::now());
    for (run, streamed) in runs {
        let audience = audiences.entry(run).or_default();
        let newcomer = Follower { streamed, asked_at, teller: None };
        audience.followers.entry(from).or_insert(newcomer).asked_at = asked_at;
        audience.start_tellers(shared);
    }
}

/// While one message is being committed the next one's events gather, so a slow relay sends fewer.
async fn tell(shared: Arc<Shared>, to: Address, run: Arc<str>, from: Listener, stop: Arc<Flag>) {
    let next = || poll_fn(|cx| from.poll_next(cx));
    // The follower learns from the store that the run rests there or has ended.
    let is_news = |event: &Event| {
        !matches!(event, Event::RunEnd { .. } | Event::Waiting { stored: true, .. })
    };
    loop {
        let first = tokio::select! {
            biased;
            () = stop.raised() => None,
            event = next() => event,
        };
        let last = first.is_none();
        let rest = std::iter::from_fn(|| next().now_or_never().flatten());
        let events = first.into_iter().chain(rest).filter(is_news).collect();
        let sending = send(&shared, Some(to), &Message::Events { run: run.clone(), events, last });
        if last {
            return;
        }
        sending.await.unwrap_or_else(|error| log::debug!("run {run}: events were lost: {error}"));
    }
}

/// One spell of driving a stored run, during which other processes can follow it.
pub(in crate::actors::run) struct Spell<'a>(Option<(&'a Shared, Arc<str>, Arc<Flag>)>);

impl<'a> Spell<'a> {
    pub(in crate::actors::run) fn begin(shared: &'a Arc<Shared>, run: &Arc<RunState>) -> Self {
        Self(relay_of(shared).map(|_| {
            let (mut audiences, lost) =
                (shared.relaying.audiences.0.lock(), Arc::<Flag>::default());
            let audience = audiences.entry(run.id.clone()).or_default();
            audience.driven = Some((run.clone(), lost.clone()));
            audience.start_tellers(shared);
            (&**shared, run.id.clone(), lost)
        }))
    }

    /// Resolves if the run is taken from this process.
    pub(in crate::actors::run) async fn lost(&self) {
        match &self.0 {
            Some((.., lost)) => lost.raised().await,
            None => std::future::pending().await,
        }
    }
}

impl Drop for Spell<'_> {
    fn drop(&mut self) {
        let Some((shared, run, _)) = &self.0 else { return };
        if let Some(audience) = shared.relaying.audiences.0.lock().get_mut(run) {
            audience.driven = None;
            audience.followers.values_mut().for_each(|follower| follower.teller = None);
        }
    }
}
