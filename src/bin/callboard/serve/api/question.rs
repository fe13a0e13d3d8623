//! One question, with all that a person needs in order to answer it.

use actix_web::HttpResponse;
use callboard::{Error, InputRecord, RunRecord, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use crate::serve::request::{ApiRequest, Reply};

const LONGEST_MESSAGE_CHARS: usize = 1000;

/// A question, whose it is, and what became of it.
#[derive(Serialize, JsonSchema)]
pub struct Question {
    #[serde(flatten)]
    record: InputRecord,
    /// `null` if a node asks outside any stored run.
    run: Option<Asker>,
    /// Why this key may not answer just now. `null` if it may.
    refusal: Option<String>,
}

/// The run that asks.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Asker {
    workflow_id: String,
    /// `null` for the operators.
    caller: Option<String>,
    /// The start of its input's `message`, or else of the whole input as JSON.
    message: String,
}

impl From<RunRecord> for Asker {
    fn from(run: RunRecord) -> Self {
        let input = run.input.json();
        let mut message = input["message"].as_str().map_or_else(|| input.to_string(), String::from);
        if let Some((end, _)) = message.char_indices().nth(LONGEST_MESSAGE_CHARS) {
            message.replace_range(end.., "…");
        }
        Self { workflow_id: run.report.workflow_id, caller: run.caller, message }
    }
}

pub async fn read(request: ApiRequest) -> Reply {
    let runtime = &request.server.runtime;
    let record = runtime.input_record(&request.id()).await?;
    let run = match runtime.record(&record.request.run_id).await {
        Ok(run) => Some(run.into()),
        Err(Error::UnknownRun(_)) => None,
        Err(error) => return Err(error.into()),
    };
    let allowed = record.request.check_responder(&request.principal.responder(), Timestamp::now());
    let refusal = allowed.err().map(|error| error.to_string());
    Ok(HttpResponse::Ok().json(Question { record, run, refusal }))
}
