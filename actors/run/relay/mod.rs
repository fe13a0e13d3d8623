//! What passes between processes whose store has a [`Relay`]: `reset`, word of new work, and the
//! events of a run that one process drives and another follows. With any other store it is idle.

mod asking;
mod telling;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{MissedTickBehavior, interval};

pub(super) use self::asking::{ask, heard_out};
pub(super) use self::telling::Spell;
use crate::actors::allowance::Allowance;
use crate::actors::event::Event;
use crate::actors::listeners::Listen;
use crate::actors::runtime::Shared;
use crate::actors::supervisor::Reset;
use crate::store::{Address, Notice, Relay, StoreError, json};

/// How often a process repeats which runs it follows.
const REMINDER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Relaying {
    hearing: asking::Hearing,
    audiences: telling::Audiences,
    /// Another process has left a run ready.
    pub work: Notify,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Message {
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
    shared: &Shared,
    to: Option<Address>,
    message: &Message,
) -> impl Future<Output = Result<(), StoreError>> + use<> {
    let sending =
        relay_of(shared).map(|relay| relay.send(to, &serde_json::json!(message).to_string()));
    async { futures_util::future::OptionFuture::from(sending).await.unwrap_or(Ok(())) }
}

fn relay_of(shared: &Shared) -> Option<&dyn Relay> {
    shared.store.backend().relay()
}

pub(crate) async fn reset_others(shared: &Shared) -> Result<(), StoreError> {
    send(shared, None, &Message::Reset).await
}

/// Whether a new run is better left to another process. One under a shared limit stays, since only
/// this process knows what its calls have reserved.
pub(super) fn is_better_elsewhere(shared: &Shared, allowance: Option<&Allowance>) -> bool {
    relay_of(shared).is_some_and(Relay::is_overloaded)
        && !allowance.is_some_and(Allowance::has_a_limit)
}

/// Acts on what the store's relay brings. It never returns.
pub(crate) async fn serve(shared: &Arc<Shared>) {
    let Some(mut notices) = relay_of(shared).map(Relay::subscribe) else {
        return std::future::pending().await;
    };
    let mut reminders = interval(REMINDER);
    reminders.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            notice = notices.recv() => match notice {
                Ok(notice) => take_in(shared, notice),
                Err(RecvError::Lagged(missed)) => log::warn!("{missed} relayed messages were missed"),
                Err(RecvError::Closed) => return std::future::pending().await,
            },
            _ = reminders.tick() => {
                asking::remind(shared);
                shared.relaying.audiences.drop_the_silent();
            }
        }
    }
}

fn take_in(shared: &Arc<Shared>, notice: Notice) {
    match notice {
        Notice::Work => shared.relaying.work.notify_one(),
        Notice::Lost(run) => shared.relaying.audiences.lose(&run),
        Notice::Message { from, text } => match json::parse(&text) {
            Ok(Message::Reset) => shared.supervisor.do_send(Reset),
            Ok(Message::Follow(runs)) => telling::admit(shared, from, runs),
            Ok(Message::Events { run, events, last }) => asking::hear(shared, run, events, last),
            Err(error) => log::warn!("a message from another process cannot be read: {error}"),
        },
    }
}
