//! The protocol's revisions, and how to tell which of them a server speaks.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::incoming::RpcError;

/// A revision of the Model Context Protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "&'static str")]
#[non_exhaustive]
pub enum ProtocolVersion {
    /// `2025-03-26`, the first with Streamable HTTP.
    V2025_03_26,
    /// `2025-06-18`, which adds structured results and elicitation.
    V2025_06_18,
    /// `2025-11-25`, the last with a handshake.
    V2025_11_25,
    /// `2026-07-28`, where every request stands alone.
    V2026_07_28,
}

impl ProtocolVersion {
    const ALL: [Self; 4] =
        [Self::V2025_03_26, Self::V2025_06_18, Self::V2025_11_25, Self::V2026_07_28];
    pub(crate) const NEWEST: Self = Self::V2026_07_28;
    pub(crate) const NEWEST_LEGACY: Self = Self::V2025_11_25;

    /// The date by which the protocol names this revision.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    /// Modern revisions have no handshake and no session; the others are called legacy.
    pub(crate) fn is_modern(self) -> bool {
        self > Self::NEWEST_LEGACY
    }

    /// The newest revision that we share with a server's list of versions.
    pub(crate) fn newest_of(offered: &Value) -> Option<Self> {
        offered.as_array()?.iter().filter_map(|version| version.as_str()?.parse().ok()).max()
    }
}

/// Text that names no [`ProtocolVersion`].
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "unsupported MCP protocol version '{0}' (supported: {all})",
    all = ProtocolVersion::ALL.map(ProtocolVersion::as_str).join(", ")
)]
pub struct UnknownProtocolVersion(String);

impl FromStr for ProtocolVersion {
    type Err = UnknownProtocolVersion;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let known = Self::ALL.into_iter().find(|version| version.as_str() == text);
        known.ok_or_else(|| UnknownProtocolVersion(text.into()))
    }
}

impl TryFrom<String> for ProtocolVersion {
    type Error = UnknownProtocolVersion;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<ProtocolVersion> for &'static str {
    fn from(version: ProtocolVersion) -> Self {
        version.as_str()
    }
}

impl fmt::Display for ProtocolVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// How a connection settles on a revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum VersionChoice {
    /// Ask the server, and take the newest that both sides speak.
    Detect,
    /// This revision or none.
    Pinned(ProtocolVersion),
    /// Send `initialize` with this revision without probing first, and accept the one that the
    /// server chooses.
    Offer(ProtocolVersion),
}

impl VersionChoice {
    pub(crate) fn accepts(self, version: ProtocolVersion) -> bool {
        match self {
            Self::Pinned(pinned) => version == pinned,
            Self::Detect | Self::Offer(_) => true,
        }
    }
}

/// The revision to go on with, given the result of `server/discover`.
pub(crate) fn after_discovery(result: &Value) -> ProtocolVersion {
    // Lax legacy servers answer any method with an empty result.
    ProtocolVersion::newest_of(&result["supportedVersions"])
        .unwrap_or(ProtocolVersion::NEWEST_LEGACY)
}

/// The revision that an error asks for. Only servers that know a modern revision send such errors.
pub(crate) fn demanded_by(error: &RpcError) -> Option<ProtocolVersion> {
    match error.code {
        RpcError::UNSUPPORTED_VERSION => ProtocolVersion::newest_of(&error.data["supported"]),
        RpcError::HEADER_MISMATCH | RpcError::MISSING_CAPABILITY => Some(ProtocolVersion::NEWEST),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::ProtocolVersion::*;
    use super::*;

    #[test]
    fn an_unknown_version_lists_the_known_ones() {
        assert_eq!("2025-06-18".parse::<ProtocolVersion>().unwrap(), V2025_06_18);
        assert_eq!(
            "2024".parse::<ProtocolVersion>().unwrap_err().to_string(),
            "unsupported MCP protocol version '2024' \
             (supported: 2025-03-26, 2025-06-18, 2025-11-25, 2026-07-28)"
        );
    }

    #[test]
    fn discovery_picks_the_newest_shared_revision() {
        let after = |versions| after_discovery(&json!({ "supportedVersions": versions }));
        assert_eq!(after(json!(["2099-01-01", "2026-07-28", "2025-06-18"])), V2026_07_28);
        assert_eq!(after(json!(["2099-01-01", "2025-06-18"])), V2025_06_18);
        assert_eq!(after_discovery(&json!({})), V2025_11_25);
        assert_eq!(after_discovery(&json!(7)), V2025_11_25);
    }

    #[test]
    fn only_modern_errors_demand_a_revision() {
        let demand = |code, data| demanded_by(&RpcError { code, message: String::new(), data });
        assert_eq!(demand(-32022, json!({ "supported": ["2025-03-26"] })), Some(V2025_03_26));
        assert_eq!(demand(-32021, Value::Null), Some(V2026_07_28));
        assert_eq!(demand(-32601, json!({ "supported": ["2026-07-28"] })), None);
    }
}
