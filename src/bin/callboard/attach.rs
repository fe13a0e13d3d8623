//! Files in a run's input: `--attach`, and the rows of a folder.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use callboard::{Attachment, AttachmentFault, Value, Workflow, json};
use encoding_rs::Encoding;

use crate::exit::CliError;
use crate::{console, encoding};

pub const FILES_KEY: &str = "files";
const DATA_KEY: &str = "data";

/// Adds the files at `paths` to those that `input` has.
pub fn add_files(
    mut input: Value,
    paths: &[PathBuf],
    encoding: Option<&'static Encoding>,
) -> Result<Value, CliError> {
    for path in paths {
        let files = input.as_object_mut().map(|input| input.entry(FILES_KEY).or_insert(json!([])));
        let Some(Value::Array(files)) = files else {
            return Err(CliError::usage(
                "--attach needs an input that is an object, with a list under files if anything",
            ));
        };
        let unusable = |why| CliError::usage(format_args!("{}: {why}", path.display()));
        files.push(json!(read(path, encoding).map_err(unusable)?));
    }
    Ok(input)
}

pub fn warn_if_unseen(workflow: &Workflow) {
    if !workflow.takes_files() && workflow.nodes().iter().any(|node| node.calls_model) {
        console::note("warning: no model is shown the files; give its node attach: ${start.files}");
    }
}

/// `encoding` is that of a text file which is not UTF-8, since one folder may hold both kinds.
pub fn read(path: &Path, encoding: Option<&'static Encoding>) -> Result<Attachment, String> {
    let file = match Attachment::read(path) {
        Err(error) if encoding.is_some() && matches!(error.fault, AttachmentFault::Encoding) => {
            let mut text = Vec::new();
            File::open(path)
                .and_then(|file| encoding::decoded(file, encoding).read_to_end(&mut text))
                .map_err(|error| format!("the file cannot be read: {error}"))?;
            Attachment::from_bytes(error.name, text)
        }
        read => read,
    };
    file.map_err(|error| match error.fault {
        AttachmentFault::Encoding => format!("the file is not UTF-8 text; {}", encoding::NAME_IT),
        fault => format!("the file {fault}"),
    })
}

/// The content of each file, if `value` is a list of files.
pub fn contents(value: &Value) -> Option<Vec<&Value>> {
    let files = value.as_array().filter(|files| !files.is_empty())?;
    files.iter().map(|file| file.get("mediaType").and(file.get(DATA_KEY))).collect()
}

/// A copy of an input that has files, in which they have only their names and types.
pub fn without_contents(input: &Value) -> Option<Value> {
    contents(input.get(FILES_KEY)?)?;
    let shorten = |file: &Value| {
        let fields = file.as_object().into_iter().flatten().filter(|(key, _)| *key != DATA_KEY);
        Value::from_iter(fields.map(|(key, value)| (key, value.clone())))
    };
    let fields = input.as_object()?.iter().map(|(key, value)| match value {
        Value::Array(files) if key == FILES_KEY => (key, files.iter().map(shorten).collect()),
        _ => (key, value.clone()),
    });
    Some(Value::from_iter(fields))
}
