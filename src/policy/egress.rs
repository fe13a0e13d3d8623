//! Which hosts and addresses a call may go to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use url::Url;

use crate::host::{HostPattern, NormalizedHost};

const ALLOWED_HOSTS: &str = "egress.allowed-hosts";

/// Refused by name as well, because behind a proxy a name is never resolved here.
const METADATA_NAMES: [&str; 3] =
    ["metadata.google.internal", "metadata.goog", "instance-data.ec2.internal"];
/// The metadata services that lie outside the link-local range: Alibaba, Azure and Oracle.
const METADATA_V4: [Ipv4Addr; 3] = [
    Ipv4Addr::new(100, 100, 100, 200),
    Ipv4Addr::new(168, 63, 129, 16),
    Ipv4Addr::new(192, 0, 0, 192),
];

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum EgressError {
    #[error("'{entry}' in {setting} is not a host, an IP or *.domain, with an optional :port")]
    BadEntry { entry: String, setting: Arc<str> },
    #[error("Host '{host}' is not in {setting}")]
    NotListed { host: String, setting: Arc<str> },
    #[error("Host '{host}' is not in {setting} for port {port}")]
    PortNotListed { host: String, port: u16, setting: Arc<str> },
    #[error("Host '{host}' is not in {ALLOWED_HOSTS}, as one taken from message data must be")]
    FromData { host: String },
    #[error("Host '{host}' is a link-local or cloud metadata address, which egress never allows")]
    Metadata { host: String },
}

/// The rules that every model and tool call passes.
#[derive(Clone, Debug)]
pub(crate) struct Egress {
    allowed: HostList,
}

impl Default for Egress {
    fn default() -> Self {
        Self { allowed: HostList { setting: ALLOWED_HOSTS.into(), entries: Arc::default() } }
    }
}

impl Egress {
    pub(crate) fn new(allowed_hosts: &[String]) -> Result<Self, EgressError> {
        Ok(Self { allowed: HostList::new(ALLOWED_HOSTS, allowed_hosts)? })
    }

    /// Checks all that can be known without resolving. `host_from_data` says that a message, not
    /// the file, chose the host or port: then even an empty list refuses it.
    pub(crate) fn check_url(&self, url: &Url, host_from_data: bool) -> Result<(), EgressError> {
        let host = url.host_str().unwrap_or_default();
        match NormalizedHost::of(url) {
            NormalizedHost::Address(ip) => self.check_address(host, ip)?,
            NormalizedHost::Name(name) if METADATA_NAMES.contains(&name) => {
                return Err(EgressError::Metadata { host: host.into() });
            }
            NormalizedHost::Name(_) => {}
        }
        if host_from_data && self.allowed.entries.is_empty() {
            return Err(EgressError::FromData { host: host.into() });
        }
        self.allowed.check(url)
    }

    /// Checks one address that `host` resolved to.
    pub(crate) fn check_address(&self, host: &str, ip: IpAddr) -> Result<(), EgressError> {
        let refused = match ip {
            IpAddr::V4(ip) => is_metadata_v4(ip),
            IpAddr::V6(ip) => is_metadata_v6(ip),
        };
        if refused { Err(EgressError::Metadata { host: host.into() }) } else { Ok(()) }
    }
}

fn is_metadata_v4(ip: Ipv4Addr) -> bool {
    ip.is_link_local() || METADATA_V4.contains(&ip)
}

fn is_metadata_v6(ip: Ipv6Addr) -> bool {
    let embedded = |high, low| Ipv4Addr::from_bits((u32::from(high) << 16) | u32::from(low));
    match ip.segments() {
        // AWS and Google.
        [0xfd00, 0xec2, ..] | [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254] => true,
        // IPv4 inside IPv6: compatible or mapped, translated, NAT64, 6to4.
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low]
        | [0, 0, 0, 0, 0xffff, 0, high, low]
        | [0x64, 0xff9b, _, _, _, _, high, low]
        | [0x2002, high, low, ..] => is_metadata_v4(embedded(high, low)),
        _ => ip.is_unicast_link_local(),
    }
}

/// The hosts that one setting allows. An empty list allows all; names are compared, not resolved.
#[derive(Clone, Debug)]
pub(crate) struct HostList {
    setting: Arc<str>,
    entries: Arc<[HostPattern]>,
}

impl HostList {
    pub(crate) fn new(setting: &str, entries: &[String]) -> Result<Self, EgressError> {
        let parse = |entry: &String| {
            HostPattern::parse(entry).ok_or_else(|| EgressError::BadEntry {
                entry: entry.clone(),
                setting: setting.into(),
            })
        };
        let entries = entries.iter().map(parse).collect::<Result<_, _>>()?;
        Ok(Self { setting: setting.into(), entries })
    }

    pub(crate) fn check(&self, url: &Url) -> Result<(), EgressError> {
        if self.entries.is_empty() || self.entries.iter().any(|entry| entry.matches(url)) {
            return Ok(());
        }
        let host = url.host_str().unwrap_or_default().into();
        let setting = self.setting.clone();
        let host_is_listed = self.entries.iter().any(|entry| entry.matches_host(url));
        Err(match url.port_or_known_default() {
            Some(port) if host_is_listed => EgressError::PortNotListed { host, port, setting },
            _ => EgressError::NotListed { host, setting },
        })
    }
}

#[cfg(test)]
mod tests;
