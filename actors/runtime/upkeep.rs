//! A runtime's background life: watching the store while it is open, then shutting down in order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::Shared;
use crate::actors::inputs::Closed;
use crate::actors::run::attend;
use crate::actors::supervisor::{CloseConnections, Stop};
use crate::store::StoreError;
use crate::timestamp::Timestamp;

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SWEEP: u64 = 5;
const TICKS_PER_PRUNE: u64 = 600;
/// No more runs are picked up unasked while this many are being driven.
const MOST_ADOPTED: usize = 512;

/// Lets `shutdown` return even if the actix system goes first and takes this task with it.
struct Life(Arc<Shared>);

impl Drop for Life {
    fn drop(&mut self) {
        self.0.closing.raise();
        self.0.closed.raise();
    }
}

pub(super) fn live(
    shared: Arc<Shared>,
    adopts: bool,
    owns_thread: bool,
) -> impl Future<Output = ()> {
    let life = Life(shared);
    async move {
        let shared = &life.0;
        tokio::select! {
            () = shared.closing.raised() => {}
            () = watch(shared, adopts) => {}
        }
        // Those who follow a resting run are told that nothing more will come.
        shared.runs.unattended(true).into_iter().for_each(|run| attend(shared, run));
        shared.work.empty().await;
        let _ = shared.supervisor.send(CloseConnections).await;
        shared.workflows.lock().clear();
        shared.closed.raise();

        shared.abandoned.raised().await;
        let _ = shared.supervisor.send(Stop).await;
        if owns_thread {
            actix_rt::System::current().stop();
        }
    }
}

async fn watch(shared: &Arc<Shared>, adopts: bool) {
    let mut failing = false;
    for tick in 0.. {
        let looked = look_around(shared, tick, adopts).await;
        if let (Err(error), false) = (&looked, failing) {
            log::warn!("the store cannot be watched: {error}");
        }
        failing = looked.is_err();
        sleep(TICK).await;
    }
}

async fn look_around(shared: &Arc<Shared>, tick: u64, adopts: bool) -> Result<(), StoreError> {
    let (store, sweeps) = (shared.store.backend(), tick.is_multiple_of(TICKS_PER_SWEEP));
    if tick.is_multiple_of(TICKS_PER_PRUNE) {
        let keep = shared.keep();
        store.prune(keep.now.before(shared.settings.store.retention), keep).await?;
    }
    if shared.work.count() > 0 {
        let signals = store.signals().await?;
        signals.cancel.iter().for_each(|run| shared.runs.cancel(run));
        signals
            .answered
            .into_iter()
            .for_each(|(id, state)| shared.inputs.do_send(Closed(id, state)));
    }
    shared.runs.unattended(sweeps).into_iter().for_each(|run| attend(shared, run));
    let held_back = {
        let mut held_back = shared.held_back.lock();
        held_back.retain(|_, until| *until > Instant::now());
        held_back.len()
    };
    let room = MOST_ADOPTED.saturating_sub(shared.work.count());
    if adopts && sweeps && room > 0 {
        let mut runs = store.claimable(&shared.group, Timestamp::now(), room + held_back).await?;
        runs.retain(|run| !shared.held_back.lock().contains_key(run));
        runs.into_iter().take(room).for_each(|run| attend(shared, run.into()));
    }
    Ok(())
}
