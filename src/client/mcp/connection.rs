//! Which server to talk to, and with which protocol options.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use url::Position;

use crate::client::http::Target;
use crate::client::oauth::Credentials;
use crate::digest;
use crate::mcp::VersionChoice;
use crate::secret::{MASK, Secret, redact};

const EXCERPT_BYTES: usize = 500;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Server {
    Http(Target),
    /// A program to start, without a shell. `secrets` are masked in its output.
    Stdio {
        command: String,
        args: Vec<String>,
        env: Vec<(String, String)>,
        cwd: Option<String>,
        /// What `cwd` is relative to, unless that is this process's folder.
        base: Option<PathBuf>,
        secrets: Vec<Secret>,
    },
}

impl Server {
    pub(super) fn secrets(&self) -> &[Secret] {
        match self {
            Self::Http(target) => target.secrets(),
            Self::Stdio { secrets, .. } => secrets,
        }
    }

    /// Its host or its program as a person may see it, and a text that tells it from other servers.
    /// That text stays the same when a key changes.
    pub(crate) fn address(&self) -> (String, String) {
        let secrets = self.secrets();
        match self {
            Self::Http(target) => {
                let url = target.url();
                let host = &url[Position::BeforeHost..Position::AfterPort];
                let is_secret = secrets.iter().any(|secret| secret.expose().contains(host));
                let shown = if is_secret { MASK.into() } else { redact(host, secrets).into() };
                (shown, [host, &redact(&url[Position::BeforePath..], secrets)].concat())
            }
            Self::Stdio { command, args, cwd, .. } => {
                let words =
                    [command].into_iter().chain(args).chain(cwd).map(|word| redact(word, secrets));
                (self.to_string(), Vec::from_iter(words).join("\0"))
            }
        }
    }

    /// A digest of its headers or variables, without the keys in them. They may select a tenant.
    pub(crate) fn settings_digest(&self) -> String {
        let mut pairs: Vec<_> = match self {
            Self::Http(target) => target.added_headers().collect(),
            Self::Stdio { env, .. } => {
                env.iter().map(|(name, value)| (name.as_str(), value.into())).collect()
            }
        };
        pairs.sort_unstable();
        let lines = pairs
            .iter()
            .map(|(name, value)| format!("{name}: {}\n", redact(value, self.secrets())));
        digest::short(&[&String::from_iter(lines)])
    }

    /// The start of something that the server said, fit for an error message.
    pub(super) fn excerpt(&self, text: &str) -> String {
        let text = redact(text.trim(), self.secrets());
        let (start, rest) = text.split_at(text.floor_char_boundary(EXCERPT_BYTES));
        if rest.is_empty() { start.into() } else { format!("{start}...") }
    }
}

/// Leaves out arguments and variables, which may hold credentials.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(target) => fmt::Display::fmt(target, f),
            Self::Stdio { command, secrets, .. } => f.write_str(&redact(command, secrets)),
        }
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Equal connections can share a session.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Connection {
    pub(crate) server: Server,
    pub(crate) version: VersionChoice,
    /// Whether to tell the server that it may ask the user questions.
    pub(crate) elicitation: bool,
    /// The OAuth client to act as, in place of a person's login.
    pub(crate) credentials: Option<Arc<Credentials>>,
}
