//! Cancelling, forgetting, the control bus and the health check.

use actix_web::HttpResponse;
use callboard::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conversation;
use crate::serve::request::{ApiRequest, Reply};

/// A message for the control bus.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Control {
    payload: Command,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Command {
    Reset,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForgetQuery {
    /// Only in this workflow, and not in all.
    workflow: Option<String>,
    /// The caller that an operator acts for.
    caller: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
}

pub async fn cancel(request: ApiRequest) -> Reply {
    let run = request.run().await?;
    Ok(HttpResponse::Ok().json(request.server.runtime.cancel(&run.report.run_id).await?))
}

pub async fn forget(request: ApiRequest) -> Reply {
    let ForgetQuery { workflow, caller } = request.query()?;
    let caller = request.caller(caller.as_deref())?;
    let filter = conversation::filter(&request.id(), &caller, workflow.as_deref());
    Ok(HttpResponse::Ok().json(request.server.forget(filter).await?))
}

pub async fn control(mut request: ApiRequest) -> Reply {
    let control: Control = request.body().await?;
    match control.payload {
        Command::Reset => request.server.runtime.reset().await?,
    }
    Ok(HttpResponse::Ok().json(control))
}

pub async fn health(request: ApiRequest) -> Reply {
    request.server.check_open()?;
    // Looking up a run that cannot exist is the cheapest way to check that the store answers.
    match request.server.runtime.record("").await {
        Ok(_) | Err(Error::UnknownRun(_)) => Ok(HttpResponse::Ok().json(Health { status: "ok" })),
        Err(error) => Err(error.into()),
    }
}
