//! Messages between workers, over `LISTEN` and `NOTIFY`.

use std::sync::atomic::Ordering;

use sqlx::Executor;
use sqlx::postgres::PgListener;
use tokio::sync::broadcast::Receiver;
use tokio::time::{sleep, timeout};

use super::PostgresStore;
use super::job::{OutagePolicy, OwnershipChange};
use super::ops::Op;
use super::server::{LONG_TIMEOUT, PostgresError, RETRY_DELAY, SHORT_TIMEOUT, with_timeout};
use super::worker::Worker;
use crate::store::{Address, Notice, Pending, Relay};

const BROADCAST_CHANNEL: &str = "callboard";
const WORK_CHANNEL: &str = "callboard_work";
/// With its header, a part stays under PostgreSQL's 8,000 bytes.
const PART_BYTES: usize = 7900;
/// A worker with no more than this many runs is never overloaded, however idle its peers are.
const LIGHT_LOAD: usize = 16;

impl Relay for PostgresStore {
    fn subscribe(&self) -> Receiver<Notice> {
        self.worker.notices.subscribe()
    }

    fn send(&self, to: Option<Address>, message: &str) -> Pending<()> {
        let number = self.worker.messages_sent.fetch_add(1, Ordering::Relaxed);
        let channel = to.map_or_else(|| BROADCAST_CHANNEL.into(), inbox);
        let op = Op::Notify { channel, parts: split(self.worker.id, number, message) };
        self.submit(Ok(op), OwnershipChange::None, OutagePolicy::Fail, |_, _| Ok(()))
    }

    fn decline(&self, runs: Vec<String>) -> Pending<()> {
        self.query(move |reader| async move {
            let statement = sqlx::query("SELECT callboard.decline($1)").bind(runs);
            Ok(statement.execute(&reader.pool).await.map(drop)?)
        })
    }

    fn is_overloaded(&self) -> bool {
        let state = self.worker.state.lock();
        state.lowest_peer_load.is_some_and(|load| state.held.len() > LIGHT_LOAD + 2 * load)
    }
}

fn inbox(Address(worker): Address) -> String {
    format!("callboard_{worker}")
}

/// Splits a message into payloads that fit a `NOTIFY`. Each is `SENDER NUMBER.PART TEXT`, and the
/// last has `end` for its `PART`. The numbers make every payload unique, because PostgreSQL drops a
/// duplicate within a transaction.
fn split(sender: i64, number: u64, mut message: &str) -> Vec<String> {
    let mut parts = Vec::new();
    while message.len() > PART_BYTES {
        let (text, rest) = message.split_at(message.floor_char_boundary(PART_BYTES));
        parts.push(format!("{sender} {number}.{} {text}", parts.len()));
        message = rest;
    }
    parts.push(format!("{sender} {number}.end {message}"));
    parts
}

/// Adds a part to `so_far`, and returns the sender and the message after the last part. One buffer
/// is enough: the parts of a message are sent in one transaction, so they arrive together.
fn join(so_far: &mut String, part: &str) -> Option<(Address, String)> {
    let (sender, rest) = part.split_once(' ')?;
    let sender = sender.parse().ok()?;
    let (place, text) = rest.split_once(' ')?;
    so_far.push_str(text);
    place.ends_with(".end").then(|| (Address(sender), std::mem::take(so_far)))
}

pub(super) async fn listen(worker: &Worker) -> Result<PgListener, PostgresError> {
    with_timeout(SHORT_TIMEOUT, async {
        let mut listener = PgListener::connect_with(&worker.server.pool(1)).await?;
        listener.eager_reconnect(false);
        listener
            .listen_all([BROADCAST_CHANNEL, WORK_CHANNEL, &inbox(Address(worker.id))])
            .await
            .map(|()| listener)
    })
    .await
}

pub(super) async fn receive(worker: &Worker, first: PgListener) {
    let mut listener = Ok(first);
    loop {
        match listener {
            Ok(listener) => receive_until_disconnected(worker, listener).await,
            Err(_) => sleep(RETRY_DELAY).await,
        }
        listener = listen(worker).await;
    }
}

async fn receive_until_disconnected(worker: &Worker, mut listener: PgListener) {
    let mut so_far = String::new();
    loop {
        let notification = match timeout(LONG_TIMEOUT, listener.try_recv()).await {
            Ok(Ok(Some(notification))) => notification,
            // After a long silence, check that the connection is still alive.
            Err(_) if with_timeout(SHORT_TIMEOUT, listener.execute("SELECT")).await.is_ok() => {
                continue;
            }
            _ => return,
        };
        if notification.channel() == WORK_CHANNEL {
            if notification.payload().parse() != Ok(worker.id) {
                worker.publish(Notice::Work);
            }
        } else if let Some((from, text)) = join(&mut so_far, notification.payload())
            && from != Address(worker.id)
        {
            worker.publish(Notice::Message { from, text: text.into() });
        }
    }
}
