//! Event streams: what else they carry, resuming them, and cancelling.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::stream;
use tokio::sync::Notify;

use super::mock::*;
use super::*;

#[test]
fn a_stream_carries_batches_pings_and_strays_before_its_result() {
    run(async {
        let mock = Mock::start(|seen| {
            let pieces = [
                ": comment\n\nid: 0\ndata:\n\nevent: other\ndata: ?\n\n".into(),
                event(json!({ "id": seen.body["id"], "method": "ping" })),
                event(json!({ "id": "r", "method": "roots/list" })),
                event(json!({ "id": 999, "result": { "content": [] } })),
                event(json!([seen.progress(TOKEN), seen.progress("b"), seen.text(TOKEN)])),
            ];
            seen.tool().map(|_| open_stream(pieces.concat()))
        })
        .await;
        let client = mock.client(LEGACY);
        let recorder = Recorder::default();
        let result = client.try_call("a", json!({}), PATIENCE, &recorder).await.unwrap();
        assert_eq!(result.text(""), "[redacted]");
        assert_eq!(recorder.heard.take(), ["[redacted]", "b"]);
        until(|| mock.count("POST") == 2).await;
        let mut answers: Vec<_> = mock.all("POST").into_iter().map(|seen| seen.body).collect();
        answers.sort_by_key(|answer| answer["id"].is_string());
        assert_eq!(answers[0], mock.all("tools/call")[0].result(json!({})));
        assert_eq!(answers[1]["error"]["code"], -32601);
    });
}

#[test]
fn streamed_replies_leave_their_connection_for_the_next_call() {
    run(async {
        let mock = Mock::start(|seen| seen.tool().map(|_| stream_of(event(seen.text("ok"))))).await;
        let client = mock.client(LEGACY);
        for _ in 0..20 {
            client.text_of("a").await;
        }
        let peers: HashSet<_> = mock.all("tools/call").iter().map(|seen| seen.peer).collect();
        // A call may start while the previous stream is still being drained.
        assert!(peers.len() <= 2, "{peers:?}");
    });
}

#[test]
fn a_broken_stream_is_resumed_from_its_last_whole_event() {
    run(async {
        let result =
            json!({ "id": 2, "result": { "content": [{ "type": "text", "text": "late" }] } });
        let mock = Mock::start(move |seen| match (&*seen.method, seen.nth) {
            ("tools/call", _) => Some(stream_of("id: e1\nretry: 60\n\nid: e2\ndata: {\"id".into())),
            ("GET", 0) => Some(reply(503, "")),
            ("GET", _) => Some(open_stream(event(result.clone()))),
            _ => None,
        })
        .await;
        let start = std::time::Instant::now();
        assert_eq!(mock.client(LEGACY).text_of("a").await, "late");
        assert!(start.elapsed() >= Duration::from_millis(120));
        assert_eq!(mock.all("GET")[1].header("last-event-id"), Some("e1"));
        assert_eq!(mock.count("tools/call"), 1);
    });
}

#[test]
fn a_stream_that_cannot_be_resumed_is_never_sent_again() {
    run(async {
        let resumable = "id: e1\nretry: 1\n\n";
        for (version, text, gets) in
            [(LEGACY, ":\n\n", 0), (LEGACY, resumable, 1), (MODERN, resumable, 0)]
        {
            let mock = Mock::start(move |seen| match &*seen.method {
                "tools/call" => Some(stream_of(text.into())),
                "GET" => Some(reply(404, "unknown session")),
                _ => None,
            })
            .await;
            let error = mock.client(version).failure_of("a").await;
            assert_eq!(error.to_string(), "MCP server ended its reply without a result");
            assert_eq!(error.outcome(), Outcome::Unknown);
            assert_eq!((mock.count("tools/call"), mock.count("GET")), (1, gets));
            until(|| mock.count("notifications/cancelled") == usize::from(version == LEGACY)).await;
        }
    });
}

#[test]
fn a_question_on_the_shared_stream_goes_to_the_only_call_or_to_none() {
    run(async {
        for calls in [1, 2] {
            let gate = Arc::new(Notify::new());
            let held = gate.clone();
            let mock = Mock::start(move |seen| {
                let gate = held.clone();
                let question = stream::once(async move {
                    gate.notified().await;
                    let params = json!({ "message": "Who?", "requestedSchema": {} });
                    event(json!({ "id": 0, "method": "elicitation/create", "params": params }))
                });
                match (&*seen.method, seen.nth) {
                    ("GET", 0) => Some(events(question)),
                    ("tools/call", _) => Some(open_stream(":\n".into())),
                    _ => None,
                }
            })
            .await;
            let client =
                client_of(Connection { elicitation: true, ..connection(&mock.url, LEGACY) });
            let recorder = Recorder::default();
            let running = (0..calls).map(|_| client.try_call("a", json!({}), PATIENCE, &recorder));
            tokio::select! {
                _ = futures_util::future::join_all(running) => panic!("the calls ended"),
                () = async {
                    until(|| mock.count("tools/call") == calls).await;
                    gate.notify_one();
                    until(|| mock.count("POST") == 1).await;
                } => {}
            }
            let answer = &mock.all("POST")[0].body;
            assert_eq!(answer["result"]["content"]["name"] == "Ada", calls == 1, "{answer}");
            assert_eq!(answer["error"].is_object(), recorder.heard.take().is_empty());
        }
    });
}

#[test]
fn a_question_that_the_server_withdraws_no_longer_stops_the_clock() {
    struct Absent;
    impl Observer for Absent {
        async fn elicit(&self, _: Elicitation) -> ElicitationAnswer {
            std::future::pending().await
        }
    }
    run(async {
        let mock = Mock::start(|seen| {
            let params = json!({ "message": "Who?", "requestedSchema": {} });
            let ask = json!({ "id": "q", "method": "elicitation/create", "params": params });
            let cancel =
                json!({ "method": "notifications/cancelled", "params": { "requestId": "q" } });
            seen.tool().map(|_| open_stream(event(ask) + &event(cancel)))
        })
        .await;
        let client = client_of(Connection { elicitation: true, ..connection(&mock.url, LEGACY) });
        let called = client.try_call("a", json!({}), Duration::from_millis(500), &Absent).await;
        assert_eq!(called.unwrap_err().to_string(), "MCP request timed out after 500ms");
    });
}

#[test]
fn the_shared_stream_is_opened_again_while_the_server_holds_on_to_the_last() {
    run(async {
        let mock = Mock::start(|seen| (seen.method == "GET").then(|| reply(409, ""))).await;
        let client = client_of(Connection { elicitation: true, ..connection(&mock.url, LEGACY) });
        client.text_of("a").await;
        until(|| mock.count("GET") == 2).await;
    });
}

#[test]
fn a_dropped_call_is_cancelled_before_the_session_ends() {
    run(async {
        for (version, last) in [
            (LEGACY, ["notifications/cancelled", "DELETE"]),
            (MODERN, ["tools/list", "tools/call"]),
        ] {
            let mock = Mock::start(|seen| seen.tool().map(|_| open_stream(":\n".into()))).await;
            let client = mock.client(version);
            tokio::select! {
                _ = client.text_of("a") => panic!("the call ended"),
                () = until(|| mock.count("tools/call") == 1) => {}
            }
            client.close().await;
            assert_eq!(mock.methods().last_chunk().unwrap(), &last);
            for notice in mock.all("notifications/cancelled") {
                assert_eq!(
                    notice.body["params"]["requestId"],
                    mock.all("tools/call")[0].body["id"]
                );
            }
        }
    });
}

#[test]
fn closing_fails_and_cancels_a_call_in_flight() {
    run(async {
        let mock = Mock::start(|seen| seen.tool().map(|_| open_stream(":\n".into()))).await;
        let client = mock.client(LEGACY);
        let close = async {
            until(|| mock.count("tools/call") == 1).await;
            client.close().await;
        };
        assert_eq!(tokio::join!(client.failure_of("a"), close).0.outcome(), Outcome::Unknown);
        assert_eq!(mock.count("notifications/cancelled"), 1);
    });
}
