//! A call that finds its server restarted since the run's last call to it.

use std::cell::Cell;

use super::OpenCall;
use crate::actors::effects::{Effects, ServerSession, ToolResponse};
use crate::failure::Failure;

const RESTARTED: &str =
    "was restarted since the last call, so it has lost whatever earlier calls had opened or set up";

/// What a call knows of the session that it goes to.
pub(super) struct SessionWatch {
    /// The run's restarts when the call was decided on. The other calls of a model's reply may find
    /// more, but the model had not heard of those.
    known_restarts: u32,
    found: Cell<Option<(ServerSession, Finding)>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Finding {
    Unchanged,
    Restarted,
    /// It was restarted, and so the call is not sent.
    Withheld,
}

impl SessionWatch {
    pub(super) fn new(effects: &Effects) -> Self {
        Self { known_restarts: effects.run.sessions.restarts(), found: Cell::new(None) }
    }
}

impl OpenCall<'_> {
    /// Whether a restart would stop the call, unless it only reads.
    pub(super) fn may_depend_on_its_session(&self) -> bool {
        self.source().is_stateful() && !self.effects.run.sessions.is_empty()
    }

    /// Called just before the call is sent on `session`.
    pub(super) fn check_session(&self, session: ServerSession) -> Result<(), Failure> {
        let finding =
            match self.effects.run.sessions.is_a_restart(session, self.watch.known_restarts) {
                false => Finding::Unchanged,
                true if self.source().is_stateful() && !self.reads() => Finding::Withheld,
                true => Finding::Restarted,
            };
        self.watch.found.set(Some((session, finding)));
        if finding == Finding::Withheld {
            let tool = self.call.tool;
            let why = format_args!("Tool '{tool}' was not called: its server {RESTARTED}");
            return Err(Failure::refused(why));
        }
        Ok(())
    }

    /// The session to journal with the response, and the note that goes with it.
    pub(super) fn session_and_note(&self) -> (Option<ServerSession>, Option<String>) {
        match self.watch.found.get() {
            Some((session, Finding::Withheld)) => (Some(session), None),
            Some((session, finding)) if self.state.get().was_sent() => {
                let note = || format!("The server {RESTARTED}.");
                (Some(session), (finding == Finding::Restarted).then(note))
            }
            _ => (None, None),
        }
    }

    /// Tells the run where the call went, whether just now or as the journal has it.
    pub(super) fn note_session(&self, outcome: &Result<ToolResponse, Failure>) {
        let session = match outcome {
            Ok(response) => response.session,
            Err(failure) => ToolResponse::of_failure(self.call.tool, failure).session,
        };
        session.into_iter().for_each(|session| self.effects.run.sessions.note(session));
    }
}
