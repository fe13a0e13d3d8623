//! Sending what is in the outbox, at least once, and to each receiver one notice at a time.
//!
//! A process takes a notice by putting off its next attempt, which only one process can do. If it
//! dies, that time comes, and any process tries again.

use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{Config, Delivery, Outbox, UNSENT};
use crate::client::http::{Http, HttpError, Target};
use crate::client::webhook::{Webhook, WebhookError};
use crate::settings::{Receiver, notice_url, signing_key};
use crate::store::{Entry, EntryFilter, StoreError, Swap, json};
use crate::timestamp::Timestamp;

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
/// The seconds to wait after each failure. After one more, the notice is dropped.
const RETRY_WAITS: [u64; 14] = [
    1,
    5,
    10,
    30,
    MINUTE,
    5 * MINUTE,
    30 * MINUTE,
    HOUR,
    2 * HOUR,
    5 * HOUR,
    10 * HOUR,
    14 * HOUR,
    20 * HOUR,
    24 * HOUR,
];
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);
/// How often to look for other processes' notices, and how long a receiver rests after a failure.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(15);
/// How long a notice stays taken. This is renewed for as long as the attempt lasts.
const LEASE: Duration = Duration::from_secs(6);
/// How long a process that is ending waits for one reply, and for all of them.
const LAST_REPLY_TIMEOUT: Duration = Duration::from_secs(3);
const LAST_NOTICES_TIMEOUT: Duration = Duration::from_secs(10);
/// The status with which a receiver asks to be sent nothing more.
const GONE: u16 = 410;

impl Config {
    /// Finds the mistakes in `notify` that show only once its secrets are looked up.
    pub(crate) fn check_receivers(&self) -> Result<(), String> {
        self.settings.notify.iter().zip(1..).try_for_each(|(receiver, number)| {
            self.webhook(receiver)
                .map(drop)
                .map_err(|error| format!("notify item {number}: {error}"))
        })
    }

    /// Secrets are looked up for each attempt, so that they can rotate.
    fn webhook(&self, receiver: &Receiver) -> Result<Webhook, WebhookError> {
        fn unusable(error: impl ToString) -> WebhookError {
            WebhookError::Setting(error.to_string())
        }
        let url = receiver.url.resolve(&self.secrets).map_err(unusable)?;
        let url = notice_url(url.expose()).map_err(unusable)?;
        self.allowed_hosts.egress.check_url(&url, false).map_err(HttpError::from)?;
        let key = receiver.secret.as_ref().map(|secret| {
            signing_key(secret.resolve(&self.secrets).map_err(unusable)?.expose()).map_err(unusable)
        });
        Ok(Webhook { target: Target::new(url)?, signing_key: key.transpose()? })
    }
}

impl Outbox {
    /// Sends notices until the runtime is `ending`, and then briefly those that are due.
    pub(crate) async fn send_until(&self, ending: &CancellationToken) {
        tokio::select! {
            biased;
            () = self.sending.cancelled() => {}
            () = ending.cancelled() => return,
        }
        if let Err(mistake) = self.config.check_receivers() {
            log::warn!("{mistake}");
        }
        let http = &Http::new(self.config.allowed_hosts.egress.clone());
        let senders = self.config.settings.notify.iter().zip(1..).map(|(receiver, number)| {
            Sender { outbox: self, http, receiver, number, ending, is_gone: false }.run()
        });
        tokio::select! {
            _ = join_all(senders) => {}
            () = ending.cancelled().then(|()| sleep(LAST_NOTICES_TIMEOUT)) => {
                log::warn!("some notices have not been delivered yet");
            }
        }
    }
}

/// Sends one receiver's notices.
struct Sender<'a> {
    outbox: &'a Outbox,
    http: &'a Http,
    receiver: &'a Receiver,
    /// Its place in `notify`, by which warnings name it.
    number: usize,
    ending: &'a CancellationToken,
    is_gone: bool,
}

enum Next {
    GoOn,
    /// Nothing is due for this long, unless something is added.
    Idle(Duration),
    /// After a failure, nothing is sent for this long.
    Rest(Duration),
}

impl Sender<'_> {
    async fn run(mut self) {
        let mut added = self.outbox.added.subscribe();
        loop {
            added.mark_unchanged();
            let was_ending = self.ending.is_cancelled();
            // The sweep for unfinished runs warns of a store that fails.
            match self.send_first().await.unwrap_or(Next::Rest(POLL_INTERVAL)) {
                Next::GoOn => {}
                Next::Idle(_) if was_ending => return,
                Next::Idle(time) => {
                    self.ending.run_until_cancelled(timeout(time, added.changed())).await;
                }
                Next::Rest(_) if self.ending.is_cancelled() => return,
                Next::Rest(time) => _ = self.ending.run_until_cancelled(sleep(time)).await,
            }
        }
    }

    async fn send_first(&mut self) -> Result<Next, StoreError> {
        let queue = EntryFilter::Prefix(format!("{}/", self.receiver.id));
        let Some(entry) = self.outbox.store.backend().entries(UNSENT, queue, 1).await?.pop() else {
            return Ok(Next::Idle(POLL_INTERVAL));
        };
        let delivery = json::parse::<Delivery>(&entry.value).ok().filter(|_| !self.is_gone);
        let Some(delivery) = delivery else { return self.remove(entry).await };
        let time_left = delivery.next_attempt_at.since(Timestamp::now());
        if !time_left.is_zero() {
            return Ok(Next::Idle(time_left.min(POLL_INTERVAL)));
        }
        match self.take_and_post(entry, &delivery).await? {
            None => Ok(Next::GoOn),
            Some((entry, Ok(()))) => self.remove(entry).await,
            Some((entry, Err(error))) => self.handle_failure(entry, delivery, error).await,
        }
    }

    /// Gives the entry as it is now, and the outcome. `None` if another process has taken it.
    async fn take_and_post(
        &self,
        mut entry: Entry,
        delivery: &Delivery,
    ) -> Result<Option<(Entry, Result<(), WebhookError>)>, StoreError> {
        let mut posting = pin!(self.post(delivery));
        while let Some(taken) = self.put_off(entry, delivery.clone(), LEASE).await? {
            match timeout(LEASE / 3, &mut posting).await {
                Ok(outcome) => return Ok(Some((taken, outcome))),
                Err(_) => entry = taken,
            }
        }
        Ok(None)
    }

    async fn post(&self, Delivery { id, body, .. }: &Delivery) -> Result<(), WebhookError> {
        let posting = self.outbox.config.webhook(self.receiver)?.post(self.http, id, body);
        tokio::select! {
            outcome = posting => return outcome,
            () = sleep(REPLY_TIMEOUT) => {}
            () = self.ending.cancelled().then(|()| sleep(LAST_REPLY_TIMEOUT)) => {}
        }
        Err(WebhookError::Timeout)
    }

    async fn handle_failure(
        &mut self,
        entry: Entry,
        mut delivery: Delivery,
        error: WebhookError,
    ) -> Result<Next, StoreError> {
        let failure =
            format!("notify item {}: {} was not delivered: {error}", self.number, delivery.id);
        let rest = match error {
            WebhookError::Status { status: GONE, .. } => {
                log::warn!("{failure}; its notices are dropped for as long as this process runs");
                self.is_gone = true;
                return self.remove(entry).await;
            }
            WebhookError::Status { retry_after: Some(asked), .. } => asked.min(LONGEST_RETRY_AFTER),
            _ => POLL_INTERVAL,
        };
        match RETRY_WAITS.get(delivery.failures) {
            Some(&seconds) => {
                let wait = Duration::from_secs(seconds).max(rest);
                log::warn!("{failure}; it is due again in {} s", wait.as_secs());
                delivery.failures += 1;
                self.put_off(entry, delivery, wait).await?;
            }
            None => {
                log::warn!("{failure}; that was the last attempt");
                self.remove(entry).await?;
            }
        }
        Ok(Next::Rest(rest))
    }

    /// Replaces `entry` with one that is due after `wait`. `None` if it is no longer there.
    async fn put_off(
        &self,
        entry: Entry,
        delivery: Delivery,
        wait: Duration,
    ) -> Result<Option<Entry>, StoreError> {
        let next_attempt_at = Timestamp::now().after(wait);
        let later = Delivery { next_attempt_at, ..delivery }.entry(self.receiver);
        let swaps = vec![Swap::Delete(entry), Swap::add(later.clone())];
        Ok(self.outbox.store.backend().swap(swaps).await?.then_some(later))
    }

    async fn remove(&self, entry: Entry) -> Result<Next, StoreError> {
        self.outbox.store.backend().swap(vec![Swap::Delete(entry)]).await.map(|_| Next::GoOn)
    }
}
