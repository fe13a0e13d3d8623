//! Messages between the processes that share a store, for the stores that can pass them.

use std::sync::Arc;

use tokio::sync::broadcast::Receiver;

use super::Pending;

/// Identifies one store handle, so that others can send to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address(pub i64);

#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "no other store relays"))]
pub(crate) enum Notice {
    /// Another process has left a run ready to be claimed.
    Work,
    /// This handle no longer owns the run.
    Lost(String),
    Message {
        from: Address,
        text: Arc<str>,
    },
}

pub(crate) trait Relay {
    /// Returns a receiver of notices.
    ///
    /// Subscribing also decides what a run's writes do while the store is unreachable. With a
    /// subscriber they wait for it to come back. With none they fail, so that shutdown does not
    /// hang.
    fn subscribe(&self) -> Receiver<Notice>;

    /// Sends JSON text to one other handle, or to all if `to` is `None`, in order with this
    /// handle's writes. A handle that is disconnected at the time misses the message.
    fn send(&self, to: Option<Address>, message: &str) -> Pending<()>;

    /// Hands back runs that `claimable` returned and this handle will not claim. Other handles can
    /// then take them at once, without waiting for the reservation to expire.
    fn decline(&self, runs: Vec<String>) -> Pending<()>;

    /// Whether another process of the group has much less to do than this one.
    fn is_overloaded(&self) -> bool;
}
