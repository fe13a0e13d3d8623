//! TLS: whom to trust, and the handshake.

use std::error::Error as _;
use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::HttpError;
use super::error::describe;
use crate::client::descriptors;
use crate::host::NormalizedHost;

/// One for the process, so that the roots are read once and every thread can resume a session.
static SYSTEM: OnceCell<Arc<ClientConfig>> = OnceCell::const_new();

#[derive(Clone)]
pub(super) enum TrustRoots {
    /// The system's roots, or those in `SSL_CERT_FILE` and `SSL_CERT_DIR`, read on first use.
    System,
    #[cfg(test)]
    Only(RootCertStore),
}

#[derive(Debug, thiserror::Error)]
enum SetupError {
    #[error("no root certificates found (install ca-certificates, or set SSL_CERT_FILE)")]
    NoRoots,
    #[error("there is no file descriptor left to read the root certificates with")]
    NoDescriptor,
    #[error("cannot read the root certificates: {0}")]
    Unreadable(#[from] rustls_native_certs::Error),
    #[error(transparent)]
    Rustls(#[from] rustls::Error),
    #[error(transparent)]
    Interrupted(#[from] tokio::task::JoinError),
}

impl TrustRoots {
    pub(super) async fn secure(
        &self,
        tcp: TcpStream,
        host: NormalizedHost<'_>,
        peer: &Arc<str>,
    ) -> Result<TlsStream<TcpStream>, HttpError> {
        let refuse = |cause: String| HttpError::Tls { peer: peer.clone(), cause };
        let config = self.config().await.map_err(|error| match error {
            SetupError::NoDescriptor => HttpError::NoDescriptor,
            error => refuse(error.to_string()),
        })?;
        let name = match host {
            NormalizedHost::Address(ip) => ServerName::from(ip),
            NormalizedHost::Name(name) => {
                ServerName::try_from(name.to_owned()).map_err(|error| refuse(error.to_string()))?
            }
        };
        TlsConnector::from(config).connect(name, tcp).await.map_err(|error| match error.kind() {
            // This kind means that rustls rejected the handshake. Any other is a network failure.
            io::ErrorKind::InvalidData => refuse(error.to_string()),
            _ => HttpError::Connect { peer: peer.clone(), cause: describe(&error) },
        })
    }

    async fn config(&self) -> Result<Arc<ClientConfig>, SetupError> {
        match self {
            Self::System => {
                let load = || async { trusting(tokio::task::spawn_blocking(system_roots).await??) };
                SYSTEM.get_or_try_init(load).await.cloned()
            }
            #[cfg(test)]
            Self::Only(roots) => trusting(roots.clone()),
        }
    }
}

fn system_roots() -> Result<RootCertStore, SetupError> {
    let mut found = rustls_native_certs::load_native_certs();
    let mut causes = found.errors.iter().filter_map(|error| error.source()?.downcast_ref());
    if causes.any(descriptors::ran_out) {
        return Err(SetupError::NoDescriptor);
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    if roots.is_empty() {
        return Err(found.errors.pop().map_or(SetupError::NoRoots, SetupError::Unreadable));
    }
    Ok(roots)
}

fn trusting(roots: RootCertStore) -> Result<Arc<ClientConfig>, SetupError> {
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config))
}

/// The provider is chosen explicitly, because rustls's default choice panics if the application
/// enables a second one.
#[expect(deprecated, reason = "ring has no post-quantum key exchange, but is far lighter to build")]
pub(super) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}
