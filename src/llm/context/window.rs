//! How much a model can be shown.

use crate::failure::Overflow;

/// The share of a window that a request may fill, since its size is only an estimate.
const USABLE_SHARE: f64 = 0.85;
/// What a request may have if the window is not known.
const USUAL_LIMIT: usize = 170_000;
/// With less than this, a model could not even read a slice of a result.
const LEAST_ROOM: usize = 400;
/// A provider that reports more than this many times the estimate counts something else too.
const HIGHEST_DENSITY: f64 = 3.0;

/// A model's window, as far as it is known.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Window {
    size: Option<u64>,
    /// The tokens that the reply may need.
    reply: u64,
    /// The provider's tokens for each estimated one.
    density: f64,
    /// The most room that there can be, going by the requests that did not fit.
    most_room: usize,
}

impl Window {
    pub(crate) fn new(size: Option<u64>, reply: Option<u64>) -> Self {
        Self { size, reply: reply.unwrap_or(0), density: 1.0, most_room: usize::MAX }
    }

    pub(crate) fn size(&self) -> Option<u64> {
        self.size
    }

    /// The provider's count for an estimate of `tokens`.
    pub(super) fn counted(&self, tokens: usize) -> u64 {
        (tokens as f64 * self.density) as u64
    }

    pub(super) fn is_exceeded_by(&self, tokens: usize) -> bool {
        self.size.is_some_and(|size| self.counted(tokens) > size)
    }

    /// How many tokens there are for the history, beside the `fixed` ones that have to be sent.
    pub(super) fn room(&self, fixed: usize) -> usize {
        let estimated = |tokens: f64| (tokens / self.density) as usize;
        let room = match self.size.filter(|_| !self.is_exceeded_by(fixed)) {
            Some(size) => {
                let usable =
                    (size as f64 * USABLE_SHARE).min(size.saturating_sub(self.reply) as f64);
                let half_of_the_rest = estimated(size as f64).saturating_sub(fixed) / 2;
                estimated(usable).saturating_sub(fixed).max(half_of_the_rest)
            }
            None => USUAL_LIMIT.saturating_sub(fixed).max(USUAL_LIMIT / 2),
        };
        room.min(self.most_room).max(LEAST_ROOM)
    }

    /// Notes that the provider counted `reported` tokens in a request that was `estimated` to have.
    pub(super) fn note_count(&mut self, estimated: usize, reported: u64) {
        self.density = (reported as f64 / estimated.max(1) as f64).clamp(1.0, HIGHEST_DENSITY);
    }

    /// Notes that a request with `fixed` tokens and a `history` did not fit.
    pub(super) fn note_overflow(&mut self, overflow: Overflow, fixed: usize, history: usize) {
        self.size = overflow.window.or(self.size);
        if self.room(fixed) >= history {
            // By the estimate it fitted. With a stated window, the estimate is seldom far out.
            self.most_room = if overflow.window.is_some() { history / 4 * 3 } else { history / 2 };
        }
    }
}
