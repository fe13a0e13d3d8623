//! What a model call is charged, however it ends.

use std::cell::Cell;
use std::time::Duration;

use super::clock::NodeClock;
use super::step::InFlight;
use crate::failure::{Failure, ModelFault};
use crate::llm::{Decoder, TokenUsage};
use crate::policy::prices::Tariff;
use crate::usage::Usage;

/// What is known of a call's cost before it is sent.
pub(super) struct CallCost<'a> {
    pub tariff: Tariff<'a>,
    pub request_bytes: usize,
    pub most_output_tokens: Option<u64>,
    /// Whether the request limits its reply. The model's own limit is so high that charging it for
    /// each call that Ctrl-C cuts off would leave no budget to resume with.
    pub has_own_limit: bool,
}

impl CallCost<'_> {
    pub(super) fn if_killed(&self) -> Usage {
        self.unfinished(Decoder::usage_before_reply(self.request_bytes), self.has_own_limit)
    }

    fn unfinished(&self, so_far: TokenUsage, is_lost: bool) -> Usage {
        if is_lost && so_far != TokenUsage::default() {
            self.tariff.lost_call(self.request_bytes, self.most_output_tokens, so_far)
        } else {
            self.tariff.call(so_far)
        }
    }
}

/// Charges for a call when it is dropped, so that a cancelled one is paid for too.
pub(super) struct Meter<'a> {
    pub in_flight: InFlight<'a>,
    /// Zero if the server has certainly billed nothing.
    pub tokens: Cell<TokenUsage>,
    cost: CallCost<'a>,
    is_streamed: bool,
    clock: &'a NodeClock,
    /// Set once the call has ended.
    charge: Option<Usage>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(
        in_flight: InFlight<'a>,
        cost: CallCost<'a>,
        is_streamed: bool,
        clock: &'a NodeClock,
    ) -> Self {
        Self { in_flight, tokens: Cell::default(), cost, is_streamed, clock, charge: None }
    }

    pub(super) fn note_failure(&mut self, failure: &Failure) {
        let is_lost = matches!(failure.model_fault(), Some(ModelFault::Lost | ModelFault::Late));
        self.charge = Some(self.cost.unfinished(self.tokens.get(), is_lost));
    }

    pub(super) fn charge(mut self, billed: Usage) {
        self.charge = Some(billed);
    }

    fn charge_if_cut_off(&self) -> Usage {
        let is_late = self.clock.time_left() == Some(Duration::ZERO);
        // A server stops a stream whose reader has gone, but may finish any other reply.
        let is_lost = is_late || (!self.is_streamed && self.cost.has_own_limit);
        self.cost.unfinished(self.tokens.get(), is_lost)
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        let charge = self.charge.unwrap_or_else(|| self.charge_if_cut_off());
        self.in_flight.set_spent(charge);
    }
}
