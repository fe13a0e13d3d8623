//! A checked state machine. Both file forms come to the same table of states and steps.

mod actions;
mod actor_table;
mod arguments;
mod drawing;
mod pattern;
mod read;
mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde_json::{Map, Value};

pub(crate) use self::actor_table::{Actor, Registered, Role};
pub(crate) use self::arguments::{text_of, texts_of};
pub(crate) use self::drawing::Drawing;
pub(crate) use self::read::{read_machine, stray_read};
use crate::expr::{Expression, JsonTemplate, Template};

/// What an `LlmActor` can be told.
pub(crate) const LLM_ACTIONS: [&str; 6] =
    ["setUrl", "setToken", "setTool", "prompt", "status", "listTools"];

pub(crate) struct Machine {
    /// The first is where a run starts.
    pub states: Vec<State>,
    pub steps: Vec<Step>,
    /// The file's nodes in their order, then `this`, then the other actors that it uses.
    pub actors: Vec<Actor>,
    /// The index of `this` in `actors`.
    pub this: usize,
    /// The parameters that have a default.
    pub params: Map<String, Value>,
    pub output: Option<JsonTemplate>,
    pub budget: Option<Value>,
    pub max_iterations: usize,
    /// Whether the file has the `states` form. Each state then has one step, so there is no other
    /// to try if it fails.
    pub is_sequence: bool,
    pub drawing: Drawing,
}

pub(crate) struct State {
    /// Always text. Templates read it as `${state}`.
    pub name: Value,
    /// The steps to try, in file order. `None` for the state in which a run succeeds.
    pub exits: Option<Vec<usize>>,
}

#[derive(Default)]
pub(crate) struct Step {
    pub to: usize,
    pub when: Option<Expression>,
    pub max_times: Option<usize>,
    pub delay: Duration,
    pub actions: Vec<Act>,
    /// What a drawing says about it.
    caption: String,
}

/// One action of a step.
pub(crate) struct Act {
    pub actor: usize,
    pub method: String,
    pub op: Op,
    /// The variable that keeps its payload.
    pub keep_as: Option<String>,
}

/// What an action does, with its arguments parsed.
pub(crate) enum Op {
    Nothing,
    Say(Channel, JsonTemplate),
    Sleep(JsonTemplate),
    Put(Vec<String>, JsonTemplate),
    Get(Template),
    Has(Template),
    Clear,
    SetUrl(Template),
    /// A reference to the token, as it was written.
    SetToken(String),
    SetTool(Vec<Template>),
    Prompt(JsonTemplate),
    Status,
    ListTools,
    /// To one of the file's nodes. With no arguments, it gets the run's input.
    Call(Option<JsonTemplate>),
    /// To an application's actor: a list or a map.
    Send(JsonTemplate),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Channel {
    Out,
    Error,
    Log(log::Level),
}

impl Op {
    fn templates(&self) -> Vec<&Template> {
        match self {
            Self::Say(_, tree)
            | Self::Sleep(tree)
            | Self::Put(_, tree)
            | Self::Prompt(tree)
            | Self::Call(Some(tree))
            | Self::Send(tree) => tree.templates(),
            Self::Get(text) | Self::Has(text) | Self::SetUrl(text) => vec![text],
            Self::SetTool(names) => names.iter().collect(),
            _ => Vec::new(),
        }
    }
}

impl State {
    pub(crate) fn name(&self) -> &str {
        self.name.as_str().unwrap_or_default()
    }
}
