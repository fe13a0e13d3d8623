//! The clients of one thread, so that equal connections share a session.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use tokio_util::task::TaskTracker;

use super::client::CLOSE_WAIT;
use super::lease::{Lease, Leases};
use super::{Connection, McpClient};
use crate::client::http::Http;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// A client that leaves the pool ends its session as soon as its calls have finished.
pub(crate) struct McpPool {
    http: Http,
    max_reply_bytes: usize,
    clients: RefCell<LruCache<Arc<Connection>, McpClient>>,
    leases: Leases,
    /// The background tasks of every client's session, so that `close` also waits for clients that
    /// have been evicted.
    tasks: TaskTracker,
}

impl McpPool {
    pub(crate) fn new(http: Http, max_reply_bytes: usize) -> Self {
        let clients = RefCell::new(LruCache::new(CAPACITY));
        Self {
            http,
            max_reply_bytes,
            clients,
            leases: Leases::default(),
            tasks: TaskTracker::new(),
        }
    }

    /// The shared client for `connection`. The caller just drops it: the pool ends its session.
    pub(crate) fn client(&self, connection: &Arc<Connection>) -> McpClient {
        // Most calls go to the same server as the one before, so try that before hashing.
        if let Some((latest, client)) = self.clients.borrow().iter().next()
            && Arc::ptr_eq(latest, connection)
        {
            return client.clone();
        }
        let connect = || {
            let http = self.http.clone();
            let tasks = self.tasks.clone();
            McpClient::tracked(http, connection.clone(), self.max_reply_bytes, tasks)
        };
        self.clients.borrow_mut().get_or_insert(connection.clone(), connect).clone()
    }

    /// A client that only the holders of `lease` use. It sends `version` in its `clientInfo`.
    pub(crate) fn leased(&self, lease: &Lease, to: Connection, version: &'static str) -> McpClient {
        self.leases.client(lease, to, |to| {
            McpClient::tracked(self.http.clone(), to, self.max_reply_bytes, self.tasks.clone())
                .with_client_version(version)
        })
    }

    /// Later calls get new sessions. Calls in flight finish on their old ones.
    pub(crate) fn reset(&self) {
        self.clients.borrow_mut().clear();
        self.leases.reset();
    }

    /// Ends every session, waiting a few seconds at most.
    pub(crate) async fn close(&self) {
        self.clients.borrow().iter().for_each(|(_, client)| client.disconnect());
        self.reset();
        self.tasks.close();
        tokio::time::timeout(CLOSE_WAIT, self.tasks.wait()).await.ok();
    }
}
