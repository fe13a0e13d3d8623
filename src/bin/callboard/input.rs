//! JSON from the command line: `--input`, `-m` and a tool's arguments.

use std::fs::File;
use std::io::{self, Read};

use callboard::cli_support::JsonSize;
use callboard::{Settings, Value, json};

use crate::args::InputArgs;
use crate::encoding;
use crate::exit::CliError;

const SESSION_KEY: &str = "sessionId";

/// Reads `JSON`, `@FILE` or `-`, and gives `{}` for none. `what` names the argument in errors.
pub fn read_json(what: &str, given: Option<&str>, settings: &Settings) -> Result<Value, CliError> {
    let limit = settings.payload_limit();
    let (name, bytes) = match (given.unwrap_or("{}"), given.and_then(|g| g.strip_prefix('@'))) {
        ("-", _) => ("stdin", read_past(io::stdin(), limit)),
        (_, Some(file)) => (file, File::open(file).and_then(|file| read_past(file, limit))),
        (text, None) => (what, Ok(text.into())),
    };
    let bad = |cause: String| CliError::usage(format_args!("{name}: {cause}"));
    let bytes = bytes.map_err(|error| bad(format!("cannot be read: {error}")))?;
    if bytes.len() > limit {
        return Err(bad(too_large(limit)));
    }
    JsonSize::of_text(&bytes).check(settings).map_err(|over| bad(over.to_string()))?;
    let advice = if name == what { "; give JSON, @FILE, or - for stdin" } else { "" };
    if bytes.contains(&0) || str::from_utf8(&bytes).is_err() {
        return Err(bad(encoding::SAVE_AS_UTF8.into()));
    }
    callboard::cli_support::parse_json(&bytes)
        .map_err(|error| bad(format!("not valid JSON: {error}{advice}")))
}

/// Reads just enough to tell whether there is more than `limit`.
fn read_past(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encoding::decoded(source, None)
        .take((limit as u64).saturating_add(1))
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn too_large(limit: usize) -> String {
    format!("larger than limits.payload-bytes ({limit} bytes)")
}

/// `--input` with the conversation's id: `--session`, the input's own, or else a new one.
pub fn conversation(args: &InputArgs, settings: &Settings) -> Result<Value, CliError> {
    let Value::Object(mut input) = read_json("--input", args.input.as_deref(), settings)? else {
        return Err(CliError::usage("--input must be a JSON object to take a message or session"));
    };
    input.extend(args.session.as_ref().map(|id| (SESSION_KEY.into(), json!(id))));
    input.entry(SESSION_KEY).or_insert_with(|| json!(format!("{:016x}", fastrand::u64(..))));
    Ok(input.into())
}

/// The id in what [`conversation`] gave.
pub fn session_of(conversation: &Value) -> String {
    let id = &conversation[SESSION_KEY];
    id.as_str().map_or_else(|| id.to_string(), String::from)
}

pub fn with_message(mut conversation: Value, message: &str) -> Value {
    conversation["message"] = message.into();
    conversation
}
