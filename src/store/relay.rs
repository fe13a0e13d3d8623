//! What a store adds when the processes that share it can hear from each other.

use std::sync::Arc;

use tokio::sync::broadcast::Receiver;

use super::Pending;

/// Names one store handle to the others.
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
    /// While anyone is subscribed, what a run writes waits for a store that is out of reach.
    /// Once nobody is, it fails, so that shutting down does not wait too.
    fn subscribe(&self) -> Receiver<Notice>;

    /// Sends JSON text to one other handle, or to all, in order with this handle's writes. A handle
    /// that is out of touch at the time misses it.
    fn send(&self, to: Option<Address>, message: &str) -> Pending<()>;

    /// Offers the others at once what `claimable` has given this handle in vain.
    fn decline(&self, runs: Vec<String>) -> Pending<()>;

    /// Whether another process of the group has much less to do than this one.
    fn is_overloaded(&self) -> bool;
}
