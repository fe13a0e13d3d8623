//! The ledger: what each account has spent and reserved, and who waits for room.
//!
//! A call starts while spent + reserved is below its limits. Every call in flight has reserved its
//! worst case, so only the last one to start can take the total past a limit.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;

use super::budget::{Budget, Cap, Limits, WorstCase};
use crate::usage::Usage;

pub(crate) type AccountId = u64;

/// What one call asks to reserve, on which counter, and the limits that it holds that counter to.
#[derive(Clone, Debug)]
pub(crate) struct Demand {
    pub account: AccountId,
    pub budget: Budget,
    pub worst: WorstCase,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Exhausted {
    what: &'static str,
    pub cap: Cap,
    used: f64,
}

impl fmt::Display for Exhausted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Round away the floating-point error of summed prices.
        let used = (self.used * 1e9).round() / 1e9;
        write!(f, "{} budget of {} used ({used})", self.what, self.cap.max)
    }
}

/// The ledger's decision for the waiter `W`. An `Ok` demand is now reserved, and must be settled.
pub(crate) type Verdict<W> = (W, Result<Demand, Exhausted>);

#[derive(Clone, Copy, Default)]
struct Reserved {
    bounded: f64,
    unbounded: u64,
}

impl Reserved {
    fn hold(&mut self, worst: Option<f64>) {
        match worst {
            Some(amount) => self.bounded += amount,
            None => self.unbounded += 1,
        }
    }

    fn release(&mut self, worst: Option<f64>) {
        match worst {
            Some(amount) => self.bounded -= amount,
            None => self.unbounded = self.unbounded.saturating_sub(1),
        }
    }

    fn amount(self) -> f64 {
        if self.unbounded > 0 { f64::INFINITY } else { self.bounded }
    }
}

/// What one counter has spent and reserved.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    spent: Usage,
    in_flight: u64,
    tokens: Reserved,
    cost: Reserved,
}

impl Tally {
    pub(crate) fn new(spent: Usage) -> Self {
        Self { spent, ..Self::default() }
    }

    /// Whether a call fits now (`true`) or might once others have ended (`false`).
    pub(crate) fn has_room(&self, limits: &Limits) -> Result<bool, Exhausted> {
        let measures = [
            ("token", limits.tokens, self.spent.tokens() as f64, self.tokens.amount()),
            ("cost", limits.cost, self.spent.cost, self.cost.amount()),
            ("call", limits.calls, self.spent.calls as f64, self.in_flight as f64),
        ];
        let mut room = true;
        for (what, cap, used, reserved) in measures {
            let Some(cap) = cap else { continue };
            if used >= cap.max {
                return Err(Exhausted { what, cap, used });
            }
            room &= used + reserved < cap.max;
        }
        Ok(room)
    }

    pub(crate) fn hold(&mut self, worst: WorstCase) {
        self.in_flight += 1;
        self.tokens.hold(worst.tokens);
        self.cost.hold(worst.cost);
    }

    fn release(&mut self, worst: WorstCase) {
        self.in_flight = self.in_flight.saturating_sub(1);
        self.tokens.release(worst.tokens);
        self.cost.release(worst.cost);
        if self.in_flight == 0 {
            // Reset the sums, so that floating-point error does not leave a tiny amount reserved
            // for ever.
            *self = Self::new(self.spent);
        }
    }
}

struct Counter<W> {
    agent: Option<Arc<str>>,
    tally: Tally,
    waiting: VecDeque<(W, Demand)>,
}

impl<W> Counter<W> {
    /// Takes the first demand that waits, if it can now be admitted or refused.
    fn next_to_decide(&mut self) -> Option<(W, Demand)> {
        self.waiting
            .pop_front_if(|(_, demand)| self.tally.has_room(&demand.budget.limits) != Ok(false))
    }
}

pub(crate) struct Ledger<W> {
    accounts: HashMap<AccountId, Vec<Counter<W>>>,
}

impl<W> Default for Ledger<W> {
    fn default() -> Self {
        Self { accounts: HashMap::default() }
    }
}

impl<W> Ledger<W> {
    /// Reserves or refuses `demand`, or else queues it until [`Ledger::settle`] decides it.
    pub(crate) fn reserve(&mut self, waiter: W, demand: Demand) -> Option<Verdict<W>> {
        let Counter { tally, waiting, .. } = self.counter(&demand);
        match tally.has_room(&demand.budget.limits) {
            Err(exhausted) => Some((waiter, Err(exhausted))),
            Ok(false) => {
                waiting.push_back((waiter, demand));
                None
            }
            Ok(true) => {
                tally.hold(demand.worst);
                Some((waiter, Ok(demand)))
            }
        }
    }

    /// Adds spending that had nothing reserved.
    pub(crate) fn record(&mut self, demand: &Demand, spent: Usage) {
        let tally = &mut self.counter(demand).tally;
        tally.spent = tally.spent + spent;
    }

    /// Replaces a reservation with what was really spent, and decides the demands that were
    /// waiting.
    pub(crate) fn settle(&mut self, demand: &Demand, spent: Usage) -> Vec<Verdict<W>> {
        self.record(demand, spent);
        self.counter(demand).tally.release(demand.worst);
        let mut verdicts = Vec::new();
        while let Some((waiter, next)) = self.counter(demand).next_to_decide() {
            verdicts.extend(self.reserve(waiter, next));
        }
        verdicts
    }

    pub(crate) fn usage(&self, account: AccountId) -> Usage {
        self.accounts.get(&account).into_iter().flatten().map(|counter| counter.tally.spent).sum()
    }

    pub(crate) fn close(&mut self, account: AccountId) {
        self.accounts.remove(&account);
    }

    pub(crate) fn accounts(&self) -> usize {
        self.accounts.len()
    }

    fn counter(&mut self, demand: &Demand) -> &mut Counter<W> {
        let counters = self.accounts.entry(demand.account).or_default();
        let at = counters.iter().position(|counter| counter.agent == demand.budget.agent);
        let at = at.unwrap_or_else(|| {
            let agent = demand.budget.agent.clone();
            counters.push(Counter { agent, tally: Tally::default(), waiting: VecDeque::new() });
            counters.len() - 1
        });
        &mut counters[at]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cap(max: f64) -> Option<Cap> {
        Some(Cap { max, hard: false })
    }

    /// Random calls that succeed, fail part-way or are cancelled unsent, in random order, on three
    /// accounts.
    #[test]
    fn spend_passes_a_limit_by_at_most_one_call_and_nothing_stays_reserved() {
        const LARGEST: u64 = 400;
        const PRICE: f64 = 0.001;
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let tokens = random.u64(1..4000);
            let calls = random.u64(1..40);
            let cost = random.f64() * 4.0 + 0.01;
            let limits =
                Limits { tokens: cap(tokens as f64), cost: cap(cost), calls: cap(calls as f64) };
            let mut ledger = Ledger::<u64>::default();
            let mut flying = Vec::new();
            let mut asked = 0;
            let mut decided = 0;
            while asked < 200 || !flying.is_empty() {
                let verdicts = if asked < 200 && (flying.is_empty() || random.bool()) {
                    asked += 1;
                    let size = random.u64(1..=LARGEST);
                    let bound = (random.u8(..) > 30).then_some(size as f64);
                    let demand = Demand {
                        account: random.u64(0..3),
                        budget: Budget { limits, agent: None },
                        worst: WorstCase { tokens: bound, cost: bound.map(|n| n * PRICE) },
                    };
                    Vec::from_iter(ledger.reserve(size, demand))
                } else {
                    let (size, demand): (u64, Demand) =
                        flying.swap_remove(random.usize(..flying.len()));
                    let used = [0, random.u64(..=size), size][random.usize(..3)];
                    let calls = used.min(1);
                    let cost = used as f64 * PRICE;
                    ledger.settle(
                        &demand,
                        Usage { input_tokens: used, calls, cost, ..Usage::default() },
                    )
                };
                decided += verdicts.len();
                flying.extend(verdicts.into_iter().filter_map(|(size, v)| Some((size, v.ok()?))));
            }
            assert_eq!(decided, 200, "seed {seed}: a call was left waiting");
            for account in 0..3 {
                assert!(ledger.usage(account).tokens() < tokens + LARGEST, "seed {seed}");
                assert!(ledger.usage(account).calls <= calls, "seed {seed}");
                assert!(
                    ledger.usage(account).cost < cost + LARGEST as f64 * PRICE + 1e-9,
                    "seed {seed}"
                );
            }
            for Counter { tally, .. } in ledger.accounts.values().flatten() {
                let held = (tally.in_flight, tally.tokens.amount(), tally.cost.amount());
                assert_eq!(held, (0, 0.0, 0.0), "seed {seed}");
            }
        }
    }
}
