//! A `<think>` block at the start of a reply's text, which is reasoning and no part of the answer.

use super::Delta;

const OPEN: &str = "<think>";
const CLOSE: &str = "</think>";

/// Divides a text that grows into reasoning and answer. It holds back only what may be part of a tag.
#[derive(Default)]
pub(super) struct ThinkFilter {
    /// How much of the text has been dealt with.
    done: usize,
    state: State,
}

#[derive(Clone, Copy, Default)]
enum State {
    /// Nothing but white space has come.
    #[default]
    Undecided,
    Thinking,
    /// In the white space after the block.
    AfterThinking,
    Answering {
        from: usize,
    },
}

impl ThinkFilter {
    /// Emits what `text` has gained since the last call.
    pub(super) fn show(&mut self, text: &str, is_whole: bool, mut on_delta: impl FnMut(Delta<'_>)) {
        loop {
            let rest = text.get(self.done..).unwrap_or_default();
            let trimmed = rest.trim_start();
            let blank = rest.len() - trimmed.len();
            (self.done, self.state) = match self.state {
                State::Undecided if trimmed.starts_with(OPEN) => {
                    (self.done + blank + OPEN.len(), State::Thinking)
                }
                State::Undecided if !is_whole && OPEN.starts_with(trimmed) => {
                    self.done += blank;
                    return;
                }
                State::Undecided => (0, State::Answering { from: 0 }),
                State::Thinking => {
                    let close = rest.find(CLOSE);
                    let begun = rest.rfind('<').filter(|&at| CLOSE.starts_with(&rest[at..]));
                    let end = close.or(begun).unwrap_or(rest.len());
                    if end > 0 {
                        on_delta(Delta::Reasoning(&rest[..end]));
                    }
                    if close.is_none() {
                        self.done += end;
                        return;
                    }
                    (self.done + end + CLOSE.len(), State::AfterThinking)
                }
                State::AfterThinking if trimmed.is_empty() => {
                    self.done += blank;
                    return;
                }
                State::AfterThinking => {
                    (self.done + blank, State::Answering { from: self.done + blank })
                }
                State::Answering { .. } => {
                    if !rest.is_empty() {
                        on_delta(Delta::Text(rest));
                    }
                    {
                        self.done = text.len();
                        return;
                    }
                }
            };
        }
    }

    /// Takes the block out of the whole `text`. One that is never closed leaves no answer.
    pub(super) fn keep_answer(mut self, text: &mut String) {
        self.show(text, true, |_| {});
        match self.state {
            State::Answering { from } => drop(text.drain(..from)),
            _ => text.clear(),
        }
    }
}
