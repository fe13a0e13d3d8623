//! The web page, whose files are part of the binary.

use actix_web::HttpResponse;
use actix_web::http::header;

use super::refusal::Refusal;
use super::request::{ApiRequest, Reply};

/// Nothing loads from elsewhere, nothing inline runs, and no string can be assigned as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

macro_rules! assets {
    ($($name:literal),* $(,)?) => { &[$(($name, include_str!($name))),*] };
}

/// Names and texts.
const ASSETS: &[(&str, &str)] = assets![
    "api.js",
    "base.css",
    "chart.js",
    "composer.js",
    "conversation.js",
    "dom.js",
    "drafts.js",
    "fields.js",
    "files.js",
    "format.js",
    "graph.js",
    "history.js",
    "icon.svg",
    "inbox.js",
    "json.js",
    "links.js",
    "main.js",
    "poll.js",
    "question-card.js",
    "question-form.js",
    "question-list.js",
    "run.js",
    "runs.js",
    "schedules.js",
    "screens.css",
    "sign-in.js",
    "spend.js",
    "start.js",
    "states.js",
    "text.js",
    "timeline.js",
];

pub async fn index(_: ApiRequest) -> Reply {
    Ok(file("text/html; charset=utf-8", include_str!("index.html")))
}

pub async fn asset(request: ApiRequest) -> Reply {
    let wanted = request.id();
    let found = ASSETS.iter().find(|(name, _)| *name == wanted);
    let (name, text) = found.ok_or_else(|| Refusal::not_found("there is no such file"))?;
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(file(media_type, text))
}

fn file(media_type: &'static str, text: &'static str) -> HttpResponse {
    HttpResponse::Ok()
        .content_type(media_type)
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .body(text)
}
