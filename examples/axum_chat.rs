//! A support assistant for many customers, in axum. `docs/library.md` shows how to call it.
//! Put your own sign-in in front of it: it believes the customer's name, and anyone may approve.

use std::{env, error::Error, time::Duration};

use axum::extract::{Path, State};
use axum::http::{StatusCode, header::CONTENT_TYPE};
use axum::response::{IntoResponse, Result};
use axum::{Json, Router, body::Body, routing::get, routing::post};
use callboard::{Agent, Budget, FailureKind, Function, FunctionCall, FunctionError, InputRequest};
use callboard::{LlmCall, Period, Provider, Responder, RunOptions, Runtime, Store, Workflow, json};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, JsonSchema)]
struct Order {
    order: u32,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Ticket {
    summary: String,
    resolved: bool,
}

type App = State<(Runtime, Workflow)>;

fn setting(name: &str, default: &str) -> String {
    env::var(name).unwrap_or_else(|_| default.into())
}

/// The model picks the order. The customer comes from the run, in which the model has no say.
async fn bank(action: &str, order: u32, call: FunctionCall) -> Result<String, FunctionError> {
    let url = format!("{}/{action}", setting("BANK_URL", "http://127.0.0.1:9000"));
    let request = reqwest::Client::new().post(url).timeout(Duration::from_secs(5));
    let request = request.json(&json!({ "customer": call.caller, "order": order }));
    let reply = async { request.send().await?.error_for_status()?.text().await };
    reply.await.map_err(|error| match error.is_connect() {
        true => FunctionError::nothing_happened(error),
        false => FunctionError::outcome_unknown(error),
    })
}

/// Serves until it is killed.
#[tokio::main]
pub async fn main() -> Result<(), Box<dyn Error>> {
    let track = Function::new("track", "Finds an order", |it: Order, c| bank("track", it.order, c));
    let pay = Function::new("refund", "Pays it back", |it: Order, c| bank("refund", it.order, c));
    let runtime = Runtime::builder().function(track.read_only()).function(pay);
    // With a store, the runs that a crash has cut off go on by themselves.
    let runtime = runtime.store(Store::sqlite("assistant.db")?).start()?;

    let url = setting("MODEL_URL", "http://127.0.0.1:11434/v1");
    let agent = Agent::new(Provider::OpenAiCompatible, "llama3.2")
        .base_url(&url)
        .prompt("${payload.message}")
        .memory("${context.caller}")
        .functions(["track", "refund"])
        .require_approval(["refund"])
        .once("refund", ["order"])
        .budget(Budget::new().max_calls(40).per(Period::Day).by("${context.caller}"));
    let ticket = LlmCall::new(Provider::OpenAiCompatible, "llama3.2").base_url(&url);
    let ticket = ticket.prompt("Write a ticket for: ${payload.content}").output::<Ticket>();
    let flow = Workflow::builder("support").node("answer", agent).node("ticket", ticket).build()?;

    let app = Router::new()
        .route("/customers/{customer}/chat", post(chat))
        .route("/customers/{customer}/tickets/{run}", get(read_ticket))
        .route("/approvals", get(approvals))
        .route("/approvals/{id}", post(decide));
    let listener = tokio::net::TcpListener::bind(setting("LISTEN", "127.0.0.1:3000")).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app.with_state((runtime, flow))).await?)
}

/// Streams the answer. If the browser hangs up, the run goes on.
async fn chat(State(app): App, Path(name): Path<String>, say: String) -> Result<impl IntoResponse> {
    let options = RunOptions::default().caller(name);
    let run =
        app.0.start_with(&app.1, json!({ "message": say }), options).await.map_err(refusal)?;
    let events = run.into_sse().only(|it| it.source().is_none_or(|at| &*at.node_id == "answer"));
    Ok(([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(events)))
}

async fn read_ticket(State(app): App, Path(at): Path<(String, String)>) -> Result<Json<Ticket>> {
    let (customer, run) = at;
    let record = app.0.record(&run).await.map_err(refusal)?;
    if record.caller != Some(customer) {
        return Err(StatusCode::NOT_FOUND.into());
    }
    let status = match record.report.error_kind {
        Some(FailureKind::BudgetSpent) => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::CONFLICT,
    };
    Ok(Json(record.report.data().map_err(|error| (status, error.to_string()))?))
}

async fn approvals(State(app): App) -> Result<Json<Vec<InputRequest>>> {
    Ok(Json(app.0.inputs().await.map_err(refusal)?))
}

/// The run goes on by itself after the answer.
async fn decide(State(app): App, Path(id): Path<String>, decision: String) -> Result<()> {
    app.0.answer(&id, decision.trim(), &Responder::new("manager")).await.map_err(refusal)?;
    Ok(())
}

fn refusal(error: callboard::Error) -> (StatusCode, String) {
    let status = StatusCode::from_u16(error.http_status());
    (status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), error.to_string())
}
