//! The routes that set a run going: starting it, and answering its question.

use actix_web::HttpResponse;
use actix_web::http::header;
use callboard::{Answer, Listen, RunStatus, Value};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::serve::call::{Call, Reply};
use crate::serve::events::{self, Attached};
use crate::serve::refusal::Refusal;
use crate::serve::server::Order;

const LONGEST_IDEMPOTENCY_KEY: usize = 255;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patience {
    /// With `false`, the answer is 202 at once.
    wait: Option<bool>,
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
}

/// How the sender wants to hear of the run.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Report,
    Events,
    AtOnce,
}

impl Manner {
    fn of(call: &Call) -> Result<Self, Refusal> {
        // A bad one has to be refused before anything is set going.
        call.last_event_id()?;
        Ok(match call.query::<Patience>()?.wait {
            Some(false) => Self::AtOnce,
            _ if call.wants_events() => Self::Events,
            _ => Self::Report,
        })
    }

    /// Streaming costs several times the CPU, so it is for those who read along or soon may.
    fn listen(self) -> Listen {
        if self == Self::Report { Listen::Events } else { Listen::Stream }
    }

    async fn reply(self, call: Call, Attached { id, reader, settled }: Attached) -> Reply {
        if self == Self::Events {
            return events::stream(call, id, reader);
        }
        drop(reader);
        let report = match self {
            Self::AtOnce => (call.server.runtime.report(&id).await)
                .map_err(|error| Refusal::unavailable(format!("run {id}: {error}")))?,
            _ => settled.report().await?,
        };
        if self == Self::Report && report.status != RunStatus::Queued {
            return Ok(HttpResponse::Ok().json(report));
        }
        let location = (header::LOCATION, format!("/v1/runs/{id}"));
        Ok(HttpResponse::Accepted().insert_header(location).json(report))
    }
}

pub async fn run(mut call: Call) -> Reply {
    let workflow = call.server.workflow(&call.id())?;
    let manner = Manner::of(&call)?;
    let idempotency_key = call.header("idempotency-key")?.map(String::from);
    if idempotency_key.as_ref().is_some_and(|k| k.is_empty() || k.len() > LONGEST_IDEMPOTENCY_KEY) {
        let error = format!("Idempotency-Key must have 1 to {LONGEST_IDEMPOTENCY_KEY} characters");
        return Err(Refusal::bad_request(error));
    }
    let input = call.json().await?.into();
    let order = Order { workflow, input, idempotency_key, listen: manner.listen() };
    let attached = call.server.start(&call.sender, order).await?;
    manner.reply(call, attached).await
}

pub async fn answer(mut call: Call) -> Reply {
    let manner = Manner::of(&call)?;
    let Decision { decision, text, data } = call.body().await?;
    let mut answer = Answer::new(decision);
    answer.text = text;
    answer.data = data;
    let attached = call.server.answer(&call.sender, call.id(), answer, manner.listen()).await?;
    manner.reply(call, attached).await
}
