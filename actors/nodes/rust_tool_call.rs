//! One call of a Rust function, with no model. Workflow files have no such node.

use std::time::Duration;

use super::agent::FUNCTIONS;
use super::tools::{Caller, ToolRules, approval_setters};
use crate::actors::effects::ToolCall;
use crate::actors::host::{
    Context, Name, Node, NodeSpec, NodeType, Options, Output, Requirement, SideEffects, named,
    node_builder, parse,
};
use crate::failure::Failure;
use crate::message::{Message, Payload};
use crate::workflow::NodeRole;

node_builder! {
    /// A node that calls one of the runtime's [`Function`](crate::Function)s, with the payload as its
    /// arguments. The call is under the same rules as an agent's.
    RustToolCall
}

impl RustToolCall {
    /// Calls the function of this name.
    pub fn new(function: impl Into<Name>) -> Self {
        let mut spec = NodeSpec::new("RUST_TOOL_CALL").option("function", named(function));
        spec.in_memory.node_type = Some(NodeType::new(NodeRole::Processor, read));
        Self(spec)
    }

    approval_setters!();
}

struct RustToolCallNode {
    function: String,
    rules: ToolRules,
    has_retry_policy: bool,
}

fn read(options: &mut Options<'_>) -> Option<RustToolCallNode> {
    let rules = ToolRules::read(options, Caller::Node);
    let function = options.fixed("function", parse::text)?;
    options.require_of_runtime("function", Requirement::Function(function.clone()));
    Some(RustToolCallNode {
        function,
        rules,
        has_retry_policy: options.parsed.policy.retry.is_some(),
    })
}

impl Node for RustToolCallNode {
    async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
        if !message.payload.is_object() {
            return Err(Failure::invalid("a function's arguments must be a map"));
        }
        let function = cx.functions().by_name.get(&self.function);
        if let Some(function) = function {
            self.rules.check_names([function.tool.name_and_schema()].into_iter(), cx)?;
        }
        let rules = self.rules.for_tool(&self.function, cx)?;
        let call = cx.open_call(ToolCall {
            step: "tool",
            tool: &self.function,
            arguments: &message.payload,
            source: cx.functions(),
            server_name: FUNCTIONS,
            is_mcp: false,
            listed: function.map(|function| &function.tool),
            allowed_tools: None,
            approval_rules: &rules.approvals,
            approval_terms: &self.rules,
            read_only: rules.read_only,
            idempotent: rules.idempotent || function.is_some_and(|function| function.idempotent),
            resend_if_lost: !self.has_retry_policy,
            once: rules.once.as_deref(),
            bound: None,
            budget: cx.budget(None)?,
            concurrency: None,
            conversation: None,
            turns: None,
        });
        let reply = call.make(false).await?.reply;
        Ok(message.with_payload(Payload::typed(reply, Some(("text", |it| &it.text)))).into())
    }

    fn side_effects(&self) -> SideEffects {
        SideEffects::Steps
    }

    /// The function and its approval have limits of their own.
    fn timeout(&self, _: &Context) -> Option<Duration> {
        None
    }
}
