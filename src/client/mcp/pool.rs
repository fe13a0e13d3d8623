//! The clients of one thread. Equal connections of one owner share a session, until it is idle.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::client::CLOSE_WAIT;
use super::lease::{Lease, Leases};
use super::{Connection, McpClient};
use crate::client::http::Http;
use crate::client::oauth::Logins;
use crate::settings::Settings;

/// Whose calls go to one process or session.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum SessionOwner {
    All,
    /// By name, which is empty for the operators.
    Caller(String),
    /// By a digest of its id.
    Conversation(String),
    Run(Arc<str>),
}

/// The sessions that a run has used. None of them counts as idle until this is dropped.
#[derive(Default)]
pub(crate) struct Holds(Mutex<HashMap<u64, TaskTrackerToken>>);

impl Holds {
    pub(crate) fn take_over(&self, other: &Self) {
        let taken = std::mem::take(&mut *other.0.lock());
        self.0.lock().extend(taken);
    }
}

type Key = (Arc<Connection>, SessionOwner);
type Entries = RefCell<LruCache<Key, Entry>>;

struct Entry {
    client: McpClient,
    activity: Rc<Activity>,
    _idle_timer: AbortOnDropHandle<()>,
}

struct Activity {
    /// What [`Holds`] knows the entry by.
    id: u64,
    holders: TaskTracker,
    last_used: Cell<Instant>,
}

/// A client that leaves the pool ends its session as soon as its calls have finished.
pub(crate) struct McpPool {
    http: Http,
    max_reply_bytes: usize,
    max_sessions: usize,
    idle_time: Duration,
    entries: Rc<Entries>,
    leases: Leases,
    logins: Option<Arc<Logins>>,
    /// The background tasks of every client's session, so that `close` also waits for clients that
    /// have been evicted.
    tasks: TaskTracker,
}

impl McpPool {
    pub(crate) fn new(http: Http, settings: &Settings) -> Self {
        Self {
            http,
            max_reply_bytes: settings.limits.payload_bytes,
            max_sessions: settings.mcp.max_sessions,
            idle_time: settings.mcp.idle_time,
            entries: Rc::new(RefCell::new(LruCache::unbounded())),
            leases: Leases::default(),
            logins: None,
            tasks: TaskTracker::new(),
        }
    }

    pub(crate) fn with_logins(mut self, logins: Option<Arc<Logins>>) -> Self {
        self.logins = logins;
        self
    }

    /// The client that `owner` has for `connection`, which is added to `holds`. The caller just drops
    /// it: the pool ends its session.
    pub(crate) fn client(
        &self,
        connection: &Arc<Connection>,
        owner: &SessionOwner,
        holds: &Holds,
    ) -> McpClient {
        let hold = |Entry { client, activity, .. }: &Entry| {
            activity.last_used.set(Instant::now());
            holds.0.lock().entry(activity.id).or_insert_with(|| activity.holders.token());
            client.clone()
        };
        self.with_entry(connection, owner, hold).unwrap_or_else(|| {
            let key = (connection.clone(), owner.clone());
            let entry = self.new_entry(key.clone());
            let client = hold(&entry);
            self.make_room();
            self.entries.borrow_mut().put(key, entry);
            client
        })
    }

    /// When the server last told `owner` that its tools have changed.
    pub(crate) fn tools_changed_at(
        &self,
        connection: &Arc<Connection>,
        owner: &SessionOwner,
    ) -> Option<Instant> {
        self.with_entry(connection, owner, |entry| entry.client.tools_changed_at())?
    }

    /// A client that only the holders of `lease` use. It sends `version` in its `clientInfo`.
    pub(crate) fn leased(&self, lease: &Lease, to: Connection, version: &'static str) -> McpClient {
        self.leases.client(lease, to, |to| self.connect(to).with_client_version(version))
    }

    /// Later calls get new sessions. Calls in flight finish on their old ones.
    pub(crate) fn reset(&self) {
        self.entries.borrow_mut().clear();
        self.leases.reset();
    }

    /// Ends every session, waiting a few seconds at most.
    pub(crate) async fn close(&self) {
        self.entries.borrow().iter().for_each(|(_, entry)| entry.client.disconnect());
        self.reset();
        self.tasks.close();
        tokio::time::timeout(CLOSE_WAIT, self.tasks.wait()).await.ok();
    }

    fn with_entry<T>(
        &self,
        connection: &Arc<Connection>,
        owner: &SessionOwner,
        read: impl FnOnce(&Entry) -> T,
    ) -> Option<T> {
        let mut entries = self.entries.borrow_mut();
        // Most calls go to the same server as the one before, so try that before hashing.
        if let Some(((latest, its_owner), entry)) = entries.iter().next()
            && Arc::ptr_eq(latest, connection)
            && its_owner == owner
        {
            return Some(read(entry));
        }
        entries.get(&(connection.clone(), owner.clone())).map(read)
    }

    fn connect(&self, to: Arc<Connection>) -> McpClient {
        McpClient::tracked(self.http.clone(), to, self.max_reply_bytes, self.tasks.clone())
            .with_logins(self.logins.clone())
    }

    fn new_entry(&self, key: Key) -> Entry {
        let holders = TaskTracker::new();
        // A closed tracker still gives tokens, and its `wait` ends whenever none is left.
        holders.close();
        let last_used = Cell::new(Instant::now());
        let activity = Rc::new(Activity { id: crate::random::u64(), holders, last_used });
        // Nobody can use a run's session once the run has let go of it.
        let is_a_runs = matches!(key.1, SessionOwner::Run(_));
        let idle_time = if is_a_runs { Duration::ZERO } else { self.idle_time };
        let client = self.connect(key.0.clone());
        let timer =
            remove_when_idle(Rc::downgrade(&self.entries), key, activity.clone(), idle_time);
        Entry { client, activity, _idle_timer: AbortOnDropHandle::new(actix_rt::spawn(timer)) }
    }

    /// In a full pool, removes the least recently used entry: one that no run holds, if there is one.
    fn make_room(&self) {
        let mut entries = self.entries.borrow_mut();
        if entries.len() >= self.max_sessions {
            let free = entries.iter().rev().find(|(_, entry)| entry.activity.holders.is_empty());
            match free.map(|(key, _)| key.clone()) {
                Some(key) => drop(entries.pop(&key)),
                None => drop(entries.pop_lru()),
            }
        }
    }
}

async fn remove_when_idle(
    entries: Weak<Entries>,
    key: Key,
    activity: Rc<Activity>,
    idle_time: Duration,
) {
    loop {
        let last_used = activity.last_used.get();
        sleep_until(last_used + idle_time).await;
        if !activity.holders.is_empty() {
            activity.holders.wait().await;
            activity.last_used.set(Instant::now());
        } else if activity.last_used.get() == last_used {
            break;
        }
    }
    if let Some(entries) = entries.upgrade() {
        entries.borrow_mut().pop(&key);
    }
}
