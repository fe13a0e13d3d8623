//! A question as a person reads it, and their reply as an answer.

use callboard::{Answer, InputKind, InputRequest, Timestamp, Value};

use crate::format;
use crate::setup::Setup;

/// The question with all of its context. Nothing is shortened, since an approval covers the whole.
pub fn describe(input: &InputRequest) -> String {
    let risk = format!("{:?}", input.risk).to_lowercase();
    let left = format::duration(input.expires_at.since(Timestamp::now()));
    let mut lines = vec![format!("Node '{}' asks ({risk} risk, {left} left):", input.node_id)];
    lines.push(format::indent(short_prompt(input), 2));
    for (name, value) in input.context.as_object().into_iter().flatten() {
        if name != "signal" {
            lines.push(format::indent(format_args!("{name}: {value:#}"), 4));
        }
    }
    lines.join("\n")
}

/// The prompt without the tool's arguments, which are easier to read when printed below it.
fn short_prompt(input: &InputRequest) -> String {
    match input.context.get("arguments").map(Value::to_string) {
        Some(arguments) => input.prompt.replacen(&format!("with {arguments}"), "as follows", 1),
        None => input.prompt.clone(),
    }
}

/// The question, and the command that answers it.
pub fn with_command(input: &InputRequest, setup: &Setup) -> String {
    let decision = match input.kind {
        InputKind::Text => "TEXT",
        InputKind::Structured => "accept --text JSON",
        _ => "DECISION",
    };
    let command = setup.command(format_args!("answer {} {decision}", input.id));
    let choices = match decisions(input).as_slice() {
        [] => String::new(),
        decisions => format!(" ({})", decisions.join(" / ")),
    };
    format!("{}\nTo answer{choices}: {command}", describe(input))
}

pub fn prompt(input: &InputRequest) -> String {
    let decisions = decisions(input).join(" / ");
    match input.kind {
        InputKind::Text => "answer> ".into(),
        InputKind::Structured => format!("{decisions} (fill it in as accept: JSON)> "),
        _ => format!("{decisions}> "),
    }
}

/// A line is a decision, or `DECISION: TEXT`.
pub fn read_answer(input: &InputRequest, line: &str) -> Answer {
    let is_decision = |text: &str| {
        let text = text.trim().to_lowercase();
        decisions(input).iter().any(|decision| decision.to_lowercase() == text)
    };
    match line.split_once(':') {
        Some((decision, text)) if !is_decision(line) && is_decision(decision) => {
            Answer::new(decision).text(text.trim())
        }
        _ => Answer::new(line),
    }
}

fn decisions(input: &InputRequest) -> Vec<&str> {
    match input.kind {
        InputKind::Text => Vec::new(),
        InputKind::Approval if input.options.is_empty() => vec!["approve", "reject"],
        _ => input.options.iter().map(String::as_str).collect(),
    }
}
