//! A faulty reply costs one call, and says honestly whether the tool can have run.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use futures_util::stream;

use super::Outcome::*;
use super::mock::*;
use super::*;

fn misbehave(seen: &Seen) -> Option<axum::response::Response> {
    Some(match seen.tool()? {
        "forbidden" => reply(403, format!("bad token {TOKEN}")),
        "moved" => (StatusCode::MOVED_PERMANENTLY, [("location", "/new?key=k")]).into_response(),
        "busy" => reply(429, "later"),
        "gateway" => reply(408, "gave up"),
        "crash" => reply(500, "x".repeat(100_000)),
        "invalid" => reply(400, seen.error(-32602, "bad arguments")),
        "rpc" => reply(200, seen.error(-32603, TOKEN)),
        "shut down" => reply(200, seen.error(-32000, "Connection closed")),
        "own words" => reply(400, seen.error(-32603, "database session closed")),
        "html" => reply(200, "<html>"),
        "empty" => reply(202, ""),
        "wrong id" => reply(200, json!({ "id": 999, "result": { "content": [] } })),
        "wrong shape" => reply(200, seen.result(json!({ "content": TOKEN }))),
        "bad event" => open_stream("data: oops\n\n".into()),
        "huge" => reply(200, seen.text(&"x".repeat(REPLY_LIMIT))),
        "endless line" => events(stream::repeat("x".repeat(4096))),
        "endless progress" => events(stream::repeat(event(seen.progress(&"x".repeat(500))))),
        "hang" => open_stream(":\n".into()),
        _ => return None,
    })
}

#[test]
fn each_fault_fails_one_call_with_a_clear_message() {
    let too_large = "larger than 262144 bytes (limits.payload-bytes)";
    let faults = [
        ("forbidden", NeverRan, false, "MCP endpoint answered HTTP 403: bad token [redacted]"),
        ("moved", NeverRan, false, "/new, which is not followed"),
        ("busy", NeverRan, true, "HTTP 429: later"),
        ("gateway", Unknown, true, "HTTP 408"),
        ("crash", Unknown, true, "xxx..."),
        ("invalid", Answered, false, "bad arguments"),
        ("rpc", Answered, false, "[redacted] (JSON-RPC error -32603)"),
        ("shut down", Unknown, false, "Connection closed"),
        ("html", Unknown, false, "<html>"),
        ("empty", Unknown, false, "HTTP 202 Accepted with no body"),
        ("wrong id", Unknown, false, "no response to request"),
        ("wrong shape", Unknown, false, "invalid reply"),
        ("bad event", Unknown, false, "oops"),
        ("huge", Unknown, false, too_large),
        ("endless line", Unknown, false, too_large),
        ("endless progress", Unknown, false, too_large),
    ];
    run(async {
        let mock = Mock::start(misbehave).await;
        let client = mock.client(LEGACY);
        for (tool, outcome, transient, text) in faults {
            let error = client.failure_of(tool).await;
            assert_eq!((error.outcome(), error.is_transient()), (outcome, transient), "{tool}");
            assert!(error.to_string().contains(text), "{tool}: {error}");
            assert!(!format!("{error:?}").contains(TOKEN), "{tool}: {error:?}");
            assert_eq!(client.text_of("fine").await, "ok");
        }
        assert_eq!((mock.count("initialize"), mock.count("tools/call")), (1, 2 * faults.len()));
    });
}

#[test]
fn a_session_that_ends_with_401_is_renewed_once() {
    run(async {
        let mock = Mock::start(|seen| {
            let has_ended = seen.header("mcp-session-id") == Some("session-0");
            (has_ended || seen.tool()? == "barred")
                .then(|| reply(401, ""))
                .filter(|_| seen.tool().is_some())
        })
        .await;
        let client = mock.client(LEGACY);
        assert_eq!(client.text_of("fine").await, "ok");
        assert_eq!(client.failure_of("barred").await.outcome(), NeverRan);
        assert_eq!((mock.count("initialize"), mock.count("tools/call")), (3, 4));
    });
}

#[test]
fn a_modern_server_that_can_announce_changes_is_asked_to() {
    run(async {
        let mock = Mock::start(|seen| match seen.method.as_str() {
            "server/discover" => {
                let capabilities = json!({ "tools": { "listChanged": true } });
                let found =
                    json!({ "supportedVersions": ["2026-07-28"], "capabilities": capabilities });
                Some(reply(200, seen.result(found)))
            }
            "subscriptions/listen" => {
                Some(open_stream(event(json!({ "method": "notifications/tools/list_changed" }))))
            }
            _ => None,
        })
        .await;
        let client = mock.client(VersionChoice::Detect);
        client.text_of("fine").await;
        until(|| client.tools_changed_at().is_some()).await;
        let asked = &mock.all("subscriptions/listen")[0];
        assert_eq!(asked.body["params"]["notifications"], json!({ "toolsListChanged": true }));
        assert_eq!(asked.header("mcp-method"), Some("subscriptions/listen"));
    });
}

#[test]
fn a_tools_own_talk_of_a_session_never_has_it_called_again() {
    run(async {
        let mock = Mock::start(misbehave).await;
        assert_eq!(mock.client(LEGACY).failure_of("own words").await.outcome(), Answered);
        assert_eq!(mock.count("tools/call"), 1);
    });
}

#[test]
fn a_call_that_times_out_is_cancelled() {
    run(async {
        let mock = Mock::start(misbehave).await;
        let client = mock.client(LEGACY);
        client.text_of("fine").await;
        let error =
            client.try_call("hang", json!({}), Duration::from_millis(50), &()).await.unwrap_err();
        assert_eq!(error.to_string(), "MCP request timed out after 50ms");
        assert_eq!(error.outcome(), Unknown);
        until(|| mock.count("notifications/cancelled") == 1).await;
        assert_eq!(client.text_of("fine").await, "ok");
    });
}

#[test]
fn a_refused_connection_means_that_the_tool_never_ran() {
    run(async {
        // Bound but not listening, so that nobody else can take the port.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let url = format!("http://{}/mcp", socket.local_addr().unwrap());
        let error = client_of(connection(&url, VersionChoice::Detect)).failure_of("a").await;
        assert_eq!((error.outcome(), error.is_transient()), (NeverRan, true));
    });
}

#[test]
fn rounds_are_capped_and_a_refused_later_round_may_have_run() {
    run(async {
        let mock = Mock::start(|seen| {
            let again = json!({ "resultType": "input_required", "requestState": "s" });
            Some(match (seen.tool()?, &seen.body["params"]["requestState"]) {
                ("refused", Value::String(_)) => reply(429, ""),
                _ => reply(200, seen.result(again)),
            })
        })
        .await;
        let client = mock.client(MODERN);
        assert_eq!(client.failure_of("refused").await.outcome(), Unknown);
        let error = client.failure_of("endless").await;
        assert_eq!(error.to_string(), "MCP server asked for input more than 32 times in one call");
    });
}
