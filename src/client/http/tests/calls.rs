//! What goes out, and what is made of the reply.

use super::*;
use awc::http::StatusCode;

use crate::client::http::{HeaderName, HeaderValue};

fn redirect(status: u16, location: &str) -> String {
    format!("HTTP/1.1 {status} Moved\r\nlocation: {location}\r\ncontent-length: 2\r\n\r\nhi")
}

#[tokio::test(flavor = "local")]
async fn a_request_carries_fixed_and_per_call_headers() {
    let server = Server::answering(ok).await;
    let mut target = server.target("/v1/chat?a=1#fragment");
    target.header("X-Key", "first").unwrap();
    target.header("x-key", "second\n").unwrap();
    target.header("accept", "fixed").unwrap();
    let headers = [(HeaderName::from_static("accept"), HeaderValue::from_static("per-call"))];
    let response = http().send(Request { headers: &headers, ..request(&target, "{}") }).await;
    let seen = text(response.unwrap()).await.unwrap();

    let mut lines: Vec<_> = seen.lines().filter(|line| !line.starts_with("date:")).collect();
    lines.sort_unstable();
    let expected = [
        "",
        "POST /v1/chat?a=1 HTTP/1.1",
        "accept-encoding: identity",
        "accept: per-call",
        "content-length: 2",
        &format!("host: {}", server.address),
        concat!("user-agent: callboard/", env!("CARGO_PKG_VERSION")),
        "x-key: second",
        "{}",
    ];
    assert_eq!(lines, expected);
}

#[tokio::test(flavor = "local")]
async fn a_head_is_shared_only_by_calls_that_are_alike_and_knows_its_length() {
    let server = Server::answering(ok).await;
    let http = http();
    for (path, key) in [("/a", "1"), ("/a", "2"), ("/b?c", "2"), ("/a", "1")] {
        let mut target = server.target(path);
        target.header("x-key", key).unwrap();
        let seen = post(&http, &target, "ten bytes!").await.unwrap();
        assert!(seen.starts_with(&format!("POST {path} ")), "{seen}");
        assert!(seen.contains(&format!("x-key: {key}\r\n")), "{seen}");
        let head = http.pools.head(&request(&target, ""), &target).unwrap();
        assert_eq!(head.length(10) + 10, seen.len());
    }
}

#[tokio::test(flavor = "local")]
async fn a_reply_shows_its_status_headers_and_media_type() {
    let reply = "HTTP/1.1 429 Slow\r\nRetry-After: 3\r\nContent-Type: a/b ; charset=x\r\n\r\nwait";
    let target = Server::closing_after(reply).await.target("/");
    let get = Request { method: Method::GET, ..request(&target, "") };
    let mut response = http().send(get).await.unwrap();
    assert_eq!(response.status(), StatusCode::TOO_MANY_REQUESTS);
    assert_eq!(response.header("retry-after"), Some("3"));
    assert_eq!(response.media_type(), Some("a/b"));
    assert_eq!(response.body(4, http().meter()).await.unwrap(), "wait");
    assert_eq!(response.chunk().await.unwrap(), None);
}

#[tokio::test(flavor = "local")]
async fn big_bodies_arrive_whole_sliced_or_not() {
    let target = Server::answering(|request| ok(body_of(request))).await.target("/");
    let body: String = (0..600_000).map(|n| n.to_string()).collect();
    for long_lived in [false, true] {
        let response = http().send(Request { long_lived, ..request(&target, &body) }).await;
        assert!(text(response.unwrap()).await.unwrap() == body, "long_lived: {long_lived}");
    }
}

#[tokio::test(flavor = "local")]
async fn a_body_past_the_limit_is_refused_without_waiting_for_its_end() {
    let declared = "HTTP/1.1 200 OK\r\ncontent-length: 6\r\n\r\n".to_owned();
    let pieces = format!("{CHUNKED}3\r\nabc\r\n3\r\ndef\r\n");
    for reply in [declared, pieces, format!("{CHUNKED}6\r\nabcdef\r\n")] {
        let target = Server::answering(move |_| reply.clone()).await.target("/");
        let error = http()
            .send(request(&target, ""))
            .await
            .unwrap()
            .body(5, http().meter())
            .await
            .unwrap_err();
        assert!(error.to_string().ends_with("larger than 5 bytes (limits.payload-bytes)"));
        assert!(!error.is_transient() && !error.never_sent());
    }
}

#[tokio::test(flavor = "local")]
async fn a_reply_cut_short_is_a_transient_error() {
    for reply in [
        "HTTP/1.1 200 OK\r\ncontent-",
        "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nabc",
        "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n3\r\nabc\r\n",
        "HTTP/1.1 103 Early Hints\r\n\r\n",
    ] {
        let target = Server::closing_after(reply).await.target("/");
        let error = post(&http(), &target, "").await.unwrap_err();
        assert!(error.is_transient() && !error.never_sent(), "{reply:?}: {error}");
    }
}

#[tokio::test(flavor = "local")]
async fn a_reply_that_cannot_be_read_is_a_lasting_error() {
    for (reply, cause) in [
        ("SSH-2.0-server\r\n", "it is not HTTP/1.1"),
        ("HTTP/1.1 101 Switching\r\n\r\n", "switched protocols"),
        ("HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\n\r\nx", "it is compressed"),
    ] {
        let target = Server::closing_after(reply).await.target("/");
        let error = post(&http(), &target, "").await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
        assert!(!error.is_transient() && !error.never_sent(), "{error}");
    }
}

#[tokio::test(flavor = "local")]
async fn interim_replies_are_skipped_wherever_the_reads_end() {
    const INTERIM: &str = "HTTP/1.1 100 Continue\n\n\r\nHTTP/1.1 103 Hints\r\nlink: </a>\r\n\r\n";
    // The body looks like an interim reply too, and must be left alone.
    let reply = |id: &str| format!("{INTERIM}{}", ok(&format!("{INTERIM}{id}")));
    let server = Server::start(move |mut peer| async move {
        while let Some(request) = peer.request().await {
            let reply = reply(body_of(&request));
            let (first, second) = reply.split_at(body_of(&request).parse().unwrap());
            peer.write(first).await;
            tokio::time::sleep(std::time::Duration::from_millis(1)).await;
            peer.write(second).await;
        }
    })
    .await;
    let http = http();
    let target = server.target("/");
    for cut in 0..reply("").len() {
        let answer = post(&http, &target, &cut.to_string()).await.unwrap();
        assert_eq!(answer, format!("{INTERIM}{cut}"));
    }
    assert_eq!(server.connections.get(), 1);
}

#[tokio::test(flavor = "local")]
async fn a_307_or_308_within_the_origin_keeps_method_headers_and_body() {
    let server = Server::answering(|request| match request.split(' ').nth(1) {
        Some("/mcp") => redirect(307, "/mcp/"),
        Some("/mcp/") => redirect(308, "v2?x=1"),
        _ => ok(request),
    })
    .await;
    let mut target = server.target("/mcp");
    target.header("x-key", "k").unwrap();
    let seen = post(&http(), &target, "prompt").await.unwrap();
    assert!(seen.starts_with("POST /mcp/v2?x=1 ") && seen.contains("x-key: k\r\n"), "{seen}");
    assert_eq!(body_of(&seen), "prompt");
}

#[tokio::test(flavor = "local")]
async fn other_redirects_are_returned_unfollowed() {
    let elsewhere = Server::answering(ok).await;
    let away = format!("http://{}/", elsewhere.address);
    for (status, location) in [(307, away), (301, "/a".into()), (302, "/a".into())] {
        let server = Server::answering(move |_| redirect(status, &location)).await;
        let response = http().send(request(&server.target("/"), "")).await.unwrap();
        assert_eq!(response.status(), status);
    }
    assert_eq!(elsewhere.connections.get(), 0);
}

#[tokio::test(flavor = "local")]
async fn a_redirect_loop_ends() {
    let server = Server::answering(|_| redirect(307, "/")).await;
    let error = post(&http(), &server.target("/"), "").await.unwrap_err();
    assert_eq!(error.to_string(), format!("{} redirected more than 5 times", server.address));
}
