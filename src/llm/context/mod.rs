//! Keeping a long conversation inside a model's window, and cheap to send.
//!
//! The conversation itself stays whole. A [`View`] is what the model is shown of it, and the model
//! can read the rest with the tool `read_result`.

mod reader;
mod summary;
#[cfg(test)]
mod tests;
mod view;
mod window;

pub(crate) use self::reader::{READ_RESULT, files_read_by, reader_tool};
pub(crate) use self::view::{Compaction, Rules, View};
pub(crate) use self::window::Window;

/// Sizes here are estimates at this rate. [`Window`] corrects them by what the provider reports.
pub(crate) const BYTES_PER_TOKEN: usize = 4;

/// The start and the end of `text`, with about `bytes` together, and what `gap` says in between. It
/// is given the range that is left out.
fn start_and_end(text: &str, bytes: usize, gap: impl FnOnce(usize, usize) -> String) -> String {
    if text.len() <= bytes {
        return text.into();
    }
    let from = text.floor_char_boundary(bytes / 2);
    let to = text.ceil_char_boundary(text.len() - bytes / 2);
    format!("{}\n{}\n{}", &text[..from], gap(from, to), &text[to..])
}
