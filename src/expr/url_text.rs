//! Renders a URL template, escaping the values that come from message data.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{ExprError, Lookup, Part, Root, Scope, Template};
use crate::secret::{Secret, Secrets};

/// The characters to escape in data: any that could end a path segment or a query value.
const NOT_PLAIN: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ENDS_A_LOGIN: &AsciiSet = &AsciiSet::EMPTY.add(b'/').add(b'\\').add(b'?').add(b'#');

#[derive(Default)]
pub(crate) struct UrlText {
    pub text: String,
    /// Whether message data supplied part of the host or the port.
    pub host_from_data: bool,
    /// The secrets that `text` contains.
    pub secrets: Vec<Secret>,
}

impl UrlText {
    /// Renders `template`. Secrets, `env` values and any value for which `is_own` is true are
    /// trusted like the file's own text. Every other value is treated as data.
    pub(crate) fn render(
        template: &Template,
        scope: &dyn Scope,
        secrets: &Secrets,
        is_own: impl Fn(&Lookup, &str) -> bool,
    ) -> Result<Self, ExprError> {
        let mut url = Self::default();
        let mut parts = template.parts().iter();
        while let Some(part) = parts.next() {
            let lookup = match part {
                Part::Lookup(lookup) => lookup,
                Part::Text(text) => {
                    url.text.push_str(text);
                    continue;
                }
            };
            let value = lookup.open_text(scope, secrets, &mut url.secrets)?;
            if !matches!(lookup.root(), Root::Secret | Root::Env) && !is_own(lookup, &value) {
                url.push_data(lookup.path(), &value)?;
            } else if url.is_in_login(parts.as_slice()) {
                url.text.extend(utf8_percent_encode(&value, ENDS_A_LOGIN));
            } else {
                url.text.push_str(&value);
            }
        }
        Ok(url)
    }

    /// Adds the value of `${path}`. After the host it is escaped, so that it stays one segment or
    /// one query value.
    fn push_data(&mut self, path: &str, data: &str) -> Result<(), ExprError> {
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

    /// Whether the next value is part of `user:password`: that is, the literal text in `rest` has
    /// an `@` before the path begins.
    fn is_in_login(&self, rest: &[Part]) -> bool {
        let mut marks = rest.iter().filter_map(|part| match part {
            Part::Text(text) => text.chars().find(|c| matches!(c, '@' | '/' | '?' | '#')),
            Part::Lookup(_) => None,
        });
        self.text.contains("://") && !self.is_past_host() && marks.next() == Some('@')
    }

    fn is_past_host(&self) -> bool {
        let after_scheme = self.text.split_once("://").map_or("", |(_, rest)| rest);
        after_scheme.trim_start_matches(['/', '\\']).contains(['/', '?', '#'])
    }
}

impl From<String> for UrlText {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}
