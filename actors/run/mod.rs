//! Runs: starting one, driving it to its end or to a wait, and following it.

mod activity;
mod attendant;
mod driver;
mod handle;
mod journal;
mod launch;
mod program;
mod registry;
pub(crate) mod relay;
mod splits;
mod start;
mod state;
mod trail;
mod walk;

pub(crate) use attendant::attend;
pub(crate) use driver::live_report;
pub use handle::Run;
pub(crate) use journal::Journal;
pub(crate) use program::{Program, Stopped};
pub(crate) use registry::{Known, Registry};
pub use start::RunOptions;
pub(crate) use state::{Names, RunState};
pub(crate) use trail::{Hop, Trail};
