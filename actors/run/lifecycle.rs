//! A run's life cycle in one process, as a state machine with no I/O.
//!
//! Each [`State`] stands for one piece of work. [`RunTask`](super::task) does that work, and reports
//! how it went as an [`Event`]. `docs/architecture.md` has the diagram, which a test holds to this code.

#[cfg(test)]
mod tests;

/// What this process is doing with a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum State {
    /// Waiting for the store to add the new run.
    Creating,
    /// Waiting for memory to load the run into, and asking the store to make this process its owner.
    Claiming,
    /// Running its nodes. A resumed run first replays its journal.
    Driving,
    /// Storing that it waits for people, so that it can leave memory.
    Parking,
    /// Storing its last report.
    Finishing,
    /// Giving up ownership of the unfinished run, so that any process can claim it.
    Releasing(Release),
    /// Noting that this process should not try the run again for a while.
    BackingOff(AfterBackoff),
    /// Reading its report from the store, for those who listen here.
    Reporting,
    /// Nothing, until it is woken: by an answer, a cancel, a new listener or a periodic check.
    Idle(Idle),
    /// It has ended here. The observer and the listeners get its report.
    Ended,
    /// This process is done with it, though it did not end here. The listeners get a last report.
    Closed,
}

/// Why a run is released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Release {
    /// Another process has much less to do.
    ToIdlerProcess,
    /// It rests in the store until there is memory for it.
    UntilThereIsRoom,
    /// A shutdown or the store stopped it half-way.
    Interrupted,
    /// It cannot go on in this process as it is set up, and is stored as `PAUSED`.
    Paused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum AfterBackoff {
    KeepListeners,
    Close,
}

/// Why a run is idle here. That decides how often it is checked on for its listeners.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Idle {
    /// Another process drives it, or the run ahead of it in its queue. It is checked on often.
    BusyElsewhere,
    /// It waits for a person, for its queue or for the store. It is checked on seldom.
    Waiting,
}

/// How the work of a [`State`] went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    /// This process owns the run, and is ready to drive it.
    Owned,
    /// This process owns the new run, but has too much to do.
    Overloaded,
    /// This process owns the new run, but has no memory for it now.
    NoRoom,
    /// The new run is queued behind another.
    Queued,
    /// This process owns the run, and someone has asked to cancel it.
    CancelRequested,
    /// This process owns the run, but lacks something that it needs, or cannot retrace its way.
    NotResumable,
    BusyElsewhere,
    /// The run cannot go on now, or has ended.
    NotRunnable,
    /// Every branch of the run waits for a person, or for a distant time.
    Stalled,
    Interrupted,
    /// The run has succeeded, failed or been cancelled.
    RunEnded,
    /// The new run was not added, since an earlier one has its idempotency key or its due time.
    Duplicate,
    /// The store has no such run.
    NotFound,
    StoreFailed,
    ShuttingDown,
    /// Work that has no other result is done.
    Done,
    Woken,
}

/// What a transition depends on, beside the state and the event.
#[derive(Clone, Copy, Debug)]
pub(super) struct Conditions {
    pub is_stored: bool,
    pub has_listeners: bool,
    pub is_shutting_down: bool,
    pub waits_for_store: bool,
}

impl State {
    /// The state that follows. `None` if `event` cannot happen in this state.
    pub(super) fn next(self, event: Event, now: Conditions) -> Option<Self> {
        use State::*;
        Some(match (self, event) {
            (Creating, Event::Owned) => Driving,
            (Creating, Event::Overloaded) => Releasing(Release::ToIdlerProcess),
            (Creating, Event::NoRoom) => Releasing(Release::UntilThereIsRoom),
            (Creating, Event::Queued) => now.claim(),
            (Creating, Event::Duplicate | Event::StoreFailed) => Closed,

            (Idle(_), Event::Woken) => now.claim(),

            (Claiming, Event::Owned) => Driving,
            (Claiming, Event::CancelRequested) => Finishing,
            (Claiming, Event::NotResumable) => Releasing(Release::Paused),
            (Claiming, Event::Interrupted) => Releasing(Release::Interrupted),
            (Claiming, Event::NotRunnable | Event::ShuttingDown) => now.report_to_listeners(),

            (Reporting, Event::RunEnded | Event::ShuttingDown) => Closed,
            (Reporting, Event::NotRunnable) => now.idle(self::Idle::Waiting),

            (Claiming | Reporting, Event::BusyElsewhere) => now.idle(self::Idle::BusyElsewhere),
            (Claiming | Reporting, Event::StoreFailed)
                if now.waits_for_store && !now.is_shutting_down =>
            {
                Idle(self::Idle::Waiting)
            }
            (Claiming | Reporting, Event::StoreFailed | Event::NotFound) => {
                BackingOff(AfterBackoff::Close)
            }

            (Driving, Event::RunEnded) if now.is_stored => Finishing,
            (Driving, Event::RunEnded) => Ended,
            (Driving, Event::Stalled) if now.is_stored => Parking,
            (Driving, Event::NotResumable) if now.is_stored => Releasing(Release::Paused),
            (Driving, Event::Interrupted) if now.is_stored => Releasing(Release::Interrupted),

            // An answer or a cancel may have come while the run was still owned, so look again.
            (Parking, Event::Done) => now.claim(),
            (Finishing, Event::Done) => Ended,
            // A park or a finish that fails still ends the ownership.
            (Parking | Finishing, Event::StoreFailed) => now.after_interruption(),

            (Releasing(Release::ToIdlerProcess), Event::Done) => {
                now.idle(self::Idle::BusyElsewhere)
            }
            (Releasing(Release::UntilThereIsRoom), Event::Done) => now.claim(),
            (Releasing(Release::Interrupted), Event::Done) => now.after_interruption(),
            (Releasing(Release::Paused), Event::Done) => BackingOff(AfterBackoff::Close),

            (BackingOff(AfterBackoff::KeepListeners), Event::Done) => now.idle(self::Idle::Waiting),
            (BackingOff(AfterBackoff::Close), Event::Done) => Closed,

            _ => return None,
        })
    }

    /// Whether this process is driving the run, or has yet to tell the store why it stopped.
    pub(super) fn is_driven_here(self) -> bool {
        matches!(self, Self::Driving | Self::Parking | Self::Finishing | Self::Releasing(_))
    }
}

impl Conditions {
    /// A process that is shutting down takes on no run.
    fn claim(self) -> State {
        if self.is_shutting_down { self.report_to_listeners() } else { State::Claiming }
    }

    fn report_to_listeners(self) -> State {
        if self.has_listeners { State::Reporting } else { State::Idle(Idle::Waiting) }
    }

    /// A shutdown wakes idle runs only once, so a run that has listeners has to report to them now.
    fn idle(self, why: Idle) -> State {
        if self.is_shutting_down && self.has_listeners {
            State::Reporting
        } else {
            State::Idle(why)
        }
    }

    fn after_interruption(self) -> State {
        match (self.is_shutting_down, self.waits_for_store) {
            (true, _) => State::Closed,
            (false, true) => State::BackingOff(AfterBackoff::KeepListeners),
            (false, false) => State::BackingOff(AfterBackoff::Close),
        }
    }
}
