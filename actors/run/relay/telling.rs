//! Passing the events of a run that this process drives to the processes that follow it.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{Message, relay_of, send};
use crate::actors::event::Event;
use crate::actors::listeners::{Listen, Listener};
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
    /// There while this process drives the run, and raised if the run is taken from it.
    lost: Option<Arc<Flag>>,
    /// This process has just put the run down, perhaps while a request to follow it was on its way.
    put_down: bool,
    followers: HashMap<Address, Follower>,
}

struct Follower {
    listen: Listen,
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
        audiences.get(run).and_then(|of| of.lost.as_ref()).inspect(|lost| lost.raise());
    }

    pub(super) fn drop_the_silent(&self) {
        self.0.lock().retain(|_, audience| {
            audience.followers.retain(|_, follower| follower.asked_at.elapsed() < MEMORY);
            audience.put_down = false;
            audience.lost.is_some() || !audience.followers.is_empty()
        });
    }
}

impl Audience {
    fn start_tellers(&mut self, shared: &Arc<Shared>, run: &Arc<str>) {
        let untold = |(_, one): &(_, &mut Follower)| self.lost.is_some() && one.teller.is_none();
        for (to, follower) in self.followers.iter_mut().filter(untold) {
            let Some(listener) = shared.runs.follow_known(run, follower.listen) else { return };
            // Ahead of the run's end in the store, so that the follower knows to wait for the rest.
            let greeting = Message::Events { run: run.clone(), events: Vec::new(), last: false };
            drop(send(shared, Some(*to), &greeting));
            let stop = Arc::<Flag>::default();
            shared.spawn(tell(shared.clone(), *to, run.clone(), listener, stop.clone()));
            follower.teller = Some(Teller(stop));
        }
    }
}

pub(super) fn admit(shared: &Arc<Shared>, from: Address, runs: Vec<(Arc<str>, Listen)>) {
    let mut audiences = shared.relaying.audiences.0.lock();
    let asked_at = Instant::now();
    for (run, listen) in runs {
        let audience = audiences.entry(run.clone()).or_default();
        if audience.put_down && audience.lost.is_none() && !audience.followers.contains_key(&from) {
            let over = Message::Events { run: run.clone(), events: Vec::new(), last: true };
            drop(send(shared, Some(from), &over));
        }
        let newcomer = Follower { listen, asked_at, teller: None };
        let follower = audience.followers.entry(from).or_insert(newcomer);
        if follower.listen == Listen::Outcome && listen != Listen::Outcome {
            follower.teller = None;
        }
        follower.listen = follower.listen.max(listen);
        follower.asked_at = asked_at;
        audience.start_tellers(shared, &run);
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
    pub(in crate::actors::run) fn begin(shared: &'a Arc<Shared>, run: &str) -> Self {
        Self(relay_of(shared).map(|_| {
            let run = Arc::<str>::from(run);
            let lost = Arc::<Flag>::default();
            let mut audiences = shared.relaying.audiences.0.lock();
            let audience = audiences.entry(run.clone()).or_default();
            audience.lost = Some(lost.clone());
            audience.start_tellers(shared, &run);
            (&**shared, run, lost)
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
            audience.lost = None;
            audience.put_down = true;
            audience.followers.values_mut().for_each(|follower| follower.teller = None);
        }
    }
}
