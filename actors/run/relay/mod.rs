//! What passes between processes whose store has a [`Relay`]: `reset`, word of new work, and the
//! events of a run that one process drives and another follows. With any other store it is idle.

mod publish;
mod subscribe;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{MissedTickBehavior, interval};

pub(super) use self::publish::PublishGuard;
pub(super) use self::subscribe::{subscribe, wait_for_last_events};
use super::Engine;
use crate::actors::effects::{Event, Listen, Reset};
use crate::store::{Address, Notice, Relay, StoreError, json};

/// How often a process repeats which runs it follows.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct RelayState {
    subscriptions: subscribe::Subscriptions,
    publications: publish::Publications,
    /// Notified when another process has left a run ready to be claimed.
    pub work_available: Notify,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum RelayMessage {
    Reset,
    /// The sender follows these runs, and wants to hear so much of each.
    Follow(Vec<(Arc<str>, Listen)>),
    /// After `last`, the sender no longer drives the run, and the store has what became of it.
    Events {
        run: Arc<str>,
        events: Vec<Event>,
        last: bool,
    },
}

/// Queues the message at once. The future only tells how it went.
fn send(
    engine: &Engine,
    to: Option<Address>,
    message: &RelayMessage,
) -> impl Future<Output = Result<(), StoreError>> + use<> {
    let sending =
        engine.store().relay().map(|relay| relay.send(to, &serde_json::json!(message).to_string()));
    async { futures_util::future::OptionFuture::from(sending).await.unwrap_or(Ok(())) }
}

pub(super) async fn reset_others(engine: &Engine) -> Result<(), StoreError> {
    send(engine, None, &RelayMessage::Reset).await
}

/// Whether a new run is better left to another process.
pub(super) fn is_better_elsewhere(engine: &Engine) -> bool {
    engine.store().relay().is_some_and(Relay::is_overloaded)
}

/// Acts on what the store's relay brings. It never returns.
pub(super) async fn serve(engine: &Arc<Engine>) {
    let Some(mut notices) = engine.store().relay().map(Relay::subscribe) else {
        return std::future::pending().await;
    };
    let mut renewals = interval(RENEWAL_INTERVAL);
    renewals.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            notice = notices.recv() => match notice {
                Ok(notice) => handle(engine, notice),
                Err(RecvError::Lagged(missed)) => log::warn!("{missed} relayed messages were missed"),
                Err(RecvError::Closed) => return std::future::pending().await,
            },
            _ = renewals.tick() => {
                subscribe::renew(engine);
                engine.relay.publications.remove_expired();
            }
        }
    }
}

fn handle(engine: &Arc<Engine>, notice: Notice) {
    match notice {
        Notice::Work => engine.relay.work_available.notify_one(),
        Notice::Lost(run) => engine.relay.publications.ownership_lost(&run),
        Notice::Message { from, text } => match json::parse(&text) {
            Ok(RelayMessage::Reset) => engine.services.supervisor.do_send(Reset),
            Ok(RelayMessage::Follow(runs)) => publish::add_subscriber(engine, from, runs),
            Ok(RelayMessage::Events { run, events, last }) => {
                subscribe::receive(engine, run, events, last)
            }
            Err(error) => log::warn!("a message from another process cannot be read: {error}"),
        },
    }
}
