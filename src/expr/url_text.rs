//! Putting a URL together from a file's own text and from data.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::ExprError;

/// All that could end a path segment or a query value.
const NOT_PLAIN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

#[derive(Default)]
pub(crate) struct UrlText {
    pub text: String,
    /// Whether data had a say in the host or the port.
    pub host_from_data: bool,
}

impl UrlText {
    /// Adds the value of `${path}`. After the host it is escaped, so that it stays one segment or
    /// one query value.
    pub(crate) fn push_data(&mut self, path: &str, data: &str) -> Result<(), ExprError> {
        if !self.is_past_host() {
            self.host_from_data = true;
            self.text.push_str(data);
        } else if matches!(data, "." | "..") {
            return Err(ExprError::LeavesPath { path: path.into() });
        } else {
            self.text.extend(utf8_percent_encode(data, NOT_PLAIN));
        }
        Ok(())
    }

    fn is_past_host(&self) -> bool {
        let after_scheme = self.text.split_once("://").map_or("", |(_, rest)| rest);
        after_scheme.trim_start_matches(['/', '\\']).contains(['/', '?', '#'])
    }
}
