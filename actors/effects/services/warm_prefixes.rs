//! Lets one call of a batch write the prefix that the rows share, before the others are sent. A
//! provider's cache has an entry only once a reply has begun, so calls made at once would all pay
//! to write it.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio::time::Instant;

/// The shortest time for which a provider keeps an entry that is not used.
const LIFETIME: Duration = Duration::from_mins(5);
/// After this many failures the rest go together, or a dead server would fail them one at a time.
const MOST_WRITERS: u32 = 3;
const MOST_PREFIXES: NonZeroUsize = NonZeroUsize::MIN.saturating_add(255);

pub(crate) struct WarmPrefixes(Mutex<LruCache<u64, Arc<AsyncMutex<Prefix>>>>);

#[derive(Default)]
struct Prefix {
    used_at: Option<Instant>,
    /// How many calls have tried to write it since it was last warm.
    writers: u32,
}

/// The other calls wait until this is dropped.
pub(crate) struct Writer(OwnedMutexGuard<Prefix>);

impl Default for WarmPrefixes {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MOST_PREFIXES)))
    }
}

impl WarmPrefixes {
    /// Waits for a call that is writing the prefix. Gives a [`Writer`] if this call is to write it.
    pub(crate) async fn wait_for(&self, id: u64) -> Option<Writer> {
        let prefix = self.0.lock().get_or_insert(id, Arc::default).clone();
        let mut prefix = prefix.lock_owned().await;
        let is_warm = prefix.used_at.is_some_and(|time| time.elapsed() < LIFETIME);
        if is_warm || prefix.writers >= MOST_WRITERS {
            Writer(prefix).succeeded();
            return None;
        }
        prefix.writers += 1;
        Some(Writer(prefix))
    }
}

impl Writer {
    pub(crate) fn succeeded(mut self) {
        *self.0 = Prefix { used_at: Some(Instant::now()), writers: 0 };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_prefix_is_written_again_after_a_failure_or_a_long_pause() {
        let prefixes = WarmPrefixes::default();
        drop(prefixes.wait_for(1).await.unwrap());
        prefixes.wait_for(1).await.unwrap().succeeded();
        assert!(prefixes.wait_for(1).await.is_none());
        tokio::time::advance(LIFETIME).await;
        for _ in 0..MOST_WRITERS {
            assert!(prefixes.wait_for(1).await.is_some());
        }
        assert!(prefixes.wait_for(1).await.is_none());
    }
}
