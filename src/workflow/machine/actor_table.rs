//! The actors that a machine can name, and the methods of each.

use std::collections::{BTreeMap, HashMap};

use crate::suggest::did_you_mean;

const THIS: &str = "this";
const OTHER_NAMES_OF_THIS: [&str; 2] = [".", "interpreter"];
const BUILT_IN: [(&str, Role); 4] =
    [(THIS, Role::This), ("out", Role::Out), ("log", Role::Log), ("loader", Role::Loader)];
pub(super) const LLM: &str = "llm";

/// An application's actors by name, each with its methods.
pub(crate) type Registered<'a> = BTreeMap<&'a str, &'a [String]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Node,
    This,
    Out,
    Log,
    Loader,
    Llm,
    Application,
}

pub(crate) struct Actor {
    pub name: String,
    pub role: Role,
}

/// The actors in use so far.
pub(super) struct ActorTable<'a> {
    pub actors: Vec<Actor>,
    index_by_name: HashMap<String, usize>,
    registered: &'a Registered<'a>,
}

impl<'a> ActorTable<'a> {
    pub(super) fn new(registered: &'a Registered<'a>) -> Self {
        Self { actors: Vec::new(), index_by_name: HashMap::new(), registered }
    }

    /// Adds an actor that the file defines. Creating the same `LlmActor` twice is allowed.
    pub(super) fn declare(&mut self, name: &str, role: Role) -> Result<(), String> {
        let earlier = self.index_by_name.get(name).map(|&index| self.actors[index].role);
        if (earlier, role) == (Some(Role::Llm), Role::Llm) {
            return Ok(());
        }
        self.add(name, role);
        let is_built_in = OTHER_NAMES_OF_THIS.contains(&name) || built_in(name).is_some();
        if is_built_in || earlier.is_some() {
            return Err(format!("there is already an actor '{name}'"));
        }
        Ok(())
    }

    pub(super) fn add_this(&mut self) -> usize {
        self.add(THIS, Role::This)
    }

    /// Looks an actor up by name, and adds it on first use. The file's own and the built-in actors
    /// take precedence over the application's, and those over the default `llm`.
    pub(super) fn find(&mut self, name: &str) -> Result<(usize, Role), String> {
        let name = if OTHER_NAMES_OF_THIS.contains(&name) { THIS } else { name };
        if let Some(&index) = self.index_by_name.get(name) {
            return Ok((index, self.actors[index].role));
        }
        let registered = self.registered.contains_key(name).then_some(Role::Application);
        let Some(role) = built_in(name).or(registered).or((name == LLM).then_some(Role::Llm))
        else {
            let known = self.actors.iter().map(|actor| actor.name.as_str());
            let known = known.chain(self.registered.keys().copied()).chain([LLM]);
            let hint = did_you_mean(name, known.chain(BUILT_IN.map(|(name, _)| name)));
            return Err(format!("unknown actor '{}'{hint}", name.escape_debug()));
        };
        Ok((self.add(name, role), role))
    }

    pub(super) fn check_method(&self, name: &str, role: Role, method: &str) -> Result<(), String> {
        let methods = match role {
            Role::Node => vec!["call"],
            Role::This => {
                vec!["doNothing", "print", "sleep", "putJson", "getJson", "hasJson", "clearJson"]
            }
            Role::Out => vec!["print", "error"],
            Role::Log => vec!["add", "debug", "info", "warn", "error"],
            Role::Loader => vec!["createChild", "loadJar"],
            Role::Llm => super::LLM_ACTIONS.into(),
            Role::Application => {
                self.registered.get(name).into_iter().copied().flatten().map(|m| &**m).collect()
            }
        };
        if methods.contains(&method) {
            return Ok(());
        }
        let hint = did_you_mean(method, methods.iter().copied());
        let all = methods.join(", ");
        Err(format!("unknown method '{}'{hint}; actor '{name}' has {all}", method.escape_debug()))
    }

    fn add(&mut self, name: &str, role: Role) -> usize {
        self.index_by_name.insert(name.into(), self.actors.len());
        self.actors.push(Actor { name: name.into(), role });
        self.actors.len() - 1
    }
}

fn built_in(name: &str) -> Option<Role> {
    BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, role)| *role)
}
