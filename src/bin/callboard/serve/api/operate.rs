//! Cancelling, forgetting, the control bus and the health check.

use std::time::Duration;

use actix_web::HttpResponse;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::conversation;
use crate::serve::refusal::Refusal;
use crate::serve::request::{ApiRequest, Reply};

/// How long the store gets to show that it takes writes.
const HEALTH_TIMEOUT: Duration = Duration::from_secs(10);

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
    let check = async {
        let _turn = request.server.health_check.lock().await;
        request.server.runtime.check_store().await
    };
    let checked = timeout(HEALTH_TIMEOUT, check).await;
    checked.map_err(|_| Refusal::unavailable("the store does not answer"))??;
    Ok(HttpResponse::Ok().json(Health { status: "ok" }))
}
