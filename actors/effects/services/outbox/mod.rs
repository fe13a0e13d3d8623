//! The outbox: the notices that are stored and not yet delivered, one entry for each receiver.

mod sender;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::Config;
use crate::notice::Notice;
use crate::settings::Receiver;
use crate::store::{Entry, Store, StoreError, Swap};
use crate::timestamp::Timestamp;

pub(super) const UNSENT: &str = "notice";
/// Marks an event that may be seen again as having had its notice.
pub(super) const NOTICED: &str = "noticed";
/// `serve` shows what is logged under this name.
const LOG_TARGET: &str = "callboard::notices";
/// A notice that no process has tried to send in this time is dropped, as when its receiver has left
/// the settings.
const UNSENT_KEPT: Duration = Duration::from_hours(30 * 24);
/// An event that still recurs after this time gets another notice.
const NOTICED_KEPT: Duration = Duration::from_hours(7 * 24);

pub(crate) struct Outbox {
    config: Arc<Config>,
    store: Store,
    /// Cancelled once this process drives runs. One that only looks at the store sends nothing.
    sending: CancellationToken,
    added: watch::Sender<()>,
    /// A sandbox tells nobody of its runs.
    is_muted: bool,
}

/// One notice on its way to one receiver.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Delivery {
    id: String,
    run: Option<String>,
    body: String,
    failures: usize,
    next_attempt_at: Timestamp,
}

impl Delivery {
    /// A receiver's keys sort by the time of the next attempt. So each receiver has a queue of its
    /// own, and a dead one holds up no other.
    fn entry(&self, receiver: &Receiver) -> Entry {
        let at = self.next_attempt_at;
        Entry {
            kind: UNSENT,
            key: format!("{}/{:015}/{}", receiver.id, at.as_millis(), self.id),
            due_at: Some(at.after(UNSENT_KEPT)),
            value: serde_json::json!(self).to_string(),
        }
    }
}

impl Outbox {
    pub(crate) fn new(config: Arc<Config>, store: Store, is_muted: bool) -> Self {
        let (sending, added) = (CancellationToken::new(), watch::Sender::new(()));
        Self { config, store, sending, added, is_muted }
    }

    /// What to add to the commit that causes `notice`. Call [`Outbox::announce`] after that commit.
    pub(crate) fn entries(&self, notice: &Notice) -> Vec<Entry> {
        let Config { settings, secrets, .. } = &*self.config;
        let page = settings.server().public_url.as_ref();
        let receivers = settings.notify.iter().filter(|it| it.on.contains(&notice.kind));
        let entries = receivers.map(|receiver| {
            let now = Timestamp::now();
            let body = notice.body(receiver.format, now, page, secrets);
            let (id, run) = (notice.id.clone(), notice.run.clone());
            Delivery { id, run, body, failures: 0, next_attempt_at: now }.entry(receiver)
        });
        entries.collect()
    }

    /// As [`Outbox::entries`], for an event that may be seen again. `None` if it has had its notice.
    pub(crate) async fn entries_if_new(&self, notice: &Notice) -> Option<Vec<Entry>> {
        let mut entries = self.entries(notice);
        if !entries.is_empty() {
            // If the store fails, a second notice is better than none.
            if let Ok(Some(_)) = self.store.backend().entry(NOTICED, &notice.id).await {
                return None;
            }
            let due_at = Some(Timestamp::now().after(NOTICED_KEPT));
            entries.push(Entry {
                kind: NOTICED,
                key: notice.id.clone(),
                due_at,
                value: "{}".into(),
            });
        }
        Some(entries)
    }

    /// Logs a notice whose entries are stored, and has them sent.
    pub(crate) fn announce(&self, notice: &Notice) {
        if self.is_muted {
            return;
        }
        log::info!(target: LOG_TARGET, "{}", notice.log_line(&self.config.secrets));
        self.start_sending();
        self.added.send_replace(());
    }

    /// Stores and announces a notice that has no commit to join.
    pub(crate) async fn add(&self, notice: &Notice) -> Result<(), StoreError> {
        let Some(entries) = self.entries_if_new(notice).await else { return Ok(()) };
        let swaps = Vec::from_iter(entries.into_iter().map(Swap::add));
        if swaps.is_empty() || self.store.backend().swap(swaps).await? {
            self.announce(notice);
        }
        Ok(())
    }

    /// Has this process send what is in the outbox, whichever process has put it there.
    pub(crate) fn start_sending(&self) {
        if !self.config.settings.notify.is_empty() && !self.is_muted {
            self.sending.cancel();
        }
    }
}
