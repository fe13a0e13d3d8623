//! The OpenAPI document, written from the table of routes and the types that they name.

use std::sync::LazyLock;

use actix_web::HttpResponse;
use callboard::{Event, Value, json};
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;

use super::auth::Access;
use super::events::Substitute;
use super::refusal::{ErrorForm, OpenAiRefusal, Refusal};
use super::request::{ApiRequest, Reply};
use super::route::{Content, Route};
use super::routes;

static DOCUMENT: LazyLock<String> = LazyLock::new(|| document(routes::table()).to_string());

pub async fn serve(_: ApiRequest) -> Reply {
    Ok(HttpResponse::Ok().content_type("application/json").body(DOCUMENT.as_str()))
}

/// A field with a default is optional in a request, and always there in a reply.
struct Schemas {
    requests: SchemaGenerator,
    replies: SchemaGenerator,
}

fn document(table: Vec<Route>) -> Value {
    let settings = SchemaSettings::draft2020_12();
    let requests = settings.clone().with(|s| s.inline_subschemas = true).into_generator();
    let replies = settings.with(|s| s.definitions_path = "/components/schemas".into());
    let mut schemas = Schemas { requests, replies: replies.for_serialize().into_generator() };
    let mut paths = json!({});
    for route in table {
        paths[route.path][route.method.as_str().to_lowercase()] = operation(&route, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Callboard", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": {
            "schemas": schemas.replies.take_definitions(true),
            "securitySchemes": { "key": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn operation(route: &Route, schemas: &mut Schemas) -> Value {
    let security = match route.access {
        Access::Public => json!([]),
        Access::Start => json!([{ "key": [] }, {}]),
        Access::AnyKey => json!([{ "key": [] }]),
        Access::Operator => json!([{ "key": ["operator"] }]),
    };
    let mut operation = json!({
        "operationId": route.name,
        "summary": route.summary,
        "security": security,
        "parameters": parameters(route, &mut schemas.requests),
        "responses": responses(route, &mut schemas.replies),
    });
    if let Some(describe) = route.body {
        let schema = describe(&mut schemas.requests);
        operation["requestBody"] =
            json!({ "content": { "application/json": { "schema": schema } } });
    }
    operation
}

fn parameters(route: &Route, schemas: &mut SchemaGenerator) -> Vec<Value> {
    let text = json!({ "type": "string" });
    let name = route.path.split(['{', '}']).nth(1);
    let in_path =
        name.map(|name| json!({ "name": name, "in": "path", "required": true, "schema": text }));
    let query = route.query.map(|describe| describe(schemas).to_value()).unwrap_or_default();
    let in_query = query["properties"].as_object().into_iter().flatten();
    let in_query =
        in_query.map(|(name, schema)| json!({ "name": name, "in": "query", "schema": schema }));
    let in_headers = route.headers.iter().map(|(name, meaning)| {
        json!({ "name": name, "in": "header", "description": meaning, "schema": text })
    });
    in_path.into_iter().chain(in_query).chain(in_headers).collect()
}

fn responses(route: &Route, schemas: &mut SchemaGenerator) -> Value {
    let mut responses = json!({});
    for (status, content, meaning) in &route.replies {
        let response = &mut responses[status.to_string()];
        if response.is_null() {
            response["description"] = json!(meaning);
        }
        let (media_type, schema) = match content {
            Content::Json(describe) => ("application/json", json!(describe(schemas))),
            Content::Refusal => {
                let schema = match route.error_form {
                    ErrorForm::Plain => schemas.subschema_for::<Refusal>(),
                    ErrorForm::OpenAi => schemas.subschema_for::<OpenAiRefusal>(),
                };
                ("application/json", json!(schema))
            }
            Content::Events => {
                let sorts =
                    [schemas.subschema_for::<Event>(), schemas.subschema_for::<Substitute>()];
                ("text/event-stream", json!({ "description": "Each event's data", "oneOf": sorts }))
            }
            Content::Text(media_type) => (*media_type, json!({ "type": "string" })),
            Content::Nothing => continue,
        };
        response["content"][media_type] = json!({ "schema": schema });
    }
    responses.sort_all_objects();
    responses
}
