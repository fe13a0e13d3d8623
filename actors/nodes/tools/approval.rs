//! Which tools wait for a person, and which are safe to send twice.

use std::borrow::Cow;
use std::time::Duration;

use serde_json::Value;

use crate::actors::effects::Approval;
use crate::actors::host::{Context, Dynamic, Options, parse};
use crate::failure::Failure;
use crate::policy::input::APPROVE;
use crate::suggest::did_you_mean;

const EVERY_TOOL: &str = "*";

pub(crate) struct ApprovalOptions {
    tools: Option<Dynamic<Vec<String>>>,
    signal: Dynamic<String>,
    timeout: Dynamic<Duration>,
}

impl ApprovalOptions {
    pub(crate) fn read(options: &mut Options<'_>) -> Self {
        let names = |key: &str, value: &Value| match value.as_str() {
            Some(EVERY_TOOL) => Ok(vec![EVERY_TOOL.into()]),
            _ => parse::tool_names(key, value),
        };
        Self {
            tools: options.dynamic("requireApproval", names),
            signal: options.dynamic_or("approvalSignal", parse::text, APPROVE.into()),
            timeout: options.dynamic_or(
                "approvalTimeoutSeconds",
                parse::seconds,
                Approval::DEFAULT_TIMEOUT,
            ),
        }
    }

    pub(crate) fn covers(&self, tool: &str, cx: &Context) -> Result<bool, Failure> {
        Ok(self.names(cx)?.iter().any(|name| name == tool || name == EVERY_TOOL))
    }

    /// Fails on a name that is none of `tools`: a typo, which would otherwise switch approval off.
    pub(crate) fn check_names<'a>(
        &self,
        tools: impl Iterator<Item = &'a str> + Clone,
        cx: &Context,
    ) -> Result<(), Failure> {
        let is_unknown =
            |name: &&String| *name != EVERY_TOOL && !tools.clone().any(|tool| tool == *name);
        match self.names(cx)?.iter().find(is_unknown) {
            None => Ok(()),
            Some(name) => Err(Failure::invalid(format_args!(
                "requireApproval names '{name}', which is not one of the tools{}",
                did_you_mean(name, tools.clone())
            ))),
        }
    }

    pub(super) fn names_a_tool(&self, cx: &Context) -> Result<bool, Failure> {
        Ok(self.names(cx)?.iter().any(|name| name != EVERY_TOOL))
    }

    /// The longest wait, if any tool can need approval.
    pub(crate) fn longest_wait(&self, cx: &Context) -> Option<Duration> {
        self.tools.as_ref().and_then(|_| self.timeout.value(cx).ok())
    }

    /// How to ask for the approval of one call.
    pub(crate) fn request(&self, may_repeat: bool, cx: &Context) -> Result<Approval, Failure> {
        Ok(Approval {
            signal: self.signal.value(cx)?,
            timeout: self.timeout.value(cx)?,
            is_conditional: self.tools.as_ref().is_some_and(|tools| tools.fixed().is_none()),
            may_repeat,
        })
    }

    fn names(&self, cx: &Context) -> Result<Cow<'_, [String]>, Failure> {
        self.tools.as_ref().map_or(Ok(Cow::default()), |tools| tools.names(cx))
    }
}

/// The option `idempotent`: `true`, or tool names.
pub(crate) struct Idempotent(Dynamic<Vec<String>>);

impl Idempotent {
    pub(crate) fn read(options: &mut Options<'_>) -> Self {
        let names = |key: &str, value: &Value| match parse::boolean(key, value) {
            Ok(all) => Ok(Vec::from_iter(all.then(|| EVERY_TOOL.into()))),
            Err(_) => parse::tool_names(key, value)
                .map_err(|_| format!("{key} must be true, false or a list of tool names")),
        };
        Self(options.dynamic_or("idempotent", names, Vec::new()))
    }

    pub(crate) fn covers(&self, tool: &str, cx: &Context) -> Result<bool, Failure> {
        Ok(self.0.get(cx)?.iter().any(|name| name == tool || name == EVERY_TOOL))
    }
}
