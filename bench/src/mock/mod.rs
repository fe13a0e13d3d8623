//! A model and an MCP server on loopback. Replies are made once and then sent as ready bytes.
//!
//! The first segment of a request's path is its [`Shape`].

mod formats;
mod http;
mod model;
mod tools;

use std::io::{BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use tokio::net::{TcpSocket, TcpStream};
use tokio_rustls::TlsAcceptor;

use self::http::{Reply, Request};
use crate::shape::Shape;

const TLS_HANDSHAKE: u8 = 0x16;
const BACKLOG: u32 = 4096;

#[derive(clap::Args)]
pub struct Options {
    /// The port for both HTTP and HTTPS. A free one by default.
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Writes the certificate here, for a trial's SSL_CERT_FILE.
    #[arg(long)]
    certificate: Option<PathBuf>,
    /// Ends when stdin closes, so that it never outlives the process that started it.
    #[arg(long, hide = true)]
    tethered: bool,
}

/// The mock in a process of its own, which ends when this is dropped.
pub struct Mock {
    process: Child,
    pub port: u16,
    certificate: tempfile::NamedTempFile,
}

impl Mock {
    pub fn start() -> Result<Self> {
        let certificate = tempfile::NamedTempFile::new()?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["mock", "--tethered", "--certificate"]).arg(certificate.path());
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let mut line = String::new();
        BufReader::new(process.stdout.take().context("no stdout")?).read_line(&mut line)?;
        let port = line.trim().parse().context("the mock did not start")?;
        Ok(Self { process, port, certificate })
    }

    pub fn certificate(&self) -> &Path {
        self.certificate.path()
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        // Waiting closes its stdin first.
        let _ = self.process.wait();
    }
}

#[derive(Default)]
struct Server {
    model: model::Model,
    tools: tools::Tools,
}

impl Server {
    fn answer(&self, request: &Request<'_>) -> Result<Rc<Reply>> {
        let (segment, route) =
            request.path.trim_start_matches('/').split_once('/').context("no shape in the path")?;
        let shape = Shape::from_segment(segment).context("no shape in the path")?;
        match (request.method, route) {
            ("POST", "mcp") => self.tools.answer(shape, request.body).map(Rc::new),
            ("POST", _) => self.model.answer(shape, route, request.body),
            _ => Ok(Rc::new(Reply::json("405 Method Not Allowed", ""))),
        }
    }

    async fn attend(self: Rc<Self>, socket: TcpStream, tls: TlsAcceptor) -> Result<()> {
        socket.set_nodelay(true)?;
        let mut first = [0];
        socket.peek(&mut first).await?;
        match first {
            [TLS_HANDSHAKE] => http::converse(tls.accept(socket).await?, |r| self.answer(r)).await,
            _ => http::converse(socket, |r| self.answer(r)).await,
        }
    }
}

pub fn serve(options: &Options) -> Result<()> {
    if options.tethered {
        std::thread::spawn(|| {
            let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            std::process::exit(0)
        });
    }
    let server = Rc::<Server>::default();
    let tls = acceptor(options.certificate.as_deref())?;
    actix_rt::System::new().block_on(async {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind((Ipv4Addr::LOCALHOST, options.port).into())?;
        let listener = socket.listen(BACKLOG)?;
        println!("{}", listener.local_addr()?.port());
        loop {
            // A connection that breaks is the client's to report.
            actix_rt::spawn(server.clone().attend(listener.accept().await?.0, tls.clone()));
        }
    })
}

fn acceptor(certificate_file: Option<&Path>) -> Result<TlsAcceptor> {
    let made = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()])?;
    if let Some(file) = certificate_file {
        std::fs::write(file, made.cert.pem())?;
    }
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let provider = CryptoProvider::get_default().context("no TLS provider")?;
    let config = ServerConfig::builder_with_provider(provider.clone());
    let config = config.with_safe_default_protocol_versions()?.with_no_client_auth();
    Ok(Arc::new(config.with_single_cert(vec![made.cert.der().clone()], key.into())?).into())
}
