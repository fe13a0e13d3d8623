//! An agent's tools under one set of names, prepared once for as long as its servers list the same.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use serde_json::{Map, Value, json};

use super::{AgentNode, bind};
use crate::actors::node::Context;
use crate::actors::nodes::tools::{ASK_TOOL, ask_tool};
use crate::failure::Failure;
use crate::llm::{Action, Tool, ToolSet};
use crate::mcp::McpTool;
use crate::policy::schema::Schema;
use crate::suggest::did_you_mean;

/// One server's part in a toolbox.
#[derive(PartialEq)]
struct Listed {
    tools: Listing,
    /// Which of the tools the model is offered.
    usable: Vec<bool>,
    bound: Vec<String>,
}

/// A server's tools. The same allocation is equal without a look inside.
#[derive(Clone)]
struct Listing(Arc<Vec<McpTool>>);

impl PartialEq for Listing {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

/// All that a toolbox is made from.
pub(super) struct Sources {
    servers: Vec<Listed>,
    /// The tools of the option `tools`, which the agent does not run.
    callers: Option<Arc<ToolSet>>,
    offers_ask: bool,
}

impl PartialEq for Sources {
    fn eq(&self, other: &Self) -> bool {
        self.servers == other.servers
            && self.callers.as_ref().map(Arc::as_ptr) == other.callers.as_ref().map(Arc::as_ptr)
            && self.offers_ask == other.offers_ask
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Owner {
    Server(usize),
    Function,
    Person,
    Caller,
}

pub(super) struct Entry {
    pub owner: Owner,
    /// Its name at its owner.
    pub name: String,
    /// The bound arguments that it takes.
    pub bound: Vec<String>,
    schema: Value,
    checker: OnceLock<Option<Schema>>,
}

impl Entry {
    /// A schema that cannot be compiled leaves the checking to the tool.
    pub(super) fn check(&self, arguments: &Value) -> Result<(), String> {
        let checker = self.checker.get_or_init(|| Schema::compile(&self.schema).ok());
        checker.as_ref().map_or(Ok(()), |schema| schema.check(arguments))
    }
}

pub(super) struct Toolbox {
    pub offered: ToolSet,
    /// By the name that the model knows.
    entries: HashMap<String, Entry>,
}

impl Toolbox {
    pub(super) async fn of(
        agent: &AgentNode,
        bound: &[Map<String, Value>],
        cx: &Context,
    ) -> Result<Arc<Self>, Failure> {
        let listings = agent.servers.iter().enumerate().map(async |(place, server)| {
            let listing = server.server.endpoint.list(&format!("tools.{place}"), true, cx).await;
            listing.map_err(|failure| failure.prefixed(format!("server '{}'", server.name)))
        });
        let mut servers = Vec::new();
        let listings = futures_util::future::try_join_all(listings).await?;
        for ((listing, server), bound) in listings.into_iter().zip(&agent.servers).zip(bound) {
            let checked = server.server.approval.check_names(listing.iter().map(|t| &*t.name), cx);
            checked.inspect_err(|_| server.server.endpoint.reset())?;
            let usable = listing.iter().map(|tool| server.server.endpoint.allows(&tool.name, cx));
            let usable = usable.collect::<Result<_, _>>()?;
            servers.push(Listed {
                tools: Listing(listing),
                usable,
                bound: bound.keys().cloned().collect(),
            });
        }
        if cx.run.script.as_ref().is_some_and(|script| script.tool_names().is_some()) {
            share_out_scripted_tools(agent, &mut servers, cx)?;
        }
        let (callers, offers_ask) = (agent.prompt.tools(false, cx)?, agent.asking(cx)?.is_some());
        let sources = Sources { servers, callers, offers_ask };
        let toolbox = match agent.toolbox.get(|known| *known == sources) {
            Some(toolbox) => toolbox,
            None => {
                let toolbox = Self::build(agent, &sources, cx)?;
                agent.toolbox.put(sources, toolbox)
            }
        };
        let names = toolbox.entries.iter().filter(|(_, entry)| entry.owner != Owner::Caller);
        agent
            .approval
            .check_names(names.flat_map(|(known_as, entry)| [&**known_as, &*entry.name]), cx)?;
        Ok(toolbox)
    }

    pub(super) fn find(&self, name: &str) -> Result<&Entry, String> {
        self.entries.get(name).ok_or_else(|| {
            let hint = did_you_mean(name, self.offered.tools().iter().map(|tool| &*tool.name));
            format!("unknown tool '{name}'{hint}")
        })
    }

    pub(super) fn is_the_callers(&self, call: &Action) -> bool {
        self.entries.get(&call.tool).is_some_and(|entry| entry.owner == Owner::Caller)
    }

    fn build(agent: &AgentNode, sources: &Sources, cx: &Context) -> Result<Self, Failure> {
        let as_tool =
            |McpTool { name, description, input_schema }| Tool { name, description, input_schema };
        let mut all = Vec::new();
        for (place, Listed { tools: Listing(listing), usable, .. }) in
            sources.servers.iter().enumerate()
        {
            let tools = listing.iter().zip(usable).filter(|(_, usable)| **usable);
            all.extend(tools.map(|(tool, _)| (Owner::Server(place), as_tool(tool.clone()))));
        }
        for name in &agent.functions {
            let scripted =
                || Tool { name: name.clone(), description: String::new(), input_schema: json!({}) };
            let function = cx.shared().functions.get(name);
            all.push((
                Owner::Function,
                function.map_or_else(scripted, |f| as_tool(f.tool.clone())),
            ));
        }
        let callers = sources.callers.iter().flat_map(|set| set.tools());
        all.extend(callers.map(|tool| (Owner::Caller, tool.clone())));
        all.extend(sources.offers_ask.then(|| (Owner::Person, ask_tool())));

        let names = distinct_names(agent, &all)?;
        let (mut offered, mut entries) = (Vec::new(), HashMap::new());
        for ((owner, mut tool), known_as) in all.into_iter().zip(names) {
            let (name, schema) =
                (std::mem::replace(&mut tool.name, known_as.clone()), tool.input_schema.clone());
            let bound = match owner {
                Owner::Server(place) => {
                    bind::hide(&mut tool.input_schema, &sources.servers[place].bound)
                }
                _ => Vec::new(),
            };
            entries
                .insert(known_as, Entry { owner, name, bound, schema, checker: OnceLock::new() });
            offered.push(tool);
        }
        check_bound_names(agent, sources)?;
        Ok(Self { offered: ToolSet::new(offered), entries })
    }
}

/// A name that two owners use becomes `<server>__<tool>` for each server's.
fn distinct_names(agent: &AgentNode, all: &[(Owner, Tool)]) -> Result<Vec<String>, Failure> {
    let mut uses: HashMap<&str, usize> = HashMap::new();
    all.iter().for_each(|(_, tool)| *uses.entry(&tool.name).or_default() += 1);
    let mut taken: HashSet<String> = uses.keys().map(|name| (*name).into()).collect();
    let mut kept = HashSet::new();
    let name_of = |(owner, tool): &(Owner, Tool)| match owner {
        Owner::Server(place) if uses.get(&*tool.name) > Some(&1) => {
            let mut name = format!("{}__{}", agent.servers[*place].name, tool.name);
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            Ok(name)
        }
        _ if kept.insert(tool.name.clone()) => Ok(tool.name.clone()),
        _ => Err(Failure::invalid(format_args!("the agent has two tools named '{}'", tool.name))),
    };
    all.iter().map(name_of).collect()
}

/// A name in `bind` that no tool takes is a typo, which would leave the argument to the model.
fn check_bound_names(agent: &AgentNode, sources: &Sources) -> Result<(), Failure> {
    for (Listed { tools: Listing(listing), bound: names, .. }, server) in
        sources.servers.iter().zip(&agent.servers)
    {
        if names.is_empty() || listing.is_empty() {
            continue;
        }
        let taken =
            listing.iter().flat_map(|tool| bind::hide(&mut tool.input_schema.clone(), names));
        let taken: HashSet<_> = taken.collect();
        if let Some(stray) = names.iter().find(|name| !taken.contains(*name)) {
            let schemas =
                listing.iter().filter_map(|tool| tool.input_schema["properties"].as_object());
            let hint =
                did_you_mean(stray, schemas.flat_map(|known| known.keys().map(String::as_str)));
            let stray = format!(
                "bind names '{stray}', which no tool of server '{}' takes{hint}",
                server.name
            );
            return Err(Failure::invalid(stray));
        }
    }
    Ok(())
}

/// A script's tools belong to no server. Each goes to the first that names it for approval, or else
/// to the first that allows it, so that a test meets the rules that a real run would.
fn share_out_scripted_tools(
    agent: &AgentNode,
    servers: &mut [Listed],
    cx: &Context,
) -> Result<(), Failure> {
    let Some(listing) = servers.first().map(|first| first.tools.0.clone()) else { return Ok(()) };
    for (index, tool) in listing.iter().enumerate() {
        let mut ranked = Vec::new();
        for (place, server) in
            agent.servers.iter().enumerate().filter(|(place, _)| servers[*place].usable[index])
        {
            ranked.push((!server.server.approval.covers(&tool.name, cx)?, place));
        }
        let is_a_servers = !agent.functions.contains(&tool.name) && tool.name != ASK_TOOL;
        let owner = ranked.into_iter().min().map(|(_, place)| place).filter(|_| is_a_servers);
        for (place, Listed { usable, .. }) in servers.iter_mut().enumerate() {
            usable[index] = owner == Some(place);
        }
    }
    Ok(())
}
