use serde_json::json;

use super::CallState::*;
use super::*;

fn facts(run: &str, order: u32, state: CallState) -> CallFacts {
    CallFacts {
        id: format!("{run}/a/tool"),
        run: run.into(),
        caller: String::new(),
        server: Some(ServerId {
            name: "shop".into(),
            host: None,
            digest: "shop".into(),
            settings: None,
        }),
        tool: "refund".into(),
        arguments_digest: digest_of(&json!({ "order": order })),
        once_key: None,
        read_only: false,
        state,
        at: Timestamp::EPOCH,
        approval: None,
    }
}

fn earlier(order: u32, state: CallState, run_state: RunState) -> EarlierCall {
    let record = CallRecord { facts: facts("before", order, state), text: None };
    EarlierCall { record, review: Review::None, run_state, relation: Relation::Conversation }
}

/// The verdict on a refund of order 7, in a word.
fn verdict(other: EarlierCall) -> &'static str {
    let once_key = other.record.facts.once_key.clone();
    let call = CallFacts { once_key, ..facts("now", 7, Proposed) };
    match judge(&call, false, &[other], Timestamp::from_millis(5)) {
        Verdict::Proceed(warnings) if !warnings.may_repeat.is_empty() => "ask",
        Verdict::Proceed(warnings) if !warnings.equal.is_empty() => "mention",
        Verdict::Proceed(_) => "send",
        Verdict::AlreadyMade(_) => "reuse",
        Verdict::UnderWay(_) => "refuse",
        Verdict::Wait => "wait",
    }
}

#[test]
fn an_earlier_call_of_the_conversation_counts_by_its_state_and_its_run() {
    use RunState::*;
    for (state, run, if_equal, if_different) in [
        (Proposed, Driven, "refuse", "send"),
        (Proposed, Stopped, "send", "send"),
        (AwaitingApproval, Stopped, "refuse", "send"),
        (AwaitingApproval, Ended, "send", "send"),
        (Sent, Driven, "refuse", "send"),
        (Sent, Stopped, "ask", "ask"),
        (Unknown, Ended, "ask", "ask"),
        (Raised, Ended, "ask", "send"),
        (Done, Ended, "mention", "send"),
        (Failed, Ended, "mention", "send"),
        (Refused, Ended, "send", "send"),
    ] {
        let verdicts = [7, 8].map(|order| verdict(earlier(order, state, run)));
        assert_eq!(verdicts, [if_equal, if_different], "{state:?} in a run that is {run:?}");
    }
}

#[test]
fn an_approval_that_has_expired_holds_nothing_up() {
    let mut waiting = earlier(7, AwaitingApproval, RunState::Stopped);
    waiting.record.facts.approval = Some(AskedApproval::default());
    assert_eq!(verdict(waiting), "send");
}

#[test]
fn a_review_frees_other_calls_and_only_an_approved_repeat_frees_an_equal_one() {
    let reviewed =
        |order, review| EarlierCall { review, ..earlier(order, Unknown, RunState::Ended) };
    assert_eq!(verdict(reviewed(8, Review::Seen)), "send");
    assert_eq!(verdict(reviewed(7, Review::Seen)), "ask");
    assert_eq!(verdict(reviewed(7, Review::Repeated)), "mention");
}

#[test]
fn a_once_key_is_held_by_a_call_that_went_through_or_may_have() {
    for (state, run, expected) in [
        (Done, RunState::Ended, "reuse"),
        (Settled, RunState::Ended, "reuse"),
        (Sent, RunState::Driven, "wait"),
        (Sent, RunState::Stopped, "ask"),
        (AwaitingApproval, RunState::Stopped, "send"),
        (Failed, RunState::Ended, "send"),
        (Refused, RunState::Ended, "send"),
    ] {
        let mut holder = EarlierCall { relation: Relation::Key, ..earlier(8, state, run) };
        holder.record.facts.once_key = Some("key".into());
        assert_eq!(verdict(holder), expected, "{state:?}");
    }
}

#[test]
fn what_a_failed_node_did_is_reused_or_put_to_a_person() {
    let made = |order| EarlierCall {
        relation: Relation::FailedNode,
        ..earlier(order, Done, RunState::Driven)
    };
    assert_eq!([7, 8].map(|order| verdict(made(order))), ["reuse", "ask"]);
}

#[test]
fn equal_values_share_a_digest_and_no_others_do() {
    let digest = digest_of(&json!({ "a": 20, "b": ["x", "y"] }));
    assert_eq!(digest_of(&json!({ "b": ["x", "y"], "a": 20.0 })), digest);
    for other in [
        json!({ "a": "20", "b": ["x", "y"] }),
        json!({ "a": 20, "b": ["xy"] }),
        json!({ "a": 20, "b": ["y", "x"] }),
    ] {
        assert_ne!(digest_of(&other), digest, "{other}");
    }
}
