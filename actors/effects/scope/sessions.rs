//! The processes and sessions of MCP servers that a run's calls have gone to.

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::client::mcp::Holds;

/// One process of a stdio server, or one session with an HTTP server. It is journaled with each call,
/// so a resumed run knows it too.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ServerSession {
    /// The same for all the sessions that the run has with this server, in any process.
    pub server: u64,
    pub id: u64,
}

#[derive(Default)]
pub(crate) struct RunSessions {
    pub holds: Holds,
    history: Mutex<History>,
}

#[derive(Default)]
struct History {
    /// How often a server has turned out to be restarted.
    restarts: u32,
    /// For each server, the ids of its sessions, with the number of the restart that began each. The
    /// first has 0.
    by_server: HashMap<u64, Vec<(u64, u32)>>,
}

impl RunSessions {
    /// Whether no call has gone to a server that keeps state.
    pub(crate) fn is_empty(&self) -> bool {
        self.history.lock().by_server.is_empty()
    }

    pub(in crate::actors::effects) fn restarts(&self) -> u32 {
        self.history.lock().restarts
    }

    /// Whether `session` has replaced another, and that was not among the first `known` restarts.
    pub(in crate::actors::effects) fn is_a_restart(
        &self,
        session: ServerSession,
        known: u32,
    ) -> bool {
        self.history.lock().by_server.get(&session.server).is_some_and(|sessions| {
            let same = sessions.iter().find(|(id, _)| *id == session.id);
            same.is_none_or(|(_, restart)| *restart > known)
        })
    }

    pub(in crate::actors::effects) fn note(&self, session: ServerSession) {
        let History { restarts, by_server } = &mut *self.history.lock();
        let sessions = by_server.entry(session.server).or_default();
        if sessions.is_empty() {
            sessions.push((session.id, 0));
        } else if sessions.iter().all(|(id, _)| *id != session.id) {
            *restarts += 1;
            sessions.push((session.id, *restarts));
        }
    }
}
