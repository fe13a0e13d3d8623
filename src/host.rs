//! Comparing the host of a URL with the patterns that settings give.

use std::net::{IpAddr, Ipv6Addr};

use url::{Host, Url};

/// A URL's host, normalised for comparison: no trailing dot, and IPv4-mapped addresses as IPv4.
#[derive(Clone, Copy)]
pub(crate) enum NormalizedHost<'a> {
    Name(&'a str),
    Address(IpAddr),
}

impl<'a> NormalizedHost<'a> {
    pub(crate) fn of(url: &'a Url) -> Self {
        match url.host() {
            Some(Host::Domain(name)) => Self::Name(name.trim_end_matches('.')),
            Some(Host::Ipv4(ip)) => Self::Address(ip.into()),
            Some(Host::Ipv6(ip)) => Self::Address(ip.to_canonical()),
            None => Self::Name(""),
        }
    }
}

/// A host, an IP or `*.domain`, on one port or on any.
#[derive(Clone, Debug)]
pub(crate) struct HostPattern {
    hosts: Hosts,
    port: Option<u16>,
}

impl HostPattern {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if let Ok(ip) = text.parse::<Ipv6Addr>() {
            return Some(Self { hosts: Hosts::Address(ip.to_canonical()), port: None });
        }
        let (hosts, port) = match text.rsplit_once(':') {
            Some((hosts, port)) if !port.ends_with(']') => (hosts, Some(port.parse().ok()?)),
            _ => (text, None),
        };
        Some(Self { hosts: Hosts::parse(hosts)?, port })
    }

    pub(crate) fn matches(&self, url: &Url) -> bool {
        self.matches_host(url)
            && self.port.is_none_or(|port| url.port_or_known_default() == Some(port))
    }

    /// Like `matches`, but ignoring the port.
    pub(crate) fn matches_host(&self, url: &Url) -> bool {
        self.hosts.contain(NormalizedHost::of(url))
    }
}

#[derive(Clone, Debug)]
enum Hosts {
    Name(String),
    /// Held with its leading dot.
    Suffix(String),
    Address(IpAddr),
}

impl Hosts {
    fn parse(text: &str) -> Option<Self> {
        let parent = text.strip_prefix("*.");
        match (Host::parse(parent.unwrap_or(text)).ok()?, parent) {
            (Host::Domain(name), _) if name.contains(['*', ',']) || name.starts_with('.') => None,
            (Host::Domain(name), None) => Some(Self::Name(name.trim_end_matches('.').into())),
            (Host::Domain(name), _) => {
                Some(Self::Suffix(format!(".{}", name.trim_end_matches('.'))))
            }
            (Host::Ipv4(ip), None) => Some(Self::Address(ip.into())),
            (Host::Ipv6(ip), None) => Some(Self::Address(ip.to_canonical())),
            _ => None,
        }
    }

    fn contain(&self, host: NormalizedHost<'_>) -> bool {
        match (self, host) {
            (Self::Name(listed), NormalizedHost::Name(name)) => listed == name,
            (Self::Suffix(suffix), NormalizedHost::Name(name)) => name.ends_with(suffix),
            (Self::Address(listed), NormalizedHost::Address(ip)) => *listed == ip,
            _ => false,
        }
    }
}
