//! Cancelling, the control bus and the health check.

use actix_web::HttpResponse;
use callboard::Error;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::serve::call::{Call, Reply};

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

#[derive(Serialize, JsonSchema)]
pub struct Health {
    status: &'static str,
}

pub async fn cancel(call: Call) -> Reply {
    let run = call.run().await?;
    Ok(HttpResponse::Ok().json(call.server.runtime.cancel(&run.report.run_id).await?))
}

pub async fn control(mut call: Call) -> Reply {
    let control: Control = call.body().await?;
    match control.payload {
        Command::Reset => call.server.runtime.reset().await?,
    }
    Ok(HttpResponse::Ok().json(control))
}

pub async fn health(call: Call) -> Reply {
    call.server.check_open()?;
    // Looking for a run that cannot exist is the cheapest way to hear from the store.
    match call.server.runtime.record("").await {
        Ok(_) | Err(Error::UnknownRun(_)) => Ok(HttpResponse::Ok().json(Health { status: "ok" })),
        Err(error) => Err(error.into()),
    }
}
