//! A cache of one entry.

use std::sync::Arc;

use parking_lot::Mutex;

/// Remembers the last thing built, since most messages need the same one.
pub(crate) struct LastValueCache<K, V>(Mutex<Option<(K, Arc<V>)>>);

impl<K, V> Default for LastValueCache<K, V> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<K, V> LastValueCache<K, V> {
    pub(crate) fn get(&self, fits: impl FnOnce(&K) -> bool) -> Option<Arc<V>> {
        self.0.lock().as_ref().filter(|(key, _)| fits(key)).map(|(_, value)| value.clone())
    }

    pub(crate) fn put(&self, key: K, value: impl Into<Arc<V>>) -> Arc<V> {
        let value = value.into();
        *self.0.lock() = Some((key, value.clone()));
        value
    }
}
