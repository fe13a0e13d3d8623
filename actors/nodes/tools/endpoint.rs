//! An MCP server as a node's options describe it, and the list of its tools.

use std::borrow::Cow;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use lru::LruCache;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::auth::AuthOption;
use super::scope::Sharing;
use crate::actors::effects::Listing;
use crate::actors::host::{Context, Dynamic, Options, parse};
use crate::actors::nodes::access::{Access, Resolved, Sensitive};
use crate::actors::nodes::last_value_cache::LastValueCache;
use crate::client::http::{HttpError, Target};
use crate::client::mcp::{Connection, Server, SessionOwner, inherited_secrets};
use crate::client::oauth::Credentials;
use crate::expr::Scope;
use crate::failure::Failure;
use crate::mcp::{McpTool, ProtocolVersion, VersionChoice};
use crate::secret::{MASK, Secret};
use crate::workflow::servers::FILE_KEY_PREFIX;

/// How long a list of tools counts as recent.
const LISTING_LIFE: Duration = Duration::from_secs(60);
const LISTINGS_KEPT: NonZeroUsize = NonZeroUsize::new(256).unwrap();

/// A list of tools, with whom it is from and when it was asked for.
struct KnownListing {
    of: Arc<Connection>,
    asked_at: Instant,
    tools: Listing,
}

type HttpKey = (Arc<Resolved>, Option<Arc<Credentials>>, VersionChoice);

enum Transport {
    Http(Access, Option<Box<AuthOption>>, LastValueCache<HttpKey, Connection>),
    Stdio {
        command: Sensitive,
        args: Vec<Sensitive>,
        env: Vec<(String, Sensitive)>,
        cwd: Option<Sensitive>,
    },
}

pub(crate) struct Endpoint {
    transport: Transport,
    /// What to mask in all that the server says, beside the secrets in its options.
    concealed: Vec<Secret>,
    version: Option<Dynamic<ProtocolVersion>>,
    pub timeout: Dynamic<Duration>,
    allowed: Option<Dynamic<Vec<String>>>,
    pub sharing: Sharing,
    /// By owner, since a server may offer each session other tools.
    listings: Mutex<LruCache<SessionOwner, KnownListing>>,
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
        let of_a_file =
            options.secrets.iter().filter(|(name, _)| name.starts_with(FILE_KEY_PREFIX));
        let mut concealed = Vec::from_iter(of_a_file.map(|(_, key)| key.clone()));
        let sharing = Sharing::read(options, &concealed);
        if let Some(Transport::Stdio { .. }) = transport {
            concealed.extend(inherited_secrets());
        }
        Some(Self {
            transport: transport?,
            concealed,
            version,
            timeout,
            allowed,
            sharing,
            listings: Mutex::new(LruCache::sparse(LISTINGS_KEPT)),
        })
    }

    /// The server for this message, once egress has allowed it.
    pub(super) fn connection(&self, cx: &Context) -> Result<Arc<Connection>, Failure> {
        let pinned = self.version.as_ref().map(|version| version.value(cx)).transpose()?;
        let version = pinned.map_or(VersionChoice::Detect, VersionChoice::Pinned);
        let connect = |server| Connection { server, version, elicitation: true, credentials: None };
        match &self.transport {
            Transport::Stdio { command, args, env, cwd } => {
                let mut secrets = self.concealed.clone();
                let mut text = |text: &Sensitive| text.resolve_with_plain_env(cx, &mut secrets);
                let command = text(command)?;
                let args = args.iter().map(&mut text).collect::<Result<_, _>>()?;
                let cwd = cwd.as_ref().map(&mut text).transpose()?;
                let env = env.iter().map(|(name, value)| {
                    Ok((name.clone(), value.resolve_entry(name, cx, &mut secrets)?))
                });
                let env = env.collect::<Result<_, Failure>>()?;
                let base = cx.environment().folder.clone();
                Ok(Arc::new(connect(Server::Stdio { command, args, env, cwd, base, secrets })))
            }
            Transport::Http(access, auth, known) => {
                let credentials = auth.as_ref().map(|auth| auth.resolve(cx)).transpose()?;
                let key = (access.resolve(cx)?, credentials.clone(), version);
                let from_data = key.0.host_from_data;
                let connection = match known.get(|known| *known == key) {
                    Some(connection) => connection,
                    None => {
                        let mut target = target(&key.0)?;
                        self.concealed.iter().for_each(|secret| target.conceal(secret.clone()));
                        known.put(key, Connection { credentials, ..connect(Server::Http(target)) })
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

    /// The list that `owner` got from this server, unless it is old or was asked for before `changed_at`.
    pub(super) fn recent_listing(
        &self,
        connection: &Arc<Connection>,
        owner: &SessionOwner,
        changed_at: Option<Instant>,
    ) -> Option<Listing> {
        let mut listings = self.listings.lock();
        let KnownListing { of, asked_at, tools } = listings.get(owner)?;
        let is_recent = asked_at.elapsed() < LISTING_LIFE && changed_at < Some(*asked_at);
        (is_recent && of == connection).then(|| tools.clone())
    }

    pub(super) fn remember_listing(
        &self,
        connection: &Arc<Connection>,
        owner: &SessionOwner,
        asked_at: Instant,
        tools: Vec<McpTool>,
    ) -> Listing {
        let mut listings = self.listings.lock();
        // An unchanged list keeps its `Arc`, so that an agent can tell by the pointer alone.
        let latest = listings.iter().next().map(|(_, known)| known.tools.clone());
        let tools = latest.filter(|known| **known == tools).unwrap_or_else(|| tools.into());
        let known = KnownListing { of: connection.clone(), asked_at, tools: tools.clone() };
        listings.put(owner.clone(), known);
        tools
    }

    pub(crate) fn forget_listing(&self) {
        self.listings.lock().clear();
    }
}

fn read_http(options: &mut Options<'_>) -> Transport {
    let access = Access::read(options, "url", "authToken");
    if let Some(url) = access.literal_url().filter(|url| !url.trim().is_empty()) {
        options.accept("url", parse_url(url));
    }
    for key in ["args", "env", "cwd"] {
        if options.raw(key).is_some() {
            options.refuse(key, "needs command");
        }
    }
    Transport::Http(access, AuthOption::read(options).map(Box::new), LastValueCache::default())
}

fn read_stdio(options: &mut Options<'_>) -> Option<Transport> {
    options.parsed.needs_one_thread = true;
    for key in ["url", "authToken", "auth", "headers"] {
        options.refuse(key, "cannot be used with command");
    }
    let command =
        options.raw("command").and_then(|value| Sensitive::read(options, "command", value));
    let args = options.raw("args").map(|args| args.as_array().ok_or("args must be a list".into()));
    let args = args.and_then(|args| options.accept("args", args)).into_iter().flatten();
    let args: Vec<_> =
        args.filter_map(|arg: &Value| Sensitive::read(options, "args", arg)).collect();
    let env = Sensitive::read_map(options, "env", "variable");
    let cwd = options.raw("cwd").and_then(|value| Sensitive::read(options, "cwd", value));
    let from_data = [
        ("command", command.iter().any(Sensitive::reads_message)),
        ("args", args.iter().any(Sensitive::reads_message)),
        ("cwd", cwd.iter().any(Sensitive::reads_message)),
        ("env", env.iter().any(|(_, value)| value.reads_message())),
    ];
    for (key, _) in from_data.into_iter().filter(|(_, from_data)| *from_data) {
        options
            .fault(key, format!("{key} cannot use message data, only ${{env.NAME}} and secrets"));
    }
    Some(Transport::Stdio { command: command?, args, env, cwd })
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
