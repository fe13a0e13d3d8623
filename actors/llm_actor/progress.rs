//! Passing a call's progress and reply on to a listener, without saying anything twice.

use std::cell::{Cell, RefCell};

use crate::client::mcp::Observer;
use crate::secret::{Secret, StreamMasker, redact};

pub(super) struct ProgressForwarder<'a> {
    listener: Option<&'a dyn Fn(&str)>,
    said: RefCell<String>,
    /// Where the latest message begins in `said`.
    latest: Cell<usize>,
    secrets: &'a [Secret],
    /// Each message is masked already, but a secret may be spread over several.
    masker: RefCell<StreamMasker>,
}

impl<'a> ProgressForwarder<'a> {
    pub(super) fn new(listener: Option<&'a dyn Fn(&str)>, secrets: &'a [Secret]) -> Self {
        Self {
            listener,
            said: RefCell::default(),
            latest: Cell::new(0),
            secrets,
            masker: RefCell::default(),
        }
    }

    /// Some servers send the reply ahead as progress: in pieces, or whole in the last message.
    pub(super) fn finish(self, reply: &str) {
        let Some(listener) = self.listener else { return };
        let said = self.said.into_inner();
        let is_repeated = said[self.latest.get()..] == *reply;
        let said = redact(&said, self.secrets);
        let mut held = String::new();
        self.masker.into_inner().finish(|rest| held = rest.into());
        // What was held back may have turned out to be a secret, which the reply has masked.
        let after_shown = said.strip_suffix(&held).and_then(|shown| reply.strip_prefix(shown));
        let parts = match (reply.strip_prefix(&*said), after_shown) {
            _ if is_repeated => [&held, ""],
            (Some(news), _) => [&held, news],
            (None, Some(rest)) => ["", rest],
            (None, None) => [&held, reply],
        };
        parts.into_iter().filter(|part| !part.is_empty()).for_each(listener);
    }
}

impl Observer for ProgressForwarder<'_> {
    fn progress(&self, message: Option<&str>) {
        if let Some((listener, text)) = self.listener.zip(message.filter(|text| !text.is_empty())) {
            self.latest.set(self.said.borrow().len());
            self.said.borrow_mut().push_str(text);
            self.masker.borrow_mut().push(text, self.secrets, listener);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heard(progress: &[&str], reply: &str) -> Vec<String> {
        let heard = RefCell::new(Vec::new());
        let listener = |text: &str| heard.borrow_mut().push(text.to_owned());
        let secrets = ["the-token".into()];
        let forwarder = ProgressForwarder::new(Some(&listener), &secrets);
        progress.iter().for_each(|text| forwarder.progress(Some(text)));
        forwarder.finish(reply);
        heard.into_inner()
    }

    #[test]
    fn the_reply_adds_only_what_progress_has_not_said() {
        assert_eq!(heard(&[], "Hello"), ["Hello"]);
        assert_eq!(heard(&["ha", "", "ha"], "haha"), ["ha", "ha"]);
        assert_eq!(heard(&["Hel"], "Hello"), ["Hel", "lo"]);
        assert_eq!(heard(&["thinking", "Hello"], "Hello"), ["thinking", "Hello"]);
        assert_eq!(heard(&["step 1 ok"], "ok"), ["step 1 ok", "ok"]);
    }

    #[test]
    fn a_secret_that_is_spread_over_messages_is_masked() {
        assert_eq!(heard(&["a the%2", "Dtoken b"], "a [redacted] b"), ["a ", "[redacted] b"]);
        assert_eq!(heard(&["a the-"], "a [redacted] b"), ["a ", "[redacted] b"]);
        assert_eq!(heard(&["a the-"], "a the-end"), ["a ", "the-", "end"]);
    }
}
