//! The builder methods that the MCP nodes, an agent and its servers share.

use serde_json::{Value, json};

use crate::actors::host::texts;

/// One entry of `requireApproval`, with more to it than a tool's name.
#[derive(Clone, Debug)]
pub struct Approval(pub(crate) Value);

impl Approval {
    /// Asks for the approval of each call of `tool`, or of every tool for `*`.
    pub fn of(tool: impl Into<String>) -> Self {
        Self(json!({ "tool": tool.into() }))
    }

    /// Asks only if this expression holds, such as `arguments.amount >= 20`.
    pub fn when(mut self, condition: impl Into<String>) -> Self {
        self.0["when"] = condition.into().into();
        self
    }

    /// The arguments that the person may correct.
    pub fn editable(mut self, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0["editable"] = texts(arguments).into();
        self
    }

    /// Who may answer: names or `role:NAME`.
    pub fn audience(mut self, who: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0["audience"] = texts(who).into();
        self
    }
}

/// How to reach the server, and which of its tools count.
macro_rules! endpoint_setters {
    () => {
        /// The bearer token itself, which is never stored, or a reference such as `decrypted:crm`.
        pub fn auth_token(mut self, token: impl Into<$crate::Secret>) -> Self {
            self.spec().put_secret(&["authToken"], token.into());
            self
        }

        /// Gets OAuth tokens as this client, in place of using a person's login.
        pub fn auth(mut self, client: $crate::ClientCredentials) -> Self {
            client.write_into(self.spec());
            self
        }

        /// A variable for a stdio server, whose value is never shown or stored.
        pub fn env(mut self, name: &str, value: impl Into<$crate::Secret>) -> Self {
            self.spec().put_secret(&["env", name], value.into());
            self
        }

        $crate::actors::nodes::access::header_setters!();

        $crate::actors::host::setters! {
            /// The arguments of a stdio server's command.
            args(args: impl IntoIterator<Item = impl Into<String>>) => ["args"] = $crate::actors::host::texts(args);
            /// The folder that a stdio server starts in. The working directory by default.
            cwd(folder: impl Into<String>) => ["cwd"] = folder.into();
            /// Who shares one process or session of the server. Each caller has its own by default.
            scope(scope: $crate::ServerScope) => ["scope"] = scope;
            /// The limit on one request.
            timeout(limit: std::time::Duration) => ["timeout"] = limit.as_secs_f64();
            /// Speaks only this revision, in place of asking the server.
            protocol_version(version: $crate::ProtocolVersion) => ["protocolVersion"] = version.as_str();
            /// The only tools that may be used. An empty list allows none.
            allowed_tools(tools: impl IntoIterator<Item = impl Into<String>>) => ["allowedTools"] = $crate::actors::host::texts(tools);
        }
    };
}
pub(crate) use endpoint_setters;

/// Approvals, and the bounds on questions from a model or a server.
macro_rules! approval_setters {
    () => {
        /// Adds tools, or `*`, that wait for a person's yes.
        pub fn require_approval(mut self, tools: impl IntoIterator<Item = impl Into<String>>) -> Self {
            self.spec().add_to_list("requireApproval", tools.into_iter().map(|tool| tool.into().into()));
            self
        }

        /// Adds a rule for when a person is asked, who is, and what they may correct.
        pub fn approval(mut self, rule: $crate::Approval) -> Self {
            self.spec().add_to_list("requireApproval", [rule.0]);
            self
        }

        $crate::actors::host::setters! {
            /// A label for those approvals. `approve` by default.
            approval_signal(name: impl Into<String>) => ["approvalSignal"] = name.into();
            /// How long an approval waits. An hour by default, and 7 days in an agent.
            approval_timeout(limit: std::time::Duration) => ["approvalTimeoutSeconds"] = limit.as_secs_f64();
            /// The tools, or `*`, that are safe to send again when their outcome is unknown.
            idempotent(tools: impl IntoIterator<Item = impl Into<String>>) => ["idempotent"] = $crate::actors::host::texts(tools);
            /// The tools, or `*`, that only read. This replaces what their servers say.
            read_only(tools: impl IntoIterator<Item = impl Into<String>>) => ["readOnly"] = $crate::actors::host::texts(tools);
            /// Makes only one call of `tool` for the same values of `arguments`, in all runs.
            once(tool: &str, arguments: impl IntoIterator<Item = impl Into<String>>) => ["once", tool] = $crate::actors::host::texts(arguments);
            /// The lowest risk that a model's or server's question can have. Medium by default.
            input_risk_floor(risk: $crate::Risk) => ["inputRiskFloor"] = risk;
            /// How long such a question stays open. An hour by default.
            input_ttl(limit: std::time::Duration) => ["inputTtlSeconds"] = limit.as_secs_f64();
            /// Who may answer it: names or `role:NAME`.
            input_audience(who: impl IntoIterator<Item = impl Into<String>>) => ["inputAudience"] = $crate::actors::host::texts(who);
            /// Its route, from the setting `input.routes`.
            input_route(name: impl Into<String>) => ["inputRoute"] = name.into();
            /// The most such questions in one run. 3 by default.
            input_max_asks(questions: u32) => ["inputMaxAsks"] = questions;
            /// Fails the node when nobody answers, in place of giving a tool error.
            fail_when_unanswered() => ["inputOnTimeout"] = "FAIL";
        }
    };
}
pub(crate) use approval_setters;

/// All that `McpToolCall` and `McpServer` have in common.
macro_rules! server_setters {
    () => {
        $crate::actors::nodes::tools::endpoint_setters!();
        $crate::actors::nodes::tools::approval_setters!();

        $crate::actors::host::setters! {
            /// A limit on calls, which model calls count towards as well.
            budget(budget: $crate::Budget) => ["budget"] = budget;
            /// Serves the tool `ask_for_input` as a question to a person.
            allow_ask_input() => ["allowAskInput"] = true;
            /// Also copies the result's text into this metadata key.
            result_key(key: impl Into<String>) => ["resultKey"] = key.into();
            /// What to do with a call that failed.
            failure_mode(mode: $crate::FailureMode) => ["failureMode"] = mode;
        }
    };
}
pub(crate) use server_setters;
