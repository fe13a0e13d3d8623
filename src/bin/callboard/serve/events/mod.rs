//! Runs' events, kept for a while so that they can be read late, slowly and more than once.
//!
//! One task per run copies its events into a [`log::Log`], and never waits for a reader. A reader
//! whose place is no longer in memory is told of the gap, and the run's journal fills it.

mod hub;
mod log;
mod sse;

pub use self::hub::{Attached, EventHub, Since};
pub use self::log::{LogEntry, LogReader};
pub use self::sse::{KEEP_ALIVE, Substitute, response, stream};
