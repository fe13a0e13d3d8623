//! `spend`.

use std::fmt::Display;

use callboard::{PeriodSpend, Spend};

use crate::exit::{CommandResult, Exit};
use crate::session::Session;
use crate::setup::Setup;
use crate::{console, format};

const PERIODS_LISTED: usize = 7;

pub async fn list(setup: &Setup) -> CommandResult {
    let session = Session::with_existing_store(setup)?;
    let job = async {
        let budgets = session.runtime.spend().await?;
        if setup.args.json {
            console::out_json(&budgets);
        } else if budgets.is_empty() {
            console::note("Nothing has been spent under a budget with `per`.");
        } else {
            print_table(&budgets);
        }
        Ok(Exit::Success)
    };
    session.run(job).await
}

fn print_table(budgets: &[Spend]) {
    let mut rows =
        vec![["WORKFLOW", "BY", "PER", "FROM", "COST", "CALLS", "TOKENS"].map(String::from)];
    for budget in budgets {
        rows.extend(budget.periods.iter().rev().take(PERIODS_LISTED).map(|it| row(budget, it)));
    }
    format::table(&rows).into_iter().for_each(console::out_line);
    if budgets.iter().any(|budget| budget.periods.len() > PERIODS_LISTED) {
        console::note(format_args!(
            "These are the latest {PERIODS_LISTED} periods; --json has all."
        ));
    }
}

fn row(budget: &Spend, period: &PeriodSpend) -> [String; 7] {
    let agent = budget.agent.as_ref().map(|agent| format!(" ({agent})")).unwrap_or_default();
    [
        format::preview(&format!("{}{agent}", budget.workflow_id)),
        format::preview(budget.by.as_deref().unwrap_or("-")),
        format!("{} ({})", budget.per, budget.timezone),
        period.start.to_string().replace(":00.000Z", "Z"),
        share(format::cost(period.cost), budget.max_cost.map(format::cost)),
        share(period.calls, budget.max_calls),
        share(period.tokens, budget.max_tokens),
    ]
}

/// `3 of 10`, or `3` where there is no limit.
fn share<T: Display>(spent: T, limit: Option<T>) -> String {
    limit.map_or_else(|| spent.to_string(), |limit| format!("{spent} of {limit}"))
}
