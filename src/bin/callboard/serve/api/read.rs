//! The routes that only read.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use callboard::{
    Attachment, Error, InputRecord, NodeInfo, RunRecord, RunStatus, Runtime, Step, StepKind,
    Workflow,
};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::serve::auth::Principal;
use crate::serve::events;
use crate::serve::refusal::Refusal;
use crate::serve::request::{ApiRequest, Reply};

/// A run with its input, times and steps.
#[derive(Serialize, JsonSchema)]
pub struct Journal {
    #[serde(flatten)]
    run: RunRecord,
    /// A caller gets only the model and tool calls, and not what they were sent.
    steps: Vec<Step>,
    /// All that it has asked, oldest first. A caller gets none.
    questions: Vec<InputRecord>,
}

impl Journal {
    pub async fn of(run: RunRecord, runtime: &Runtime, reader: &Principal) -> Result<Self, Error> {
        let mut steps = runtime.steps(&run.report.run_id).await?;
        // Each run of a conversation would repeat all its earlier files.
        let loads = steps.iter_mut().filter(|step| step.kind == StepKind::Memory);
        loads.filter_map(|step| step.output.as_mut()).for_each(leave_out_file_data);
        let mut questions = Vec::new();
        if reader.is_operator() {
            questions = runtime.input_records(&run.report.run_id).await?;
        } else {
            steps.retain(|step| matches!(step.kind, StepKind::Model | StepKind::Tool));
            steps.iter_mut().for_each(|step| step.request = Box::default());
        }
        Ok(Self { run, steps, questions })
    }
}

fn leave_out_file_data(json: &mut Box<RawValue>) {
    if json.get().contains(r#""mediaType":"#)
        && let Ok(mut value) = serde_json::from_str(json.get())
    {
        Attachment::abridge(&mut value);
        *json = to_raw_value(&value).unwrap_or_default();
    }
}

/// A workflow's graph.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outline<'a> {
    workflow_id: &'a str,
    description: Option<&'a str>,
    /// Whether a node reads the `files` of an input.
    takes_files: bool,
    /// Each comes after those that feed it.
    nodes: Vec<NodeInfo>,
    edges: Vec<Edge<'a>>,
}

#[derive(Serialize, JsonSchema)]
struct Edge<'a> {
    source: &'a str,
    port: &'a str,
    target: &'a str,
}

impl<'a> Outline<'a> {
    fn of(workflow: &'a Workflow) -> Self {
        let edges = workflow.edges().into_iter();
        Self {
            workflow_id: workflow.id(),
            description: workflow.description(),
            takes_files: workflow.takes_files(),
            nodes: workflow.nodes(),
            edges: edges.map(|(source, port, target)| Edge { source, port, target }).collect(),
        }
    }
}

pub async fn workflows(request: ApiRequest) -> Reply {
    Ok(HttpResponse::Ok().json(Vec::from_iter(request.server.workflows.values().map(Outline::of))))
}

pub async fn schedules(request: ApiRequest) -> Reply {
    Ok(HttpResponse::Ok().json(request.server.runtime.schedules().await?))
}

pub async fn workflow_of_run(request: ApiRequest) -> Reply {
    let run = request.run().await?;
    match request.server.runtime.workflow_of(&run.report.run_id).await {
        Ok(workflow) => Ok(HttpResponse::Ok().json(Outline::of(&workflow))),
        // The mistakes may quote the workflow, which is not a caller's to read.
        Err(Error::Load(_)) => {
            Err(Refusal::new(StatusCode::CONFLICT, "this server cannot load the run's workflow"))
        }
        Err(error) => Err(error.into()),
    }
}

pub async fn me(request: ApiRequest) -> Reply {
    Ok(HttpResponse::Ok().json(request.principal.identity()))
}

pub async fn report(request: ApiRequest) -> Reply {
    let mut report = request.run().await?.report;
    if report.status == RunStatus::Running {
        // The store does not know when a run waits for a person in the middle of a tool call.
        report = request.server.runtime.report(&report.run_id).await?;
    }
    Ok(HttpResponse::Ok().json(report))
}

pub async fn journal(request: ApiRequest) -> Reply {
    let journal =
        Journal::of(request.run().await?, &request.server.runtime, &request.principal).await?;
    Ok(HttpResponse::Ok().json(journal))
}

pub async fn events(request: ApiRequest) -> Reply {
    let run = request.run().await?;
    let reader = request.server.follow(&run).await?;
    events::stream(request, run.report.run_id, reader)
}

pub async fn spend(request: ApiRequest) -> Reply {
    Ok(HttpResponse::Ok().json(request.server.runtime.spend().await?))
}
