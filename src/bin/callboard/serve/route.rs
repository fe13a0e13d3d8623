//! One row of the table of routes, and mounting the table on actix-web.

use std::sync::Arc;

use actix_web::http::header::{self, HeaderValue};
use actix_web::http::{Method, StatusCode};
use actix_web::web::{self, ServiceConfig};
use actix_web::{HttpRequest, HttpResponse};
use schemars::{JsonSchema, Schema, SchemaGenerator};

use super::auth::Access;
use super::etag;
use super::refusal::{ErrorForm, Refusal};
use super::request::{ApiRequest, Reply};
use super::server::Server;

pub type Describe = fn(&mut SchemaGenerator) -> Schema;

pub enum Content {
    Json(Describe),
    /// In the route's [`ErrorForm`].
    Refusal,
    Events,
    /// Of this media type.
    Text(&'static str),
    Nothing,
}

impl Content {
    pub fn json<T: JsonSchema>() -> Self {
        Self::Json(SchemaGenerator::subschema_for::<T>)
    }
}

pub struct Route {
    pub method: Method,
    pub path: &'static str,
    pub access: Access,
    pub name: &'static str,
    pub summary: &'static str,
    pub query: Option<Describe>,
    /// Names and meanings.
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: Option<Describe>,
    /// Statuses, bodies and meanings.
    pub replies: Vec<(u16, Content, &'static str)>,
    pub error_form: ErrorForm,
    handler: Box<dyn FnOnce(Arc<Server>, ErrorForm) -> actix_web::Route>,
}

impl Route {
    pub fn new<F>(
        method: Method,
        path: &'static str,
        access: Access,
        handle: fn(ApiRequest) -> F,
    ) -> Self
    where
        F: Future<Output = Reply> + 'static,
    {
        let is_get = method == Method::GET;
        let mut route = Self {
            method,
            path,
            access,
            name: "",
            summary: "",
            query: None,
            headers: Vec::new(),
            body: None,
            replies: Vec::new(),
            error_form: ErrorForm::Plain,
            handler: Box::new(move |server, form| guarded(server, access, form, handle)),
        };
        if is_get {
            route = route
                .header("If-None-Match", "The ETag of an earlier reply. A stream has none")
                .gives(304, Content::Nothing, "The reply is still the one with that ETag");
        }
        let route = route
            .refuses(403, "The Host, the Origin or the key is not allowed this")
            .refuses(503, "The store is away, or the server is shutting down");
        if access == Access::Public {
            return route;
        }
        route
            .refuses(401, "No key that is known")
            .refuses(429, "The server has no room for this now")
    }

    pub fn named(self, name: &'static str, summary: &'static str) -> Self {
        Self { name, summary, ..self }
    }

    pub fn errors_in(self, error_form: ErrorForm) -> Self {
        Self { error_form, ..self }
    }

    pub fn query<T: JsonSchema>(self) -> Self {
        Self { query: Some(T::json_schema), ..self }
    }

    pub fn header(mut self, name: &'static str, meaning: &'static str) -> Self {
        self.headers.push((name, meaning));
        self
    }

    pub fn body<T: JsonSchema>(self) -> Self {
        Self { body: Some(SchemaGenerator::subschema_for::<T>), ..self }
            .refuses(408, "The body stalled")
            .refuses(413, "The body is larger than server.max-body-bytes, or has too many values")
    }

    pub fn gives(mut self, status: u16, content: Content, meaning: &'static str) -> Self {
        self.replies.push((status, content, meaning));
        self
    }

    pub fn refuses(self, status: u16, meaning: &'static str) -> Self {
        self.gives(status, Content::Refusal, meaning)
    }
}

/// Mounts `table`, in which the routes that share a path stand together.
pub fn mount(table: Vec<Route>, server: &Arc<Server>, app: &mut ServiceConfig) {
    let mut table = table.into_iter().peekable();
    while let Some(path) = table.peek().map(|route| route.path) {
        let mut resource = web::resource(path);
        let mut methods = Vec::new();
        while let Some(route) = table.next_if(|route| route.path == path) {
            methods.push(route.method.to_string());
            resource = resource
                .route((route.handler)(server.clone(), route.error_form).method(route.method));
        }
        let allowed = methods.join(", ");
        let otherwise = move |_| std::future::ready(Ok(wrong_method(&allowed)));
        app.service(resource.default_service(guarded(
            server.clone(),
            Access::Public,
            ErrorForm::Plain,
            otherwise,
        )));
    }
    let no_route = async |_| Err(Refusal::not_found("there is no such route; see /openapi.json"));
    app.default_service(guarded(server.clone(), Access::Public, ErrorForm::Plain, no_route));
}

/// Wraps a handler so that every request is authorised first.
fn guarded<F: Future<Output = Reply> + 'static>(
    server: Arc<Server>,
    access: Access,
    form: ErrorForm,
    handle: impl Fn(ApiRequest) -> F + Clone + 'static,
) -> actix_web::Route {
    web::to(move |request: HttpRequest, payload: web::Payload| {
        let only_reads = request.method() == Method::GET && access != Access::Public;
        let handling = server.authorizer.admit(request.headers(), access).map(|principal| {
            handle(ApiRequest {
                server: server.clone(),
                principal,
                http: request.clone(),
                payload: Some(payload),
                room: server.buffers.room(),
            })
        });
        let server = server.clone();
        async move {
            let _turn = if only_reads { server.reads.acquire().await.ok() } else { None };
            let reply = async { handling?.await }.await;
            let response = reply.map_or_else(
                |refusal| refusal.response_in(form),
                |reply| etag::unless_unchanged(&request, reply),
            );
            server.buffers.send(response, only_reads)
        }
    })
}

fn wrong_method(allowed: &str) -> HttpResponse {
    let error = format!("this route takes {allowed}");
    let mut response = Refusal::new(StatusCode::METHOD_NOT_ALLOWED, error).response();
    if let Ok(allowed) = HeaderValue::from_str(allowed) {
        response.headers_mut().insert(header::ALLOW, allowed);
    }
    response
}
