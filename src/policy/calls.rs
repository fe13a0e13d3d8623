//! The record of a tool call, and the rules that keep a call from repeating an earlier one unasked.

#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::approval::CorrectionRules;
use crate::digest;
use crate::timestamp::Timestamp;

/// Where a call goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ServerId {
    /// Its name in the workflow.
    pub name: String,
    /// Its host or its program. `None` for Rust functions.
    pub host: Option<String>,
    /// A digest of its whole address, without credentials.
    pub digest: String,
    /// For a call with a `once` key, a digest of what may select a tenant on the server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum CallState {
    /// It is about to be sent, or put to a person.
    Proposed,
    AwaitingApproval,
    Sent,
    Done,
    /// The tool answered with an error.
    Failed,
    /// A Rust function returned an error, and may have acted first.
    Raised,
    Unknown,
    /// Its reply was lost, and a person has said that it went through.
    Settled,
    /// A person rejected it, or an equal call was already under way.
    Refused,
    /// Something else kept it from reaching the tool.
    NotSent,
}

impl CallState {
    /// Whether a call in this state bears on calls with other arguments.
    pub(crate) fn is_open(self) -> bool {
        matches!(self, Self::Proposed | Self::AwaitingApproval | Self::Sent | Self::Unknown)
    }

    pub(crate) fn was_sent(self) -> bool {
        !matches!(self, Self::Proposed | Self::AwaitingApproval | Self::Refused | Self::NotSent)
    }

    pub(crate) fn succeeded(self) -> bool {
        matches!(self, Self::Done | Self::Settled)
    }
}

/// The part of a call's record that holds nobody's words, and so outlasts `forget`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CallFacts {
    /// The run and the step. It is the same in every attempt.
    pub id: String,
    pub run: String,
    pub caller: String,
    /// `None` if it is not known. The call then counts for every server.
    pub server: Option<ServerId>,
    pub tool: String,
    /// See [`digest_of`].
    pub arguments_digest: String,
    /// A digest of the values that the option `once` names.
    pub once_key: Option<String>,
    pub read_only: bool,
    pub state: CallState,
    pub at: Timestamp,
    /// Set once a person has been asked.
    pub approval: Option<AskedApproval>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct AskedApproval {
    pub question: String,
    pub expires_at: Timestamp,
    /// The calls that the question warns of, and what a yes means for each.
    pub warns_of: Vec<(String, Review)>,
}

/// The part of a call's record that `forget` erases.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallText {
    pub arguments: Value,
    /// Kept only where another call may be given it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
    /// Set while a person may correct the arguments.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correction: Option<CorrectionRules>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallRecord {
    pub facts: CallFacts,
    pub text: Option<CallText>,
}

/// What people have decided since a call's outcome became unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Review {
    None,
    /// A person knew of it when they decided on a later call of the tool.
    Seen,
    /// A person has approved making it again.
    Repeated,
}

/// Whether the run of a call can still change the call's record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum RunState {
    Driven,
    /// It waits or was interrupted, and may be resumed.
    Stopped,
    Ended,
}

/// How an earlier call is connected to the one that is being judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relation {
    Run,
    /// A node on the same message's path made it, and then failed.
    FailedNode,
    /// The run that this one retries made it, and the retry has not reused its outcome.
    Retried,
    Conversation,
    /// Only by its `once` key.
    Key,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EarlierCall {
    pub record: CallRecord,
    pub review: Review,
    pub run_state: RunState,
    pub relation: Relation,
}

/// What may become of a call that acts.
#[derive(Debug, PartialEq)]
pub(crate) enum Verdict<'a> {
    Proceed(Warnings<'a>),
    /// It has been made, and this is its record.
    AlreadyMade(&'a EarlierCall),
    /// Another run of the conversation has an equal call awaiting approval or in flight.
    UnderWay(&'a EarlierCall),
    /// A call with its `once` key is in flight.
    Wait,
}

/// What a person has to know about a call.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Warnings<'a> {
    /// Calls that it may repeat. If there are any, it needs approval.
    pub may_repeat: Vec<&'a EarlierCall>,
    /// The equal calls that were sent before.
    pub equal: Vec<&'a EarlierCall>,
}

impl CallFacts {
    /// Its id without the run's.
    pub(crate) fn place(&self) -> &str {
        self.id.split_once('/').map_or("", |(_, place)| place)
    }

    fn is_of_same_tool(&self, other: &Self) -> bool {
        match (&self.server, &other.server) {
            // A server that has moved is known by its name, and one that two nodes use by its address.
            (Some(a), Some(b)) => {
                self.tool == other.tool && (a.digest == b.digest || a.name == b.name)
            }
            // Without its server, a tool may be known only as a model knew it: `<server>__<tool>`.
            _ => {
                other.tool.rsplit_once("__").is_some_and(|(_, tool)| tool == self.tool)
                    || self.tool == other.tool
            }
        }
    }

    fn equals(&self, other: &Self) -> bool {
        let servers = self.server.as_ref().zip(other.server.as_ref());
        self.is_of_same_tool(other)
            && servers.is_none_or(|(a, b)| a.digest == b.digest)
            && self.arguments_digest == other.arguments_digest
    }

    fn shares_key_with(&self, other: &Self) -> bool {
        self.once_key.is_some() && self.once_key == other.once_key
    }

    /// Whether its server had other settings. They may or may not select a tenant, so only
    /// a person can tell whether the two calls do the same thing.
    pub(crate) fn has_other_settings_than(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|it| it.server.as_ref()?.settings.as_ref());
        own.zip(other).is_some_and(|(own, other)| own != other)
    }

    /// What approving this call would mean for `earlier`.
    pub(crate) fn review_of(&self, earlier: &EarlierCall) -> Review {
        let other = &earlier.record.facts;
        if self.equals(other) || self.shares_key_with(other) {
            Review::Repeated
        } else {
            Review::Seen
        }
    }
}

impl EarlierCall {
    /// Its state, given what has become of its run.
    pub(crate) fn state(&self, now: Timestamp) -> CallState {
        let facts = &self.record.facts;
        let has_expired = facts.approval.as_ref().is_some_and(|asked| asked.expires_at <= now);
        match (facts.state, self.run_state) {
            (state, RunState::Driven) => state,
            (CallState::Sent, _) => CallState::Unknown,
            (CallState::Proposed, _) => CallState::NotSent,
            (CallState::AwaitingApproval, run) if run == RunState::Ended || has_expired => {
                CallState::NotSent
            }
            (state, _) => state,
        }
    }
}

/// Applies the rules on repeats to `call`, which acts. Sending an `idempotent` call again does no
/// harm, so an unknown outcome does not hold it up.
pub(crate) fn judge<'a>(
    call: &CallFacts,
    idempotent: bool,
    earlier: &'a [EarlierCall],
    now: Timestamp,
) -> Verdict<'a> {
    use CallState::{AwaitingApproval, Proposed, Raised, Sent, Unknown};
    let mut warnings = Warnings::default();
    let mut held_up = None;
    for other in earlier {
        let facts = &other.record.facts;
        let shares_key = call.shares_key_with(facts);
        if facts.id == call.id || !(shares_key || call.is_of_same_tool(facts)) {
            continue;
        }
        let state = other.state(now);
        let is_equal = call.equals(facts);
        let of_failed_node = other.relation == Relation::FailedNode && state.succeeded();
        if shares_key && state.succeeded() && call.has_other_settings_than(facts) {
            warnings.may_repeat.push(other);
            continue;
        }
        if (shares_key && state.succeeded()) || (of_failed_node && is_equal) {
            return Verdict::AlreadyMade(other);
        }

        let of_another_run = other.relation == Relation::Conversation && facts.run != call.run;
        if shares_key && matches!(state, Proposed | Sent) {
            held_up = held_up.or(Some(Verdict::Wait));
        } else if of_another_run && is_equal && matches!(state, Proposed | AwaitingApproval | Sent)
        {
            held_up = Some(Verdict::UnderWay(other));
        }

        let is_unreviewed = other.review < call.review_of(other);
        let may_have_acted = state == Unknown
            || (state == Raised && is_equal)
            || (other.relation == Relation::Retried && state.was_sent());
        if of_failed_node || (may_have_acted && is_unreviewed && !idempotent) {
            warnings.may_repeat.push(other);
        }
        if is_equal && state.was_sent() && other.relation != Relation::Key {
            warnings.equal.push(other);
        }
    }
    held_up.unwrap_or(Verdict::Proceed(warnings))
}

/// A digest that equal JSON values share, whatever the order of their keys and the spelling of
/// their numbers.
pub(crate) fn digest_of(value: &Value) -> String {
    fn write(value: &Value, out: &mut String) {
        match value {
            Value::Object(map) => {
                let mut entries = Vec::from_iter(map);
                entries.sort_unstable_by_key(|(key, _)| *key);
                out.push('{');
                for (key, item) in entries {
                    out.extend([&key.len().to_string(), ":", key]);
                    write(item, out);
                }
                out.push('}');
            }
            Value::Array(items) => {
                out.push('[');
                items.iter().for_each(|item| write(item, out));
                out.push(']');
            }
            Value::String(text) => out.extend(["\"", &text.len().to_string(), ":", text]),
            scalar => {
                // Rust prints 20.0 as 20.
                let float = scalar.as_f64().filter(|_| scalar.is_f64());
                out.extend([&float.map_or_else(|| scalar.to_string(), |it| it.to_string()), ","]);
            }
        }
    }
    let mut text = String::new();
    write(value, &mut text);
    digest::short(&[&text])
}
