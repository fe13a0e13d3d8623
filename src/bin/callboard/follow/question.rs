//! A question as a person reads it, and their reply as an answer.

use callboard::{Answer, InputKind, InputRequest, InputTopic, Timestamp, Value};
use serde::Deserialize;
use serde_json::Map;

use crate::format;
use crate::setup::{Setup, quote};

const APPROVE: &str = "approve";

/// The server that an approval is for.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Server {
    name: String,
    host: Option<String>,
}

/// An earlier call of the same tool: an equal one, or one that this call might repeat.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct EarlierCall {
    run_id: String,
    state: String,
    at: Timestamp,
}

#[derive(Debug, thiserror::Error)]
#[error("after 'approve:', give the corrected arguments as a JSON object: {0}")]
pub struct BadCorrection(#[from] serde_json::Error);

/// The question with all of its context. Nothing is shortened, since an approval covers the whole.
pub fn describe(input: &InputRequest) -> String {
    let risk = format!("{:?}", input.risk).to_lowercase();
    let left = format::duration(input.expires_at.since(Timestamp::now()));
    let mut lines = vec![format!("Node '{}' asks ({risk} risk, {left} left):", input.node_id)];
    lines.push(format::indent(short_prompt(input), 2));
    for (name, value) in input.context.as_object().into_iter().flatten() {
        if name != "signal" && input.topic != Some(InputTopic::Login) {
            let text = in_words(name, value).unwrap_or_else(|| format!("{value:#}"));
            lines.push(format::indent(format_args!("{name}: {text}"), 4));
        }
    }
    lines.join("\n")
}

/// A part of an approval's context. `None` for any other shape, which a workflow's own question may
/// have under the same name.
fn in_words(name: &str, value: &Value) -> Option<String> {
    match name {
        "server" => {
            let Server { name, host } = Server::deserialize(value).ok()?;
            let host = host.filter(|host| !host.is_empty() && *host != name);
            Some(host.map_or(name.clone(), |host| format!("{name} ({host})")))
        }
        "editable" => Some(Vec::<&str>::deserialize(value).ok()?.join(", ")),
        "earlier" => {
            let calls = Vec::<EarlierCall>::deserialize(value).ok()?;
            let lines = calls.iter().map(|EarlierCall { run_id, state, at }| {
                let age = format::duration(Timestamp::now().since(*at));
                let state = state.to_lowercase().replace('_', " ");
                format!("\n  {state}, {age} ago, in run {run_id}")
            });
            let count = format::count(calls.len() as u64, "call");
            Some(format!("{count} of this tool{}", String::from_iter(lines)))
        }
        _ => None,
    }
}

fn can_be_corrected(input: &InputRequest) -> bool {
    let editable = input.context["editable"].as_array();
    input.kind == InputKind::Approval && editable.is_some_and(|names| !names.is_empty())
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
    let mut text = format!("{}\nTo answer{choices}: {command}", describe(input));
    if can_be_corrected(input) {
        let command = setup.command(format_args!("answer {} {APPROVE} --arguments JSON", input.id));
        text += &format!("\nTo correct it: {command}");
    }
    if input.topic == Some(InputTopic::Login) {
        let url = quote(input.context["url"].as_str().unwrap_or_default().as_ref());
        text += &format!("\nTo log in: {}", setup.command(format_args!("login {url}")));
    }
    text
}

pub fn prompt(input: &InputRequest) -> String {
    let decisions = decisions(input).join(" / ");
    match input.kind {
        InputKind::Text => "answer> ".into(),
        InputKind::Structured => format!("{decisions} (fill it in as accept: JSON)> "),
        _ if can_be_corrected(input) => format!("{decisions} (correct it as {APPROVE}: JSON)> "),
        _ => format!("{decisions}> "),
    }
}

/// A line is a decision, or `DECISION: TEXT`. Where arguments can be corrected, any text after
/// `approve:` is a correction, so that a mistyped one never approves the call as it was.
pub fn read_answer(input: &InputRequest, line: &str) -> Result<Answer, BadCorrection> {
    let is_decision = |text: &str| {
        let text = text.trim().to_lowercase();
        decisions(input).iter().any(|decision| decision.to_lowercase() == text)
    };
    let corrects = |decision: &str| decision.trim().eq_ignore_ascii_case(APPROVE);
    Ok(match line.split_once(':') {
        Some((decision, text)) if can_be_corrected(input) && corrects(decision) => {
            Answer::new(APPROVE)
                .arguments(Value::Object(callboard::cli_support::parse_json::<Map<_, _>>(text)?))
        }
        Some((decision, text)) if !is_decision(line) && is_decision(decision) => {
            Answer::new(decision).text(text.trim())
        }
        _ => Answer::new(line),
    })
}

fn decisions(input: &InputRequest) -> Vec<&str> {
    match input.kind {
        InputKind::Text => Vec::new(),
        InputKind::Approval if input.options.is_empty() => vec![APPROVE, "reject"],
        _ => input.options.iter().map(String::as_str).collect(),
    }
}
