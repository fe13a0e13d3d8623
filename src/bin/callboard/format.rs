//! Numbers, text and tables as people like to read them.

use std::borrow::Cow;
use std::fmt::Display;
use std::time::Duration;

use callboard::{Payload, RunReport, RunStatus, Usage};

use crate::conversation::OPERATORS;

/// How many characters of a long text are shown in a progress line or a table.
const PREVIEW_CHARS: usize = 100;

/// `1 call`, `2 calls`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn usage(usage: &Usage) -> String {
    let Usage { input_tokens, output_tokens, calls, .. } = *usage;
    let mut parts = vec![count(calls, "call")];
    parts.extend((usage.tokens() > 0).then(|| {
        format!("{} in{}, {output_tokens} out", count(input_tokens, "token"), cached(usage))
    }));
    parts.extend((usage.cost > 0.0).then(|| format!("cost {}", cost(usage.cost))));
    parts.join(", ")
}

/// ` (900 cached, 80 written to cache)`, or nothing if no cache was used.
pub fn cached(usage: &Usage) -> String {
    match (usage.cache_read_tokens, usage.cache_write_tokens) {
        (0, 0) => String::new(),
        (read, 0) => format!(" ({read} cached)"),
        (0, written) => format!(" ({written} written to cache)"),
        (read, written) => format!(" ({read} cached, {written} written to cache)"),
    }
}

/// With no unit, since a workflow's own `prices` may be in any currency.
pub fn cost(cost: f64) -> String {
    format!("{cost:.6}").trim_end_matches('0').trim_end_matches('.').into()
}

pub fn duration(time: Duration) -> String {
    match time.as_secs() {
        0 => format!("{} ms", time.as_millis()),
        1..60 => format!("{:.1} s", time.as_secs_f64()),
        seconds @ 60..7_200 => format!("{} min", (seconds + 30) / 60),
        seconds @ 7_200..172_800 => format!("{} h", (seconds + 1_800) / 3_600),
        seconds => format!("{} days", seconds.saturating_add(43_200) / 86_400),
    }
}

pub fn caller(name: &str) -> String {
    if name == OPERATORS { "the operators".into() } else { format!("the caller '{name}'") }
}

/// The start of `text`, on one line.
pub fn preview(text: &str) -> String {
    let mut words = text.split_whitespace().flat_map(|word| [' '].into_iter().chain(word.chars()));
    let mut line: String = words.by_ref().skip(1).take(PREVIEW_CHARS).collect();
    line.extend(words.next().map(|_| '…'));
    line
}

/// Indents every line, so that untrusted text cannot be mistaken for the program's own output.
pub fn indent(text: impl Display, spaces: usize) -> String {
    let text = text.to_string();
    Vec::from_iter(text.lines().map(|line| format!("{:spaces$}{line}", ""))).join("\n")
}

/// A payload in its most useful form: its text, or else indented JSON.
pub fn payload(payload: &Payload) -> Cow<'_, str> {
    payload.main_text().map_or_else(|| format!("{:#}", payload.json()).into(), Cow::from)
}

/// A run's results, or why it has none, for a client that shows only text.
pub fn outcome(report: &RunReport) -> String {
    let RunReport { run_id, status, error, results, inputs, .. } = report;
    match status {
        RunStatus::Success => {
            Vec::from_iter(results.iter().map(|it| payload(&it.payload))).join("\n")
        }
        RunStatus::Waiting if inputs.is_empty() => {
            format!("run {run_id} waits, and will go on by itself")
        }
        RunStatus::Waiting => {
            let questions = inputs.iter().map(|input| format!("{} ({})", input.id, input.prompt));
            let questions = Vec::from_iter(questions).join(", ");
            format!("run {run_id} waits for a person to answer question {questions}")
        }
        RunStatus::Queued => {
            format!("run {run_id} is queued behind a run that is paused or waits for a person")
        }
        RunStatus::Paused => format!(
            "run {run_id} is paused, and goes on once an operator has put this right: {}",
            error.as_deref().unwrap_or_default()
        ),
        _ => error.clone().unwrap_or_else(|| status.to_string()),
    }
}

/// Says which of a run's calls may have gone through, if there are any.
pub fn unknown_calls(report: &RunReport) -> Option<String> {
    let calls = &report.unknown_calls;
    let lines =
        calls.iter().map(|call| indent(format_args!("{} {}", call.tool, call.arguments), 2));
    (!calls.is_empty()).then(|| {
        format!(
            "{} may or may not have run. Check before you repeat {}:\n{}",
            count(calls.len() as u64, "tool call"),
            if calls.len() == 1 { "it" } else { "them" },
            Vec::from_iter(lines).join("\n")
        )
    })
}

/// One line for each row, with the columns lined up.
pub fn table<const N: usize>(rows: &[[String; N]]) -> Vec<String> {
    let mut widths = [0; N];
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        widths[column] = widths[column].max(cell.chars().count());
    }
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).filter(|(_, width)| *width > 0);
        let padding = |cell: &str, width: usize| " ".repeat(width + 2 - cell.chars().count());
        let line: String =
            cells.map(|(cell, width)| cell.clone() + &padding(cell, width)).collect();
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_time_is_rounded_to_the_nearest_unit() {
        let shown = [89, 3_599, 86_399, 604_799].map(|it| duration(Duration::from_secs(it)));
        assert_eq!(shown, ["1 min", "60 min", "24 h", "7 days"]);
    }
}
