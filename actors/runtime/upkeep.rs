//! A runtime's background life: watching the store while it is open, then shutting down in order.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Shared;
use crate::actors::inputs::Closed;
use crate::actors::run::{attend, relay};
use crate::actors::supervisor::{CloseConnections, Stop};
use crate::store::{Pending, Signals, StoreError};
use crate::timestamp::Timestamp;

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_SWEEP: u64 = 5;
/// A relay brings word of followed runs, so looking them up only makes up for word that was missed.
const TICKS_PER_RELAYED_LOOK: u64 = 4 * TICKS_PER_SWEEP;
const TICKS_PER_PRUNE: u64 = 600;
/// No more runs are picked up unasked while this many are being driven.
const MOST_ADOPTED: usize = 512;

/// Lets `shutdown` and runs end even if the actix system goes first and takes this task with it.
struct Life(Arc<Shared>);

impl Drop for Life {
    fn drop(&mut self) {
        self.0.closing.raise();
        self.0.runs.abandon();
        self.0.workers.iter().for_each(|worker| worker.do_send(Stop));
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
            () = relay::serve(shared) => {}
            () = adopt_when_told(shared), if adopts => {}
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
    let mut next_prune = 0;
    for tick in 0_u64.. {
        let sweeps = tick.is_multiple_of(TICKS_PER_SWEEP);
        let mut looked = Ok(());
        if tick >= next_prune {
            let more = prune(shared).await;
            next_prune = tick + if more == Ok(true) { 1 } else { TICKS_PER_PRUNE };
            looked = more.map(drop);
        }
        looked = looked.and(relay_signals(shared).await);
        if shared.store.backend().relay().is_none() || tick.is_multiple_of(TICKS_PER_RELAYED_LOOK) {
            let followed = shared.runs.unattended(sweeps).into_iter();
            followed.filter(|run| !shared.held_back.holds(run)).for_each(|run| attend(shared, run));
        }
        if sweeps {
            let held_back = shared.held_back.sweep();
            if adopts {
                looked = looked.and(adopt(shared, held_back).await);
            }
        }
        match looked {
            Err(error) if !std::mem::replace(&mut failing, true) => {
                log::warn!("the store cannot be watched: {error}");
            }
            Ok(()) if sweeps => failing = false,
            _ => {}
        }
        sleep(TICK).await;
    }
}

/// Passes on what other processes have done to the runs that this one drives.
async fn relay_signals(shared: &Shared) -> Result<(), StoreError> {
    if shared.work.count() > 0 {
        let Signals { cancel, answered } = shared.store.backend().signals().await?;
        cancel.iter().for_each(|run| shared.runs.cancel(run));
        answered.into_iter().for_each(|(id, state)| shared.inputs.do_send(Closed(id, state)));
    }
    Ok(())
}

/// Picks up the group's runs that can go on and that nobody drives.
async fn adopt(shared: &Arc<Shared>, held_back: usize) -> Result<(), StoreError> {
    let room = MOST_ADOPTED.saturating_sub(shared.work.count());
    if room > 0 {
        let ready =
            shared.store.backend().claimable(&shared.group, Timestamp::now(), room + held_back);
        let (held, due): (Vec<_>, Vec<_>) =
            ready.await?.into_iter().partition(|run| shared.held_back.holds(run));
        due.into_iter().take(room).for_each(|run| attend(shared, run.into()));
        if let Some(relay) = shared.store.backend().relay().filter(|_| !held.is_empty()) {
            drop(relay.decline(held));
        }
    }
    Ok(())
}

/// Picks work up as soon as another process has left some, without waiting for the next sweep.
async fn adopt_when_told(shared: &Arc<Shared>) {
    loop {
        shared.relaying.work.notified().await;
        // The sweep reports a store that fails.
        drop(adopt(shared, 0).await);
        sleep(TICK / 10).await;
    }
}

fn prune(shared: &Shared) -> Pending<bool> {
    let retention = shared.retention();
    shared.store.backend().prune(retention.now.before(shared.settings.store.retention), retention)
}
