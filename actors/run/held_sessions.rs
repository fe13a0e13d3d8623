//! Keeping the MCP sessions of runs that have left memory and may go on here.

use std::sync::{Arc, Once, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;

use super::Engine;
use crate::actors::effects::RunScope;
use crate::client::mcp::Holds;
use crate::timestamp::Timestamp;

pub(super) struct HeldSessions {
    by_run: Mutex<HashMap<Arc<str>, Holds>>,
    sweep: Once,
}

impl Default for HeldSessions {
    fn default() -> Self {
        Self { by_run: Mutex::default(), sweep: Once::new() }
    }
}

impl HeldSessions {
    pub(super) fn release(&self, run: &str) {
        self.by_run.lock().remove(run);
    }
}

impl Engine {
    /// Keeps the sessions that `run` has made calls on, until it ends.
    pub(super) fn hold_sessions(self: &Arc<Self>, run: &RunScope) {
        if run.sessions.is_empty() {
            return;
        }
        let HeldSessions { by_run, sweep } = &self.held_sessions;
        by_run.lock().entry(run.id.clone()).or_default().take_over(&run.sessions.holds);
        sweep.call_once(|| _ = self.arbiter.spawn(release_ended_elsewhere(Arc::downgrade(self))));
    }
}

/// Another process may finish, cancel or erase a run, and only the store shows that.
async fn release_ended_elsewhere(engine: Weak<Engine>) {
    let interval = engine.upgrade().map(|it| it.services.config.settings.mcp.idle_time);
    loop {
        tokio::time::sleep(interval.unwrap_or_default()).await;
        let Some(engine) = engine.upgrade().filter(|it| !it.is_shutting_down()) else { return };
        let runs = Vec::from_iter(engine.held_sessions.by_run.lock().keys().cloned());
        for run in runs {
            let record = engine.store().run(&run, Timestamp::now()).await;
            if record.is_ok_and(|record| record.is_none_or(|it| it.report.status.has_ended())) {
                engine.held_sessions.release(&run);
            }
        }
    }
}
