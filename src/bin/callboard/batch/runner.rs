//! One row: reprinted from an earlier pass, gone on with, or run.

use callboard::{
    Allowance, Error, Event, Listen, RetryOptions, Run, RunOptions, RunReport, RunStatus, Step,
    StepKind, Value, Workflow,
};

use super::denials::Denials;
use super::history::{Claim, EarlierRun, Fit, History};
use super::key::RowKey;
use super::outcome::{Kept, RowOutcome, RowReport};
use super::reconcile;
use super::redo::Redo;
use super::rows::Row;
use crate::args::RunArgs;
use crate::follow;
use crate::session::Session;

/// A batch retries model calls by default: among many, some fail by chance, and nobody is watching.
const MODEL_RETRIES: u32 = 3;

pub struct Runner<'a> {
    session: &'a Session<'a>,
    workflow: &'a Workflow,
    options: RunOptions,
    max_cost: Option<f64>,
    many_have_changed: bool,
    pub redo: Option<Redo<'a>>,
    pub allowance: Allowance,
    pub denials: Denials,
}

impl<'a> Runner<'a> {
    pub async fn new(
        session: &'a Session<'a>,
        workflow: &'a Workflow,
        RunArgs { batch: args, input, .. }: &'a RunArgs,
        history: Option<&History>,
    ) -> Result<Self, Error> {
        // Spending is counted without a limit too, since `--resume` may bring one.
        let name = history.map(History::allowance).unwrap_or_default();
        let max_cost = args.max_cost;
        let allowance = session.runtime.allowance(&name, max_cost.unwrap_or(f64::INFINITY)).await?;
        let options = RunOptions::default().listen(Listen::Outcome).model_retries(MODEL_RETRIES);
        let caller = session.setup.caller(input.caller.as_deref());
        let mut options = options.in_batch().allowance(&allowance).caller(caller);
        if let Some(history) = history {
            options = history.tagged(options);
        }
        Ok(Self {
            session,
            workflow,
            options,
            max_cost,
            many_have_changed: history.is_some_and(reconcile::many_have_changed),
            redo: args.redo.as_ref().map(Redo::new),
            allowance,
            denials: Denials::default(),
        })
    }

    /// `claim` is `None` when no store keeps the batch.
    pub async fn run_row(&self, row: &Row, claim: Option<Claim>) -> RowOutcome {
        if let Some(fault) = &row.fault {
            return RowOutcome::Bad(fault.clone());
        }
        let outcome = match claim {
            Some(Claim { key, earlier: Some(earlier) }) => {
                Box::pin(self.resume(row, key, &earlier)).await
            }
            claim => self.start(row, claim.map(|claim| claim.key)).await,
        };
        outcome.unwrap_or_else(|error| match error {
            Error::Input(fault) => RowOutcome::Bad(fault),
            error => RowOutcome::NotRun(error.to_string()),
        })
    }

    /// Leaves results of more than `largest_kept` bytes in the store, while earlier rows are printed.
    pub fn set_aside(&self, mut outcome: RowOutcome, largest_kept: usize) -> RowOutcome {
        if let RowOutcome::Report(row) = &mut outcome
            && self.session.durable
        {
            let results = &mut row.report.results;
            let bytes: usize = results.iter().map(|result| result.payload.size().bytes()).sum();
            if bytes > largest_kept {
                results.clear();
                row.is_set_aside = true;
            }
        }
        outcome
    }

    /// Undoes [`Runner::set_aside`].
    pub async fn read_back(&self, mut outcome: RowOutcome) -> RowOutcome {
        if let RowOutcome::Report(row) = &mut outcome
            && row.is_set_aside
        {
            let report = &mut row.report;
            match self.session.runtime.report(&report.run_id).await {
                Ok(stored) => report.results = stored.results,
                // It then counts as interrupted, and `--resume` prints it.
                Err(error) => {
                    report.status = RunStatus::Running;
                    report.error = Some(format!("its results cannot be read: {error}"));
                }
            }
        }
        outcome
    }

    async fn resume(
        &self,
        row: &Row,
        key: RowKey,
        earlier: &EarlierRun,
    ) -> Result<RowOutcome, Error> {
        let runtime = &self.session.runtime;
        let run = runtime.latest_attempt(&earlier.id).await?;
        let id = run.report.run_id.clone();
        let is_forgotten = run.is_forgotten();
        let is_a_retry = run.retry_of.is_some();
        // `--decimal` can give the very same row another input.
        let has_changed = match earlier.fit {
            Fit::Resaved => false,
            Fit::Changed => true,
            Fit::Exact | Fit::Gone => !is_forgotten && run.input != row.input,
        };
        let own_workflow = runtime.workflow_of(&id).await;
        let mut last = RowReport {
            outdated_input: has_changed.then_some(run.input),
            workflow_edited: own_workflow.is_ok_and(|own| !own.has_same_text(self.workflow)),
            ..RowReport::new(run.report)
        };
        let is_chosen = self.redo.as_ref().is_some_and(|redo| redo.chooses(row, &last));
        if is_chosen && self.reason_to_start_no_more().await?.is_some() {
            return Ok(last.keep(Kept::NotRedone));
        }
        if (is_chosen || has_changed) && !last.report.status.has_ended() {
            last.report = runtime.cancel(&id).await?;
        }
        // A run that has ended since the batch was resumed is this pass's work, and is not repeated.
        let was_unfinished = !earlier.status.has_ended() || !last.report.status.has_ended();
        let succeeded = last.report.status == RunStatus::Success;
        Ok(if is_chosen {
            self.start(row, Some(key)).await?
        } else if is_forgotten {
            // Its steps are gone, so nothing tells whether a tool ran.
            last.keep(Kept::Forgotten)
        } else if was_unfinished && !has_changed {
            let report = self.finish(runtime.join_with(&id, Listen::Outcome).await?).await;
            RowReport { report, ..last }.into()
        } else if succeeded && !has_changed {
            last.keep(Kept::Succeeded)
        } else if is_a_retry || runtime.steps(&id).await?.iter().any(ran_a_tool) {
            self.keep_or_retry(last).await?
        } else if succeeded && self.many_have_changed {
            last.keep(Kept::ManyChanged)
        } else {
            self.start(row, Some(key)).await?
        })
    }

    /// A row whose tool has run goes on only if its key or quota failed. The tool is not called again.
    async fn keep_or_retry(&self, last: RowReport) -> Result<RowOutcome, Error> {
        let may_go_on = last.report.model_denied && last.outdated_input.is_none();
        if !may_go_on || self.reason_to_start_no_more().await?.is_some() {
            return Ok(last.keep(Kept::ToolRan));
        }
        let options = RetryOptions::default().listen(Listen::Outcome).workflow(self.workflow);
        let run = self.session.runtime.retry_with(&last.report.run_id, options).await?;
        Ok(RowReport::new(self.finish(run).await).into())
    }

    async fn start(&self, row: &Row, key: Option<RowKey>) -> Result<RowOutcome, Error> {
        if let Some(why) = self.reason_to_start_no_more().await? {
            return Ok(RowOutcome::NotRun(why));
        }
        let keyed = |options: RunOptions, key: RowKey| options.idempotency_key(key.to_string());
        let options = key.into_iter().fold(self.options.clone(), keyed);
        let run =
            self.session.runtime.start_with(self.workflow, row.input.clone(), options).await?;
        Ok(RowReport::new(self.finish(run).await).into())
    }

    async fn reason_to_start_no_more(&self) -> Result<Option<String>, Error> {
        if let Some(max) = self.max_cost
            && self.allowance.spent().await? >= max
        {
            return Ok(Some(format!("the batch has reached --max-cost {max}")));
        }
        Ok(self.denials.reason_to_stop().map(String::from))
    }

    async fn finish(&self, run: Run) -> RunReport {
        let report = self.outcome(run).await;
        self.denials.note(&report);
        report
    }

    /// Waits until the row's run ends or waits for a person. Its questions are not asked at the
    /// terminal, so that the other rows can go on.
    async fn outcome(&self, mut run: Run) -> RunReport {
        while let Some(event) = run.next().await {
            if let Event::Waiting { report, stored, .. } = event
                && !follow::needs_this_process(self.session, &report, stored)
            {
                follow::leave(self.session, run);
                return *report;
            }
        }
        follow::settled(run.finish().await)
    }
}

/// Whether a step sent a tool call. An `LlmActor`'s prompt is one too.
fn ran_a_tool(step: &Step) -> bool {
    let names_a_tool =
        || serde_json::from_str::<Value>(step.request.get()).is_ok_and(|r| r["tool"].is_string());
    step.sends > 0
        && (step.kind == StepKind::Tool || step.kind == StepKind::Model && names_a_tool())
}
