//! One of a model's tool calls: settling how it will be answered, and answering it.

use serde_json::{Value, json};

use super::memory::OpenRound;
use super::sub_agents::{self, Starter};
use super::toolbox::{Owner, ToolEntry};
use super::{AGENTS, AgentServer, FUNCTIONS, Rounds};
use crate::actors::effects::{ChildCall, Event, OpenCall, ToolCall, ToolResponse, ToolSource};
use crate::actors::host::Context;
use crate::actors::nodes::model::Dialogue;
use crate::actors::nodes::tools::{McpSource, QuestionOptions, RulesForTool, ToolRules};
use crate::failure::Failure;
use crate::llm::context::files_read_by;
use crate::llm::{Action, Parts};
use crate::policy::budget::Budget;

const HANDED_OVER: &str = "This call was handed to the application.";

pub(super) struct PlannedCall<'a> {
    step: String,
    /// The tool's name at its owner.
    pub tool: &'a str,
    /// With the bound ones filled in.
    pub arguments: Value,
    plan: Plan<'a>,
}

enum Plan<'a> {
    /// Tell the model what is wrong with the call.
    Refuse(String),
    /// Leave it to the agent's caller.
    HandOver,
    Ask(&'a QuestionOptions, Option<Budget>),
    /// Give it this part of an earlier result.
    ReadBack(Parts),
    Run(Box<Rules<'a>>),
}

/// What the agent's options and its server's say about one call, taken together.
struct Rules<'a> {
    entry: &'a ToolEntry,
    /// `None` for a function or a sub-agent.
    server: Option<(&'a AgentServer, McpSource<'a>)>,
    for_tool: RulesForTool,
    /// The options whose signal and timeout an approval has.
    terms: &'a ToolRules,
    budget: Option<Budget>,
}

/// What the model is told of a call.
pub(super) struct Told {
    pub parts: Parts,
    pub success: bool,
    pub corrected_arguments: Option<Box<Value>>,
    pub failure: Option<Failure>,
    /// Whether `failure` ends the agent, in place of going back to the model.
    pub ends_agent: bool,
}

impl<'a> PlannedCall<'a> {
    pub(super) fn plan(
        step: String,
        action: &'a Action,
        dialogue: &Dialogue<'_>,
        rounds: &'a Rounds<'_>,
    ) -> Result<Self, Failure> {
        let Rounds { agent, cx, .. } = rounds;
        let mut arguments = action.arguments.clone();
        let Some(entry) = rounds.toolbox.find(&action.tool) else {
            cx.check_unknown_tool(&action.tool)?;
            let plan = Plan::Refuse(rounds.toolbox.describe_unknown(&action.tool));
            return Ok(Self { step, tool: &action.tool, arguments, plan });
        };
        let budget = cx.budget(agent.model.budget.as_ref())?;
        let plan = match (entry.owner, agent.question_options(cx)?) {
            (Owner::Caller, _) => Plan::HandOver,
            (Owner::Person, Some(questions)) => Plan::Ask(questions, budget),
            (Owner::Reader, _) if let Some(compactor) = &rounds.compactor => {
                match compactor.view.read(action, &dialogue.turns) {
                    Ok(text) => Plan::ReadBack(Parts {
                        text,
                        files: files_read_by(action, &dialogue.turns),
                    }),
                    Err(why) => Plan::Refuse(why),
                }
            }
            _ => match entry.complete(&mut arguments, &rounds.bound) {
                Ok(()) => Plan::Run(Box::new(Rules::settle(entry, &action.tool, budget, rounds)?)),
                Err(faults) => {
                    Plan::Refuse(format!("the arguments break the tool's schema: {faults}"))
                }
            },
        };
        Ok(Self { step, tool: &entry.tool.name, arguments, plan })
    }

    pub(super) fn server(&self) -> Option<&'a AgentServer> {
        self.rules()?.server.as_ref().map(|(server, _)| *server)
    }

    pub(super) fn may_need_a_person(&self) -> bool {
        matches!(self.plan, Plan::Ask(..))
            || self.rules().is_some_and(|it| !it.for_tool.approvals.is_empty())
    }

    /// Whether its server says outright that the tool acts, and no option says otherwise.
    pub(super) fn is_marked_as_acting(&self) -> bool {
        self.rules().is_some_and(|it| {
            it.entry.tool.read_only == Some(false) && it.for_tool.read_only != Some(true)
        })
    }

    pub(super) fn starts_a_sub_agent(&self) -> bool {
        self.rules().is_some_and(|it| it.entry.owner == Owner::SubAgent)
    }

    fn is_ended_by(&self, failure: &Failure) -> bool {
        self.server().is_some_and(|server| server.strict) || !failure.is_of_a_call()
    }

    /// `None` unless it goes to a tool. It is the call `index` of `round`.
    pub(super) fn open<'o>(
        &'o self,
        round: &'o OpenRound<'_>,
        index: usize,
        rounds: &'o Rounds<'_>,
    ) -> Result<Option<OpenCall<'o>>, Failure> {
        let Some(Rules { entry, server, for_tool, terms, budget }) = self.rules() else {
            return Ok(None);
        };
        let cx = rounds.cx;
        let (source, server_name): (&dyn ToolSource, &str) = match server {
            Some((server, mcp)) => (mcp, &server.name),
            None if self.starts_a_sub_agent() => (&Starter, AGENTS),
            None => (cx.functions(), FUNCTIONS),
        };
        let server = self.server();
        let allowed_tools = server.map(|server| server.options.endpoint.allowed_tools(cx));
        Ok(Some(cx.open_call(ToolCall {
            step: &self.step,
            tool: self.tool,
            arguments: &self.arguments,
            source,
            server_name,
            is_mcp: server.is_some(),
            listed: Some(&entry.tool),
            allowed_tools: allowed_tools.transpose()?.flatten(),
            approval_rules: &for_tool.approvals,
            approval_terms: *terms,
            read_only: for_tool.read_only,
            idempotent: for_tool.idempotent,
            resend_if_lost: true,
            once: for_tool.once.as_deref(),
            bound: entry.owner.server().and_then(|place| rounds.bound.get(place)),
            budget: budget.clone(),
            concurrency: server.map(|server| &server.permits),
            conversation: round.conversation(),
            turns: round.turns_of_call(index),
        })))
    }

    /// `open` is what [`PlannedCall::open`] gave.
    pub(super) async fn answer(
        &self,
        open: Option<&OpenCall<'_>>,
        after_a_halt: bool,
        round: &OpenRound<'_>,
        cx: &Context,
    ) -> Told {
        let outcome = match (open, &self.plan) {
            (Some(open), _) => open.make(after_a_halt).await,
            (None, Plan::Ask(questions, budget)) => {
                Box::pin(questions.ask_for_model(&self.step, &self.arguments, budget.clone(), cx))
                    .await
            }
            (None, Plan::ReadBack(read)) => return Box::pin(self.read_back(read, cx)).await,
            (None, Plan::Refuse(text)) => return self.refuse(text, cx),
            (None, _) => return Told::new(HANDED_OVER.into(), true),
        };
        let (mut response, failure) = match outcome {
            Ok(response) if self.starts_a_sub_agent() && !response.is_of_earlier_call => {
                let arguments = response.corrected_arguments.as_deref().unwrap_or(&self.arguments);
                let call = ChildCall {
                    name: self.tool,
                    step: &self.step,
                    input: arguments.clone().into(),
                    budget: self.rules().and_then(|it| it.budget.clone()),
                    conversation: round.conversation(),
                };
                return Box::pin(sub_agents::run(call, response, cx)).await;
            }
            Ok(response) => (response, None),
            Err(failure) => (ToolResponse::of_failure(self.tool, &failure), Some(failure)),
        };
        let success = response.reply.success;
        let corrected_arguments = response.corrected_arguments.take();
        let ends_agent = failure.as_ref().is_some_and(|failure| self.is_ended_by(failure));
        Told {
            parts: response.into_parts_for_model(),
            success,
            corrected_arguments,
            failure,
            ends_agent,
        }
    }

    /// Tells the model `why` the call is not made.
    pub(super) fn refuse(&self, why: &str, cx: &Context) -> Told {
        cx.emit(|source| Event::ToolResult {
            source,
            tool: self.tool.into(),
            success: false,
            text: why.into(),
            reused: false,
        });
        Told::new(why.into(), false)
    }

    async fn read_back(&self, read: &Parts, cx: &Context) -> Told {
        let Self { step, tool, arguments, .. } = self;
        let request = json!({ "tool": tool, "arguments": arguments });
        let text = match cx.record(step, request, read.text.clone()).await {
            Ok(text) => text,
            Err(failure) => {
                return Told {
                    failure: Some(failure.clone()),
                    ends_agent: self.is_ended_by(&failure),
                    ..Told::new(failure.to_string(), false)
                };
            }
        };
        cx.emit(|source| Event::ToolCall {
            source,
            tool: (*tool).into(),
            arguments: arguments.clone(),
        });
        cx.emit(|source| Event::ToolResult {
            source,
            tool: (*tool).into(),
            success: true,
            text: text.clone(),
            reused: false,
        });
        Told { parts: Parts { text, files: read.files.clone() }, ..Told::new(String::new(), true) }
    }

    fn rules(&self) -> Option<&Rules<'a>> {
        if let Plan::Run(rules) = &self.plan { Some(rules) } else { None }
    }
}

impl Told {
    fn new(text: String, success: bool) -> Self {
        Self {
            parts: text.into(),
            success,
            corrected_arguments: None,
            failure: None,
            ends_agent: false,
        }
    }
}

impl<'a> Rules<'a> {
    /// The agent's own lists may name a tool as its server does, or as it is `offered_as` to the model.
    fn settle(
        entry: &'a ToolEntry,
        offered_as: &str,
        budget: Option<Budget>,
        rounds: &'a Rounds<'_>,
    ) -> Result<Self, Failure> {
        let Rounds { agent, cx, .. } = rounds;
        let tool = entry.tool.name.as_str();
        let server = entry.owner.server().and_then(|place| agent.servers.get(place));
        let (mut for_tool, budget) = match server {
            Some(server) => (server.options.rules.for_tool(tool, cx)?, server.budget(budget, cx)?),
            None => {
                // A sub-agent that is started again goes on from its journal.
                let idempotent = entry.owner == Owner::SubAgent
                    || cx.functions().by_name.get(tool).is_some_and(|it| it.idempotent);
                (RulesForTool { idempotent, ..RulesForTool::default() }, budget)
            }
        };
        let asking_server = server.filter(|_| !for_tool.approvals.is_empty());
        let terms = asking_server.map_or(&agent.rules, |server| &server.options.rules);
        agent.rules.add_to(&mut for_tool, &[tool, offered_as], cx)?;
        if entry.owner == Owner::SubAgent && for_tool.once.is_some() {
            let why = format_args!("once names the sub-agent '{tool}': set it on that one's tools");
            return Err(Failure::invalid(why));
        }
        let server = server.map(|server| (server, McpSource::new(&server.options, cx)));
        Ok(Self { entry, server, for_tool, terms, budget })
    }
}
