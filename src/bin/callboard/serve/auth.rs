//! Authentication and authorisation: hosts, origins, keys and roles.

use std::sync::Arc;

use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderMap, HeaderValue};
use callboard::cli_support::{KeyRole, ServerSettings};
use callboard::{Responder, Risk, RunRecord, Schedule, Secret};
use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use url::{Host, Url};

use super::ServeError;
use super::refusal::Refusal;
use crate::conversation::{OPERATORS, caller_named};

/// Begins the tag of every run that a server starts. The key's name follows.
const TAG_PREFIX: &str = "serve:";
/// A proxy connects over loopback, so only these headers tell that a request is from elsewhere.
const ADDED_BY_PROXIES: [&str; 4] = ["forwarded", "via", "x-forwarded-for", "x-real-ip"];

/// Who may use a route.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Public,
    /// Any key. While `server.keys` is empty, no key is needed.
    Start,
    AnyKey,
    Operator,
}

/// The authenticated sender of a request.
pub struct Principal {
    name: String,
    /// `None` without a key.
    role: Option<KeyRole>,
    max_risk: Risk,
}

/// Whose a key is.
#[derive(Serialize, JsonSchema)]
pub struct Identity<'a> {
    name: &'a str,
    /// `operator` or `caller`.
    role: Option<String>,
}

impl Principal {
    pub fn new(name: &str, role: KeyRole, max_risk: Risk) -> Self {
        Self { name: name.into(), role: Some(role), max_risk }
    }

    pub fn identity(&self) -> Identity<'_> {
        Identity { name: &self.name, role: self.role.map(|role| role.to_string()) }
    }

    pub fn is_operator(&self) -> bool {
        self.role == Some(KeyRole::Operator)
    }

    /// Marks the runs that this principal starts.
    pub fn tag(&self) -> String {
        format!("{TAG_PREFIX}{}", self.name)
    }

    /// The caller whose conversations are this principal's own.
    pub fn caller(&self) -> &str {
        if self.role == Some(KeyRole::Caller) { &self.name } else { OPERATORS }
    }

    pub fn may_see(&self, run: &RunRecord) -> bool {
        self.is_operator() || run.tag == Some(self.tag())
    }

    pub fn responder(&self) -> Responder {
        let responder = Responder::new(&self.name).max_risk(self.max_risk);
        self.role.iter().fold(responder, |responder, role| responder.role(role.to_string()))
    }
}

pub fn was_started_by_a_server(run: &RunRecord) -> bool {
    run.tag.as_ref().is_some_and(|tag| tag.starts_with(TAG_PREFIX) || tag == Schedule::TAG)
}

pub struct Authorizer {
    settings: ServerSettings,
    /// Only digests are kept, so that comparing takes the same time whatever a key's length.
    keys: Vec<([u8; 32], Arc<Principal>)>,
    keyless: Arc<Principal>,
}

impl Authorizer {
    pub fn new(settings: ServerSettings) -> Self {
        let keyless = Arc::new(Principal { name: String::new(), role: None, max_risk: Risk::Low });
        Self { settings, keys: Vec::new(), keyless }
    }

    pub fn add_key(&mut self, key: &Secret, principal: Principal) -> Result<(), ServeError> {
        let key = key.expose();
        if key.is_empty() || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ServeError::UnusableKey(principal.name));
        }
        if let Some(other) = self.owner_of(key) {
            return Err(ServeError::SharedKey(other.name.clone(), principal.name));
        }
        self.keys.push((Sha256::digest(key).into(), Arc::new(principal)));
        Ok(())
    }

    pub fn admit(&self, headers: &HeaderMap, access: Access) -> Result<Arc<Principal>, Refusal> {
        let host = self.allowed_url(headers.get(header::HOST), "Host", "http://")?;
        let origin = self.allowed_url(headers.get(header::ORIGIN), "Origin", "")?;
        let unauthorized = |why| Refusal::new(StatusCode::UNAUTHORIZED, why);
        let principal = match (access, headers.get(header::AUTHORIZATION)) {
            (Access::Public, _) => &self.keyless,
            (_, Some(given)) => bearer_token(given)
                .and_then(|key| self.owner_of(key))
                .ok_or_else(|| unauthorized("the key is not known"))?,
            (Access::Start, None) if self.settings.keys.is_empty() => {
                if ADDED_BY_PROXIES.iter().any(|name| headers.contains_key(*name)) {
                    return Err(unauthorized("a request through a proxy needs a key"));
                }
                self.check_own_page(host, origin)?;
                &self.keyless
            }
            (_, None) => return Err(unauthorized("this needs a key: Authorization: Bearer KEY")),
        };
        if access == Access::Operator && !principal.is_operator() {
            return Err(Refusal::forbidden("this needs an operator's key"));
        }
        Ok(principal.clone())
    }

    /// The caller that a request acts for. `named` is its `?caller=`.
    pub fn caller(&self, principal: &Principal, named: Option<&str>) -> Result<String, Refusal> {
        match named {
            Some(name) if principal.is_operator() => Ok(caller_named(name, &self.settings).into()),
            Some(name) if name != principal.caller() => {
                Err(Refusal::forbidden("acting for another caller needs an operator's key"))
            }
            _ => Ok(principal.caller().into()),
        }
    }

    fn owner_of(&self, key: &str) -> Option<&Arc<Principal>> {
        let digest: [u8; 32] = Sha256::digest(key).into();
        let matching = self.keys.iter().filter(|(known, _)| known.ct_eq(&digest).into());
        matching.fold(None, |_, (_, principal)| Some(principal))
    }

    fn allowed_url(
        &self,
        value: Option<&HeaderValue>,
        name: &str,
        scheme: &str,
    ) -> Result<Option<Url>, Refusal> {
        let Some(value) = value else { return Ok(None) };
        let site = value.to_str().ok().and_then(|text| Url::parse(&[scheme, text].concat()).ok());
        let known = site.filter(|site| is_loopback(site) || self.settings.allows_host(site));
        known.map(Some).ok_or_else(|| {
            Refusal::forbidden(format!(
                "the {name} is neither loopback nor in server.allowed-hosts"
            ))
        })
    }

    /// Refuses a request without a key from another origin. A browser lets any page post here,
    /// including one on another local port.
    fn check_own_page(&self, host: Option<Url>, origin: Option<Url>) -> Result<(), Refusal> {
        let port = host.and_then(|host| host.port_or_known_default());
        let is_other =
            |page: Url| page.port_or_known_default() != port && !self.settings.allows_host(&page);
        if origin.is_some_and(is_other) {
            return Err(Refusal::forbidden("a page from another Origin needs a key"));
        }
        Ok(())
    }
}

fn bearer_token(header: &HeaderValue) -> Option<&str> {
    let (scheme, token) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

fn is_loopback(site: &Url) -> bool {
    match site.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}
