//! What the effects of all runs in one runtime share.

mod account;
mod allowance;
mod allowed_hosts;
mod entries;
mod observer;
mod open_questions;
mod outbox;
mod paces;
mod rate_limit;
mod shared_ledger;
mod supervisor;
mod trace_queue;
mod warm_prefixes;

use std::collections::HashMap;
use std::sync::Arc;

use actix::Addr;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use self::account::Account;
pub(super) use self::account::Reservation;
pub use self::allowance::Allowance;
pub(crate) use self::allowance::Allowances;
use self::allowed_hosts::AllowedHosts;
pub use self::observer::Observer;
pub(super) use self::observer::Stopwatch;
pub(crate) use self::open_questions::OpenQuestions;
pub(crate) use self::outbox::Outbox;
use self::paces::Paces;
pub(super) use self::paces::SharedPace;
pub(super) use self::rate_limit::RateLimiter;
pub(crate) use self::shared_ledger::SharedLedger;
pub(super) use self::shared_ledger::{Outlay, Refusal, SharedDemand, Ticket};
pub use self::supervisor::Reset;
pub(crate) use self::supervisor::{
    CountAccounts, Panicked, Restart, Subscribe, Supervisor, messages,
};
pub(crate) use self::trace_queue::TraceQueue;
use self::warm_prefixes::WarmPrefixes;
pub(super) use self::warm_prefixes::Writer;
use super::Functions;
use crate::client::http::Http;
use crate::client::mcp::McpPool;
use crate::client::oauth::Logins;
use crate::memory_limit::MemoryLimit;
use crate::policy::egress::EgressError;
use crate::secret::Secrets;
use crate::settings::Settings;
use crate::store::{Retention, Store};
use crate::timestamp::Timestamp;

pub(crate) struct Services {
    pub config: Arc<Config>,
    pub store: Store,
    pub supervisor: Addr<Supervisor>,
    pub questions: OpenQuestions,
    pub outbox: Arc<Outbox>,
    pub shared_ledger: SharedLedger,
    pub logins: Arc<Logins>,
    pub functions: Functions,
    /// The application's own, by name.
    pub models: std::collections::HashMap<String, super::CustomModel>,
    pub observer: Option<Arc<dyn Observer>>,
    /// `None` unless traces are exported.
    pub traces: Option<TraceQueue>,
    /// By provider.
    pub rate_limiters: Mutex<HashMap<&'static str, Arc<RateLimiter>>>,
    pub paces: Paces,
    pub warm_prefixes: WarmPrefixes,
    pub shutdown: Shutdown,
    /// Whether the runtime exists for one replay or test.
    pub is_sandbox: bool,
}

/// What the application has configured. It does not change while the runtime runs.
pub(crate) struct Config {
    pub settings: Arc<Settings>,
    pub secrets: Secrets,
    pub allowed_hosts: AllowedHosts,
    pub memory: Arc<MemoryLimit>,
}

impl Config {
    pub(crate) fn new(settings: Arc<Settings>, secrets: Secrets) -> Result<Self, EgressError> {
        let memory = MemoryLimit::new(settings.clone());
        Ok(Self { allowed_hosts: AllowedHosts::new(&settings)?, memory, settings, secrets })
    }

    pub(crate) fn retention(&self) -> Retention {
        let memory = &self.settings.memory;
        Retention { now: Timestamp::now(), ttl: memory.ttl, max_conversations: memory.max_sessions }
    }
}

/// One thread's connections to models and MCP servers. They cannot be shared between threads.
pub(crate) struct Connections {
    pub config: Arc<Config>,
    pub http: Http,
    pub mcp: McpPool,
}

impl Connections {
    pub(crate) fn new(config: Arc<Config>, logins: Option<Arc<Logins>>) -> Self {
        let http = Http::new(config.allowed_hosts.egress.clone()).within(config.memory.clone());
        let mcp = McpPool::new(http.clone(), &config.settings).with_logins(logins);
        Self { config, http, mcp }
    }
}

/// Tells a runtime's work to stop, and knows when it has.
#[derive(Clone)]
pub(crate) struct Shutdown {
    pub requested: CancellationToken,
    /// Cancelled when work should wind down, and at the latest with `requested`.
    pub draining: CancellationToken,
    /// Counts the runs being driven, and the messages that spawned actors are working on.
    pub work: TaskTracker,
}

impl Default for Shutdown {
    fn default() -> Self {
        let work = TaskTracker::new();
        // A closed tracker still takes new work, and its `wait` ends whenever it is empty.
        work.close();
        let requested = CancellationToken::new();
        Self { draining: requested.child_token(), requested, work }
    }
}

impl Shutdown {
    pub(crate) fn is_requested(&self) -> bool {
        self.requested.is_cancelled()
    }

    /// Waits until there is no work.
    pub(crate) async fn idle(&self) {
        // `wait` ends if the tracker has been empty for a moment, and new work may have come since.
        while !self.work.is_empty() {
            self.work.wait().await;
        }
    }
}
