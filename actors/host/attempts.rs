//! One message through a node's policy: its time limits, then `failureMode`, `engine.retry` and
//! `engine.onError`, in that order.

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::node::{AnyNode, NodeResult};
use super::{Context, Handled, Host, OnError, Output, SideEffects, backoff, parse};
use crate::actors::effects::{CustomStep, Expired, IfUnknown, REJECTED_KEY, Subject, panic_text};
use crate::failure::{Failure, FailureKind};
use crate::message::Message;
use crate::policy::calls::CallRecord;
use crate::report::StepKind;
use crate::timestamp::Timestamp;
use crate::workflow::graph::{DEFAULT_PORT, ERROR_PORT, FAILURE_PORT, SUCCESS_PORT};

pub(super) const CUSTOM_STEP: &str = "node";
const FAILED_STEP: &str = "failed";
const ATTEMPT_KEY: &str = "attempt";

/// An attempt that failed.
#[derive(Serialize, Deserialize)]
struct FailedAttempt {
    failure: Failure,
    time: Timestamp,
    /// Whether `failureMode` applies.
    absorbable: bool,
    /// What the node had done by then. A resumed run does not go through its calls again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    acts: Vec<CallRecord>,
}

pub(super) async fn handle(
    node: &dyn AnyNode,
    cx: &mut Context,
    host: &Host,
) -> Result<Handled, Failure> {
    let policy = &host.blueprint.policy;
    let input = cx.message.clone();
    loop {
        if policy.counts_attempts() {
            let attempt = cx.attempt();
            cx.message.metadata.insert(ATTEMPT_KEY, attempt);
        }
        let failed = match attempt(node, cx, host).await? {
            Ok(outputs) => return assign_ports(outputs, None, &input, host),
            Err(failed) => failed,
        };
        if failed.absorbable && policy.absorbs_failures(cx) {
            let absorb = async { node.absorb(&cx.message, &failed.failure, cx) };
            let message = contain_panic(absorb, host, cx).await?;
            return assign_ports(message.into(), Some(failed.failure), &input, host);
        }
        let retry = policy.retry.filter(|retry| cx.attempt() < retry.max_attempts);
        let Some(retry) = retry.filter(|_| failed.failure.kind() == FailureKind::Transient) else {
            return apply_on_error(input, failed, cx, policy.on_error);
        };
        let wait = backoff(retry.first_wait, retry.longest_wait, cx.attempt());
        let wait = failed.failure.retry_after().map_or(wait, |asked| asked.max(wait));
        cx.wait_to_retry(wait, cx.attempt() + 1, &failed.failure).await;
        cx.effects.begin_next_attempt().await;
    }
}

/// The outer error ends the run. The inner one is for the node's policy to deal with.
async fn attempt(
    node: &dyn AnyNode,
    cx: &Context,
    host: &Host,
) -> Result<Result<Vec<Output>, FailedAttempt>, Failure> {
    if let Some(failed) = cx.effects.take_recorded::<FailedAttempt>(StepKind::Failure, FAILED_STEP)
    {
        cx.effects.restore_acts(&failed.acts);
        return Ok(Err(failed));
    }
    let policy = &host.blueprint.policy;
    let limited = async {
        // A mode that cannot be worked out must fail the message before anything is called.
        if let Err(failure) = policy.failure_mode_for(cx) {
            return Ok(Err(failure));
        }
        let default_timeout = || node.timeout(cx).map(|limit| parse::capped(limit.as_secs_f64()));
        let work = match node.side_effects() {
            SideEffects::None | SideEffects::Steps => node.process(&cx.message, cx),
            effects => Box::pin(process_as_step(node, cx, effects == SideEffects::Once)),
        };
        let outcome = cx.effects.clock().limit(default_timeout, work).await;
        cx.steps.ending.get().map_or(outcome, |ending| Ok(Err(ending.clone())))
    };
    let (failure, returned_by_node) = match contain_panic(limited, host, cx).await {
        Ok(Ok(Ok(outputs))) => return Ok(Ok(outputs)),
        Ok(Ok(Err(failure))) => (failure, true),
        Ok(Err(expired)) => (timed_out(expired, cx.has_unrepeatable_call_in_flight()), false),
        Err(panicked) => (panicked, false),
    };
    let failure = failure.redacted(cx.secrets());
    if failure.ends_run() {
        return Err(failure);
    }
    let absorbable = failure.kind() == FailureKind::OutcomeUnknown
        || (returned_by_node && failure.is_of_a_call());
    let failed =
        FailedAttempt { failure, time: Timestamp::now(), absorbable, acts: cx.effects.acts() };
    // A resumed run might not meet a timeout, a panic or an unset variable again, and would then
    // take another path. So those are journaled, and so is a routed failure, whose time is shown.
    let may_not_recur = !returned_by_node || failed.failure.kind() == FailureKind::Invalid;
    if !may_not_recur && policy.on_error != OnError::Route {
        return Ok(Err(failed));
    }
    Box::pin(cx.effects.record(StepKind::Failure, FAILED_STEP, (), failed)).await.map(Err)
}

/// Handles the whole message as one step, for an application's own node.
async fn process_as_step(node: &dyn AnyNode, cx: &Context, at_most_once: bool) -> NodeResult {
    let subject = || Subject {
        name: format!("Node '{}'", cx.node_id()),
        context: json!({ "payload": cx.message.payload }),
    };
    let output = |text: String| {
        let result = serde_json::from_str(&text).unwrap_or(Value::String(text));
        cx.message.with_payload(result).into()
    };
    let step = CustomStep {
        kind: StepKind::Custom,
        name: CUSTOM_STEP,
        if_unknown: match at_most_once {
            true => IfUnknown::Ask { subject: &subject, output: &output },
            false => IfUnknown::Repeat,
        },
        precondition: Ok(()),
        is_a_call: false,
    };
    cx.custom_step(step, || &cx.message, async |_| node.process(&cx.message, cx).await).await
}

/// Runs `work`. A panic becomes a failure, once the supervisor has restarted the node.
async fn contain_panic<T>(
    work: impl Future<Output = T>,
    host: &Host,
    cx: &Context,
) -> Result<T, Failure> {
    let cause = match AssertUnwindSafe(work).catch_unwind().await {
        Ok(done) => return Ok(done),
        Err(panic) => format!("the node panicked: {}", panic_text(&*panic)),
    };
    let _ = cx.effects.services().supervisor.send(host.panic_report()).await;
    Err(Failure::of(FailureKind::Panicked, cause))
}

fn timed_out(expired: Expired, effect_under_way: bool) -> Failure {
    let (kind, limit) = match expired {
        Expired::Node(limit) => {
            (FailureKind::TimedOut, format!("{} s (timeoutSeconds)", limit.as_secs_f64()))
        }
        Expired::Element(limit) => {
            (FailureKind::Transient, format!("{} ms (engine.elementTimeoutMs)", limit.as_millis()))
        }
    };
    if effect_under_way {
        Failure::outcome_unknown(format_args!("timed out after {limit}"))
    } else {
        Failure::of(kind, format_args!("timed out after {limit}"))
    }
}

fn assign_ports(
    mut outputs: Vec<Output>,
    failure: Option<Failure>,
    input: &Message,
    host: &Host,
) -> Result<Handled, Failure> {
    let policy = &host.blueprint.policy;
    let rejected_at = input.metadata.get(REJECTED_KEY).filter(|_| !host.blueprint.routes_decisions);
    for Output { port, message } in &mut outputs {
        // A node that makes its message anew must not shed a person's reject with the old one.
        rejected_at.inspect(|node| message.metadata.insert(REJECTED_KEY, (*node).clone()));
        if policy.route_by_status && port == DEFAULT_PORT {
            *port = if failure.is_some() { FAILURE_PORT } else { SUCCESS_PORT }.into();
        }
        if !host.blueprint.facts.ports.iter().any(|declared| declared == port) {
            return Err(Failure::new(format_args!("port '{port}' is not one of the node's ports")));
        }
        let leaves_an_error = port == ERROR_PORT;
        message.metadata.remove_where(|key| {
            (key == ATTEMPT_KEY && policy.counts_attempts())
                || (!leaves_an_error && key.starts_with("failure."))
        });
    }
    Ok(Handled { outputs, failure })
}

fn apply_on_error(
    mut input: Message,
    FailedAttempt { failure, time, .. }: FailedAttempt,
    cx: &Context,
    on_error: OnError,
) -> Result<Handled, Failure> {
    let outputs = match on_error {
        OnError::Fail => return Err(failure),
        OnError::Continue => {
            log::info!(
                "run {}: node '{}' dropped a message (engine.onError): {failure}",
                cx.run_id(),
                cx.node_id()
            );
            Vec::new()
        }
        OnError::Route => {
            input.metadata.insert("failure.attempts", cx.attempt());
            input.metadata.insert("failure.exception", json!(failure.kind()));
            input.metadata.insert("failure.message", failure.to_string());
            input.metadata.insert("failure.node", cx.node_id());
            input.metadata.insert("failure.time", time.to_string());
            vec![Output::on(ERROR_PORT, input)]
        }
    };
    Ok(Handled { outputs, failure: Some(failure) })
}
