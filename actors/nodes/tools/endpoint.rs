//! An MCP server as a node's options describe it, and the list of its tools.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;
use url::Url;

use crate::actors::node::{Context, Dynamic, Memo, Options, parse};
use crate::actors::nodes::access::{Access, Resolved, Sensitive};
use crate::client::http::{HttpError, Target};
use crate::client::mcp::{Connection, McpError, Server};
use crate::failure::{Failure, FailureKind};
use crate::mcp::{McpTool, ProtocolVersion, VersionChoice};
use crate::report::StepKind;
use crate::secret::MASK;

/// How long a list of tools serves the nodes that only need it in passing.
const LISTING_LIFE: Duration = Duration::from_secs(60);

pub(crate) type Listing = Arc<Vec<McpTool>>;

enum Transport {
    Http(Access, Memo<(Arc<Resolved>, VersionChoice), Connection>),
    Stdio { command: Sensitive, args: Vec<Sensitive>, env: Vec<(String, Sensitive)> },
}

pub(crate) struct Endpoint {
    transport: Transport,
    version: Option<Dynamic<ProtocolVersion>>,
    pub timeout: Dynamic<Duration>,
    allowed: Option<Dynamic<Vec<String>>>,
    listing: Memo<(Arc<Connection>, Instant), Vec<McpTool>>,
}

impl Endpoint {
    /// Whether the options name a server at all.
    pub(crate) fn is_given(options: &mut Options<'_>) -> bool {
        options.has("url") | options.has("command")
    }

    pub(crate) fn read(options: &mut Options<'_>, default_timeout: Duration) -> Option<Self> {
        let transport =
            if options.has("command") { read_stdio(options) } else { Some(read_http(options)) };
        if options.is_null("allowedTools") {
            options.fault("allowedTools", "allowedTools must be a list of tool names");
        }
        let version = options.dynamic("protocolVersion", parse::named);
        let timeout = options.dynamic_or("timeout", parse::seconds, default_timeout);
        let allowed = options.dynamic("allowedTools", parse::tool_names);
        Some(Self { transport: transport?, version, timeout, allowed, listing: Memo::default() })
    }

    /// The server for this message, once egress has allowed it.
    pub(super) fn connection(&self, cx: &Context) -> Result<Arc<Connection>, Failure> {
        let pinned = self.version.as_ref().map(|version| version.value(cx)).transpose()?;
        let version = pinned.map_or(VersionChoice::Detect, VersionChoice::Pinned);
        let connect = |server| Connection { server, version, elicitation: true };
        match &self.transport {
            Transport::Stdio { command, args, env } => {
                let mut secrets = Vec::new();
                let mut text = |text: &Sensitive| text.resolve_openly(cx, &mut secrets);
                let command = text(command)?;
                let args = args.iter().map(&mut text).collect::<Result<_, _>>()?;
                let env = env.iter().map(|(name, value)| {
                    Ok((name.clone(), value.resolve_variable(name, cx, &mut secrets)?))
                });
                let env = env.collect::<Result<_, Failure>>()?;
                Ok(Arc::new(connect(Server::Stdio { command, args, env, secrets })))
            }
            Transport::Http(access, known) => {
                let key = (access.resolve(cx)?, version);
                let from_data = key.0.host_from_data;
                let connection = match known.get(|known| *known == key) {
                    Some(connection) => connection,
                    None => {
                        let server = Server::Http(target(access, &key.0)?);
                        known.put(key, connect(server))
                    }
                };
                if let Server::Http(target) = &connection.server {
                    cx.shared().hosts.check_mcp(target.url(), from_data, &cx.run.names)?;
                }
                Ok(connection)
            }
        }
    }

    pub(crate) fn allows(&self, tool: &str, cx: &Context) -> Result<bool, Failure> {
        let allowed = self.allowed.as_ref().map(|allowed| allowed.get(cx)).transpose()?;
        Ok(allowed.is_none_or(|names| names.iter().any(|name| name == tool)))
    }

    pub(super) fn check_allowed(&self, tool: &str, cx: &Context) -> Result<(), Failure> {
        match &self.allowed {
            Some(allowed) if !self.allows(tool, cx)? => Err(Failure::refused(format_args!(
                "MCP tool '{}' is not in allowedTools [{}]",
                parse::shown(&tool.into()),
                allowed.get(cx)?.join(", ")
            ))),
            _ => Ok(()),
        }
    }

    /// All the server's tools, as the step `name`. With `recent`, a list from a moment ago will do.
    pub(crate) async fn list(
        &self,
        name: &str,
        recent: bool,
        cx: &Context,
    ) -> Result<Listing, Failure> {
        cx.step(StepKind::ToolList, name, || (), async |_| self.fetch(recent, cx).await).await
    }

    pub(super) async fn fetch(&self, recent: bool, cx: &Context) -> Result<Listing, Failure> {
        if let Some(names) = cx.run.script.as_ref().and_then(|script| script.tool_names()) {
            return Ok(Arc::new(names.map(scripted_tool).collect()));
        }
        let connection = self.connection(cx)?;
        let fits = |(of, at): &(Arc<Connection>, Instant)| {
            recent && *of == connection && at.elapsed() < LISTING_LIFE
        };
        if let Some(listing) = self.listing.get(fits) {
            return Ok(listing);
        }
        let client = cx.services.mcp.client(&connection);
        let timeout = self.timeout.value(cx)?;
        let tools = Box::pin(client.list_tools(timeout))
            .await
            .map_err(|error| harmless_failure(error, cx))?;
        // An unchanged list keeps its identity, by which agents know that their tools are as before.
        let same = self.listing.get(|_| true).filter(|known| **known == tools);
        Ok(self.listing.put((connection, Instant::now()), same.unwrap_or_else(|| tools.into())))
    }

    pub(crate) fn reset(&self) {
        self.listing.clear();
    }
}

/// The failure of a request that had no effect.
pub(super) fn harmless_failure(error: McpError, cx: &Context) -> Failure {
    match error {
        // It may well start for another process, or in the folder where the run began.
        _ if error.could_not_start() && cx.run.was_resumed() && !cx.has_a_fallback() => {
            Failure::of(FailureKind::Interrupted, error)
        }
        _ if error.is_transient() => Failure::transient(error),
        _ => Failure::new(error),
    }
}

fn scripted_tool(name: &str) -> McpTool {
    McpTool {
        name: name.into(),
        description: String::new(),
        input_schema: json!({ "type": "object" }),
    }
}

fn read_http(options: &mut Options<'_>) -> Transport {
    let access = Access::read(options, "url", "authToken");
    if let Some(url) = access.literal_url().filter(|url| !url.trim().is_empty()) {
        options.accept("url", parse_url(url));
    }
    for key in ["args", "env"] {
        if options.raw(key).is_some() {
            options.refuse(key, "needs command");
        }
    }
    Transport::Http(access, Memo::default())
}

fn read_stdio(options: &mut Options<'_>) -> Option<Transport> {
    options.findings.starts_a_process = true;
    for key in ["url", "authToken", "headers"] {
        options.refuse(key, "cannot be used with command");
    }
    let command =
        options.raw("command").and_then(|value| Sensitive::read(options, "command", value));
    let args = options.raw("args").map(|args| args.as_array().ok_or("args must be a list".into()));
    let args = args.and_then(|args| options.accept("args", args)).into_iter().flatten();
    let args: Vec<_> =
        args.filter_map(|arg: &Value| Sensitive::read(options, "args", arg)).collect();
    let env = Sensitive::read_map(options, "env", "variable");
    let from_data = [
        ("command", command.iter().any(Sensitive::reads_message)),
        ("args", args.iter().any(Sensitive::reads_message)),
        ("env", env.iter().any(|(_, value)| value.reads_message())),
    ];
    for (key, _) in from_data.into_iter().filter(|(_, from_data)| *from_data) {
        options
            .fault(key, format!("{key} cannot use message data, only ${{env.NAME}} and secrets"));
    }
    Some(Transport::Stdio { command: command?, args, env })
}

fn parse_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| {
        format!("url must be http(s), got: {}", parse::shown(&without_keys(text).into()))
    })
}

/// A malformed URL less its query, and less all that may be a password, whatever that holds.
fn without_keys(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |end| end + "://".len()));
    let shown = match rest.rsplit_once('@') {
        Some((before, _)) if before.contains('?') => [scheme, MASK].concat(),
        Some((_, host)) => [scheme, MASK, "@", host].concat(),
        None => url.into(),
    };
    shown.split('?').next().unwrap_or_default().into()
}

fn target(access: &Access, resolved: &Resolved) -> Result<Target, Failure> {
    let url = parse_url(resolved.url.as_deref().unwrap_or_default()).map_err(Failure::invalid)?;
    let build = || {
        let mut target = Target::new(url)?;
        if let Some(token) = resolved.key.as_deref().filter(|token| !token.is_empty()) {
            target.header("authorization", &format!("Bearer {token}"))?;
        }
        access.apply(resolved, &mut target).map(|()| target)
    };
    build().map_err(|error: HttpError| Failure::invalid(error))
}
