//! HTTP proxies: which one a URL goes through, and asking it for a tunnel.

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use url::Url;

use super::HttpError;
use super::socket::ResponseHead;
use super::target::Login;
use crate::host::{HostPattern, NormalizedHost};
use crate::secret::Secret;

/// What `https_proxy`, `http_proxy` and `no_proxy` say. A bad value fails only the calls that need it.
pub(super) struct Proxies {
    https: Option<Result<Proxy, HttpError>>,
    http: Option<Result<Proxy, HttpError>>,
    exemptions: Vec<Exemption>,
}

impl Proxies {
    /// As in curl, a variable's lower-case name wins. A blank one counts as unset.
    pub(super) fn read(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let first_set = |variables: [&'static str; 2]| {
            variables.into_iter().find_map(|variable| {
                Some((variable, lookup(variable).filter(|value| !value.trim().is_empty())?))
            })
        };
        let proxy = |(variable, value): (_, String)| {
            Proxy::parse(value.trim()).ok_or(HttpError::ProxySetting { variable })
        };
        let (_, exempt) = first_set(["no_proxy", "NO_PROXY"]).unwrap_or_default();
        Self {
            https: first_set(["https_proxy", "HTTPS_PROXY"]).map(proxy),
            http: first_set(["http_proxy", "HTTP_PROXY"]).map(proxy),
            exemptions: exempt.split([',', ' ']).flat_map(Exemption::parse).collect(),
        }
    }

    pub(super) fn choose(&self, url: &Url) -> Result<Option<&Proxy>, HttpError> {
        if is_this_machine(url) || self.exemptions.iter().any(|exemption| exemption.covers(url)) {
            return Ok(None);
        }
        let proxy = if url.scheme() == "https" { &self.https } else { &self.http };
        proxy.as_ref().map(|proxy| proxy.as_ref().map_err(HttpError::clone)).transpose()
    }
}

/// Such a URL bypasses the proxy, which would otherwise connect to its own machine.
fn is_this_machine(url: &Url) -> bool {
    match NormalizedHost::of(url) {
        NormalizedHost::Name(name) => name.rsplit('.').next() == Some("localhost"),
        NormalizedHost::Address(ip) => ip.is_loopback() || ip.is_unspecified(),
    }
}

enum Exemption {
    All,
    Hosts(HostPattern),
    Subnet { base: IpAddr, prefix: u32 },
}

impl Exemption {
    /// A name also covers its subdomains. Other programs read this variable too, so an entry that
    /// makes no sense here is passed over.
    fn parse(entry: &str) -> Vec<Self> {
        if entry == "*" {
            return vec![Self::All];
        }
        if let Some((base, prefix)) = entry.split_once('/')
            && let (Ok(base), Ok(prefix)) = (base.parse(), prefix.parse())
        {
            return vec![Self::Subnet { base, prefix }];
        }
        let host = entry.trim_start_matches(['*', '.']);
        let patterns = [HostPattern::parse(host), HostPattern::parse(&format!("*.{host}"))];
        patterns.into_iter().flatten().map(Self::Hosts).collect()
    }

    fn covers(&self, url: &Url) -> bool {
        match (self, NormalizedHost::of(url)) {
            (Self::All, _) => true,
            (Self::Hosts(pattern), _) => pattern.matches(url),
            (Self::Subnet { base, prefix }, NormalizedHost::Address(ip)) => {
                common_prefix(*base, ip).is_some_and(|bits| bits >= *prefix)
            }
            (Self::Subnet { .. }, NormalizedHost::Name(_)) => false,
        }
    }
}

fn common_prefix(a: IpAddr, b: IpAddr) -> Option<u32> {
    match (a, b) {
        (IpAddr::V4(a), IpAddr::V4(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        (IpAddr::V6(a), IpAddr::V6(b)) => Some((a.to_bits() ^ b.to_bits()).leading_zeros()),
        _ => None,
    }
}

#[derive(Clone)]
pub(super) struct Proxy {
    url: Url,
    token: Option<Secret>,
}

impl Proxy {
    fn parse(text: &str) -> Option<Self> {
        let scheme = if text.contains("://") { "" } else { "http://" };
        let mut url = Url::parse(&format!("{scheme}{text}")).ok()?;
        let token = Login::take(&mut url).map(|login| login.token);
        (url.scheme() == "http").then_some(Self { url, token })
    }

    /// The proxy's URL, without the credentials.
    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    /// Sends `CONNECT` and returns the status of the answer. After a 2xx, `tcp` leads to `peer`.
    pub(super) async fn request_tunnel(&self, tcp: &mut TcpStream, peer: &str) -> io::Result<u16> {
        let mut request = format!("CONNECT {peer} HTTP/1.1\r\nHost: {peer}\r\n");
        if let Some(token) = &self.token {
            request.extend(["Proxy-Authorization: Basic ", token.expose(), "\r\n"]);
        }
        request.push_str("\r\n");
        tcp.write_all(request.as_bytes()).await?;

        // In both TLS and HTTP the client speaks first, so this cannot read into the tunnel.
        let mut answer = Vec::with_capacity(256);
        while tcp.read_buf(&mut answer).await? > 0 {
            if let Some(head) = ResponseHead::parse(&answer)? {
                return Ok(head.status);
            }
        }
        Err(io::Error::other("closed before it answered"))
    }
}
