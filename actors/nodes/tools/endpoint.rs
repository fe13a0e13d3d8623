//! An MCP server as a node's options describe it, and the list of its tools.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use crate::actors::effects::Listing;
use crate::actors::host::{Context, Dynamic, Options, parse};
use crate::actors::nodes::access::{Access, Resolved, Sensitive};
use crate::actors::nodes::last_value_cache::LastValueCache;
use crate::client::http::{HttpError, Target};
use crate::client::mcp::{Connection, Server};
use crate::failure::Failure;
use crate::mcp::{McpTool, ProtocolVersion, VersionChoice};
use crate::secret::MASK;

/// How long a list of tools counts as recent.
const LISTING_LIFE: Duration = Duration::from_secs(60);

enum Transport {
    Http(Access, LastValueCache<(Arc<Resolved>, VersionChoice), Connection>),
    Stdio { command: Sensitive, args: Vec<Sensitive>, env: Vec<(String, Sensitive)> },
}

pub(crate) struct Endpoint {
    transport: Transport,
    version: Option<Dynamic<ProtocolVersion>>,
    pub timeout: Dynamic<Duration>,
    allowed: Option<Dynamic<Vec<String>>>,
    listing: LastValueCache<(Arc<Connection>, Instant), Vec<McpTool>>,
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
        Some(Self {
            transport: transport?,
            version,
            timeout,
            allowed,
            listing: LastValueCache::default(),
        })
    }

    /// The server for this message, once egress has allowed it.
    pub(super) fn connection(&self, cx: &Context) -> Result<Arc<Connection>, Failure> {
        let pinned = self.version.as_ref().map(|version| version.value(cx)).transpose()?;
        let version = pinned.map_or(VersionChoice::Detect, VersionChoice::Pinned);
        let connect = |server| Connection { server, version, elicitation: true };
        match &self.transport {
            Transport::Stdio { command, args, env } => {
                let mut secrets = Vec::new();
                let mut text = |text: &Sensitive| text.resolve_with_plain_env(cx, &mut secrets);
                let command = text(command)?;
                let args = args.iter().map(&mut text).collect::<Result<_, _>>()?;
                let env = env.iter().map(|(name, value)| {
                    Ok((name.clone(), value.resolve_entry(name, cx, &mut secrets)?))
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
                        let server = Server::Http(target(&key.0)?);
                        known.put(key, connect(server))
                    }
                };
                if let Server::Http(target) = &connection.server {
                    cx.check_mcp_host(target.url(), from_data)?;
                }
                Ok(connection)
            }
        }
    }

    /// The option `allowedTools`. `None` allows all.
    pub(crate) fn allowed_tools(&self, cx: &Context) -> Result<Option<Cow<'_, [String]>>, Failure> {
        self.allowed.as_ref().map(|allowed| allowed.names(cx)).transpose()
    }

    pub(crate) fn allows(&self, tool: &str, cx: &Context) -> Result<bool, Failure> {
        Ok(self.allowed_tools(cx)?.is_none_or(|names| names.iter().any(|name| name == tool)))
    }

    pub(super) fn recent_listing(&self, connection: &Arc<Connection>) -> Option<Listing> {
        self.listing.get(|(of, at)| of == connection && at.elapsed() < LISTING_LIFE)
    }

    pub(super) fn remember_listing(
        &self,
        connection: &Arc<Connection>,
        tools: Vec<McpTool>,
    ) -> Listing {
        // An unchanged list keeps its `Arc`, so that an agent can tell by the pointer alone.
        let unchanged = self.listing.get(|_| true).filter(|known| **known == tools);
        self.listing
            .put((connection.clone(), Instant::now()), unchanged.unwrap_or_else(|| tools.into()))
    }

    pub(crate) fn forget_listing(&self) {
        self.listing.clear();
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
    Transport::Http(access, LastValueCache::default())
}

fn read_stdio(options: &mut Options<'_>) -> Option<Transport> {
    options.parsed.starts_a_process = true;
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

/// A malformed URL as an error may show it: without its query, and without what may be a password.
fn without_keys(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |end| end + "://".len()));
    let shown = match rest.rsplit_once('@') {
        Some((before, _)) if before.contains('?') => [scheme, MASK].concat(),
        Some((_, host)) => [scheme, MASK, "@", host].concat(),
        None => url.into(),
    };
    shown.split('?').next().unwrap_or_default().into()
}

fn target(resolved: &Resolved) -> Result<Target, Failure> {
    let url = parse_url(resolved.url.as_deref().unwrap_or_default()).map_err(Failure::invalid)?;
    let build = || {
        let mut target = Target::new(url)?;
        if let Some(token) = resolved.key.as_deref().filter(|token| !token.is_empty()) {
            target.header("authorization", &format!("Bearer {token}"))?;
        }
        resolved.apply(&mut target).map(|()| target)
    };
    build().map_err(|error: HttpError| Failure::invalid(error))
}
