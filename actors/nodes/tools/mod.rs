//! The options for tools and their servers, which the two MCP nodes and `AGENT` share.

mod arguments;
mod auth;
mod builder;
mod endpoint;
mod questions;
mod rules;
mod scope;
mod secret_arguments;
mod source;

pub(super) use self::arguments::{argument_levels, takes_argument};
pub use self::auth::ClientCredentials;
pub use self::builder::Approval;
pub(super) use self::builder::{
    approval_setters, endpoint_setters, question_setters, server_setters,
};
pub(super) use self::endpoint::Endpoint;
pub(super) use self::questions::{QuestionOptions, ask_tool, parse_kind, parse_risk};
pub(super) use self::rules::{Caller, RulesForTool, ToolRules};
pub use self::scope::ServerScope;
pub(super) use self::secret_arguments::SecretArguments;
pub(super) use self::source::McpSource;
use super::typed_reply;
use crate::actors::effects::{DEFAULT_TOOL_TIMEOUT, ToolReply};
use crate::actors::host::{BudgetOption, Dynamic, Options, Output, Reply, parse};
use crate::failure::Failure;

/// An MCP server whose tools a node calls, with the rules for calling them.
pub(super) struct ServerOptions {
    pub endpoint: Endpoint,
    pub rules: ToolRules,
    secrets: SecretArguments,
    pub questions: QuestionOptions,
    pub allow_ask: Dynamic<bool>,
    pub budget: Option<BudgetOption>,
    pub result_key: Option<Dynamic<String>>,
}

impl ServerOptions {
    /// `questions` has the defaults for the `input*` options.
    pub(super) fn read(
        options: &mut Options<'_>,
        questions: QuestionOptions,
        caller: Caller,
        secrets: SecretArguments,
    ) -> Option<Self> {
        let endpoint = Endpoint::read(options, DEFAULT_TOOL_TIMEOUT);
        let rules = ToolRules::read(options, caller);
        let questions = QuestionOptions::read(options, questions);
        let budget = BudgetOption::for_tools(options);
        let allow_ask = options.dynamic_or("allowAskInput", parse::boolean, false);
        let result_key = options.dynamic("resultKey", parse::text);
        Some(Self { endpoint: endpoint?, rules, secrets, questions, allow_ask, budget, result_key })
    }
}

impl Reply for ToolReply {
    fn from_outputs(outputs: Vec<Output>, failure: Option<Failure>) -> Result<Self, Failure> {
        typed_reply(outputs, failure)
    }
}
