//! The clients of one thread, so that equal connections share a session.

use std::cell::RefCell;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use tokio::sync::watch;

use super::client::CLOSE_WAIT;
use super::{Connection, McpClient};
use crate::client::http::Http;

const CAPACITY: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// A client that leaves the pool ends its session as soon as its calls have finished.
pub(crate) struct McpPool {
    http: Http,
    max_reply_bytes: usize,
    clients: RefCell<LruCache<Arc<Connection>, McpClient>>,
    /// Shared by all clients, so that closing also waits for those that have left.
    tasks: watch::Sender<()>,
}

impl McpPool {
    pub(crate) fn new(http: Http, max_reply_bytes: usize) -> Self {
        let clients = RefCell::new(LruCache::new(CAPACITY));
        Self { http, max_reply_bytes, clients, tasks: watch::Sender::new(()) }
    }

    /// The pool closes its clients; their users just drop them.
    pub(crate) fn client(&self, connection: &Arc<Connection>) -> McpClient {
        let connect = || {
            let (http, tasks) = (self.http.clone(), self.tasks.clone());
            McpClient::tracked(http, connection.clone(), self.max_reply_bytes, tasks)
        };
        self.clients.borrow_mut().get_or_insert(connection.clone(), connect).clone()
    }

    /// Later calls get new sessions. Calls in flight finish on their old ones.
    pub(crate) fn reset(&self) {
        self.clients.borrow_mut().clear();
    }

    /// Ends every session, waiting a few seconds at most.
    pub(crate) async fn close(&self) {
        self.clients.borrow().iter().for_each(|(_, client)| client.hang_up());
        self.reset();
        tokio::time::timeout(CLOSE_WAIT, self.tasks.closed()).await.ok();
    }
}
