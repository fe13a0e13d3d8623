//! Keeps a runtime's runs within `limits.memory-bytes`, by making them wait.
//!
//! Each run has a [`Share`], which counts an estimate of what it holds: its input, its replies and the
//! payloads that it has made. One run may hold up to the limit. The shares come from a *pool* of a
//! quarter of the limit, and a run that finds no room there waits.
//!
//! Runs that wait also hold memory, so they could wait for each other for ever. One run at a time
//! therefore has the *overdraft*: it counts towards no pool and never waits.

#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::message::OverLimit;
use crate::settings::Settings;

/// A run that holds no more than this is left out of the pool, so an ordinary run never touches it.
pub(crate) const UNCOUNTED_BYTES: usize = 64 << 10;
const POOLS_IN_LIMIT: usize = 4;

tokio::task_local! {
    /// The share of the run that a job works for, from which the clients take room for its replies.
    static CURRENT: Arc<Share>;
}

pub(crate) struct MemoryLimit {
    pub settings: Arc<Settings>,
    pool: Mutex<Pool>,
    freed: Notify,
}

#[derive(Default)]
struct Pool {
    bytes: usize,
    tenants: HashMap<u64, Tenant>,
    overdraft_is_taken: bool,
}

/// The runs of one workflow for one caller. They get no more of the pool than they leave free.
#[derive(Default)]
struct Tenant {
    bytes: usize,
    /// Its runs wait for admission in the order in which they ask for this lock.
    line: Arc<tokio::sync::Mutex<()>>,
}

/// What one run holds. Dropping it frees that.
pub(crate) struct Share {
    limit: Arc<MemoryLimit>,
    tenant: u64,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    bytes: usize,
    has_overdraft: bool,
}

impl Held {
    fn in_pool(&self) -> usize {
        if self.has_overdraft || self.bytes <= UNCOUNTED_BYTES { 0 } else { self.bytes }
    }
}

/// How a run can get more memory now.
enum Room {
    InPool,
    ByOverdraft,
    None,
}

impl MemoryLimit {
    pub(crate) fn new(settings: Arc<Settings>) -> Arc<Self> {
        Arc::new(Self { settings, pool: Mutex::default(), freed: Notify::new() })
    }

    /// An empty share, for a run of `workflow` that acts for `caller`.
    pub(crate) fn share(self: &Arc<Self>, workflow: &str, caller: &str) -> Arc<Share> {
        let tenant = FixedState::default().hash_one((workflow, caller));
        Arc::new(Share { limit: self.clone(), tenant, held: Mutex::default() })
    }

    pub(crate) fn bytes(&self) -> usize {
        self.settings.limits.memory()
    }

    fn pool_bytes(&self) -> usize {
        self.bytes() / POOLS_IN_LIMIT
    }

    async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let freed = self.freed.notified();
            if holds() {
                return;
            }
            freed.await;
        }
    }
}

impl Pool {
    /// Whether `tenant` would hold no more than is free, if it took `more`.
    fn is_fair(&self, tenant: u64, more: usize, capacity: usize) -> bool {
        let held = self.tenants.get(&tenant).map_or(0, |tenant| tenant.bytes);
        held.saturating_add(more) <= capacity.saturating_sub(self.bytes.saturating_add(more))
    }

    fn has_a_line(&self, tenant: u64) -> bool {
        self.tenants.get(&tenant).is_some_and(|tenant| Arc::strong_count(&tenant.line) > 1)
    }
}

impl Share {
    /// The share of the job that is being polled, if there is one.
    pub(crate) fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Makes this the [current](Share::current) share while `job` is polled.
    pub(crate) fn lend_to<F: Future>(self: Arc<Self>, job: F) -> impl Future<Output = F::Output> {
        CURRENT.scope(self, job)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.held.lock().bytes
    }

    /// Takes `bytes` for a run that is about to start, unless it would have to wait.
    pub(crate) fn try_admit(&self, bytes: usize) -> bool {
        let is_next = bytes <= UNCOUNTED_BYTES || !self.limit.pool.lock().has_a_line(self.tenant);
        is_next && self.take_as_newcomer(bytes)
    }

    /// Waits until a run that is about to start holds `bytes` in all.
    pub(crate) async fn admit(&self, bytes: usize) {
        let held = self.bytes();
        if held >= bytes {
            return;
        }
        if held > UNCOUNTED_BYTES {
            return self.limit.until(|| self.take_as_holder(bytes - held)).await;
        }
        if !self.try_admit(bytes) {
            let line = self.limit.pool.lock().tenants.entry(self.tenant).or_default().line.clone();
            let _first = line.lock().await;
            self.limit.until(|| self.take_as_newcomer(bytes)).await;
        }
    }

    /// Waits until there is room for `more`, and takes it.
    pub(crate) async fn grow(&self, more: usize) -> Result<(), OverLimit> {
        self.limit.settings.limits.check_memory(self.bytes().saturating_add(more))?;
        self.limit.until(|| self.take_as_holder(more)).await;
        Ok(())
    }

    /// Takes `more` at once, for work that cannot wait. If that overfills the pool, runs wait before
    /// their next nodes.
    pub(crate) fn hold(&self, more: usize) -> Result<(), OverLimit> {
        let mut held = self.held.lock();
        let bytes = held.bytes.saturating_add(more);
        if bytes <= UNCOUNTED_BYTES {
            held.bytes = bytes;
            return Ok(());
        }
        self.limit.settings.limits.check_memory(bytes)?;
        let after = Held { bytes, ..*held };
        self.replace(&mut held, after, &mut self.limit.pool.lock());
        Ok(())
    }

    /// Gives back all but `bytes`, and the overdraft if the rest needs none.
    pub(crate) fn shrink_to(&self, bytes: usize) {
        let mut held = self.held.lock();
        if held.has_overdraft || held.in_pool() > 0 {
            let has_overdraft = held.has_overdraft && bytes > UNCOUNTED_BYTES;
            self.replace(&mut held, Held { bytes, has_overdraft }, &mut self.limit.pool.lock());
        }
        held.bytes = bytes;
    }

    /// Whether the run may start another node. When memory is short, those that hold some go first,
    /// since they will free it.
    pub(crate) fn may_go_on(&self) -> bool {
        if self.limit.pool.lock().bytes == 0 {
            true
        } else if self.bytes() > UNCOUNTED_BYTES {
            self.take_as_holder(0)
        } else {
            self.limit.pool.lock().is_fair(self.tenant, 0, self.limit.pool_bytes())
        }
    }

    /// Waits until the run [may go on](Share::may_go_on).
    pub(crate) async fn turn(&self) {
        self.limit.until(|| self.may_go_on()).await;
    }

    /// The overdraft is left to runs that have begun, unless this one could never fit.
    fn take_as_newcomer(&self, bytes: usize) -> bool {
        if bytes <= UNCOUNTED_BYTES {
            self.held.lock().bytes = bytes;
            return true;
        }
        self.take(bytes.saturating_sub(self.bytes()), |pool, capacity| {
            if pool.is_fair(self.tenant, bytes, capacity) {
                Room::InPool
            } else if bytes > capacity / 2 {
                Room::ByOverdraft
            } else {
                Room::None
            }
        })
    }

    fn take_as_holder(&self, more: usize) -> bool {
        self.take(more, |pool, capacity| match pool.bytes.saturating_add(more) <= capacity {
            true => Room::InPool,
            false => Room::ByOverdraft,
        })
    }

    fn take(&self, more: usize, room: impl FnOnce(&Pool, usize) -> Room) -> bool {
        let mut held = self.held.lock();
        let mut pool = self.limit.pool.lock();
        let has_overdraft = match room(&pool, self.limit.pool_bytes()) {
            _ if held.has_overdraft => true,
            Room::InPool => false,
            Room::ByOverdraft if !pool.overdraft_is_taken => true,
            Room::ByOverdraft | Room::None => return false,
        };
        let after = Held { bytes: held.bytes.saturating_add(more), has_overdraft };
        self.replace(&mut held, after, &mut pool);
        true
    }

    fn replace(&self, held: &mut Held, after: Held, pool: &mut Pool) {
        let before = std::mem::replace(held, after);
        pool.bytes = pool.bytes - before.in_pool() + held.in_pool();
        let tenant = pool.tenants.entry(self.tenant).or_default();
        tenant.bytes = tenant.bytes - before.in_pool() + held.in_pool();
        if tenant.bytes == 0 && !pool.has_a_line(self.tenant) {
            pool.tenants.remove(&self.tenant);
        }
        if before.has_overdraft != held.has_overdraft {
            pool.overdraft_is_taken = held.has_overdraft;
        }
        if held.in_pool() < before.in_pool() || (before.has_overdraft && !held.has_overdraft) {
            self.limit.freed.notify_waiters();
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
