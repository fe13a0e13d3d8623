//! The option `scope`: who shares one process or session of a server.

use serde::Serialize;
use serde_json::{Value, json};

use crate::actors::host::{Context, Options, parse};
use crate::actors::nodes::session_memory::SESSION_ID;
use crate::client::mcp::SessionOwner;
use crate::digest;
use crate::expr::{JsonTemplate, Root, Scope, Template};
use crate::failure::Failure;
use crate::secret::{Secret, redact};

/// The options that tell one server from another.
const ADDRESS: [&str; 9] =
    ["url", "authToken", "auth", "headers", "command", "args", "env", "cwd", "protocolVersion"];

/// Who shares one process of a stdio server, or one session with an HTTP server.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ServerScope {
    /// The runs of one caller. The operators count as one.
    #[default]
    Caller,
    /// The runs of one conversation. A run outside any conversation has its own.
    Conversation,
    /// One run.
    Run,
    /// Everyone.
    All,
}

/// How a node shares its server.
pub(crate) struct Sharing {
    scope: ServerScope,
    /// An agent's `memory.sessionId`. Without it, the message's metadata names the conversation.
    pub session_id: Option<Template>,
    /// A digest of the server's options as they are written, which is the same in every process.
    written: u64,
    /// Whether the messages of one run may lead to different servers or credentials.
    differs_by_message: bool,
}

impl Sharing {
    /// `keys` are those that the options may spell out.
    pub(super) fn read(options: &mut Options<'_>, keys: &[Secret]) -> Self {
        use ServerScope::{All, Caller, Conversation, Run};
        let scopes =
            [("caller", Caller), ("conversation", Conversation), ("run", Run), ("all", All)];
        let scope = options.fixed("scope", |key, value| parse::one_of(key, value, &scopes));
        let scope = scope.unwrap_or_default();
        let address = json!([json!(scope), ADDRESS.map(|key| options.raw(key))]);
        let differs_by_message = JsonTemplate::parse(&address).is_ok_and(|address| {
            let of_the_run = [Root::Env, Root::Secret, Root::Start, Root::Context];
            !address.templates().iter().all(|text| text.reads_only(&of_the_run))
        });
        let written = digest::number(&[&redact(&address.to_string(), keys)]);
        let sharing = Self { scope, session_id: None, written, differs_by_message };
        options.parsed.needs_one_thread |= sharing.is_stateful();
        sharing
    }

    /// Whether the scope says that calls build on what the server remembers of earlier ones.
    pub(super) fn is_stateful(&self) -> bool {
        matches!(self.scope, ServerScope::Conversation | ServerScope::Run)
    }

    pub(super) fn owner(&self, cx: &Context) -> Result<SessionOwner, Failure> {
        let session = match (self.scope, &self.session_id) {
            (ServerScope::All, _) => return Ok(SessionOwner::All),
            (ServerScope::Caller, _) => return Ok(SessionOwner::Caller(cx.caller().into())),
            (ServerScope::Run, _) => None,
            (ServerScope::Conversation, Some(session_id)) => Some(session_id.render(cx)?),
            (ServerScope::Conversation, None) => {
                cx.metadata().get(SESSION_ID).and_then(Value::as_str).map(Into::into)
            }
        };
        Ok(match session {
            Some(session) => SessionOwner::Conversation(cx.conversation_digest(&session)),
            None => SessionOwner::Run(cx.run_id().into()),
        })
    }

    /// What the run knows the server by. Its calls to one server should all get one session.
    pub(super) fn server_id(&self, owner: &SessionOwner, cx: &Context) -> u64 {
        let part_of_the_run = match owner {
            _ if self.differs_by_message => digest::number(&[&cx.step_id()]),
            SessionOwner::Conversation(id) => digest::number(&[id]),
            _ => 0,
        };
        self.written ^ part_of_the_run
    }
}
