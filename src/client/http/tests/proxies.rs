//! Choosing a proxy, and tunnelling through one.

use super::*;

const PROXY: &str = "http://proxy.test:3128/";

fn chosen(variables: &[(&str, &str)], url: &str) -> Option<String> {
    let proxies = proxies(variables);
    proxies.choose(&url.parse().unwrap()).unwrap().map(|proxy| proxy.url().to_string())
}

/// A proxy that tunnels to `upstream` if it gets exactly `expected`, and else answers 407.
pub(super) async fn proxy_to(upstream: SocketAddr, expected: &'static str) -> Server {
    Server::start(move |mut peer| async move {
        if peer.request().await.as_deref() != Some(expected) {
            return peer.write("HTTP/1.1 407 Who\r\n\r\n").await;
        }
        let mut upstream = TcpStream::connect(upstream).await.unwrap();
        peer.write("HTTP/1.0 200 Connection established\r\n\r\n").await;
        let _ = tokio::io::copy_bidirectional(&mut peer.0, &mut upstream).await;
    })
    .await
}

#[test]
fn each_scheme_has_its_variable_and_lower_case_wins() {
    assert_eq!(chosen(&[("HTTPS_PROXY", PROXY)], "https://a.test").unwrap(), PROXY);
    assert_eq!(chosen(&[("HTTPS_PROXY", PROXY)], "http://a.test"), None);
    assert_eq!(chosen(&[("HTTP_PROXY", "proxy.test:3128")], "http://a.test").unwrap(), PROXY);
    assert_eq!(chosen(&[("HTTP_PROXY", PROXY)], "https://a.test"), None);
    for (lower, upper) in [(PROXY, "other.test"), (" ", PROXY)] {
        let variables = [("https_proxy", lower), ("HTTPS_PROXY", upper)];
        assert_eq!(chosen(&variables, "https://a.test").unwrap(), PROXY);
    }
}

#[test]
fn loopback_and_no_proxy_entries_go_direct() {
    for (no_proxy, host, direct) in [
        ("", "localhost:11434", true),
        ("", "app.localhost", true),
        ("", "127.0.0.2", true),
        ("", "[::1]", true),
        ("", "localhost.test", false),
        ("*", "a.test", true),
        ("b.test, A.test", "a.test", true),
        ("a.test", "x.a.test", true),
        ("a.test", "xa.test", false),
        (".a.test", "a.test", true),
        ("*.a.test", "x.a.test", true),
        ("a.test:8443", "a.test:8443", true),
        ("a.test:8443", "a.test", false),
        ("10.1.2.3", "10.1.2.3", true),
        ("10.0.0.0/8", "10.200.0.1", true),
        ("10.0.0.0/16", "10.1.0.1", false),
        ("fd00::/8", "[fd12::1]", true),
        ("::/0", "10.0.0.1", false),
        ("<local>,,/,10.0.0.0/99", "10.0.0.0", false),
    ] {
        let proxy =
            chosen(&[("https_proxy", PROXY), ("NO_PROXY", no_proxy)], &format!("https://{host}"));
        assert_eq!(proxy.is_none(), direct, "{host} with {no_proxy:?}");
    }
}

#[test]
fn an_unusable_proxy_fails_only_the_calls_that_need_it() {
    let variables = [("HTTPS_PROXY", "socks5://ann:s3cret@proxy.test")];
    let error = proxies(&variables).choose(&"https://a.test".parse().unwrap()).err().unwrap();
    assert!(error.to_string().starts_with("HTTPS_PROXY must be a URL of the form http://"));
    assert!(!format!("{error:?}").contains("s3cret"));
    assert_eq!(chosen(&variables, "https://localhost"), None);
}

#[tokio::test(flavor = "local")]
async fn a_tunnel_is_asked_for_with_credentials_that_the_server_never_sees() {
    let connect = "CONNECT model.test:80 HTTP/1.1\r\nHost: model.test:80\r\n\
                   Proxy-Authorization: Basic YW5uOnBAc3N3b3Jk\r\n\r\n";
    let proxy = proxy_to(Server::answering(ok).await.address, connect).await;
    let through = |login: &str| {
        let url = format!("http://{login}@{}", proxy.address);
        Http::on(Network { proxies: proxies(&[("http_proxy", &url)]), ..network() })
    };
    let http = through("ann:p%40ssword");
    let target = target("http://model.test/v1");
    for _ in 0..2 {
        let seen = post(&http, &target, "").await.unwrap();
        assert!(seen.starts_with("POST /v1 ") && !seen.contains("Basic"), "{seen}");
    }
    assert_eq!(proxy.connections.get(), 1);

    let error = post(&through("ann:wrong"), &target, "").await.unwrap_err();
    assert_eq!(error.to_string(), "cannot connect to model.test:80: the proxy answered HTTP 407");
    assert!(error.never_sent() && !error.is_transient());
}

#[tokio::test(flavor = "local")]
async fn a_proxy_that_hangs_up_is_named() {
    let proxy = Server::closing_after("").await.address.to_string();
    let http = Http::on(Network { proxies: proxies(&[("http_proxy", &proxy)]), ..network() });
    let error = post(&http, &target("http://model.test"), "").await.unwrap_err();
    assert_eq!(
        error.to_string(),
        format!("cannot connect to model.test:80: proxy {proxy}: closed before it answered")
    );
    assert!(error.never_sent() && error.is_transient());
}
