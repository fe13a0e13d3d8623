//! YAML documents.

use std::thread;

use serde_json::Value;
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};
use serde_saphyr::{Error, MessageFormatter, NonFiniteFloatPolicy, Options, UserMessageFormatter};

use super::lines::{LineIndex, LineRecorder};
use super::unique_keys::UniqueKeys;
use super::{NESTING_LIMIT, SyntaxError, repeated_key, too_deep};

/// How many keys and values aliases may add: 150 for each of 2,000 nodes.
const MAX_ALIASED_VALUES: usize = 300_000;
/// How much text aliases may add.
const MAX_ALIASED_BYTES: usize = 32 << 20;
/// At the nesting limit, an unoptimised build of the parser needs more than a thread's usual stack.
const PARSER_STACK_BYTES: usize = 32 << 20;

pub(super) fn parse(text: &str) -> Result<Value, SyntaxError> {
    let failed =
        |cause: &str| SyntaxError { line: 0, message: format!("cannot parse YAML: {cause}") };
    thread::scope(|scope| {
        thread::Builder::new()
            .stack_size(PARSER_STACK_BYTES)
            .spawn_scoped(scope, || deserialize(text))
            .map_err(|error| failed(&error.to_string()))?
            .join()
            .map_err(|_| failed("the parser panicked"))?
    })
}

fn deserialize(text: &str) -> Result<Value, SyntaxError> {
    let parsed = serde_saphyr::from_str_with_options(text, options(text.len()));
    let UniqueKeys(value) = parsed.map_err(|error| SyntaxError {
        line: error.location().and_then(|at| at.line().try_into().ok()).unwrap_or(1),
        message: explain(&error),
    })?;
    match line_of_rounded_number(text) {
        None => Ok(value),
        Some(line) => {
            let message = "this number is so long that it would be rounded; put it in quotes";
            Err(SyntaxError { line, message: message.into() })
        }
    }
}

/// The parser gives a whole number of up to 128 bits exactly, and a longer one as a float.
fn line_of_rounded_number(text: &str) -> Option<usize> {
    const FEWEST_DIGITS: usize = 39;
    text.split(|c: char| !c.is_ascii_digit()).find(|digits| digits.len() >= FEWEST_DIGITS)?;
    let is_rounded = |scalar: &str| {
        let digits = scalar.strip_prefix(['-', '+']).unwrap_or(scalar);
        let is_whole =
            digits.starts_with(|c| c != '0') && digits.bytes().all(|byte| byte.is_ascii_digit());
        is_whole && scalar.parse::<i128>().is_err() && scalar.parse::<u128>().is_err()
    };
    Parser::new_from_str(text).map_while(Result::ok).find_map(|(event, span)| match event {
        Event::Scalar { value, style: ScalarStyle::Plain { .. }, .. } if is_rounded(&value) => {
            Some(span.start.line())
        }
        _ => None,
    })
}

/// The parser's options. The file's size limit already bounds literal content, so only depth and
/// aliases need limits here.
fn options(file_bytes: usize) -> Options {
    serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
        reject_unsupported_tags: true,
        with_snippet: false,
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_VALUES },
        budget: serde_saphyr::budget! {
            max_depth: NESTING_LIMIT - 1,
            max_total_scalar_bytes: file_bytes.saturating_add(MAX_ALIASED_BYTES),
            max_events: usize::MAX,
            max_nodes: usize::MAX,
            max_merge_keys: usize::MAX,
            enforce_alias_anchor_ratio: false,
        },
    }
}

fn explain(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => explain(error),
        Error::DuplicateMappingKey { key, .. } => repeated_key(key.as_deref().unwrap_or_default()),
        Error::MultipleDocuments { .. } => {
            "the file holds several YAML documents (parted by '---'); keep one to a file".to_owned()
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => too_deep(),
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => format!(
            "YAML aliases expand past the limit of {MAX_ALIASED_VALUES} values or {} MiB",
            MAX_ALIASED_BYTES >> 20
        ),
        // The parser's own texts for these could quote an unquoted secret.
        Error::UnsupportedTag { .. } | Error::RoboticsTagDisabled { .. } => {
            "invalid YAML: unknown tag; put text that starts with '!' in quotes".to_owned()
        }
        Error::UnknownAnchor { .. } => {
            "invalid YAML: unknown anchor; put text that starts with '*' in quotes".to_owned()
        }
        _ => match UserMessageFormatter.format_message(error) {
            cause if cause.contains("recursion limit") => too_deep(),
            cause if cause.contains("mapping values are not allowed") => {
                "invalid YAML: stray ':'; check the indentation, or put the text in quotes"
                    .to_owned()
            }
            cause if cause.contains("expected ','") => {
                format!("invalid YAML: {cause}; a ${{...}} here needs quotes")
            }
            cause => format!("invalid YAML: {}", cause.lines().next().unwrap_or_default()),
        },
    }
}

/// Finds the lines of a text that [`parse`] accepted. What an alias brings in has the alias's line.
pub(super) fn lines(text: &str) -> LineIndex {
    let mut recorder = LineRecorder::default();
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let line = span.start.line();
        match event {
            Event::Scalar { value, .. } => recorder.scalar(line, || value.into_owned()),
            Event::Alias { .. } => recorder.scalar(line, String::new),
            Event::MappingStart { .. } => recorder.open_map(line),
            Event::SequenceStart { .. } => recorder.open_list(line),
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => recorder.close(),
            _ => {}
        }
    }
    recorder.finish()
}
