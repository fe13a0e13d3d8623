//! The address on this machine to which a browser is sent back after a login.

use std::future::pending;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use callboard::Login;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::timeout;
use url::{Host, Url};

use crate::exit::CliError;

const MAX_HEAD_BYTES: u64 = 64 * 1024;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Callback {
    pub uri: String,
    /// `None` if `uri` is not on this machine. The address then has to be pasted.
    listener: Option<TcpListener>,
}

/// A browser that waits for its page.
pub struct Browser(TcpStream);

impl Callback {
    /// Listens at `uri`, or else on a free port.
    pub async fn listen(uri: Option<&str>) -> Result<Self, CliError> {
        let cannot = |error| CliError::Failed(format!("cannot listen for the browser: {error}"));
        let Some(uri) = uri else {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot)?;
            let uri = format!("http://{}/callback", listener.local_addr().map_err(cannot)?);
            return Ok(Self { uri, listener: Some(listener) });
        };
        let url =
            Url::parse(uri).map_err(|error| CliError::Usage(format!("--redirect-uri: {error}")))?;
        let listener = match loopback_address(&url) {
            Some(address) => Some(TcpListener::bind(address).await.map_err(cannot)?),
            None => None,
        };
        Ok(Self { uri: uri.into(), listener })
    }

    /// Waits for the browser that comes from `login`, and gives the address that it asks for.
    pub async fn visit(&self, login: &Login) -> (String, Browser) {
        let Some(listener) = &self.listener else { return pending().await };
        // Browsers open connections that they never use, so none may hold up the next.
        let mut requests = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept() => {
                    if let Ok((stream, _)) = accepted {
                        requests.push(timeout(READ_TIMEOUT, read_request(stream)));
                    }
                }
                Some(read) = requests.next() => match read {
                    Ok(Some((address, browser))) if login.is_redirect(&address) => {
                        return (address, browser);
                    }
                    Ok(Some((_, other))) => other.show("404 Not Found", "No login waits for this.").await,
                    _ => {}
                },
            }
        }
    }
}

impl Browser {
    pub async fn show_outcome(self, is_logged_in: bool) {
        match is_logged_in {
            true => self.show("200 OK", "Callboard is logged in. You can close this page.").await,
            false => self.show("400 Bad Request", "The login failed. The terminal says why.").await,
        }
    }

    async fn show(mut self, status: &str, text: &str) {
        let reply = format!(
            "HTTP/1.1 {status}\r\ncontent-type: text/plain\r\ncontent-length: {}\r\n\
             cache-control: no-store\r\nconnection: close\r\n\r\n{text}",
            text.len()
        );
        // The terminal has the outcome too, so a browser that has left misses nothing.
        self.0.write_all(reply.as_bytes()).await.ok();
    }
}

fn loopback_address(url: &Url) -> Option<(IpAddr, u16)> {
    let ip: IpAddr = match url.host()? {
        Host::Domain("localhost") => Ipv4Addr::LOCALHOST.into(),
        Host::Domain(_) => return None,
        Host::Ipv4(ip) => ip.into(),
        Host::Ipv6(ip) => ip.into(),
    };
    (url.scheme() == "http" && ip.is_loopback()).then_some((ip, url.port_or_known_default()?))
}

/// Reads the whole head, since closing a socket with unread data would reset it.
async fn read_request(mut stream: TcpStream) -> Option<(String, Browser)> {
    let mut lines = BufReader::new((&mut stream).take(MAX_HEAD_BYTES)).lines();
    let first = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    let (path, _version) = first.strip_prefix("GET ")?.split_once(' ')?;
    Some((format!("http://localhost{path}"), Browser(stream)))
}
