//! TLS against a server with a certificate made for the test.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::TlsAcceptor;

use super::proxies::proxy_to;
use super::*;
use crate::client::http::tls::provider;

/// A server that would prefer HTTP/2, and the trust that accepts its certificate for `name`.
/// It sends early hints, then the protocol agreed and the request.
async fn tls_server(name: &str) -> (Server, TrustRoots) {
    let made = rcgen::generate_simple_self_signed([name.to_owned()]).unwrap();
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![made.cert.der().clone()], key.into())
        .unwrap();
    config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let server = Server::start(move |peer| {
        let handshake = acceptor.accept(peer.0);
        async move {
            let Ok(tls) = handshake.await else { return };
            let protocol = tls.get_ref().1.alpn_protocol().unwrap().escape_ascii().to_string();
            let reply = |request: &str| {
                format!("HTTP/1.1 103 Hints\r\n\r\n{}", ok(&format!("{protocol} {request}")))
            };
            Peer(BufReader::new(tls)).answer(reply).await;
        }
    });
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    (server.await, TrustRoots::Only(roots))
}

#[tokio::test(flavor = "local")]
async fn https_speaks_http_1_1_on_one_connection() {
    let (server, trust) = tls_server("127.0.0.1").await;
    let http = Http::on(Network { trust, ..network() });
    let target = target(&format!("https://{}/v1", server.address));
    for body in ["small".to_owned(), "big ".repeat(500_000), "small".to_owned()] {
        let seen = post(&http, &target, &body).await.unwrap();
        assert!(seen.starts_with("http/1.1 POST /v1 ") && body_of(&seen) == body);
    }
    assert_eq!(server.connections.get(), 1);
}

#[tokio::test(flavor = "local")]
async fn https_never_borrows_a_plain_connection_to_the_same_port() {
    let server = Server::start(|mut peer| async move {
        while peer.0.fill_buf().await.is_ok_and(|bytes| bytes.starts_with(b"POST")) {
            peer.request().await;
            peer.write(&ok("plain")).await;
        }
    });
    let server = server.await;
    let http = http();
    assert_eq!(post(&http, &server.target("/"), "").await.unwrap(), "plain");
    let secure = target(&format!("https://{}/", server.address));
    assert!(post(&http, &secure, "").await.unwrap_err().never_sent());
}

#[tokio::test(flavor = "local")]
async fn an_unknown_issuer_or_a_wrong_name_is_a_lasting_error() {
    let (unknown, _) = tls_server("127.0.0.1").await;
    for (server, trust) in [(unknown, network().trust), tls_server("other.test").await] {
        let http = Http::on(Network { trust, ..network() });
        let target = target(&format!("https://{}/", server.address));
        let error = post(&http, &target, "").await.unwrap_err();
        let expected = format!("cannot set up TLS with {}: invalid peer cert", server.address);
        assert!(error.to_string().starts_with(&expected), "{error}");
        assert!(error.never_sent() && !error.is_transient());
    }
}

#[tokio::test(flavor = "local")]
async fn the_systems_roots_do_not_vouch_for_a_self_signed_server() {
    let (server, _) = tls_server("127.0.0.1").await;
    let target = target(&format!("https://{}/", server.address));
    let error = post(&Http::new(Egress::default()), &target, "").await.unwrap_err();
    assert!(matches!(error, HttpError::Tls { .. }), "{error}");
}

#[tokio::test(flavor = "local")]
async fn tls_through_a_proxy_verifies_the_servers_name() {
    let (server, trust) = tls_server("model.test").await;
    let connect = "CONNECT model.test:443 HTTP/1.1\r\nHost: model.test:443\r\n\r\n";
    let proxy = proxy_to(server.address, connect).await.address.to_string();
    let proxies = proxies(&[("HTTPS_PROXY", &proxy)]);
    let http = Http::on(Network { proxies, trust, ..network() });
    let seen = post(&http, &target("https://model.test/v1"), "").await.unwrap();
    assert!(seen.contains("host: model.test\r\n"), "{seen}");
}
