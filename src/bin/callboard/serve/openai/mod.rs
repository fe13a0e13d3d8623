//! OpenAI's Chat Completions API, in which each workflow is a model.

mod answer;
mod reply;
mod request;

use std::convert::Infallible;

use actix_web::HttpResponse;
use actix_web::http::{Method, StatusCode, header};
use actix_web::web::Bytes;
use callboard::{Listen, RunReport, RunStatus, Timestamp};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use self::answer::LiveAnswer;
use self::reply::{Completion, Head, Model, ModelList};
use self::request::ChatRequest;
use super::auth::Access;
use super::events::{self, Attached, KEEP_ALIVE, LogReader};
use super::operator_key::random_token;
use super::refusal::{ErrorForm, Refusal};
use super::request::{ApiRequest, CallerQuery, Reply};
use super::route::{Content, Route};
use super::server::StartRequest;
use crate::format;

const SESSION_ID: &str = "x-session-id";
const NO_MODEL: &str = "There is no such workflow";

pub fn routes() -> [Route; 3] {
    [
        Route::new(Method::GET, "/v1/models", Access::Start, models)
            .named("listModels", "The workflows, as OpenAI's API lists models")
            .gives(200, Content::json::<ModelList>(), "By id"),
        Route::new(Method::GET, "/v1/models/{id}", Access::Start, model)
            .named("getModel", "One workflow, as OpenAI's API gives a model")
            .gives(200, Content::json::<Model>(), "It is served")
            .refuses(404, NO_MODEL),
        Route::new(Method::POST, "/v1/chat/completions", Access::Start, chat)
            .named("createChatCompletion", "Run the workflow that `model` names, as a chat")
            .query::<CallerQuery>()
            .header("X-Session-Id", "The conversation to go on with. By default it is a new one")
            .header("Idempotency-Key", "Sent again by the same key, it joins the first run")
            .header("traceparent", "The span that the run's trace goes under")
            .body::<ChatRequest>()
            .gives(200, Content::json::<Completion>(), "The answer, or what the run waits for")
            .gives(200, Content::Text("text/event-stream"), "")
            .refuses(400, "The request cannot be read, or asks for what a workflow cannot give")
            .refuses(404, NO_MODEL)
            .refuses(422, "The input cannot be used, or the Idempotency-Key had another body")
            .refuses(500, "The run failed or was cancelled"),
    ]
    .map(|route| route.errors_in(ErrorForm::OpenAi))
}

async fn models(request: ApiRequest) -> Reply {
    Ok(HttpResponse::Ok().json(ModelList::of(request.server.workflows.keys())))
}

async fn model(request: ApiRequest) -> Reply {
    Ok(HttpResponse::Ok().json(Model::named(request.server.workflow(&request.id())?.id())))
}

async fn chat(mut request: ApiRequest) -> Reply {
    let caller = request.caller(request.query::<CallerQuery>()?.caller.as_deref())?;
    let idempotency_key = request.idempotency_key()?;
    let session = session_of(&request, idempotency_key.as_deref())?;
    let chat = ChatRequest::read(&request.bytes().await?)?;
    let workflow = request.server.workflow(&chat.model)?;
    let live = chat.is_streamed().then(|| LiveAnswer::of(&workflow));
    let has_usage_chunk = chat.has_usage_chunk();
    let model = chat.model.clone();
    let listen = if live.as_ref().is_some_and(LiveAnswer::has_a_source) {
        Listen::Stream
    } else {
        Listen::Events
    };
    let input = chat.into_input(&workflow, &session)?;
    let trace_parent = request.trace_parent();
    let start = StartRequest { workflow, input, caller, idempotency_key, listen, trace_parent };
    let Attached { id, reader, pending_report } =
        request.server.start(&request.principal, start).await?;

    let head = Head::new(&id, model, Timestamp::now());
    let report = async { unless_failed(pending_report.report().await?) }.boxed_local();
    let mut response = match live {
        Some(answer) => {
            let reader = Some(reader);
            ChunkStream { head, answer, reader, report: Some(report), has_usage_chunk }
                .respond()
                .await
        }
        None => {
            drop(reader);
            report.await.map(|report| HttpResponse::Ok().json(head.completion(&report)))
        }
    }
    .unwrap_or_else(|failure| failure.response_in(ErrorForm::OpenAi));
    // The run exists, whatever came of it, and the official clients would start it twice more.
    let location = format!("/v1/runs/{id}");
    for (name, value) in
        [("x-should-retry", "false"), (SESSION_ID, &session), ("content-location", &location)]
    {
        if let Ok(value) = value.parse() {
            response.headers_mut().insert(header::HeaderName::from_static(name), value);
        }
    }
    Ok(response)
}

/// A request that is sent again must have the same input, so its new id comes from its key.
fn session_of(request: &ApiRequest, idempotency_key: Option<&str>) -> Result<String, Refusal> {
    match (request.header(SESSION_ID)?.filter(|id| !id.is_empty()), idempotency_key) {
        (Some(id), _) => Ok(id.into()),
        (None, Some(key)) => {
            Ok(Sha256::digest(key)[..16].iter().map(|byte| format!("{byte:02x}")).collect())
        }
        (None, None) => random_token().map_err(Refusal::unavailable),
    }
}

fn unless_failed(report: RunReport) -> Result<RunReport, Refusal> {
    if !matches!(report.status, RunStatus::Failure | RunStatus::Cancelled) {
        return Ok(report);
    }
    let lines = [format::outcome(&report)].into_iter().chain(format::unknown_calls(&report));
    Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, Vec::from_iter(lines).join("\n")))
}

/// A run's answer as server-sent events.
struct ChunkStream {
    head: Head,
    answer: LiveAnswer,
    /// `None` once no more text will come from the run's events.
    reader: Option<LogReader>,
    /// `None` once the stream is over.
    report: Option<LocalBoxFuture<'static, Result<RunReport, Refusal>>>,
    has_usage_chunk: bool,
}

impl ChunkStream {
    /// Waits for the first text before it sends the status, so that a run which fails at once gives an
    /// error that every client shows.
    async fn respond(mut self) -> Reply {
        let first = self.head.opening().frame() + &self.next_frames().await?.unwrap_or_default();
        let rest = stream::unfold(self, async |mut chunks| {
            let frames = chunks
                .next_frames()
                .await
                .unwrap_or_else(|failure| Some(reply::frame(&failure.in_openai_form())))?;
            Some((frames, chunks))
        });
        let body =
            stream::iter([first]).chain(rest).map(|text| Ok::<_, Infallible>(Bytes::from(text)));
        Ok(events::response().streaming(body))
    }

    async fn next_frames(&mut self) -> Result<Option<String>, Refusal> {
        timeout(KEEP_ALIVE, self.next_chunks()).await.unwrap_or_else(|_| Ok(Some(":\n\n".into())))
    }

    /// It is safe to cancel.
    async fn next_chunks(&mut self) -> Result<Option<String>, Refusal> {
        if let Some(reader) = &mut self.reader
            && let Some(text) = self.answer.next_text(reader).await
        {
            return Ok(Some(self.head.text(&text).frame()));
        }
        self.reader = None;
        let Some(report) = &mut self.report else { return Ok(None) };
        let report = report.await;
        self.report = None;
        let report = report?;
        let rest = self.answer.rest(&report);
        let text = (!rest.is_empty()).then(|| self.head.text(&rest));
        let chunks = text.into_iter().chain(self.head.closing(&report, self.has_usage_chunk));
        Ok(Some(chunks.map(|chunk| chunk.frame()).collect::<String>() + "data: [DONE]\n\n"))
    }
}
