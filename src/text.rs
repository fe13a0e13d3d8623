//! Text files as editors save them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs::UTF_8;

/// Why a file could not be read as text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TextError {
    #[error("cannot read the file: {0}")]
    Io(#[from] io::Error),
    #[error("the file is larger than limits.file-bytes ({0} bytes)")]
    TooLarge(usize),
    #[error("the file is not UTF-8 text; save it as UTF-8")]
    NotUtf8 { line: usize },
}

impl TextError {
    /// The line at fault, or 0 when it is the file as a whole.
    pub(crate) fn line(&self) -> usize {
        match self {
            Self::NotUtf8 { line } => *line,
            _ => 0,
        }
    }
}

/// Reads UTF-8, or UTF-16 with its byte-order mark, stopping as soon as it passes `max_bytes`.
pub(crate) fn read(path: &Path, max_bytes: usize) -> Result<String, TextError> {
    let mut bytes = Vec::new();
    File::open(path)?.take((max_bytes as u64).saturating_add(1)).read_to_end(&mut bytes)?;
    if bytes.len() > max_bytes {
        return Err(TextError::TooLarge(max_bytes));
    }
    let (text, _, is_damaged) = UTF_8.decode(&bytes);
    // UTF-16 without its mark is valid UTF-8, with a zero in every other byte.
    let first_fault = text.find(|c| c == '\0' || is_damaged && c == char::REPLACEMENT_CHARACTER);
    match first_fault {
        Some(offset) => Err(TextError::NotUtf8 { line: line_at(text.as_bytes(), offset) }),
        None => Ok(text.into_owned()),
    }
}

/// The text after its byte-order mark, if it has one.
pub(crate) fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// The line, counted from 1, that holds the byte at `offset`.
pub(crate) fn line_at(text: &[u8], offset: usize) -> usize {
    1 + memchr::memchr_iter(b'\n', text.get(..offset).unwrap_or(text)).count()
}

/// Whether `c` controls a terminal, or changes how text reads without showing itself. Escape these
/// before showing a person what a model or a tool wrote.
pub fn is_hidden(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{feff}')
        || matches!(c, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
        || matches!(c, '\u{e0000}'..='\u{e007f}')
}
