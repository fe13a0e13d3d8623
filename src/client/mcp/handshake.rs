//! Opening a session: finding out which era the server belongs to, and greeting it if need be.

use std::time::Duration;

use serde::Deserialize;
use tokio::time::timeout;

use super::error::{Cause, McpError, Outcome};
use super::session::{Dialer, Session};
use crate::mcp::outgoing::{INITIALIZED, Request};
use crate::mcp::version::{after_discovery, demanded_by};
use crate::mcp::{ProtocolVersion, VersionChoice};

/// How long silence on stdio is waited out. Giving up early on a slow modern server is harmless:
/// it then either accepts `initialize` or names the revision that it wants.
const PROBE_WAIT: Duration = Duration::from_secs(3);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "the result of initialize")]
struct Greeting {
    protocol_version: Option<String>,
}

/// `patience` is how long the caller that needs the session will wait in all.
pub(super) async fn open(dialer: &Dialer, patience: Duration) -> Result<Session, McpError> {
    let choice = dialer.connection.version;
    let mut session = Session::start(dialer)?;
    let version = match choice {
        VersionChoice::Pinned(version) | VersionChoice::Offer(version) => version,
        VersionChoice::Detect => probe(&session, patience / 3).await?,
    };
    let mut agreed = agree(&session, version, choice).await;
    if agreed.is_err() && session.board.is_retired() && choice == VersionChoice::Detect {
        // Some legacy programs exit when their first message is not `initialize`.
        session = Session::start(dialer)?;
        agreed = agree(&session, version, choice).await;
    }
    if let Err(error) = agreed {
        let demanded = error.rpc().and_then(demanded_by);
        let other = demanded.filter(|&other| other != version && choice.accepts(other));
        agree(&session, other.ok_or(error)?, choice).await?;
    }
    log::debug!("MCP server {} speaks {}", session.board.server(), session.board.version.get());
    Ok(session)
}

/// Asks with `server/discover`, which no server can mistake for something with side effects.
async fn probe(session: &Session, longest: Duration) -> Result<ProtocolVersion, McpError> {
    let wait = if session.http.is_some() { longest } else { PROBE_WAIT.min(longest) };
    let error = match timeout(wait, session.query(Request::Discover)).await {
        Ok(Ok(result)) => return Ok(after_discovery(&result)),
        Ok(Err(error)) => error,
        Err(_silence) => return Ok(ProtocolVersion::NEWEST_LEGACY),
    };
    let hung_up = error.outcome() == Outcome::Unknown;
    match *error.cause {
        // A plain legacy server may crash on a method that it does not know.
        Cause::Transport { .. } if hung_up => Ok(ProtocolVersion::NEWEST_LEGACY),
        // These say nothing about the era.
        Cause::Status { status: 401 | 403 | 408 | 429 | 502.., .. }
        | Cause::Transport { .. }
        | Cause::TooLarge(_) => Err(error),
        _ => Ok(error.rpc().and_then(demanded_by).unwrap_or(ProtocolVersion::NEWEST_LEGACY)),
    }
}

async fn agree(
    session: &Session,
    offer: ProtocolVersion,
    choice: VersionChoice,
) -> Result<(), McpError> {
    let board = &session.board;
    board.version.set(offer);
    if offer.is_modern() {
        return Ok(());
    }
    let greeting: Greeting = session.query(Request::Initialize).await?;
    let refused = |reason: String| Cause::Version(board.server().excerpt(&reason)).never_ran();
    let version = match greeting.protocol_version.as_deref() {
        None => Ok(offer),
        // Tools are listed and called in the same way as in the revision after it.
        Some("2024-11-05") if !matches!(choice, VersionChoice::Pinned(_)) => {
            Ok(ProtocolVersion::V2025_03_26)
        }
        Some(chosen) => chosen.parse::<ProtocolVersion>(),
    };
    let version = version.map_err(|unknown| refused(format!("the server chose an {unknown}")))?;
    if !choice.accepts(version) {
        return Err(refused(format!("protocolVersion is {offer}, but the server chose {version}")));
    }
    board.version.set(version);
    match &session.http {
        Some(link) => link.begin().await?,
        None => board.notify(INITIALIZED.into()),
    }
    Ok(())
}
