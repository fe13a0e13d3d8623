//! Which server to talk to, and with which protocol options.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use url::Position;

use crate::client::http::Target;
use crate::client::oauth::Credentials;
use crate::digest;
use crate::mcp::VersionChoice;
use crate::secret::{MASK, Secret, redact, without_keys};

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

    /// A digest of whatever may select a tenant: its path, query and headers, or its arguments and
    /// variables. A tenant's id can look like a key, so a value is left out only if its name
    /// suggests a key.
    pub(crate) fn settings_digest(&self) -> String {
        let line = |name: &str, value: &str| format!("{name}: {}\n", without_keys(name, value));
        let mut lines = Vec::new();
        match self {
            Self::Http(target) => {
                lines.push(line("", target.url().path()));
                lines.extend(target.url().query_pairs().map(|(name, value)| line(&name, &value)));
                lines.extend(target.added_headers().map(|(name, value)| line(name, &value)));
            }
            Self::Stdio { args, env, .. } => {
                // An argument is named by the flag before it, as in `--api-key abc`.
                let mut flag = "";
                for arg in args {
                    lines.push(line(flag, arg));
                    flag = if arg.starts_with('-') && !arg.contains('=') { arg } else { "" };
                }
                lines.extend(env.iter().map(|(name, value)| line(name, value)));
            }
        }
        lines.sort_unstable();
        digest::short(&[&lines.concat()])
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

#[cfg(test)]
mod tests {
    use super::*;

    const IDS: [&str; 2] =
        ["0b6f3c1e-52a4-4d0e-9a77-3c1f5e8d2b90", "7d21a9f4-e3b8-46c5-8f10-b94e60a7c3d2"];

    /// Builds a server twice, each time with another secret in place of `ID`, and compares the digests.
    fn differ(server: impl Fn(&dyn Fn(&str) -> String, Vec<Secret>) -> Server) -> bool {
        let [a, b] = IDS.map(|id| server(&|text| text.replace("ID", id), vec![id.into()]));
        a.settings_digest() != b.settings_digest()
    }

    #[test]
    fn a_tenant_counts_however_it_looks_and_a_key_does_not() {
        for (arguments, (name, value), is_a_tenant) in [
            ("--tenant ID", ("A", ""), true),
            ("--token=k ID", ("A", ""), true),
            ("--api-key ID", ("A", ""), false),
            ("--api-key=ID", ("A", ""), false),
            ("", ("TENANT", "ID"), true),
            ("", ("SHOP_TOKEN", "ID"), false),
            ("", ("DATABASE", "db://me:pw@host/ID"), true),
            ("", ("DATABASE", "db://me:ID@host/shop"), false),
        ] {
            let differs = differ(|fill, secrets| Server::Stdio {
                command: "shop".into(),
                args: arguments.split(' ').map(fill).collect(),
                env: [(name.into(), fill(value))].into(),
                cwd: None,
                base: None,
                secrets,
            });
            assert_eq!(differs, is_a_tenant, "{arguments} {name}={value}");
        }
    }
}
