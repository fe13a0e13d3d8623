//! `./.env`, with its values as they were typed.

use std::fs::File;
use std::io;
use std::path::Path;

use callboard::SettingsError;
use dotenv_ng_core::{EnvLoader, EnvSequence, Error};

use crate::encoding;

const FILE: &str = ".env";

/// Adds the file to the environment. Variables that are already set stay as they are.
pub fn load() -> Result<(), SettingsError> {
    // A folder called `.env` is probably a Python virtual environment.
    if !Path::new(FILE).is_file() {
        return Ok(());
    }
    let fault = |line, message| SettingsError::File { file: FILE.into(), line, message };
    let file = File::open(FILE).map_err(|error| fault(None, error.to_string()))?;
    let loader = EnvLoader::with_reader(encoding::decoded(file, None));
    let variables =
        loader.sequence(EnvSequence::InputOnly).load().map_err(|error| match error {
            // Its own message would quote the line, which may hold a secret.
            Error::Parse(error, _) => fault(Some(error.line()), error.kind().to_string()),
            Error::Io(error, _) if error.kind() == io::ErrorKind::InvalidData => {
                fault(None, encoding::SAVE_AS_UTF8.into())
            }
            error => fault(None, error.to_string()),
        })?;
    variables.iter().for_each(|(name, value)| set_unless_set(name, value));
    Ok(())
}

/// `std::env::set_var` needs `unsafe`, so `dotenvy` is given a line that it cannot misread. It skips
/// a name that a shell could not set either, such as `my-app`.
fn set_unless_set(name: &str, value: &str) {
    let escaped = value.replace('\\', r"\\").replace('"', "\\\"").replace('$', r"\$");
    let _ = dotenvy::from_read(format!("{name}=\"{}\"", escaped.replace('\n', r"\n")).as_bytes());
}
