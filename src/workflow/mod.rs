//! Workflow files: their formats and their checks.

pub(crate) mod diagram;
pub(crate) mod document;
pub(crate) mod fault;
pub(crate) mod graph;
pub(crate) mod machine;
pub(crate) mod schedule;
pub(crate) mod servers;
pub(crate) mod shape;

pub(crate) use document::{Document, read_text};
pub use fault::Fault;
pub(crate) use fault::Place;
pub(crate) use graph::{Graph, NodeFacts, NodeRole, check_graph};
pub(crate) use shape::{Body, EdgeShape, NodeShape, WorkflowShape, read_shape};
