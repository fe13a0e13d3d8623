//! Wakes the application's tasks in batches.
//!
//! Waking a sleeping thread costs about a third of a small model call. So the actors' thread collects the
//! wakers for replies and for streamed text, and a task of its own wakes each batch at once.

use std::cell::RefCell;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

/// The least time between two batches for text. Text that comes after a pause is not delayed.
const TEXT_INTERVAL: Duration = Duration::from_millis(10);
/// How often the thread looks for more input before it wakes a batch for replies. It never waits for any.
const TURNS_FOR_REPLIES: usize = 2;

thread_local! {
    static REPLIES: RefCell<Weak<Batch>> = const { RefCell::new(Weak::new()) };
    static TEXT: RefCell<Weak<Batch>> = const { RefCell::new(Weak::new()) };
}

#[derive(Default)]
struct Batch {
    wakers: RefCell<Vec<Waker>>,
    begun: Notify,
}

impl Batch {
    fn wake_all(&self) {
        self.wakers.take().into_iter().for_each(Waker::wake);
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.wake_all();
    }
}

/// Has this actix thread collect wakers from now on. Any other thread wakes them one by one.
pub(crate) fn collect_on_this_thread() {
    if is_collecting() {
        return;
    }
    let replies = Rc::<Batch>::default();
    REPLIES.set(Rc::downgrade(&replies));
    actix_rt::spawn(async move {
        loop {
            replies.begun.notified().await;
            for _ in 0..TURNS_FOR_REPLIES {
                yield_now().await;
            }
            replies.wake_all();
        }
    });

    let text = Rc::<Batch>::default();
    TEXT.set(Rc::downgrade(&text));
    actix_rt::spawn(async move {
        let mut earliest = Instant::now();
        loop {
            text.begun.notified().await;
            if Instant::now() < earliest {
                sleep_until(earliest).await;
            }
            text.wake_all();
            earliest = Instant::now() + TEXT_INTERVAL;
        }
    });
}

pub(crate) fn wake_for_reply(waker: Waker) {
    add(REPLIES.try_with(|batch| batch.borrow().upgrade()).ok().flatten(), waker);
}

pub(crate) fn wake_for_text(waker: Waker) {
    add(TEXT.try_with(|batch| batch.borrow().upgrade()).ok().flatten(), waker);
}

/// A waker to hand to a channel, so that `waker` is woken with the next batch for replies.
pub(crate) fn batched(waker: &Waker) -> Waker {
    struct Batched(Waker);

    impl Wake for Batched {
        fn wake(self: Arc<Self>) {
            wake_for_reply(self.0.clone());
        }
    }

    // A task on an actors' thread is cheap to wake.
    if is_collecting() { waker.clone() } else { Arc::new(Batched(waker.clone())).into() }
}

fn is_collecting() -> bool {
    REPLIES.try_with(|batch| batch.borrow().strong_count() > 0).unwrap_or(false)
}

fn add(batch: Option<Rc<Batch>>, waker: Waker) {
    let Some(batch) = batch else { return waker.wake() };
    let mut wakers = batch.wakers.borrow_mut();
    if wakers.is_empty() {
        batch.begun.notify_one();
    }
    wakers.push(waker);
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::time::sleep;

    use super::*;

    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn counted() -> (Waker, impl Fn() -> usize) {
        let count = Arc::<Count>::default();
        (count.clone().into(), move || count.0.load(Ordering::Relaxed))
    }

    #[test]
    fn only_text_that_follows_other_text_closely_is_delayed() {
        actix_rt::System::new().block_on(async {
            tokio::time::pause();
            collect_on_this_thread();
            let (waker, wakes) = counted();
            wake_for_text(waker.clone());
            sleep(TEXT_INTERVAL / 4).await;
            assert_eq!(wakes(), 1);

            wake_for_text(waker.clone());
            sleep(TEXT_INTERVAL / 4).await;
            assert_eq!(wakes(), 1);
            sleep(TEXT_INTERVAL).await;
            assert_eq!(wakes(), 2);
        });
    }

    #[test]
    fn a_thread_that_stops_leaves_no_task_asleep() {
        let (waker, wakes) = counted();
        let system = actix_rt::System::new();
        system.block_on(async {
            collect_on_this_thread();
            wake_for_reply(waker.clone());
            wake_for_text(waker.clone());
            assert_eq!(wakes(), 0);
        });
        drop(system);
        assert_eq!(wakes(), 2);
        wake_for_reply(waker);
        assert_eq!(wakes(), 3);
    }
}
