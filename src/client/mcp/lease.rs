//! Sessions that are not shared, for servers that keep a conversation's state in the session.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Connection, McpClient};

/// The right to a private session, which ends when the last clone is dropped. Unlike a client, it
/// can be sent between threads.
#[derive(Clone)]
pub(crate) struct Lease {
    id: u64,
    /// Cancels its token when the last clone of the lease is dropped.
    guard: Arc<DropGuard>,
}

impl Default for Lease {
    fn default() -> Self {
        static LEASES: AtomicU64 = AtomicU64::new(0);
        let guard = Arc::new(CancellationToken::new().drop_guard());
        Self { id: LEASES.fetch_add(1, Ordering::Relaxed), guard }
    }
}

type Leased = Option<(Arc<Connection>, McpClient)>;

/// The client of each live lease, by the lease's id.
#[derive(Default)]
pub(super) struct Leases(Rc<RefCell<HashMap<u64, Leased>>>);

impl Leases {
    /// The client of `lease`. A new one is made if it has none, or has one for another connection.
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
        let dropped = lease.guard.token().clone();
        actix_rt::spawn(async move {
            dropped.cancelled().await;
            leases.borrow_mut().remove(&id);
        });
    }
}
