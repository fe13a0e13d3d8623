//! Opening, reusing and closing connections.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::net::TcpSocket;
use tokio::sync::{Notify, mpsc};

use super::*;
use crate::client::http::connect::{dial, permitted};
use crate::client::http::pools::KEEP_ALIVE;

/// A port that refuses connections, and that nothing else can take while the socket lives.
fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// Answers every request with `reply`, and reports each request and, as `None`, each hang-up.
async fn watched(reply: String) -> (Server, mpsc::UnboundedReceiver<Option<String>>) {
    let (report, reports) = mpsc::unbounded_channel();
    let server = Server::start(move |mut peer| {
        let report = report.clone();
        let reply = reply.clone();
        async move {
            while let Some(request) = peer.request().await {
                report.send(Some(body_of(&request).into())).unwrap();
                peer.write(&reply).await;
            }
            report.send(None)
        }
    });
    (server.await, reports)
}

async fn let_pass(time: Duration) {
    tokio::time::pause();
    tokio::time::sleep(time).await;
    tokio::time::resume();
}

#[tokio::test(flavor = "local")]
async fn a_refused_connection_was_never_sent() {
    let (_held, address) = closed_port();
    let target = target(&format!("http://user:pass@{address}/path?key=k"));
    let error = post(&http(), &target, "").await.unwrap_err();
    assert_eq!(error.to_string(), format!("cannot connect to {address}: connection refused"));
    assert!(error.never_sent() && error.is_transient());
}

#[tokio::test(flavor = "local")]
async fn a_pooled_connection_that_closes_on_a_request_may_have_delivered_it() {
    let server = Server::start(|mut peer| async move {
        peer.request().await;
        peer.write(&ok("first")).await;
        peer.request().await;
    })
    .await;
    let http = http();
    let target = server.target("/");
    assert_eq!(post(&http, &target, "").await.unwrap(), "first");
    let error = post(&http, &target, "").await.unwrap_err();
    assert!(!error.never_sent() && error.is_transient(), "{error}");
    assert_eq!(server.connections.get(), 1, "the request must not be sent again");
    assert_eq!(post(&http, &target, "").await.unwrap(), "first");
}

#[tokio::test(flavor = "local")]
async fn an_unlisted_host_is_never_contacted() {
    let server = Server::answering(ok).await;
    let http = Http::on(Network { egress: Egress::new(&["a.test".into()]).unwrap(), ..network() });
    let error = post(&http, &server.target("/"), "").await.unwrap_err();
    assert_eq!(error.to_string(), "Host '127.0.0.1' is not in egress.allowed-hosts");
    assert!(error.never_sent() && !error.is_transient());
    assert_eq!(server.connections.get(), 0);
}

#[test]
fn refused_addresses_are_left_out_of_what_a_name_resolves_to() {
    let [usual, link_local]: [SocketAddr; 2] =
        ["10.0.0.1:80", "[fe80::1]:80"].map(|address| address.parse().unwrap());
    let filter = |addresses| permitted(&Egress::default(), "a.test", addresses);
    assert_eq!(filter(vec![link_local, usual]).unwrap(), [usual]);
    assert!(matches!(filter(vec![link_local]), Err(HttpError::Egress(_))));
}

#[tokio::test(flavor = "local")]
async fn the_next_address_is_tried_and_small_writes_are_not_delayed() {
    let server = Server::answering(ok).await;
    let (_held, closed) = closed_port();
    let tcp = dial(vec![closed, server.address]).await.unwrap();
    assert_eq!(tcp.peer_addr().unwrap(), server.address);
    assert!(tcp.nodelay().unwrap());
}

#[tokio::test(flavor = "local")]
async fn more_than_a_hundred_streams_can_be_open() {
    let target = Server::answering(|_| CHUNKED.into()).await.target("/");
    let http = http();
    let streams = join_all((0..120).map(|_| http.send(request(&target, "")))).await;
    assert!(streams.iter().all(Result::is_ok));
}

#[tokio::test(flavor = "local")]
async fn a_reply_may_take_any_time() {
    let server = Server::start(|mut peer| async move {
        peer.request().await;
        let_pass(Duration::from_secs(3600)).await;
        peer.write(&ok("late")).await;
    });
    assert_eq!(post(&http(), &server.await.target("/"), "").await.unwrap(), "late");
}

#[tokio::test(flavor = "local")]
async fn a_connection_outlasts_a_pause_but_not_idleness() {
    let (server, mut reports) = watched(ok("")).await;
    let http = http();
    let target = server.target("/");
    for _ in 0..4 {
        post(&http, &target, "call").await.unwrap();
        assert_eq!(reports.recv().await.unwrap().as_deref(), Some("call"));
        let_pass(KEEP_ALIVE / 2).await;
    }
    assert_eq!(server.connections.get(), 1);
    let_pass(KEEP_ALIVE * 2).await;
    assert_eq!(reports.recv().await.unwrap(), None);
    post(&http, &target, "call").await.unwrap();
}

#[tokio::test(flavor = "local")]
async fn dropping_a_response_or_a_call_hangs_up() {
    let http = http();
    let (server, mut reports) = watched(CHUNKED.into()).await;
    drop(http.send(request(&server.target("/"), "")).await.unwrap());
    assert!(reports.recv().await.unwrap().is_some());
    assert_eq!(reports.recv().await.unwrap(), None);

    let (silent, mut reports) = watched(String::new()).await;
    let target = silent.target("/");
    tokio::select! {
        outcome = http.send(request(&target, "")) => panic!("nobody answered, yet {outcome:?}"),
        _ = reports.recv() => {}
    }
    assert_eq!(reports.recv().await.unwrap(), None);
}

#[tokio::test(flavor = "local")]
async fn draining_keeps_a_connection_whose_end_has_come() {
    let server = Server::answering(|_| format!("{CHUNKED}4\r\nDONE\r\n0\r\n\r\n")).await;
    let http = http();
    let target = server.target("/");
    for _ in 0..3 {
        let mut response = http.send(request(&target, "")).await.unwrap();
        assert_eq!(response.chunk().await.unwrap().unwrap(), "DONE");
        response.drain();
    }
    assert_eq!(server.connections.get(), 1);
}

#[tokio::test(flavor = "local")]
async fn draining_gives_up_on_a_stream_that_never_ends() {
    let (server, mut reports) = watched(CHUNKED.into()).await;
    let http = http();
    http.send(request(&server.target("/"), "")).await.unwrap().drain();
    assert!(reports.recv().await.unwrap().is_some());
    let_pass(Duration::from_secs(2)).await;
    assert_eq!(reports.recv().await.unwrap(), None);
}

#[tokio::test(flavor = "local")]
async fn a_handshake_that_stalls_times_out_unsent() {
    let accepted = Rc::new(Notify::new());
    let signal = accepted.clone();
    let server = Server::start(move |peer| {
        signal.notify_one();
        async move {
            let _held = peer;
            std::future::pending::<()>().await;
        }
    });
    let address = server.await.address;
    let http = http();
    let target = target(&format!("https://{address}/"));
    let wait = async {
        accepted.notified().await;
        let_pass(Duration::from_secs(11)).await;
    };
    let error = tokio::join!(post(&http, &target, ""), wait).0.unwrap_err();
    assert_eq!(error.to_string(), format!("cannot connect to {address}: timed out"));
    assert!(error.never_sent() && error.is_transient());
}
