//! Opens a session: finds out which protocol revision the server speaks, and sends `initialize` if
//! that revision has a handshake.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;
use tokio::time::timeout;

use super::error::{Cause, McpError, Outcome};
use super::session::{Connector, Session};
use crate::mcp::outgoing::{INITIALIZED, Request};
use crate::mcp::version::{after_discovery, demanded_by};
use crate::mcp::{ProtocolVersion, VersionChoice};

/// How long to wait for a stdio server to answer `server/discover`. Giving up early on a slow
/// modern server is harmless: it then either accepts `initialize` or names the revision that it
/// wants.
const PROBE_WAIT: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "the result of initialize")]
struct Greeting {
    protocol_version: Option<String>,
}

/// Opens a session. Detecting the revision may take up to a third of `call_timeout`.
pub(super) async fn open(
    connector: &Connector,
    call_timeout: Duration,
) -> Result<Session, McpError> {
    let choice = connector.connection.version;
    let mut session = Session::start(connector).await?;
    let (version, announces_changes) = match choice {
        VersionChoice::Pinned(version) | VersionChoice::Offer(version) => (version, false),
        VersionChoice::Detect => probe(&session, call_timeout / 3).await?,
    };
    let mut agreed = negotiate(&session, version, choice).await;
    if agreed.is_err() && session.router.is_retired() && choice == VersionChoice::Detect {
        // Some legacy programs exit when their first message is not `initialize`.
        session = Session::start(connector).await?;
        agreed = negotiate(&session, version, choice).await;
    }
    if let Err(error) = agreed {
        let demanded = error.rpc().and_then(demanded_by);
        let other = demanded.filter(|&other| other != version && choice.accepts(other));
        negotiate(&session, other.ok_or(error)?, choice).await?;
    }
    if announces_changes && session.router.version.get().is_modern() {
        session.subscribe().await;
    }
    log::debug!("MCP server {} speaks {}", session.router.server(), session.router.version.get());
    Ok(session)
}

/// Detects the revision with `server/discover`, which has no side effects on any server. It also
/// gives whether the server can say when its tools change.
async fn probe(session: &Session, longest: Duration) -> Result<(ProtocolVersion, bool), McpError> {
    let wait = if session.http.is_some() { longest } else { PROBE_WAIT.min(longest) };
    let error = match timeout(wait, session.query::<Value>(Request::Discover)).await {
        Ok(Ok(result)) => {
            let announces_changes = result["capabilities"]["tools"]["listChanged"] == true;
            return Ok((after_discovery(&result), announces_changes));
        }
        Ok(Err(error)) => error,
        Err(_silence) => return Ok((ProtocolVersion::NEWEST_LEGACY, false)),
    };
    let hung_up = error.outcome() == Outcome::Unknown;
    let version = match *error.cause {
        // A plain legacy server may crash on a method that it does not know.
        Cause::Transport { .. } if hung_up => Ok(ProtocolVersion::NEWEST_LEGACY),
        // These failures say nothing about which revision the server speaks.
        Cause::Status { status: 401 | 403 | 408 | 429 | 502.., .. }
        | Cause::Transport { .. }
        | Cause::OAuth(_)
        | Cause::TooLarge(_) => Err(error),
        _ => Ok(error.rpc().and_then(demanded_by).unwrap_or(ProtocolVersion::NEWEST_LEGACY)),
    };
    Ok((version?, false))
}

async fn negotiate(
    session: &Session,
    offer: ProtocolVersion,
    choice: VersionChoice,
) -> Result<(), McpError> {
    let router = &session.router;
    router.version.set(offer);
    if offer.is_modern() {
        return Ok(());
    }
    let initialized: Greeting = session.query(Request::Initialize).await?;
    let refused = |reason: String| Cause::Version(router.server().excerpt(&reason)).never_ran();
    let version = match initialized.protocol_version.as_deref() {
        None => Ok(offer),
        // 2024-11-05 lists and calls tools in the same way as 2025-03-26, so it is treated as that.
        Some("2024-11-05") if !matches!(choice, VersionChoice::Pinned(_)) => {
            Ok(ProtocolVersion::V2025_03_26)
        }
        Some(chosen) => chosen.parse::<ProtocolVersion>(),
    };
    let version = version.map_err(|unknown| refused(format!("the server chose an {unknown}")))?;
    if !choice.accepts(version) {
        return Err(refused(format!("protocolVersion is {offer}, but the server chose {version}")));
    }
    router.version.set(version);
    match &session.http {
        Some(transport) => transport.begin().await?,
        None => router.notify(INITIALIZED.into()),
    }
    Ok(())
}
