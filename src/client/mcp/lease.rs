//! Sessions that belong to one holder, for servers that keep a conversation in them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::sync::watch;

use super::{Connection, McpClient};

/// A claim on a session of one's own, which ends when the last clone is dropped. Unlike a client,
/// it can cross threads.
#[derive(Clone)]
pub(crate) struct Lease {
    id: u64,
    held: watch::Sender<()>,
}

impl Default for Lease {
    fn default() -> Self {
        static LEASES: AtomicU64 = AtomicU64::new(0);
        Self { id: LEASES.fetch_add(1, Ordering::Relaxed), held: watch::Sender::new(()) }
    }
}

type Leased = Option<(Arc<Connection>, McpClient)>;

/// Each lease that is held, with its client.
#[derive(Default)]
pub(super) struct Leases(Rc<RefCell<HashMap<u64, Leased>>>);

impl Leases {
    /// The client of `lease`, made anew if there is none for this `connection`.
    pub(super) fn client(
        &self,
        lease: &Lease,
        connection: Connection,
        connect: impl FnOnce(Arc<Connection>) -> McpClient,
    ) -> McpClient {
        let mut leases = self.0.borrow_mut();
        let leased = leases.entry(lease.id).or_insert_with(|| {
            self.forget_when_dropped(lease);
            None
        });
        leased.take_if(|(known, _)| **known != connection);
        let (_, client) = leased.get_or_insert_with(|| {
            let connection = Arc::new(connection);
            (connection.clone(), connect(connection))
        });
        client.clone()
    }

    pub(super) fn reset(&self) {
        self.0.borrow_mut().values_mut().for_each(|leased| *leased = None);
    }

    fn forget_when_dropped(&self, lease: &Lease) {
        let leases = self.0.clone();
        let id = lease.id;
        let mut held = lease.held.subscribe();
        actix_rt::spawn(async move {
            // Nothing is ever sent, so this waits for the last sender to go.
            held.changed().await.ok();
            leases.borrow_mut().remove(&id);
        });
    }
}
