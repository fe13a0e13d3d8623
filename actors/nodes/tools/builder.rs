//! The builder methods that the MCP nodes, an agent and its servers share.

use crate::actors::host::{Name, Template, named, names};

/// One entry of `requireApproval`, with more to it than a tool's name.
#[derive(Clone, Debug)]
pub struct Approval(pub(crate) Template);

impl Approval {
    /// Asks for the approval of each call of `tool`, or of every tool for `*`.
    pub fn of(tool: impl Into<Name>) -> Self {
        Self(Template::empty_map().with("tool", named(tool)))
    }

    /// Asks only if this expression holds, such as `arguments.amount >= 20`.
    pub fn when(self, condition: impl Into<Template>) -> Self {
        Self(self.0.with("when", Template::or_expression(condition.into())))
    }

    /// Adds arguments that the person may correct.
    pub fn editable(self, arguments: impl IntoIterator<Item = impl Into<Name>>) -> Self {
        Self(self.0.with_more("editable", names(arguments)))
    }

    /// Adds to those who may answer: names or `role:NAME`.
    pub fn audience(self, who: impl IntoIterator<Item = impl Into<Name>>) -> Self {
        Self(self.0.with_more("audience", names(who)))
    }
}

/// How to reach the server, and which of its tools count.
macro_rules! endpoint_setters {
    () => {
        /// The bearer token itself, which is never stored, or a reference such as `decrypted:crm`.
        pub fn auth_token(mut self, token: impl Into<$crate::Key>) -> Self {
            self.spec().put_key(&["authToken"], token.into());
            self
        }

        /// Gets OAuth tokens as this client, in place of using a person's login.
        pub fn auth(mut self, client: $crate::ClientCredentials) -> Self {
            client.write_into(self.spec());
            self
        }

        /// A variable for a stdio server, whose value is never shown or stored.
        pub fn env(mut self, name: &str, value: impl Into<$crate::Key>) -> Self {
            self.spec().put_key(&["env", name], value.into());
            self
        }

        $crate::actors::nodes::access::header_setters!();

        $crate::actors::host::setters! {
            /// Adds arguments to a stdio server's command.
            args(args: impl IntoIterator<Item = impl Into<$crate::Name>>) => ["args"] += $crate::actors::host::names(args);
            /// The folder that a stdio server starts in. The working directory by default.
            cwd(folder: impl Into<$crate::Name>) => ["cwd"] = $crate::actors::host::named(folder);
            /// Who shares one process or session of the server. Each caller has its own by default.
            scope(scope: $crate::ServerScope) => ["scope"] = serde_json::json!(scope);
            /// The limit on one request.
            timeout(limit: std::time::Duration) => ["timeout"] = limit.as_secs_f64();
            /// Speaks only this revision, in place of asking the server.
            protocol_version(version: $crate::ProtocolVersion) => ["protocolVersion"] = version.as_str();
            /// Adds to the only tools that may be used. An empty list alone allows none.
            allowed_tools(tools: impl IntoIterator<Item = impl Into<$crate::Name>>) => ["allowedTools"] += $crate::actors::host::names(tools);
        }
    };
}
pub(crate) use endpoint_setters;

/// Which calls wait for a person, and which may be repeated.
macro_rules! approval_setters {
    () => {
        $crate::actors::host::setters! {
            /// Adds tools, or `*`, that wait for a person's yes.
            require_approval(tools: impl IntoIterator<Item = impl Into<$crate::Name>>) => ["requireApproval"] += $crate::actors::host::names(tools);
            /// Adds a rule for when a person is asked, who is, and what they may correct.
            approval(rule: $crate::Approval) => ["requireApproval"] += [rule.0];
            /// A label for those approvals. `approve` by default.
            approval_signal(name: impl Into<$crate::Name>) => ["approvalSignal"] = $crate::actors::host::named(name);
            /// How long an approval waits. An hour by default, and 7 days in an agent.
            approval_timeout(limit: std::time::Duration) => ["approvalTimeoutSeconds"] = limit.as_secs_f64();
            /// Adds tools, or `*`, that are safe to send again when their outcome is unknown.
            idempotent(tools: impl IntoIterator<Item = impl Into<$crate::Name>>) => ["idempotent"] += $crate::actors::host::names(tools);
            /// Adds tools, or `*`, that only read. The list replaces what their servers say.
            read_only(tools: impl IntoIterator<Item = impl Into<$crate::Name>>) => ["readOnly"] += $crate::actors::host::names(tools);
            /// Makes only one call of `tool` for the same values of `arguments`, in all runs.
            once(tool: &str, arguments: impl IntoIterator<Item = impl Into<$crate::Name>>) => ["once", tool] += $crate::actors::host::names(arguments);
        }
    };
}
pub(crate) use approval_setters;

/// The bounds on questions from a model or a server.
macro_rules! question_setters {
    () => {
        $crate::actors::host::setters! {
            /// The lowest risk that a model's or server's question can have. Medium by default.
            input_risk_floor(risk: $crate::Risk) => ["inputRiskFloor"] = serde_json::json!(risk);
            /// How long such a question stays open. An hour by default.
            input_ttl(limit: std::time::Duration) => ["inputTtlSeconds"] = limit.as_secs_f64();
            /// Adds to those who may answer it: names or `role:NAME`.
            input_audience(who: impl IntoIterator<Item = impl Into<$crate::Name>>) => ["inputAudience"] += $crate::actors::host::names(who);
            /// Its route, from the setting `input.routes`.
            input_route(name: impl Into<$crate::Name>) => ["inputRoute"] = $crate::actors::host::named(name);
            /// The most such questions in one run. 3 by default.
            input_max_asks(questions: u32) => ["inputMaxAsks"] = questions;
            /// Fails the node when nobody answers, in place of giving a tool error.
            fail_when_unanswered() => ["inputOnTimeout"] = "FAIL";
        }
    };
}
pub(crate) use question_setters;

/// All that `McpToolCall` and `McpServer` have in common.
macro_rules! server_setters {
    () => {
        $crate::actors::nodes::tools::endpoint_setters!();
        $crate::actors::nodes::tools::approval_setters!();
        $crate::actors::nodes::tools::question_setters!();

        $crate::actors::host::setters! {
            /// Adds a limit on calls, which model calls count towards as well.
            budget(budget: $crate::Budget) => ["budget"] += budget;
            /// Serves the tool `ask_for_input` as a question to a person.
            allow_ask_input() => ["allowAskInput"] = true;
            /// Also copies the result's text into this metadata key.
            result_key(key: impl Into<$crate::Name>) => ["resultKey"] = $crate::actors::host::named(key);
            /// What to do with a call that failed.
            failure_mode(mode: $crate::FailureMode) => ["failureMode"] = serde_json::json!(mode);
        }
    };
}
pub(crate) use server_setters;
