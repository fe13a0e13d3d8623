//! Finding room for a call: in its run's budget, and then in those that the store keeps.

use std::pin::pin;
use std::sync::Arc;

use futures_util::FutureExt;

use super::services::{Outlay, Refusal, Reservation, SharedDemand, Ticket};
use super::{Effects, Spending};
use crate::failure::{Failure, FailureKind};
use crate::policy::budget::Budget;
use crate::policy::ledger::Exhausted;

impl Effects {
    /// Where a call under `budget` is counted, and under which budget: in each child run around it
    /// from the innermost on, and last in the run itself.
    pub(super) fn accounts_of<'a>(
        &'a self,
        budget: Option<&'a Budget>,
    ) -> impl Iterator<Item = (&'a Spending, Option<&'a Budget>)> {
        let spendings =
            self.enclosing_child_runs().map(|child| &child.spending).chain([&self.run.spending]);
        let of_parents = self.enclosing_child_runs().map(|child| child.parent_budget.as_ref());
        spendings.zip([budget].into_iter().chain(of_parents))
    }

    /// What a step under `budget` has as its `agent` and its `child_agents`.
    pub(super) fn agents_of(
        &self,
        budget: Option<&Budget>,
    ) -> (Option<String>, Vec<Option<String>>) {
        let agent = |(_, it): (&Spending, Option<&Budget>)| Some(it?.agent.as_deref()?.to_owned());
        let mut agents = Vec::from_iter(self.accounts_of(budget).map(agent));
        let of_the_run = agents.pop().flatten();
        agents.reverse();
        (of_the_run, if agents.iter().any(Option::is_some) { agents } else { Vec::new() })
    }

    /// Waits until every budget that counts a call has room for its `outlay`.
    pub(super) async fn reserve(
        &self,
        budget: Option<&Budget>,
        outlay: Outlay,
    ) -> Result<Reservation, Failure> {
        let mut reserved = None;
        for (spending, budget) in self.accounts_of(budget) {
            let mut outer = self.reserve_in(spending, budget.cloned(), outlay).await?;
            outer.in_child_run = reserved.map(Box::new);
            reserved = Some(outer);
        }
        // The run's own account is always among them.
        reserved.ok_or_else(Failure::shut_down)
    }

    async fn reserve_in(
        &self,
        spending: &Spending,
        budget: Option<Budget>,
        outlay: Outlay,
    ) -> Result<Reservation, Failure> {
        let agent = budget.as_ref().and_then(|budget| budget.agent.clone());
        let mut verdict = pin!(spending.account.reserve(budget, outlay));
        let verdict = match verdict.as_mut().now_or_never() {
            Some(verdict) => verdict,
            None => Box::pin(self.wait_for_ledger(verdict)).await,
        };
        let verdict = verdict.ok_or_else(Failure::shut_down)?;
        let mut reservation = verdict.map_err(|spent| refused(&spent, outlay.is_model_call, ""))?;
        if spending.account.allowance.is_some() || !spending.budgets.periodic.is_empty() {
            Box::pin(self.reserve_shared(spending, &mut reservation, agent, outlay)).await?;
        }
        Ok(reservation)
    }

    async fn wait_for_ledger<T>(&self, mut verdict: impl Future<Output = T> + Unpin) -> T {
        // `usage` is only a round trip to the supervisor, which answers in order. If the reservation
        // has no answer after it, the call is queued, and should not hold its permit meanwhile.
        self.run.spending.account.usage().await;
        match (&mut verdict).now_or_never() {
            Some(verdict) => verdict,
            None => self.release_permit_during(self.pause_timeout_during(verdict)).await,
        }
    }

    async fn reserve_shared(
        &self,
        spending: &Spending,
        reservation: &mut Reservation,
        agent: Option<Arc<str>>,
        outlay: Outlay,
    ) -> Result<(), Failure> {
        let Outlay { is_model_call, worst, .. } = outlay;
        let substitutes = &self.run.substitutes;
        let allowance = spending.account.allowance.as_ref().filter(|_| is_model_call);
        if let Some(allowance) = allowance.filter(|it| !it.has_a_limit() && worst.cost != Some(0.0))
        {
            self.pause_timeout_during(allowance.refresh()).await?;
        }
        let allowance = allowance.filter(|it| it.has_a_limit()).map(|it| it.name().to_owned());
        // What is scripted must not use up a real period. A real model is paid for in any case.
        let is_scripted = substitutes.model_of(self.node_id()).is_some()
            || !is_model_call && substitutes.tools.is_some();
        let periodic = spending.budgets.periodic.iter().filter(|_| !is_scripted);
        let budgets = Vec::from_iter(periodic.filter(|it| it.covers(agent.as_ref())).cloned());
        if allowance.is_none() && budgets.is_empty() {
            return Ok(());
        }

        let holds_allowance = allowance.is_some();
        let run = self.run.id.clone();
        let demand = SharedDemand { run, allowance, budgets, outlay };
        let Ticket { queued, verdict } = self.services().shared_ledger.reserve(demand);
        let verdict = match self.pause_timeout_during(queued).await {
            Ok(()) => self.release_permit_during(self.pause_timeout_during(verdict)).await,
            Err(_) => verdict.await,
        };
        match verdict.map_err(|_| Failure::shut_down())? {
            Ok(hold) => reservation.add_shared(hold, holds_allowance),
            Err(Refusal::Exhausted(spent, remark)) => {
                return Err(refused(&spent, is_model_call, &remark));
            }
            Err(Refusal::Store(error)) => return Err(error.into()),
        }
        Ok(())
    }
}

fn refused(exhausted: &Exhausted, is_model_call: bool, remark: &str) -> Failure {
    let kind = if exhausted.cap.hard { FailureKind::HardStop } else { FailureKind::BudgetSpent };
    let what = if is_model_call { "LLM" } else { "MCP" };
    Failure::of(kind, format_args!("{what} budget exceeded: {exhausted}{remark}"))
}
