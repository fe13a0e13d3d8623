//! The first operator's key, which exists without any set-up.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use callboard::Secret;

use crate::console;

const VARIABLE: &str = "CALLBOARD_OPERATOR_KEY";
pub const FILE: &str = ".callboard/operator.key";

/// The key in the environment, or else the one in [`FILE`], which is made if it is missing.
pub fn find_or_make() -> io::Result<Secret> {
    if let Some(key) = std::env::var(VARIABLE).ok().filter(|key| !key.trim().is_empty()) {
        return Ok(key.trim().into());
    }
    let file = Path::new(FILE);
    if !file.exists() {
        make(file)?;
    }
    console::note(format_args!("the operator's key is in {FILE}"));
    Ok(fs::read_to_string(file)?.trim().into())
}

/// 128 bits that nobody can guess, in hexadecimal.
pub fn random_token() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Creates the key file atomically, so that servers that start together end up with the same key.
fn make(file: &Path) -> io::Result<()> {
    let mut folders = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
    file.parent().map_or(Ok(()), |folder| folders.recursive(true).create(folder))?;
    ignore_already_exists(write_private(&file.with_file_name(".gitignore"), "*"))?;

    let draft = file.with_extension(random_token()?);
    write_private(&draft, &random_token()?)?;
    let linked = ignore_already_exists(fs::hard_link(&draft, file));
    fs::remove_file(draft).and(linked)
}

fn write_private(path: &Path, line: &str) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.write(true).create_new(true).open(path)?;
    writeln!(file, "{line}")?;
    file.sync_all()
}

fn ignore_already_exists(made: io::Result<()>) -> io::Result<()> {
    made.or_else(|error| if error.kind() == ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
}
