//! An agent's tools under one set of names, prepared once for as long as its servers list the same.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::bind::{self, Bound};
use super::{AgentNode, FUNCTIONS, Sources};
use crate::actors::host::Context;
use crate::actors::nodes::tools::ask_tool;
use crate::failure::Failure;
use crate::llm::context::{READ_RESULT, reader_tool};
use crate::llm::{Action, Tool, ToolSet};
use crate::mcp::McpTool;
use crate::policy::schema::Schema;
use crate::suggest::did_you_mean;

/// Who answers a tool's calls.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    /// By its place in `servers`.
    Server(usize),
    Function,
    SubAgent,
    /// `ask_for_input`.
    Person,
    /// `read_result`.
    Reader,
    /// A tool of the option `tools`, which whoever sent the agent its message runs.
    Caller,
}

impl Owner {
    pub(super) fn server(self) -> Option<usize> {
        if let Self::Server(place) = self { Some(place) } else { None }
    }
}

pub(super) struct ToolEntry {
    pub owner: Owner,
    /// As its owner lists it, with the bound arguments still in its schema.
    pub tool: McpTool,
    /// The bound arguments that it takes.
    takes_bound: Vec<String>,
    checker: OnceLock<Option<Schema>>,
}

impl ToolEntry {
    /// Puts in the bound arguments, over any that the model gave, and checks the whole. A schema
    /// that cannot be compiled leaves the checking to the tool.
    pub(super) fn complete(&self, arguments: &mut Value, bound: &[Bound]) -> Result<(), String> {
        let bound = self.owner.server().and_then(|place| bound.get(place));
        if let (Some(bound), Value::Object(given)) = (bound, &mut *arguments) {
            for (name, value) in bound {
                if self.takes_bound.contains(name) || given.contains_key(name) {
                    given.insert(name.clone(), value.clone());
                }
            }
        }
        let checker = self.checker.get_or_init(|| Schema::compile(&self.tool.input_schema).ok());
        checker.as_ref().map_or(Ok(()), |schema| schema.check(arguments))
    }
}

pub(super) struct Toolbox {
    pub offered: ToolSet,
    /// By the name that the model knows.
    entries: HashMap<String, ToolEntry>,
    reader: Option<String>,
}

impl Toolbox {
    pub(super) async fn of(
        agent: &AgentNode,
        bound: &[Bound],
        cx: &Context,
    ) -> Result<Arc<Self>, Failure> {
        let sources = Sources::gather(agent, bound, None, cx).await?;
        let knows_every_tool = cx.has_exact_list(cx.functions())
            || (agent.functions.is_empty() && sources.has_exact_lists());
        let toolbox = match agent.toolbox.get(|known| *known == sources) {
            Some(toolbox) => toolbox,
            None => {
                for (listed, server) in sources.servers.iter().zip(&agent.servers) {
                    bind::check_names(&listed.bound_names, &server.name, &listed.tools)?;
                }
                let toolbox = Self::build(agent, &sources, cx)?;
                agent.toolbox.put(sources, toolbox)
            }
        };
        if knows_every_tool {
            let own = toolbox
                .entries
                .iter()
                .filter(|(_, entry)| !matches!(entry.owner, Owner::Caller | Owner::Reader));
            let tools = own.flat_map(|(known_as, ToolEntry { tool, .. })| {
                [known_as, &tool.name].map(|name| (name.as_str(), &tool.input_schema))
            });
            agent.rules.check_names(tools, cx)?;
        }
        Ok(toolbox)
    }

    /// The toolbox once a server has changed its tools. `name` tells its steps from those of other lists.
    pub(super) async fn relisted(
        name: &str,
        agent: &AgentNode,
        bound: &[Bound],
        cx: &Context,
    ) -> Result<Self, Failure> {
        Self::build(agent, &Sources::gather(agent, bound, Some(name), cx).await?, cx)
    }

    pub(super) fn find(&self, name: &str) -> Option<&ToolEntry> {
        self.entries.get(name)
    }

    pub(super) fn describe_unknown(&self, name: &str) -> String {
        let hint = did_you_mean(name, self.offered.tools().iter().map(|tool| tool.name.as_str()));
        format!("unknown tool '{name}'{hint}")
    }

    pub(super) fn is_the_callers(&self, call: &Action) -> bool {
        self.find(&call.tool).is_some_and(|entry| entry.owner == Owner::Caller)
    }

    /// The name of the tool that reads results back, if it is offered.
    pub(super) fn reader(&self) -> Option<&str> {
        self.reader.as_deref()
    }

    /// Whether `call` is of a tool that is not marked as one that only reads.
    pub(super) fn may_act(&self, call: &Action) -> bool {
        self.find(&call.tool).is_none_or(|entry| entry.tool.read_only != Some(true))
    }

    fn build(agent: &AgentNode, sources: &Sources, cx: &Context) -> Result<Self, Failure> {
        let tools = every_tool(agent, sources, cx);
        let names = distinct_names(agent, &tools)?;
        let mut offered = Vec::new();
        let mut entries = HashMap::new();
        for ((owner, tool), known_as) in tools.into_iter().zip(names) {
            let listed = owner.server().and_then(|place| sources.servers.get(place));
            let bound_names = listed.map(|listed| listed.bound_names.as_slice());
            let mut input_schema = tool.input_schema.clone();
            let takes_bound = bind::hide(&mut input_schema, bound_names.unwrap_or_default());
            offered.push(Tool {
                name: known_as.clone(),
                description: tool.description.clone(),
                input_schema,
            });
            entries
                .insert(known_as, ToolEntry { owner, tool, takes_bound, checker: OnceLock::new() });
        }
        // It is offered from the first round, since a change of tools voids the provider's cache.
        let reader = (agent.context.is_some() && !entries.is_empty()).then(|| {
            let mut name = String::from(READ_RESULT);
            while entries.contains_key(&name) {
                name.push('_');
            }
            name
        });
        let built_in = reader.clone().map(reader_tool);
        entries.extend(built_in.clone().map(|tool| {
            let tool = McpTool { read_only: Some(true), ..unmarked(tool) };
            let (takes_bound, checker) = Default::default();
            (tool.name.clone(), ToolEntry { owner: Owner::Reader, tool, takes_bound, checker })
        }));
        Ok(Self { offered: ToolSet::sorted(offered, built_in), entries, reader })
    }
}

fn unmarked(Tool { name, description, input_schema }: Tool) -> McpTool {
    McpTool { name, description, input_schema, read_only: None }
}

fn every_tool(agent: &AgentNode, sources: &Sources, cx: &Context) -> Vec<(Owner, McpTool)> {
    let scripted = cx.scripted_listing(FUNCTIONS).unwrap_or_default();
    let function = |name: &String| match cx.functions().by_name.get(name) {
        Some(function) => function.tool.clone(),
        // Only a script can stand in for one that is not registered.
        None if let Some(tool) = scripted.iter().find(|tool| tool.name == *name) => tool.clone(),
        None => unmarked(Tool {
            name: name.clone(),
            description: String::new(),
            input_schema: json!({}),
        }),
    };
    let mut tools = Vec::new();
    for (place, listed) in sources.servers.iter().enumerate() {
        tools.extend(listed.offered().map(|tool| (Owner::Server(place), tool.clone())));
    }
    tools.extend(agent.functions.iter().map(|name| (Owner::Function, function(name))));
    let sub_agents = agent.sub_agents.iter().filter_map(|it| it.tool(cx));
    tools.extend(sub_agents.map(|tool| (Owner::SubAgent, tool)));
    let callers = sources.callers.iter().flat_map(|set| set.tools());
    tools.extend(callers.map(|tool| (Owner::Caller, unmarked(tool.clone()))));
    tools.extend(sources.offers_ask.then(|| (Owner::Person, unmarked(ask_tool()))));
    tools
}

/// A name that two owners use becomes `<server>__<tool>` for each server's.
fn distinct_names(agent: &AgentNode, tools: &[(Owner, McpTool)]) -> Result<Vec<String>, Failure> {
    let mut uses: HashMap<&str, usize> = HashMap::new();
    tools.iter().for_each(|(_, tool)| *uses.entry(&tool.name).or_default() += 1);
    let mut given = HashSet::new();
    let name_of = |(owner, McpTool { name, .. }): &(Owner, McpTool)| {
        let server = owner.server().and_then(|place| agent.servers.get(place));
        match server.filter(|_| uses.get(name.as_str()) > Some(&1)) {
            Some(server) => {
                let mut name = format!("{}__{name}", server.name);
                while uses.contains_key(name.as_str()) || !given.insert(name.clone()) {
                    name.push('_');
                }
                Ok(name)
            }
            None if given.insert(name.clone()) => Ok(name.clone()),
            None => Err(Failure::invalid(format_args!("the agent has two tools named '{name}'"))),
        }
    };
    tools.iter().map(name_of).collect()
}
