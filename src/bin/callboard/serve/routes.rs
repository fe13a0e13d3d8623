//! The one table of routes, from which both the handlers and the OpenAPI document come.

use actix_web::http::Method;
use callboard::{Forgotten, InputRequest, Payload, RunRecord, RunReport, ScheduleStatus};

use super::api::{Journal, list, operate, question, read, start};
use super::auth::Access::{AnyKey, Operator, Public, Start};
use super::auth::Identity;
use super::request::CallerQuery;
use super::route::{Content, Route};
use super::{mcp, metrics, openai, openapi, page};
use crate::listing::{InputQuery, RunQuery};

const NO_RUN: &str = "There is no such run, or it is someone else's";
const BAD_REQUEST: &str = "The query, a header or the body's JSON cannot be read";
const LAST_EVENT_ID: &str = "The stream goes on after the event with this id";
const STREAM_IS_OVER: &str = "Last-Event-ID names the run's last event";

pub fn table() -> Vec<Route> {
    let mut routes = vec![
        Route::new(Method::GET, "/v1/me", AnyKey, read::me)
            .named("whoAmI", "Whose the key is")
            .gives(200, Content::json::<Identity>(), "Its name and role"),
        Route::new(Method::GET, "/v1/workflows", AnyKey, read::workflows)
            .named("listWorkflows", "The workflows, with their graphs")
            .gives(200, Content::json::<Vec<read::Outline>>(), "By id"),
        with_run_replies(Route::new(Method::POST, "/v1/workflows/{id}/runs", Start, start::run))
            .named("startRun", "Start a run, with the body as its input")
            .query::<start::StartQuery>()
            .header(
                "Idempotency-Key",
                "Sent again by the same key for the same caller, it joins the first run",
            )
            .header("traceparent", "The span that the run's trace goes under")
            .body::<Payload>()
            .refuses(404, "There is no such workflow")
            .refuses(422, "The input cannot be used, or the Idempotency-Key had another body"),
        Route::new(Method::GET, "/v1/runs", AnyKey, list::runs)
            .named("listRuns", "The runs: all for an operator, and its own for a caller")
            .query::<RunQuery>()
            .gives(
                200,
                Content::json::<Vec<RunRecord>>(),
                "Newest first: 100, or a limit of up to 10,000",
            )
            .refuses(400, BAD_REQUEST)
            .refuses(404, "`before` names no run, or someone else's"),
        Route::new(Method::GET, "/v1/runs/{id}", AnyKey, read::report)
            .named("getRun", "Where a run stands")
            .gives(200, Content::json::<RunReport>(), "Its report")
            .refuses(404, NO_RUN),
        Route::new(Method::GET, "/v1/runs/{id}/journal", AnyKey, read::journal)
            .named("getJournal", "A run with its input, times and steps")
            .gives(200, Content::json::<Journal>(), "As stored")
            .refuses(404, NO_RUN),
        Route::new(Method::GET, "/v1/runs/{id}/workflow", AnyKey, read::workflow_of_run)
            .named("getRunWorkflow", "The graph of a run's workflow")
            .gives(200, Content::json::<read::Outline>(), "As it was when the run started")
            .refuses(404, NO_RUN)
            .refuses(409, "It needs a node type or a variable that this server lacks"),
        Route::new(Method::GET, "/v1/runs/{id}/events", AnyKey, read::events)
            .named("followRun", "A run's events, from its start to its end")
            .header("Last-Event-ID", LAST_EVENT_ID)
            .gives(200, Content::Events, "Its events")
            .gives(204, Content::Nothing, STREAM_IS_OVER)
            .refuses(400, BAD_REQUEST)
            .refuses(404, NO_RUN),
        Route::new(Method::POST, "/v1/runs/{id}/cancel", AnyKey, operate::cancel)
            .named("cancelRun", "Cancel a run, unless it has ended")
            .gives(200, Content::json::<RunReport>(), "Its last report")
            .refuses(404, NO_RUN),
        with_run_replies(Route::new(Method::POST, "/v1/runs/{id}/retry", AnyKey, start::retry))
            .named(
                "retryRun",
                "Go on with a run that failed, was cancelled or is paused, as a new run",
            )
            .query::<start::WaitQuery>()
            .refuses(404, NO_RUN)
            .refuses(409, "It has succeeded, has not ended or was forgotten")
            .refuses(422, "The workflow as it is served now cannot use the run's input"),
        Route::new(Method::GET, "/v1/schedules", Operator, read::schedules)
            .named("listSchedules", "The schedules, with their next and last runs")
            .gives(200, Content::json::<Vec<ScheduleStatus>>(), "By workflow id"),
        Route::new(Method::DELETE, "/v1/conversations/{sessionId}", AnyKey, operate::forget)
            .named("forgetConversation", "Erase a conversation and the text of its runs")
            .query::<operate::ForgetQuery>()
            .gives(
                200,
                Content::json::<Forgotten>(),
                "It is gone, and its unfinished runs are cancelled",
            )
            .refuses(400, BAD_REQUEST)
            .refuses(404, "The caller has no such conversation"),
        Route::new(Method::GET, "/v1/inputs", Operator, list::inputs)
            .named("listInputs", "The open questions")
            .query::<InputQuery>()
            .gives(
                200,
                Content::json::<Vec<InputRequest>>(),
                "All, oldest first; or a page, newest first",
            )
            .refuses(400, BAD_REQUEST)
            .refuses(404, "`before` names no question"),
        Route::new(Method::GET, "/v1/inputs/{id}", Operator, question::read)
            .named("getInput", "A question: whose it is, who may answer, and what became of it")
            .gives(200, Content::json::<question::Question>(), "Open or closed")
            .refuses(404, "There is no such question"),
        with_run_replies(Route::new(
            Method::POST,
            "/v1/inputs/{id}/answer",
            Operator,
            start::answer,
        ))
        .named("answerInput", "Answer a question, and let its run go on")
        .query::<start::WaitQuery>()
        .body::<start::Decision>()
        .refuses(404, "There is no such question")
        .refuses(409, "It was answered, has expired or was withdrawn")
        .refuses(422, "The decision or its corrections do not fit the question, which stays open"),
        Route::new(Method::GET, "/v1/spend", Operator, read::spend)
            .named("listSpend", "What has been spent under each budget by period")
            .gives(200, Content::json::<Vec<callboard::Spend>>(), "By workflow and customer"),
        Route::new(Method::POST, "/v1/control", Operator, operate::control)
            .named("control", "Send a message to every actor")
            .body::<operate::Control>()
            .gives(200, Content::json::<operate::Control>(), "It was delivered")
            .refuses(400, BAD_REQUEST)
            .refuses(422, "There is no such message"),
        Route::new(Method::GET, "/healthz", Public, operate::health)
            .named("health", "Whether the server takes work")
            .gives(200, Content::json::<operate::Health>(), "It does"),
        Route::new(Method::GET, "/metrics", Operator, metrics::scrape)
            .named("metrics", "Counters and gauges")
            .gives(200, Content::Text("text/plain"), "In Prometheus's text format"),
        Route::new(Method::GET, "/openapi.json", Public, openapi::serve)
            .named("openapi", "This document")
            .gives(200, Content::json::<Payload>(), "OpenAPI 3.1"),
        Route::new(Method::GET, "/", Public, page::index).named("page", "The web page").gives(
            200,
            Content::Text("text/html"),
            "It asks for a key",
        ),
        Route::new(Method::GET, "/page/{id}", Public, page::asset)
            .named("pageAsset", "The page's scripts, style sheet and icon")
            .gives(200, Content::Text("*/*"), "The file")
            .refuses(404, "There is no such file"),
    ];
    let of_mcp = [
        (Method::POST, "mcpSend", "Send an MCP message"),
        (Method::GET, "mcpListen", "Open or resume an MCP session's stream"),
        (Method::DELETE, "mcpEnd", "End an MCP session"),
    ];
    routes.extend(of_mcp.map(|(method, name, summary)| {
        Route::new(method, "/mcp", Start, mcp::relay)
            .named(name, summary)
            .query::<CallerQuery>()
            .gives(200, Content::Text("*/*"), "As Streamable HTTP has it, with its other statuses")
            .gives(204, Content::Nothing, "The session has ended")
            .refuses(400, BAD_REQUEST)
            .refuses(404, "There is no such session, or it is someone else's")
    }));
    routes.extend(openai::routes());
    routes
}

/// What starting a run and answering its question have in common.
fn with_run_replies(route: Route) -> Route {
    route
        .header("Last-Event-ID", LAST_EVENT_ID)
        .gives(
            200,
            Content::json::<RunReport>(),
            "The run has ended, waits or is paused; or its events",
        )
        .gives(200, Content::Events, "")
        .gives(202, Content::json::<RunReport>(), "With wait=false, or behind a run that waits")
        .gives(204, Content::Nothing, STREAM_IS_OVER)
        .refuses(400, BAD_REQUEST)
}
