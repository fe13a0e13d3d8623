//! A chat with memory inside an axum server, streamed as server-sent events. It needs Ollama.
//!
//! ```sh
//! cargo run --example axum_chat
//! curl -N 127.0.0.1:3000/chat/ada -d 'Why is the sky blue?'
//! ```

use std::future::ready;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Sse, sse};
use axum::{Router, routing};
use callboard::{Agent, Budget, Event, LoadError, Provider, Runtime, Workflow, json};
use futures_util::StreamExt;

/// The routes. All requests share one workflow, and so one actor and its connections.
pub fn app(runtime: Runtime) -> Result<Router, LoadError> {
    let agent = Agent::new(Provider::Ollama, "llama3.2")
        .prompt("${payload.message}")
        .memory("${payload.user}")
        .budget(Budget::new().max_tokens(10_000));
    let workflow =
        Workflow::builder("chat").node("answer", agent).queue_by("${payload.user}").build()?;
    Ok(Router::new().route("/chat/{user}", routing::post(chat)).with_state((runtime, workflow)))
}

async fn chat(
    State((runtime, workflow)): State<(Runtime, Workflow)>,
    Path(user): Path<String>,
    message: String,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let run = runtime.start(&workflow, json!({ "user": user, "message": message })).await;
    let run = run.map_err(|error| (StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
    // When the client hangs up, axum drops the run, which cancels the call to the model.
    let events =
        run.filter(|event| ready(matches!(event, Event::Text { .. } | Event::RunEnd { .. })));
    Ok(Sse::new(events.map(|event| sse::Event::default().json_data(event))))
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let app = app(Runtime::builder().start()?)?;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:3000").await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}
