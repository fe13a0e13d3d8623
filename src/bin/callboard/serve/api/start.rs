//! The routes that make a run proceed: starting it, retrying it, and answering its question.

use actix_web::HttpResponse;
use actix_web::http::header;
use callboard::{Answer, Listen, RunStatus, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::serve::events::{self, Attached};
use crate::serve::refusal::Refusal;
use crate::serve::request::{ApiRequest, Reply};
use crate::serve::server::StartRequest;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WaitQuery {
    /// With `false`, the answer is 202 at once.
    wait: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StartQuery {
    /// With `false`, the answer is 202 at once.
    wait: Option<bool>,
    /// The caller that an operator acts for.
    caller: Option<String>,
}

/// An answer to a question.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    /// `approve`, `reject`, one of the options, or the text that a `TEXT` question asks for.
    decision: String,
    /// A reason, or the text that a `TEXT` question asks for.
    text: Option<String>,
    /// The object that a `STRUCTURED` question asks for.
    data: Option<Value>,
    /// With `approve`: new values for the arguments that `context.editable` names.
    arguments: Option<Value>,
}

/// How to reply to the request: with the run's report, with its events, or at once with a 202.
#[derive(Clone, Copy, PartialEq)]
enum ReplyMode {
    Report,
    Events,
    AtOnce,
}

impl ReplyMode {
    fn of(request: &ApiRequest, wait: Option<bool>) -> Result<Self, Refusal> {
        // Refuse a bad `Last-Event-ID` now, before a run is started or a question answered.
        request.last_event_id()?;
        Ok(match wait {
            Some(false) => Self::AtOnce,
            _ if request.wants_events() => Self::Events,
            _ => Self::Report,
        })
    }

    /// Streaming costs several times the CPU, so models stream only if the client reads the events
    /// now or may fetch them soon.
    fn listen(self) -> Listen {
        if self == Self::Report { Listen::Events } else { Listen::Stream }
    }

    async fn reply(
        self,
        request: ApiRequest,
        Attached { id, reader, pending_report }: Attached,
    ) -> Reply {
        if self == Self::Events {
            return events::stream(request, id, reader);
        }
        drop(reader);
        let report = match self {
            Self::AtOnce => (request.server.runtime.report(&id).await)
                .map_err(|error| Refusal::unavailable(format!("run {id}: {error}")))?,
            _ => pending_report.report().await?,
        };
        if self == Self::Report && report.status != RunStatus::Queued {
            return Ok(HttpResponse::Ok().json(report));
        }
        let location = (header::LOCATION, format!("/v1/runs/{id}"));
        Ok(HttpResponse::Accepted().insert_header(location).json(report))
    }
}

pub async fn run(mut request: ApiRequest) -> Reply {
    let workflow = request.server.workflow(&request.id())?;
    let StartQuery { wait, caller } = request.query()?;
    let caller = request.caller(caller.as_deref())?;
    let mode = ReplyMode::of(&request, wait)?;
    let idempotency_key = request.idempotency_key()?;
    let trace_parent = request.trace_parent();
    let input = request.input().await?;
    let start = StartRequest {
        workflow,
        input,
        caller,
        idempotency_key,
        listen: mode.listen(),
        trace_parent,
    };
    let attached = request.server.start(&request.principal, start).await?;
    mode.reply(request, attached).await
}

pub async fn retry(request: ApiRequest) -> Reply {
    let mode = ReplyMode::of(&request, request.query::<WaitQuery>()?.wait)?;
    let run = request.run().await?.report.run_id;
    let attached = request.server.retry(&request.principal, &run, mode.listen()).await?;
    mode.reply(request, attached).await
}

pub async fn answer(mut request: ApiRequest) -> Reply {
    let mode = ReplyMode::of(&request, request.query::<WaitQuery>()?.wait)?;
    let Decision { decision, text, data, arguments } = request.body().await?;
    let mut answer = Answer::new(decision);
    answer.text = text;
    answer.data = data;
    answer.arguments = arguments;
    let attached =
        request.server.answer(&request.principal, request.id(), answer, mode.listen()).await?;
    mode.reply(request, attached).await
}
