//! One message through a node's policy: its time limits, then `failureMode`, `engine.retry` and
//! `engine.onError`, in that order.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::clock::{Clock, Expired};
use super::host::{Handled, Host, contain_panic};
use super::{
    AnyNode, Context, DEFAULT_PORT, ERROR_PORT, Effect, FAILURE_PORT, FailureMode, OnError,
    Outcome, Output, Repeat, SUCCESS_PORT, SideEffects, backoff,
};
use crate::failure::{Failure, FailureKind};
use crate::message::Message;
use crate::report::StepKind;
use crate::timestamp::Timestamp;
use crate::usage::Usage;

pub(super) const CUSTOM_STEP: &str = "node";
const FAILED_STEP: &str = "failed";
const ATTEMPT_KEY: &str = "attempt";

/// An attempt that failed. It is journaled where a resumed run could not work it out again, as it
/// might not meet a timeout, a panic or an unset variable twice, and would then take another path.
#[derive(Serialize, Deserialize)]
struct Failed {
    failure: Failure,
    time: Timestamp,
    /// Whether `failureMode` applies.
    absorbable: bool,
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
            cx.message.metadata.insert(ATTEMPT_KEY, cx.attempt);
        }
        let failed = match attempt(node, cx, host).await? {
            Ok(outputs) => return finish(outputs, None, host),
            Err(failed) => failed,
        };
        if policy.failure_mode == FailureMode::Continue && failed.absorbable {
            let absorb = async { node.absorb(&cx.message, &failed.failure, cx) };
            let message = contain_panic(absorb, host, cx.shared()).await?;
            return finish(message.into(), Some(failed.failure), host);
        }
        let retry = policy.retry.filter(|retry| cx.attempt < retry.max_attempts);
        let Some(retry) = retry.filter(|_| failed.failure.kind() == FailureKind::Transient) else {
            return give_up(input, failed, cx, policy.on_error);
        };
        let wait = backoff(retry.first_wait, retry.longest_wait, cx.attempt);
        let wait = failed.failure.retry_after().map_or(wait, |asked| asked.max(wait));
        cx.retry_after(wait, cx.attempt + 1, &failed.failure).await;
        // An attempt that timed out while it waited has left its place in the mailbox.
        cx.slot.retake().await;
        cx.attempt += 1;
        cx.clock = Clock::start(Instant::now());
    }
}

/// The outer error ends the run, whatever the policy.
async fn attempt(
    node: &dyn AnyNode,
    cx: &Context,
    host: &Host,
) -> Result<Result<Vec<Output>, Failed>, Failure> {
    if let Some(failed) = cx.recall(StepKind::Failure, FAILED_STEP) {
        return Ok(Err(failed));
    }
    let policy = &host.blueprint.policy;
    let limited = async {
        let timeout = policy.timeout.or_else(|| node.timeout(cx));
        let work = match node.side_effects() {
            SideEffects::None => node.process(&cx.message, cx),
            effects => Box::pin(process_as_step(node, cx, effects == SideEffects::Once)),
        };
        cx.clock.limit(timeout, policy.element_timeout, work).await
    };
    let (failure, of_the_node) = match contain_panic(limited, host, cx.shared()).await {
        Ok(Ok(Ok(outputs))) => return Ok(Ok(outputs)),
        Ok(Ok(Err(failure))) => (failure, true),
        Ok(Err(expired)) => (timed_out(expired, cx.unrepeatable.get() > 0), false),
        Err(panicked) => (panicked, false),
    };
    let failure = failure.redacted(&cx.shared().secrets);
    if failure.ends_run() {
        return Err(failure);
    }
    let absorbable =
        failure.kind() == FailureKind::OutcomeUnknown || (of_the_node && failure.is_of_a_call());
    let failed = Failed { failure, time: Timestamp::now(), absorbable };
    let may_not_recur = !of_the_node || failed.failure.kind() == FailureKind::Invalid;
    if !may_not_recur && policy.on_error != OnError::Route {
        return Ok(Err(failed));
    }
    Box::pin(cx.step(StepKind::Failure, FAILED_STEP, || (), async |_| Ok(failed))).await.map(Err)
}

/// An application's own node is one step as a whole.
async fn process_as_step(node: &dyn AnyNode, cx: &Context, once: bool) -> Outcome {
    let take = async |effect: &Effect<'_>| {
        if once && (effect.sends() > 0 || cx.follows_a_doubt()) {
            let what = format!("Node '{}'", cx.node_id());
            let context = json!({ "payload": cx.message.payload });
            let repeat = cx.ask_about_unknown(CUSTOM_STEP, effect.sends(), &what, context).await?;
            if let Repeat::Done(text) = repeat {
                let result = serde_json::from_str(&text).unwrap_or(Value::String(text));
                return Ok(cx.message.with_payload(result).into());
            }
        }
        effect.begin(Usage::default()).await?;
        cx.unrepeatable.set(once.into());
        let outcome = node.process(&cx.message, cx).await;
        cx.unrepeatable.set(0);
        outcome
    };
    cx.step(StepKind::Custom, CUSTOM_STEP, || &cx.message, take).await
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

fn finish(
    mut outputs: Vec<Output>,
    failure: Option<Failure>,
    host: &Host,
) -> Result<Handled, Failure> {
    let policy = &host.blueprint.policy;
    for Output { port, message } in &mut outputs {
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

fn give_up(
    mut input: Message,
    Failed { failure, time, .. }: Failed,
    cx: &Context,
    on_error: OnError,
) -> Result<Handled, Failure> {
    let outputs = match on_error {
        OnError::Fail => return Err(failure),
        OnError::Continue => {
            log::info!("node '{}' dropped a message (engine.onError): {failure}", cx.node_id());
            Vec::new()
        }
        OnError::Route => {
            input.metadata.insert("failure.attempts", cx.attempt);
            input.metadata.insert("failure.exception", json!(failure.kind()));
            input.metadata.insert("failure.message", failure.to_string());
            input.metadata.insert("failure.node", cx.node_id());
            input.metadata.insert("failure.time", time.to_string());
            vec![Output::on(ERROR_PORT, input)]
        }
    };
    Ok(Handled { outputs, failure: Some(failure) })
}
