//! Opens a connection: resolve, check the addresses, connect, tunnel, shake hands.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt as _;
use futures_util::stream::FuturesUnordered;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpSocket, TcpStream};
use url::Url;

use super::proxy::{Proxies, Proxy};
use super::socket::{Socket, Transport};
use super::target::{peer_of, port_of};
use super::tls::TrustRoots;
use super::{HttpError, Target};
use crate::client::descriptors;
use crate::host::NormalizedHost;
use crate::policy::egress::Egress;

/// How long to wait for one address before also trying the next ("Happy Eyeballs", RFC 8305).
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
/// A NAT forgets a connection that is silent for some minutes, as one is while a model thinks.
const KEEP_ALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

/// The configuration for reaching servers: egress rules, proxies and trusted certificates.
pub(super) struct Network {
    pub(super) egress: Egress,
    pub(super) proxies: Proxies,
    pub(super) trust: TrustRoots,
}

impl Network {
    pub(super) fn route(&self, target: &Target) -> Result<Route, HttpError> {
        let url = target.url();
        self.egress.check_url(url, false)?;
        Ok(Route {
            url: url.clone(),
            peer: target.peer().clone(),
            egress: self.egress.clone(),
            proxy: self.proxies.choose(url)?.cloned(),
            tls: (url.scheme() == "https").then(|| self.trust.clone()),
        })
    }
}

/// How to connect to one origin.
pub(super) struct Route {
    url: Url,
    peer: Arc<str>,
    egress: Egress,
    proxy: Option<Proxy>,
    tls: Option<TrustRoots>,
}

impl Route {
    pub(super) async fn open(&self) -> Result<Socket, HttpError> {
        let tcp = match &self.proxy {
            Some(proxy) => self.open_through(proxy).await?,
            None => self.open_directly().await?,
        };
        Ok(Socket::new(match &self.tls {
            Some(trust) => Transport::Tls(Box::new(
                trust.secure(tcp, NormalizedHost::of(&self.url), &self.peer).await?,
            )),
            None => Transport::Plain(tcp),
        }))
    }

    /// Connects to exactly the addresses that were checked. A second DNS lookup could return
    /// others.
    async fn open_directly(&self) -> Result<TcpStream, HttpError> {
        let failed = |error| HttpError::from_connect(&error, &self.peer, "");
        let addresses = resolve(&self.url).await.map_err(failed)?;
        let host = self.url.host_str().unwrap_or_default();
        dial(permitted(&self.egress, host, addresses)?).await.map_err(failed)
    }

    /// The proxy resolves the name, so the addresses behind it cannot be checked here.
    async fn open_through(&self, proxy: &Proxy) -> Result<TcpStream, HttpError> {
        let tunnel = async {
            let mut tcp = dial(resolve(proxy.url()).await?).await?;
            let status = proxy.request_tunnel(&mut tcp, &self.peer).await?;
            io::Result::Ok((tcp, status))
        };
        let peer = self.peer.clone();
        match tunnel.await {
            Ok((tcp, 200..300)) => Ok(tcp),
            Ok((_, status)) => Err(HttpError::ProxyRefused { peer, status }),
            Err(error) => {
                let through = format!("proxy {}: ", peer_of(proxy.url()));
                Err(HttpError::from_connect(&error, &peer, &through))
            }
        }
    }
}

async fn resolve(url: &Url) -> io::Result<Vec<SocketAddr>> {
    let port = port_of(url);
    match NormalizedHost::of(url) {
        NormalizedHost::Address(ip) => Ok(vec![SocketAddr::new(ip, port)]),
        NormalizedHost::Name(_) => {
            let name = url.host_str().unwrap_or_default();
            // A resolver that has no descriptor may say only that the name is unknown.
            let cause =
                |error| TcpSocket::new_v4().err().filter(descriptors::ran_out).unwrap_or(error);
            Ok(tokio::net::lookup_host((name, port)).await.map_err(cause)?.collect())
        }
    }
}

/// Leaves out refused addresses, and fails only when nothing else is left: a host on the local
/// network often has a link-local address beside its usual one.
pub(super) fn permitted(
    egress: &Egress,
    host: &str,
    mut addresses: Vec<SocketAddr>,
) -> Result<Vec<SocketAddr>, HttpError> {
    let mut refusal = None;
    addresses.retain(|address| {
        egress.check_address(host, address.ip()).map_err(|error| refusal = Some(error)).is_ok()
    });
    match refusal {
        Some(refusal) if addresses.is_empty() => Err(refusal.into()),
        _ => Ok(addresses),
    }
}

/// Connects to whichever address answers first, so that a dead IPv6 route does not use up the
/// timeout.
pub(super) async fn dial(addresses: Vec<SocketAddr>) -> io::Result<TcpStream> {
    let mut untried = addresses.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut first_failure = None;
    loop {
        attempts.extend(untried.next().map(TcpStream::connect));
        match tokio::time::timeout(ATTEMPT_DELAY, attempts.next()).await {
            Ok(Some(Ok(tcp))) => {
                SockRef::from(&tcp).set_tcp_keepalive(&KEEP_ALIVE)?;
                return tcp.set_nodelay(true).map(|()| tcp);
            }
            Ok(Some(Err(error))) => first_failure = first_failure.or(Some(error)),
            Ok(None) => break,
            Err(_still_connecting) => {}
        }
    }
    Err(first_failure.unwrap_or_else(|| io::Error::other("the name has no address")))
}
