//! The client against servers on loopback that speak raw bytes, so that they can misbehave.

mod calls;
mod connections;
mod proxies;
mod targets;
mod tls;

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;
use rustls::RootCertStore;
use tokio::io::{AsyncBufReadExt as _, AsyncRead, AsyncReadExt as _};
use tokio::io::{AsyncWrite, AsyncWriteExt as _, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::{Http, HttpError, Method, Network, Proxies, Request, Response, Target, TrustRoots};
use crate::policy::egress::Egress;

const CHUNKED: &str = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";

struct Server {
    address: SocketAddr,
    connections: Rc<Cell<usize>>,
}

impl Server {
    async fn start<F: Future + 'static>(serve: impl Fn(Peer) -> F + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { address: listener.local_addr().unwrap(), connections: Rc::default() };
        let connections = server.connections.clone();
        tokio::task::spawn_local(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                connections.set(connections.get() + 1);
                tcp.set_nodelay(true).unwrap();
                tokio::task::spawn_local(serve(Peer(BufReader::new(tcp))));
            }
        });
        server
    }

    /// Answers every request with what `reply` makes of its text.
    async fn answering(reply: impl Fn(&str) -> String + Clone + 'static) -> Self {
        Self::start(move |peer| peer.answer(reply.clone())).await
    }

    /// Writes `reply` after the first request, and hangs up.
    async fn closing_after(reply: &'static str) -> Self {
        Self::start(move |mut peer| async move {
            peer.request().await;
            peer.write(reply).await;
        })
        .await
    }

    fn target(&self, path: &str) -> Target {
        target(&format!("http://{}{path}", self.address))
    }
}

/// The server's end of a connection.
struct Peer<S = TcpStream>(BufReader<S>);

impl<S: AsyncRead + AsyncWrite + Unpin> Peer<S> {
    /// The next request's head and body, or `None` once the client has hung up.
    async fn request(&mut self) -> Option<String> {
        let mut text = String::new();
        while !text.ends_with("\r\n\r\n") {
            self.0.read_line(&mut text).await.ok().filter(|&size| size > 0)?;
        }
        let size = text.lines().find_map(|line| line.strip_prefix("content-length: "));
        let size = size.map_or(0, |size| size.parse().unwrap());
        (&mut self.0).take(size).read_to_string(&mut text).await.ok()?;
        Some(text)
    }

    async fn write(&mut self, text: &str) {
        // Some tests have the client hang up early.
        let _ = self.0.write_all(text.as_bytes()).await.and(self.0.flush().await);
    }

    async fn answer(mut self, reply: impl Fn(&str) -> String) {
        while let Some(request) = self.request().await {
            self.write(&reply(&request)).await;
        }
    }
}

fn ok(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len())
}

fn body_of(request: &str) -> &str {
    request.split_once("\r\n\r\n").unwrap().1
}

fn target(url: &str) -> Target {
    Target::new(url.parse().unwrap()).unwrap()
}

fn proxies(variables: &[(&str, &str)]) -> Proxies {
    Proxies::read(|name| variables.iter().find(|(set, _)| *set == name).map(|(_, v)| (*v).into()))
}

/// Owes nothing to the environment: no proxy, and no trusted root.
fn network() -> Network {
    let trust = TrustRoots::Only(RootCertStore::empty());
    Network { egress: Egress::default(), proxies: proxies(&[]), trust }
}

fn http() -> Http {
    Http::on(network())
}

fn request<'a>(target: &'a Target, body: &str) -> Request<'a> {
    let body = Bytes::copy_from_slice(body.as_bytes());
    let body = Box::leak(Box::new(move || body.clone()));
    Request { method: Method::POST, target, headers: &[], body, long_lived: false }
}

async fn text(mut response: Response) -> Result<String, HttpError> {
    Ok(String::from_utf8(response.body(usize::MAX, self::http().meter()).await?.into()).unwrap())
}

async fn post(http: &Http, target: &Target, body: &str) -> Result<String, HttpError> {
    text(http.send(request(target, body)).await?).await
}
