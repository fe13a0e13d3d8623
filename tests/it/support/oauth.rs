//! A [`ToolServer`] behind OAuth, with an authorization server whose refresh tokens are good once.
// Builds with fewer features leave out the tests that use it.
#![cfg_attr(not(all(unix, feature = "server")), allow(dead_code))]

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::extract::{Form, Query, Request};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use callboard::{LoggedIn, LoginOptions, Runtime, json};
use parking_lot::{Mutex, MutexGuard};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use tokio::sync::watch;

use super::{ToolServer, serve};

type Fields = HashMap<String, String>;

/// `robot:planted-secret`.
const ROBOT: &str = "Basic cm9ib3Q6cGxhbnRlZC1zZWNyZXQ=";

/// Every token starts with `planted-`.
#[derive(Default)]
pub struct Authority {
    pub access: HashSet<String>,
    pub refresh: HashSet<String>,
    /// The `grant_type` of each request for a token.
    pub grants: Vec<String>,
    /// Those that the latest login asked for.
    pub scopes: String,
    /// One more that each request needs.
    pub needed_scope: Option<&'static str>,
    pub is_down: bool,
    pub sessions: HashSet<String>,
    issuer: String,
}

#[derive(Clone)]
pub struct OAuthServer {
    pub url: String,
    pub tools: ToolServer,
    /// While this is true, new tokens are made but not yet sent.
    pub holds_tokens: watch::Sender<bool>,
    authority: Arc<Mutex<Authority>>,
}

impl OAuthServer {
    pub async fn start() -> Self {
        let (tools, holds_tokens) = (ToolServer::start().await, watch::Sender::new(false));
        let mut server =
            Self { url: String::new(), tools, holds_tokens, authority: Arc::default() };
        let issuer = serve(server.authorization_routes()).await;
        server.authority().issuer = issuer;
        server.url = serve(server.mcp_routes()).await + "/mcp";
        server
    }

    pub fn authority(&self) -> MutexGuard<'_, Authority> {
        self.authority.lock()
    }

    pub fn issuer(&self) -> String {
        self.authority().issuer.clone()
    }

    pub fn expire_tokens(&self) {
        self.authority().access.clear();
    }

    pub fn revoke(&self) {
        self.expire_tokens();
        self.authority().refresh.clear();
    }

    /// Plays the person on the login's `page`, and gives the address that they are sent back to.
    pub async fn consent(page: &str) -> String {
        let browser = reqwest::Client::builder().no_proxy();
        let browser = browser.redirect(reqwest::redirect::Policy::none()).build().unwrap();
        browser.get(page).send().await.unwrap().headers()["location"].to_str().unwrap().into()
    }

    pub async fn log_in(&self, runtime: &Runtime) -> LoggedIn {
        let options = LoginOptions::new(&self.url, "http://127.0.0.1/callback");
        let login = runtime.login(options).await.unwrap();
        let address = Self::consent(login.url()).await;
        login.finish(&address).await.unwrap()
    }

    fn mcp_routes(&self) -> Router {
        let tools = self.tools.clone();
        let sessions = Arc::new(LocalSessionManager::default());
        let config = StreamableHttpServerConfig::default();
        let service = StreamableHttpService::new(move || Ok(tools.clone()), sessions, config);
        let server = self.clone();
        let guard = move |request: Request, next: Next| {
            let refusal = server.refusal(request.headers());
            async move {
                match refusal {
                    Some(refusal) => refusal,
                    None => next.run(request).await,
                }
            }
        };
        let issuer = self.issuer();
        let metadata = async move |headers: HeaderMap| {
            let resource = format!("http://{}/mcp", headers["host"].to_str().unwrap());
            Json(
                json!({ "resource": resource, "authorization_servers": [issuer], "scopes_supported": ["read"] }),
            )
        };
        let mcp = Router::new().route_service("/mcp", service).route_layer(from_fn(guard));
        mcp.route("/.well-known/oauth-protected-resource/mcp", get(metadata))
    }

    fn refusal(&self, headers: &HeaderMap) -> Option<Response> {
        let header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
        let mut authority = self.authority();
        authority.sessions.extend(header("mcp-session-id").map(String::from));
        let token = header("authorization").unwrap_or_default().trim_start_matches("Bearer ");
        let lacking = authority.needed_scope.filter(|scope| !authority.scopes.contains(*scope));
        let (status, challenge) = match (authority.access.contains(token), lacking) {
            (true, None) => return None,
            (true, Some(scope)) => {
                (StatusCode::FORBIDDEN, format!("Bearer error=insufficient_scope, scope={scope}"))
            }
            (false, _) => (StatusCode::UNAUTHORIZED, "Bearer".into()),
        };
        Some((status, [("www-authenticate", challenge)], format!("no: {token}")).into_response())
    }

    fn authorization_routes(&self) -> Router {
        let [for_metadata, for_login, for_tokens, for_revoking] = [(); 4].map(|()| self.clone());
        let metadata = async move || {
            let issuer = for_metadata.issuer();
            let at = |path: &str| format!("{issuer}/{path}");
            Json(json!({
                "issuer": issuer, "authorization_endpoint": at("authorize"), "token_endpoint": at("token"),
                "registration_endpoint": at("register"), "revocation_endpoint": at("revoke"),
                "code_challenge_methods_supported": ["S256"],
            }))
        };
        let authorize = async move |Query(query): Query<Fields>| {
            for_login.authority().scopes = query["scope"].clone();
            Redirect::to(&format!("{}?code=a-code&state={}", query["redirect_uri"], query["state"]))
        };
        let token = async move |headers: HeaderMap, Form(form): Form<Fields>| {
            let reply = for_tokens.grant(&headers, &form);
            for_tokens.holds_tokens.subscribe().wait_for(|holds| !holds).await.unwrap();
            reply
        };
        let revoke = async move |Form(form): Form<Fields>| {
            for_revoking.authority().refresh.remove(&form["token"]);
        };
        Router::new()
            .route("/.well-known/oauth-authorization-server", get(metadata))
            .route("/register", post(async || Json(json!({ "client_id": "registered" }))))
            .route("/authorize", get(authorize))
            .route("/token", post(token))
            .route("/revoke", post(revoke))
    }

    fn grant(&self, headers: &HeaderMap, form: &Fields) -> Response {
        let mut authority = self.authority();
        if authority.is_down {
            return StatusCode::SERVICE_UNAVAILABLE.into_response();
        }
        authority.grants.push(form["grant_type"].clone());
        let is_granted = match form["grant_type"].as_str() {
            "authorization_code" => form["code"] == "a-code",
            "refresh_token" => authority.refresh.remove(&form["refresh_token"]),
            _ => headers["authorization"] == ROBOT && form["scope"] == "jobs",
        };
        if !is_granted {
            let sent = form.get("refresh_token");
            let error = json!({ "error": "invalid_grant", "error_description": sent });
            return (StatusCode::BAD_REQUEST, Json(error)).into_response();
        }
        let [access, refresh] =
            ["access", "refresh"].map(|kind| format!("planted-{kind}-{}.", authority.grants.len()));
        authority.access.insert(access.clone());
        authority.refresh.insert(refresh.clone());
        let tokens = json!({ "access_token": access, "refresh_token": refresh, "token_type": "Bearer", "expires_in": 3600 });
        Json(tokens).into_response()
    }
}
