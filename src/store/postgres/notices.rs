//! Messages between workers, over `LISTEN` and `NOTIFY`.

use std::sync::atomic::Ordering;

use sqlx::Executor;
use sqlx::postgres::PgListener;
use tokio::sync::broadcast::Receiver;
use tokio::time::{sleep, timeout};

use super::PostgresStore;
use super::job::{Stake, Urgency};
use super::ops::Op;
use super::server::{Fault, PROMPT, RETRY, SLOW, within};
use super::worker::Worker;
use crate::store::{Address, Notice, Pending, Relay};

const TO_ALL: &str = "callboard";
const WORK: &str = "callboard_work";
/// With its header, a part stays under PostgreSQL's 8,000 bytes.
const PART_BYTES: usize = 7900;
/// A worker keeps this many new runs, however idle its peers are.
const LIGHT_LOAD: usize = 16;

impl Relay for PostgresStore {
    fn subscribe(&self) -> Receiver<Notice> {
        self.worker.notices.subscribe()
    }

    fn send(&self, to: Option<Address>, message: &str) -> Pending<()> {
        let number = self.worker.messages_sent.fetch_add(1, Ordering::Relaxed);
        let channel = to.map_or_else(|| TO_ALL.into(), inbox);
        let op = Op::Notify { channel, parts: split(self.worker.id, number, message) };
        self.submit(Ok(op), Stake::None, Urgency::Request, |_, _| Ok(()))
    }

    fn decline(&self, runs: Vec<String>) -> Pending<()> {
        self.query(move |reader| async move {
            let declining = sqlx::query("SELECT callboard.decline($1)").bind(runs);
            Ok(declining.execute(&reader.pool).await.map(drop)?)
        })
    }

    fn is_overloaded(&self) -> bool {
        let standing = self.worker.standing.lock();
        standing.lightest_peer.is_some_and(|load| standing.held.len() > LIGHT_LOAD + 2 * load)
    }
}

fn inbox(Address(worker): Address) -> String {
    format!("callboard_{worker}")
}

/// Each part is `SENDER NUMBER.PART TEXT`, and the last has `end` for its `PART`. The numbers are
/// there because PostgreSQL drops a payload that a transaction has already sent.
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

/// The parts of a message are sent in one transaction, so nothing comes between them.
fn join(so_far: &mut String, part: &str) -> Option<(Address, String)> {
    let (sender, rest) = part.split_once(' ')?;
    let sender = sender.parse().ok()?;
    let (place, text) = rest.split_once(' ')?;
    so_far.push_str(text);
    place.ends_with(".end").then(|| (Address(sender), std::mem::take(so_far)))
}

pub(super) async fn listen(worker: &Worker) -> Result<PgListener, Fault> {
    within(PROMPT, async {
        let mut listener = PgListener::connect_with(&worker.server.pool(1)).await?;
        listener.eager_reconnect(false);
        listener.listen_all([TO_ALL, WORK, &inbox(Address(worker.id))]).await.map(|()| listener)
    })
    .await
}

pub(super) async fn hear(worker: &Worker, first: PgListener) {
    let mut listener = Ok(first);
    loop {
        match listener {
            Ok(listener) => hear_until_cut(worker, listener).await,
            Err(_) => sleep(RETRY).await,
        }
        listener = listen(worker).await;
    }
}

async fn hear_until_cut(worker: &Worker, mut listener: PgListener) {
    let mut so_far = String::new();
    loop {
        let notification = match timeout(SLOW, listener.try_recv()).await {
            Ok(Ok(Some(notification))) => notification,
            // A long silence may be a connection that died without a word.
            Err(_) if within(PROMPT, listener.execute("SELECT")).await.is_ok() => continue,
            _ => return,
        };
        if notification.channel() == WORK {
            if notification.payload().parse() != Ok(worker.id) {
                worker.tell(Notice::Work);
            }
        } else if let Some((from, text)) = join(&mut so_far, notification.payload())
            && from != Address(worker.id)
        {
            worker.tell(Notice::Message { from, text: text.into() });
        }
    }
}
