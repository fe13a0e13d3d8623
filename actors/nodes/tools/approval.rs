//! Which tools wait for a person, and which are safe to send twice.

use std::borrow::Cow;
use std::time::Duration;

use serde_json::{Value, json};

use crate::actors::ids;
use crate::actors::node::{Context, Dynamic, Options, Question, parse};
use crate::failure::Failure;
use crate::policy::input::{APPROVE, InputKind, Risk};
use crate::report::StepKind;
use crate::suggest::did_you_mean;

const EVERY_TOOL: &str = "*";
/// Records that a list with placeholders asked for an approval.
const GATED_STEP: &str = "gated";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);

pub(crate) struct Approval {
    tools: Option<Dynamic<Vec<String>>>,
    signal: Dynamic<String>,
    timeout: Dynamic<Duration>,
}

impl Approval {
    pub(crate) fn read(options: &mut Options<'_>) -> Self {
        let names = |key: &str, value: &Value| match value.as_str() {
            Some(EVERY_TOOL) => Ok(vec![EVERY_TOOL.into()]),
            _ => parse::tool_names(key, value),
        };
        Self {
            tools: options.dynamic("requireApproval", names),
            signal: options.dynamic_or("approvalSignal", parse::text, APPROVE.into()),
            timeout: options.dynamic_or("approvalTimeoutSeconds", parse::seconds, DEFAULT_TIMEOUT),
        }
    }

    /// Holds a call to the approval that an earlier process asked for, should this one see no need
    /// for it: `requireApproval` can come from `env`.
    pub(super) async fn honour_earlier(
        step: &str,
        call: (&str, &Value, &str),
        warning: &str,
        cx: &Context,
    ) -> Result<(), Failure> {
        if cx.recall::<bool>(StepKind::Custom, &format!("{step}.{GATED_STEP}")).is_none() {
            return Ok(());
        }
        let signal = Dynamic::Fixed(APPROVE.into());
        let timeout = Dynamic::Fixed(DEFAULT_TIMEOUT);
        Self { tools: None, signal, timeout }.ask(step, call, warning, cx).await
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
        // A script lists only the tools that its test needs.
        if cx.run.tools_are_scripted() {
            return Ok(());
        }
        let is_stray =
            |name: &&String| *name != EVERY_TOOL && !tools.clone().any(|tool| tool == *name);
        match self.names(cx)?.iter().find(is_stray) {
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

    /// Waits for a yes to this very call. `encoded` is `arguments` as they will be sent.
    pub(super) async fn ask(
        &self,
        step: &str,
        (tool, arguments, encoded): (&str, &Value, &str),
        warning: &str,
        cx: &Context,
    ) -> Result<(), Failure> {
        if self.tools.as_ref().is_some_and(|tools| tools.fixed().is_none()) {
            let name = format!("{step}.{GATED_STEP}");
            cx.step(StepKind::Custom, name, || (), async |_| Ok(true)).await?;
        }
        let signal = self.signal.get(cx)?;
        let timeout = self.timeout.value(cx)?;
        let prompt =
            format!("{warning}Tool '{tool}' wants to run with {encoded}. Approve or reject.");
        let question = Question {
            context: json!({ "signal": signal, "tool": tool, "arguments": arguments }),
            ..Question::new(InputKind::Approval, Risk::High, prompt, timeout)
        };
        let name = format!("{step}.approval.{}", ids::of(&[tool, encoded]));
        match cx.ask(name, question).await?.map(|answered| answered.answer) {
            Some(answer) if answer.decision == APPROVE => Ok(()),
            Some(answer) => Err(Failure::refused(format_args!(
                "Tool '{tool}' was rejected: {}",
                answer.text.as_deref().unwrap_or("no reason given")
            ))),
            None => Err(Failure::refused(format_args!(
                "No '{signal}' approval for tool '{tool}' within {} s",
                timeout.as_secs_f64()
            ))),
        }
    }

    fn names(&self, cx: &Context) -> Result<Cow<'_, [String]>, Failure> {
        Ok(match self.tools.as_ref().map(|tools| tools.get(cx)).transpose()? {
            Some(Cow::Borrowed(names)) => names.into(),
            other => other.unwrap_or_default().into_owned().into(),
        })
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
