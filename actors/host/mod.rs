//! The [`Node`] trait, the [`Context`] that a node works with, and the one actor that hosts any node.

mod actor;
mod attempts;
mod blueprint;
mod budget_builder;
mod context;
mod job;
mod node;
mod options;
mod spec;
mod steps;
mod sub_agent;
mod task_pool;
mod template;
mod worker;

pub(crate) use self::actor::Host;
pub(crate) use self::blueprint::{Blueprint, NodeType};
pub use self::budget_builder::Budget;
pub use self::context::Context;
pub(crate) use self::job::{Handled, PendingReply};
pub use self::node::{Node, Output, Reply, SideEffects};
pub(crate) use self::options::{
    BudgetOption, Computed, Dynamic, PriceSource, Requirement, RunStart, StartScope, backoff,
    parse, read_concurrency,
};
pub use self::options::{FailureMode, OnError, Options, Text};
pub use self::spec::NodeSpec;
pub(crate) use self::spec::{GIVEN_PREFIX, InMemoryParts, common_setters, node_builder, setters};
pub(crate) use self::sub_agent::{SubAgent, SubAgents};
pub use self::template::{Key, Name, Template};
pub(crate) use self::template::{named, names};
pub(crate) use self::worker::{ActorThread, Workers};
