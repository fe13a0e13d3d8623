//! Passing a call's progress and reply on to a listener, without saying anything twice.

use std::cell::{Cell, RefCell};

use crate::client::mcp::Observer;

pub(super) struct ProgressForwarder<'a> {
    listener: Option<&'a dyn Fn(&str)>,
    said: RefCell<String>,
    /// Where the latest message begins in `said`.
    latest: Cell<usize>,
}

impl<'a> ProgressForwarder<'a> {
    pub(super) fn new(listener: Option<&'a dyn Fn(&str)>) -> Self {
        Self { listener, said: RefCell::default(), latest: Cell::new(0) }
    }

    /// Some servers send the reply ahead as progress: in pieces, or whole in the last message.
    pub(super) fn finish(self, reply: &str) {
        let said = self.said.into_inner();
        let news = reply.strip_prefix(&said).unwrap_or(reply);
        if let Some(listener) = self.listener
            && !news.is_empty()
            && said[self.latest.get()..] != *reply
        {
            listener(news);
        }
    }
}

impl Observer for ProgressForwarder<'_> {
    fn progress(&self, message: Option<&str>) {
        if let Some((listener, text)) = self.listener.zip(message.filter(|text| !text.is_empty())) {
            self.latest.set(self.said.borrow().len());
            self.said.borrow_mut().push_str(text);
            listener(text);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn heard(progress: &[&str], reply: &str) -> Vec<String> {
        let heard = RefCell::new(Vec::new());
        let listener = |text: &str| heard.borrow_mut().push(text.to_owned());
        let forwarder = ProgressForwarder::new(Some(&listener));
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
}
