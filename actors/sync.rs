//! Two small waits that tokio does not have ready-made.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::{Poll, Waker};

use tokio::sync::Notify;

/// A flag that is raised once and can be awaited.
#[derive(Default)]
pub(crate) struct Flag {
    raised: AtomicBool,
    notify: Notify,
}

impl Flag {
    pub(crate) fn raise(&self) {
        self.raised.store(true, Ordering::SeqCst);
        self.notify.notify_waiters();
    }

    pub(crate) fn is_raised(&self) -> bool {
        self.raised.load(Ordering::SeqCst)
    }

    pub(crate) async fn raised(&self) {
        let mut notified = pin!(self.notify.notified());
        let mut known = None::<Waker>;
        poll_fn(|cx| match &known {
            _ if self.is_raised() => Poll::Ready(()),
            // Every piece of every stream comes past here, and polling `notified` takes a lock.
            Some(waker) if waker.will_wake(cx.waker()) => Poll::Pending,
            _ => {
                known = Some(cx.waker().clone());
                notified.as_mut().poll(cx)
            }
        })
        .await
    }
}

/// Counts work in progress, so that its end can be awaited.
#[derive(Default)]
pub(crate) struct Gauge {
    count: AtomicUsize,
    emptied: Notify,
}

/// One piece of work, counted until this is dropped.
pub(crate) struct Counted(Arc<Gauge>);

impl Gauge {
    pub(crate) fn enter(self: &Arc<Self>) -> Counted {
        self.count.fetch_add(1, Ordering::SeqCst);
        Counted(self.clone())
    }

    pub(crate) fn count(&self) -> usize {
        self.count.load(Ordering::SeqCst)
    }

    pub(crate) async fn empty(&self) {
        loop {
            let emptied = self.emptied.notified();
            if self.count() == 0 {
                return;
            }
            emptied.await;
        }
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        if self.0.count.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.0.emptied.notify_waiters();
        }
    }
}
