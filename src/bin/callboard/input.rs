//! JSON from the command line: `--input`, `-m` and a tool's arguments.

use std::fs::File;
use std::io::{self, Read};

use callboard::cli_support::JsonSize;
use callboard::{Settings, Value, json};

use crate::args::InputArgs;
use crate::exit::CliError;

const SESSION_KEY: &str = "sessionId";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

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
    callboard::cli_support::parse_json(utf8_body(&bytes).map_err(|cause| bad(cause.into()))?)
        .map_err(|error| bad(format!("not valid JSON: {error}{advice}")))
}

/// Reads just enough to tell whether there is more than `limit`.
fn read_past(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn too_large(limit: usize) -> String {
    format!("larger than limits.payload-bytes ({limit} bytes)")
}

/// The start of a file, without its byte-order mark.
pub fn utf8_body(start: &[u8]) -> Result<&[u8], &'static str> {
    match start {
        [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..] | [0, _, 0, ..] | [_, 0, _, 0, ..] => {
            Err("the file is UTF-16; save it as UTF-8")
        }
        _ => Ok(start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start)),
    }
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
