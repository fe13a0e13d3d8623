//! An [`LlmActor`](super::LlmActor)'s server: its address, token and session, and the three things
//! to ask of it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};
use url::Url;

use super::progress::ProgressForwarder;
use crate::actors::effects::{Config, Connections, WorkflowNames};
use crate::client::http::Target;
use crate::client::mcp::{Connection, Lease, McpClient, McpError, Outcome, Server, ToolCall};
use crate::expr::{ExprError, SecretRef, UrlText};
use crate::failure::Failure;
use crate::mcp::{ProtocolVersion, ToolResult, VersionChoice};
use crate::policy::guards::check_tool_call;
use crate::secret::{Secret, Secrets};
use crate::settings::Settings;
use crate::trace_context::TraceContext;

const DEFAULT_URL: &str = "http://localhost:8090/mcp";
const DEFAULT_PATH: &str = "/mcp";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const VERSION: VersionChoice = VersionChoice::Offer(ProtocolVersion::V2025_03_26);
const CLIENT_VERSION: &str = "1.0.0";
const PROMPT_TOOL: &str = "sendPrompt";
const PROMPT_ARGUMENT: &str = "prompt";
const STATUS_TOOL: &str = "getStatus";
const CALL_FAILED: &str = "MCP call failed";

/// Each call has a copy, so that a later `setUrl` cannot redirect a call that is still waiting.
#[derive(Clone)]
pub(super) struct LlmConnection {
    /// `None` is [`DEFAULT_URL`].
    target: Option<Arc<Target>>,
    host_from_data: bool,
    token: Option<SecretRef>,
    tool: Arc<(String, String)>,
    pub(super) timeout: Duration,
    /// Replaced on `setUrl`, so that a late reply from the old server cannot affect the new session.
    session: Lease,
}

pub(crate) enum Query {
    Prompt(String),
    Status,
    ListTools,
}

/// A query that has passed the guards and egress.
pub(super) struct PreparedCall<'a> {
    client: McpClient,
    /// A tool and its arguments, unless it is a listing.
    call: Option<(&'a str, Box<RawValue>)>,
    timeout: Duration,
    secrets: Vec<Secret>,
}

impl Default for LlmConnection {
    fn default() -> Self {
        Self {
            target: None,
            host_from_data: false,
            token: None,
            tool: Arc::new((PROMPT_TOOL.into(), PROMPT_ARGUMENT.into())),
            timeout: DEFAULT_TIMEOUT,
            session: Lease::default(),
        }
    }
}

impl LlmConnection {
    pub(super) fn set_url(&mut self, url: UrlText) -> Result<String, Failure> {
        let mut target = parse_target(&url.text)?;
        url.secrets.into_iter().for_each(|secret| target.conceal(secret));
        if target.url().origin() != self.target()?.url().origin() {
            self.token = None;
        }
        let done = format!("URL set to {target}");
        log::info!("LLM endpoint set to: {target}");
        self.target = Some(target.into());
        self.host_from_data = url.host_from_data;
        self.drop_session();
        Ok(done)
    }

    pub(super) fn set_token(&mut self, token: SecretRef) -> String {
        self.token = Some(token);
        "Token set".into()
    }

    /// `names` are the tool's, and perhaps its argument's.
    pub(super) fn set_tool(&mut self, names: &[String]) -> Result<String, Failure> {
        let (tool, argument) = match *names.iter().map(|name| name.trim()).collect::<Vec<_>>() {
            [tool] if !tool.is_empty() => (tool, PROMPT_ARGUMENT),
            [tool, argument] if !tool.is_empty() && !argument.is_empty() => (tool, argument),
            _ => return Err(Failure::invalid("setTool takes a tool's name, or [name, argument]")),
        };
        self.use_tool(tool, argument);
        Ok(format!("Tool set to {tool}"))
    }

    pub(super) fn use_tool(&mut self, tool: &str, argument: &str) {
        self.tool = Arc::new((tool.into(), argument.into()));
    }

    pub(super) fn drop_session(&mut self) {
        self.session = Lease::default();
    }

    /// The tool that answers `query`, with its arguments.
    pub(super) fn tool_call(&self, query: &Query) -> Option<(&str, Value)> {
        let (tool, argument) = &*self.tool;
        match query {
            Query::Prompt(text) if tool == PROMPT_TOOL => {
                Some((tool, json!({ "model": "", argument: text })))
            }
            Query::Prompt(text) => Some((tool, json!({ argument: text }))),
            Query::Status => Some((STATUS_TOOL, json!({}))),
            Query::ListTools => None,
        }
    }

    /// The bearer token as it is now, since keys can rotate.
    pub(super) fn token(&self, secrets: &Secrets) -> Result<Option<Secret>, ExprError> {
        self.token.as_ref().map(|token| token.resolve(secrets)).transpose()
    }

    /// The tool and its arguments, once the guards have passed them.
    pub(super) fn guarded_call(
        &self,
        query: &Query,
        settings: &Settings,
    ) -> Result<Option<(&str, Box<RawValue>)>, Failure> {
        let Some((tool, arguments)) = self.tool_call(query) else { return Ok(None) };
        let encoded = to_raw_value(&arguments).map_err(Failure::invalid)?;
        check_tool_call(settings, tool, &arguments, encoded.get(), true)
            .map_err(Failure::refused)?;
        Ok(Some((tool, encoded)))
    }

    /// The server's address with `token` set, if the egress rules allow it.
    pub(super) fn authorized_target(
        &self,
        token: Option<Secret>,
        config: &Config,
        names: &WorkflowNames,
    ) -> Result<Target, Failure> {
        let mut target = self.target()?;
        config.allowed_hosts.check_mcp(target.url(), self.host_from_data, names)?;
        if let Some(token) = token {
            let bearer = format!("Bearer {}", token.expose());
            target.header("authorization", &bearer).map_err(Failure::invalid)?;
            target.conceal(token);
        }
        Ok(target)
    }

    pub(super) fn prepare(
        &self,
        query: &Query,
        connections: &Connections,
        names: &WorkflowNames,
    ) -> Result<PreparedCall<'_>, Failure> {
        let config = &connections.config;
        let token = self.token(&config.secrets)?;
        let call = self.guarded_call(query, &config.settings)?;
        let target = self.authorized_target(token, config, names)?;
        let secrets = target.secrets().into();
        let server = Server::Http(target);
        let connection =
            Connection { server, version: VERSION, elicitation: false, credentials: None };
        let client = connections.mcp.leased(&self.session, connection, CLIENT_VERSION);
        Ok(PreparedCall { client, call, timeout: self.timeout, secrets })
    }

    fn target(&self) -> Result<Target, Failure> {
        self.target.as_deref().map_or_else(|| parse_target(DEFAULT_URL), |set| Ok(set.clone()))
    }
}

impl PreparedCall<'_> {
    /// Makes the call. Dropping the future cancels it on the wire.
    pub(crate) async fn send(
        &self,
        step_id: Option<&str>,
        trace: Option<&TraceContext>,
        listener: Option<&dyn Fn(&str)>,
    ) -> Result<String, Failure> {
        let Self { client, call, timeout, secrets } = self;
        let Some((name, arguments)) = call else {
            let tools = Box::pin(client.list_tools(*timeout)).await.map_err(call_failed)?;
            return Ok(json!({ "tools": tools }).to_string());
        };
        let call = ToolCall { name, arguments, step_id, trace, timeout: *timeout };
        let progress = ProgressForwarder::new(listener, secrets);
        log::debug!("calling {name} on the LLM server");
        let text = reply_text(&client.call_tool(call, &progress).await.map_err(call_failed)?)?;
        log::debug!("LLM response received ({} bytes)", text.len());
        progress.finish(&text);
        Ok(text)
    }
}

/// The text blocks, with nothing between them.
pub(crate) fn reply_text(result: &ToolResult) -> Result<String, Failure> {
    let text = result.text("");
    if result.is_error { Err(Failure::new(text).prefixed(CALL_FAILED)) } else { Ok(text) }
}

fn call_failed(error: McpError) -> Failure {
    let unknown = error.outcome() == Outcome::Unknown;
    if unknown {
        Failure::outcome_unknown(error)
    } else {
        Failure::new(&error).with_login_needed(error.login_needed())
    }
    .prefixed(CALL_FAILED)
}

/// The error leaves the text out, since it may hold a password.
fn parse_target(text: &str) -> Result<Target, Failure> {
    if text.trim().is_empty() {
        return Err(Failure::invalid("URL is required"));
    }
    let invalid = |error| Failure::invalid(format_args!("the URL is invalid: {error}"));
    let mut url = Url::parse(text.trim()).map_err(invalid)?;
    if url.path() == "/" {
        url.set_path(DEFAULT_PATH);
    }
    Target::new(url).map_err(Failure::invalid)
}

impl Query {
    pub(crate) fn prompt(text: String) -> Result<Self, Failure> {
        Self::check_prompt(&text).map(|()| Self::Prompt(text))
    }

    pub(crate) fn check_prompt(text: &str) -> Result<(), Failure> {
        if text.trim().is_empty() {
            Err(Failure::invalid("Prompt text is required"))
        } else {
            Ok(())
        }
    }

    pub(crate) fn is_prompt(&self) -> bool {
        matches!(self, Self::Prompt(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_defaults_are_port_8090_and_five_minutes() {
        let connection = LlmConnection::default();
        assert_eq!(connection.target().unwrap().to_string(), "http://localhost:8090/mcp");
        assert_eq!(connection.timeout, Duration::from_secs(300));
    }

    #[test]
    fn only_a_url_with_no_path_gets_one() {
        for (given, used) in [
            ("http://example.test:8090", "http://example.test:8090/mcp"),
            (" https://example.test/ ", "https://example.test/mcp"),
            ("http://example.test/mcp/_all", "http://example.test/mcp/_all"),
            ("http://me:hunter2@example.test?key=hunter2", "http://example.test/mcp"),
        ] {
            assert_eq!(
                LlmConnection::default().set_url(given.to_owned().into()),
                Ok(format!("URL set to {used}"))
            );
        }
    }
}
