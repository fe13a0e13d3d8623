//! The state that all requests share, and starting and answering runs for both HTTP and MCP.

use std::sync::Arc;

use callboard::cli_support::ServerSettings;
use callboard::{
    Answer, ConversationFilter, Error, Forgotten, Listen, Payload, RetryOptions, Run, RunOptions,
    RunRecord, RunReport, RunStatus, Runtime, Timestamp, TraceContext, Workflow, json,
};
use tokio::sync::{Mutex, Semaphore};

use super::admission::{Admission, Place};
use super::auth::{Authorizer, Principal, was_started_by_a_server};
use super::buffers::Buffers;
use super::events::{Attached, EventHub, LogReader, Since};
use super::mcp::Endpoint;
use super::metrics::Metrics;
use super::refusal::Refusal;
use super::workflows::Workflows;

pub struct Server {
    pub runtime: Runtime,
    pub settings: ServerSettings,
    pub workflows: Workflows,
    pub authorizer: Authorizer,
    pub metrics: Arc<Metrics>,
    pub mcp: Endpoint,
    pub hub: Arc<EventHub>,
    pub admission: Arc<Admission>,
    pub buffers: Arc<Buffers>,
    /// Bounds the requests that are loading their replies.
    pub reads: Semaphore,
    /// Health checks need no key and each is a commit, so they take turns.
    pub health_check: Mutex<()>,
}

/// A run to start.
pub struct StartRequest {
    pub workflow: Workflow,
    pub input: Payload,
    pub caller: String,
    pub idempotency_key: Option<String>,
    pub listen: Listen,
    pub trace_parent: Option<TraceContext>,
}

impl Server {
    pub fn workflow(&self, id: &str) -> Result<Workflow, Refusal> {
        let workflow = self.workflows.get(id).cloned();
        workflow.ok_or_else(|| Refusal::not_found(format!("there is no workflow '{id}'")))
    }

    pub fn check_open(&self) -> Result<(), Refusal> {
        if self.runtime.is_draining() { Err(draining()) } else { Ok(()) }
    }

    pub async fn start(
        self: &Arc<Self>,
        principal: &Arc<Principal>,
        start: StartRequest,
    ) -> Result<Attached, Refusal> {
        let server = self.clone();
        let principal = principal.clone();
        self.check_open()?;
        let StartRequest { workflow, input, caller, .. } = &start;
        let queue = workflow.queue_key(input, caller)?;
        let place =
            self.admission.admit(caller, (workflow.id(), queue.as_deref()), input.size().bytes());
        run_detached(async move { server.start_in(place, &principal, start).await }).await
    }

    /// Retries a run under the workflow that is served now, whose rules may be stricter than those it
    /// was started with.
    pub async fn retry(
        self: &Arc<Self>,
        principal: &Principal,
        run: &str,
        listen: Listen,
    ) -> Result<Attached, Refusal> {
        self.check_open()?;
        let RunRecord { report: latest, input, caller, .. } =
            self.runtime.latest_attempt(run).await?;
        // An operator may have cancelled it to stop a call that was already approved.
        if latest.status == RunStatus::Cancelled && !principal.is_operator() {
            return Err(Refusal::forbidden("only an operator may retry a run that was cancelled"));
        }
        let options = RetryOptions::default().listen(listen);
        let options = match self.workflow(&latest.workflow_id) {
            Ok(served) => options.workflow(&served),
            Err(_) if principal.is_operator() => options,
            Err(not_served) => return Err(not_served),
        };
        let server = self.clone();
        let run = run.to_owned();
        let queue = (&*latest.workflow_id, None);
        let place =
            self.admission.admit(&caller.unwrap_or_default(), queue, input.size().bytes())?;
        run_detached(async move {
            let asked_at = Timestamp::now();
            let retry = server.runtime.retry_with(&run, options).await?;
            server.attach_to_new_or_joined(retry, asked_at, Some(place)).await
        })
        .await
    }

    /// Answers a question, and follows its run from there.
    pub async fn answer(
        self: &Arc<Self>,
        principal: &Principal,
        question: String,
        answer: Answer,
        listen: Listen,
    ) -> Result<Attached, Refusal> {
        self.check_open()?;
        let server = self.clone();
        let responder = principal.responder();
        run_detached(async move {
            let run = server.runtime.answer_with(&question, answer, &responder, listen).await?;
            let run = run.ok_or_else(|| Refusal::not_found("the question's run is not stored"))?;
            Ok(server.hub.attach(run, Since::Answer(&question), None))
        })
        .await
    }

    /// Erases conversations and their runs' text, in the store and in the event logs.
    pub async fn forget(
        self: &Arc<Self>,
        filter: ConversationFilter,
    ) -> Result<Forgotten, Refusal> {
        let server = self.clone();
        run_detached(async move {
            let forgotten = server.runtime.forget(filter).await?;
            for id in server.hub.runs() {
                // A run that cannot be read may be one of them.
                if server.runtime.record(&id).await.ok().is_none_or(|run| run.is_forgotten()) {
                    server.hub.erase(&id);
                }
            }
            Ok(forgotten)
        })
        .await
    }

    /// Reads a run's events from its start.
    pub async fn follow(&self, run: &RunRecord) -> Result<LogReader, Refusal> {
        let RunReport { run_id, status, .. } = &run.report;
        // Joining a run resumes it. Reading its events must not resume one that another program
        // left unfinished, nor try a paused one again ahead of its time.
        let joins = match status {
            RunStatus::Paused => false,
            RunStatus::Queued | RunStatus::Running => was_started_by_a_server(run),
            _ => true,
        };
        if !joins {
            return Ok(self.hub.peek(run_id));
        }
        let handle = self.runtime.join(run_id).await?;
        Ok(self.attach_to_stored(handle, run).reader)
    }

    fn attach_to_stored(&self, handle: Run, run: &RunRecord) -> Attached {
        // Another process may have forgotten the run, and this one still have its events.
        if run.is_forgotten() {
            self.hub.erase(handle.id());
        }
        self.hub.attach(handle, Since::Report(&run.report), None)
    }

    /// A request that only joins an earlier run needs no `place`.
    async fn start_in(
        &self,
        place: Result<Place, Refusal>,
        principal: &Principal,
        StartRequest { workflow, input, caller, idempotency_key, listen, trace_parent }: StartRequest,
    ) -> Result<Attached, Refusal> {
        let tag = principal.tag();
        let options = RunOptions::default().listen(listen).tag(&tag).caller(&caller);
        let options = trace_parent.into_iter().fold(options, RunOptions::trace_parent);
        let Some(key) = idempotency_key else {
            let place = place?;
            let run = self.runtime.start_with(&workflow, input, options).await?;
            return Ok(self.hub.attach(run, Since::Start, Some(place)));
        };
        let mut parts = vec![&*tag, workflow.id(), &key];
        // The tag already stands for the sender's own caller, and stored keys are made that way.
        parts.extend(Some(&*caller).filter(|caller| *caller != principal.caller()));
        let key = json!(parts).to_string();
        let asked_at = Timestamp::now();
        let (run, place) = match place {
            Ok(place) => {
                let options = options.idempotency_key(key);
                (self.runtime.start_with(&workflow, input, options).await?, Some(place))
            }
            Err(full) => {
                let earlier = self.runtime.run_with_key(&key).await?.ok_or(full)?;
                let record = self.runtime.record(&earlier).await?;
                if !record.was_started_with(workflow.id(), &input, &caller) {
                    return Err(Error::KeyReused(earlier).into());
                }
                (self.runtime.join_with(&earlier, listen).await?, None)
            }
        };
        self.attach_to_new_or_joined(run, asked_at, place).await
    }

    /// For a start at the time `asked_at` that may have joined an earlier run.
    async fn attach_to_new_or_joined(
        &self,
        run: Run,
        asked_at: Timestamp,
        place: Option<Place>,
    ) -> Result<Attached, Refusal> {
        match self.runtime.record(run.id()).await {
            Ok(record) if record.started_at < asked_at => Ok(self.attach_to_stored(run, &record)),
            Ok(_) => Ok(self.hub.attach(run, Since::Start, place)),
            Err(error) => Err(error.into()),
        }
    }
}

fn draining() -> Refusal {
    Refusal::unavailable("the server is shutting down")
}

/// Runs `work` in a task of its own. Otherwise a dropped request would stop it half-way, or drop
/// a run's handle before its events are logged.
async fn run_detached<T: Send + 'static>(
    work: impl Future<Output = Result<T, Refusal>> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::spawn(work).await.map_err(|_| Error::ShutDown)?
}
