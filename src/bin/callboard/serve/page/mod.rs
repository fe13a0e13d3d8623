//! The web page, whose files are part of the binary.

use actix_web::HttpResponse;
use actix_web::http::header;

use super::refusal::Refusal;
use super::request::{ApiRequest, Reply};

/// Nothing loads from elsewhere, nothing inline runs, and no string can be assigned as markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'";

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: &[(&str, &str, &str)] = &[
    ("style.css", "text/css; charset=utf-8", include_str!("style.css")),
    ("icon.svg", "image/svg+xml", include_str!("icon.svg")),
    ("main.js", SCRIPT, include_str!("main.js")),
    ("api.js", SCRIPT, include_str!("api.js")),
    ("dom.js", SCRIPT, include_str!("dom.js")),
    ("graph.js", SCRIPT, include_str!("graph.js")),
    ("inbox.js", SCRIPT, include_str!("inbox.js")),
    ("run.js", SCRIPT, include_str!("run.js")),
];

pub async fn index(_: ApiRequest) -> Reply {
    Ok(file("text/html; charset=utf-8", include_str!("index.html")))
}

pub async fn asset(request: ApiRequest) -> Reply {
    let wanted = request.id();
    let found = ASSETS.iter().find(|(name, ..)| *name == wanted);
    let (_, media_type, text) = found.ok_or_else(|| Refusal::not_found("there is no such file"))?;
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
