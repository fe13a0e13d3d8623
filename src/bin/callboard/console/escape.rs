//! Escapes untrusted text, so that it cannot control a terminal.

use std::borrow::Cow;
use std::fmt::Write;

/// `text` with each control code and invisible character escaped, except line feeds and tabs. The
/// escapes are JSON's, so JSON stays valid and means the same.
pub fn escape(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c| callboard::cli_support::is_hidden(c) && !matches!(c, '\n' | '\t');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_unsafe(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(shown, "\\u{unit:04x}");
            }
        } else {
            shown.push(c);
        }
    }
    shown.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_codes_are_spelt_out_and_layout_is_kept() {
        let shown = escape("a\u{1b}[2J\rb\u{9b}\u{202e}\u{200b}\té\r\n");
        assert_eq!(shown, "a\\u001b[2J\\u000db\\u009b\\u202e\\u200b\té\n");
    }

    #[test]
    fn escaped_json_means_the_same() {
        let text = "\u{7f}\u{85}\u{e0041}\\\u{2066}";
        let json = serde_json::to_string(text).unwrap();
        assert!(escape(&json).is_ascii());
        assert_eq!(serde_json::from_str::<String>(&escape(&json)).unwrap(), text);
    }
}
