//! Opening, sharing, renewing and ending sessions.

use std::sync::Arc;

use futures_util::future::join_all;
use futures_util::{FutureExt, stream};
use tokio::sync::Notify;

use super::mock::*;
use super::*;
use crate::client::mcp::{Holds, McpPool, SessionOwner};
use crate::settings::Settings;

#[test]
fn a_legacy_session_from_probe_to_delete() {
    run(async {
        let mock = Mock::start(|_| None).await;
        let client = mock.client(VersionChoice::Detect);
        assert_eq!(client.session_id(), None);
        assert_eq!(client.text_of("a").await, "ok");
        assert_eq!(client.session_id().as_deref(), Some("session-0"));
        client.close().await;
        let expected = "server/discover initialize notifications/initialized tools/call DELETE";
        assert_eq!(mock.methods().join(" "), expected);
        for seen in [&mock.all("tools/call")[0], &mock.all("DELETE")[0]] {
            assert_eq!(seen.header("mcp-session-id"), Some("session-0"));
            assert_eq!(seen.header("mcp-protocol-version"), Some("2025-11-25"));
            assert!(seen.header("authorization").unwrap().ends_with(TOKEN));
        }
    });
}

#[test]
fn an_offer_starts_with_initialize() {
    run(async {
        let mock = Mock::start(|_| None).await;
        let client = mock.client(VersionChoice::Offer(ProtocolVersion::V2025_03_26));
        client.with_client_version("1.0.0").text_of("a").await;
        assert_eq!(mock.methods()[0], "initialize");
        assert_eq!(
            mock.all("initialize")[0].body["params"],
            json!({ "protocolVersion": "2025-03-26", "capabilities": {},
                    "clientInfo": { "name": "callboard", "version": "1.0.0" } })
        );
    });
}

#[test]
fn a_server_may_insist_on_the_modern_era_unless_a_revision_is_pinned() {
    run(async {
        let mock = Mock::start(|seen| {
            let mut refusal = seen.error(-32022, "Unsupported protocol version");
            refusal["error"]["data"] = json!({ "supported": ["2026-07-28"] });
            (seen.method == "initialize").then(|| reply(400, refusal))
        })
        .await;
        assert_eq!(mock.client(LEGACY).text_of("é").await, "ok");
        assert_eq!(mock.all("tools/call")[0].header("mcp-name"), Some("=?base64?w6k=?="));
        let pinned = mock.client(VersionChoice::Pinned(ProtocolVersion::V2025_06_18));
        assert_eq!(pinned.failure_of("a").await.outcome(), Outcome::NeverRan);
    });
}

#[test]
fn a_revision_that_we_cannot_take_fails_the_handshake() {
    run(async {
        let pinned = VersionChoice::Pinned(ProtocolVersion::V2025_06_18);
        for (choice, chosen) in
            [(LEGACY, "1999-01-01"), (pinned, "2025-03-26"), (pinned, "2024-11-05")]
        {
            let mock = Mock::start(move |seen| Some(reply(200, seen.greeting(chosen)))).await;
            let error = mock.client(choice).failure_of("a").await;
            assert!(error.to_string().contains(chosen), "{error}");
            assert_eq!((error.outcome(), mock.methods().len()), (Outcome::NeverRan, 1));
        }
    });
}

#[test]
fn a_greeting_may_name_the_first_revision_or_none() {
    run(async {
        let first = (json!({ "protocolVersion": "2024-11-05" }), ProtocolVersion::V2025_03_26);
        for (greeting, spoken) in [first, (json!({}), ProtocolVersion::V2025_11_25)] {
            let mock = Mock::start(move |seen| {
                (seen.method == "initialize").then(|| reply(200, seen.result(greeting.clone())))
            })
            .await;
            let client = mock.client(LEGACY);
            assert_eq!(client.text_of("a").await, "ok");
            assert_eq!(client.protocol_version(), Some(spoken));
        }
    });
}

#[test]
fn a_probe_that_reveals_nothing_is_tried_again_by_the_next_call() {
    run(async {
        let mock = Mock::start(|seen| match (&*seen.method, seen.nth) {
            ("server/discover", 0) => Some(reply(503, "starting")),
            ("server/discover", _) => Some(reply(200, seen.result(json!({})))),
            _ => None,
        })
        .await;
        let client = mock.client(VersionChoice::Detect);
        let error = client.failure_of("a").await;
        assert_eq!((error.outcome(), error.is_transient()), (Outcome::NeverRan, true));
        assert_eq!(client.text_of("a").await, "ok");
        assert_eq!(client.protocol_version(), Some(ProtocolVersion::V2025_11_25));
    });
}

#[test]
fn a_server_that_chokes_on_the_probe_is_greeted_instead() {
    run(async {
        for status in [500, 501] {
            let mock = Mock::start(move |seen| {
                (seen.method == "server/discover").then(|| reply(status, "unknown method"))
            })
            .await;
            assert_eq!(mock.client(VersionChoice::Detect).text_of("a").await, "ok");
            assert_eq!((mock.count("initialize"), mock.count("tools/call")), (1, 1));
        }
    });
}

#[test]
fn a_server_that_ignores_the_probe_is_greeted_instead() {
    run(async {
        let mock = Mock::start(|seen| {
            (seen.method == "server/discover").then(|| open_stream(String::new()))
        })
        .await;
        let client = mock.client(VersionChoice::Detect);
        let result = client.try_call("a", json!({}), PATIENCE / 3, &()).await;
        assert_eq!(result.unwrap().text(""), "ok");
    });
}

#[test]
fn expired_callers_share_one_handshake() {
    run(async {
        for status in [404, 400] {
            let mock = Mock::start(move |seen| {
                let expired =
                    seen.tool().is_some() && seen.header("mcp-session-id") == Some("session-0");
                let error =
                    json!({ "error": { "code": -32000, "message": "No valid session ID" } });
                expired.then(|| reply(status, error))
            })
            .await;
            let client = mock.client(LEGACY);
            assert_eq!(join_all((0..8).map(|_| client.text_of("a"))).await, ["ok"; 8]);
            assert_eq!((mock.count("initialize"), mock.count("tools/call")), (2, 16));
            assert_eq!(mock.all("initialize")[1].header("mcp-session-id"), None);
            client.close().await;
            assert_eq!(mock.count("DELETE"), 1);
        }
    });
}

#[test]
fn a_bare_400_is_not_repeated_but_the_next_call_starts_afresh() {
    run(async {
        let mock = Mock::start(|seen| (seen.tool() == Some("a")).then(|| reply(400, ""))).await;
        let client = mock.client(LEGACY);
        assert_eq!(client.failure_of("a").await.outcome(), Outcome::NeverRan);
        assert_eq!(client.text_of("b").await, "ok");
        assert_eq!((mock.count("initialize"), mock.count("tools/call")), (2, 2));
    });
}

#[test]
fn a_call_is_repeated_only_once_and_the_session_id_stays_private() {
    run(async {
        let mock = Mock::start(|seen| {
            seen.tool()
                .map(|_| reply(404, format!("no {}", seen.header("mcp-session-id").unwrap())))
        })
        .await;
        let error = mock.client(LEGACY).failure_of("a").await;
        assert_eq!(error.to_string(), "MCP endpoint answered HTTP 404: no [redacted]");
        assert_eq!((error.outcome(), mock.count("tools/call")), (Outcome::NeverRan, 2));
    });
}

#[test]
fn a_caller_that_gives_up_leaves_the_handshake_to_the_others() {
    run(async {
        let gate = Arc::new(Notify::new());
        let held = gate.clone();
        let mock = Mock::start(move |seen| {
            let gate = held.clone();
            let greeting = event(seen.greeting("2025-06-18"));
            let late = stream::once(async move { gate.notified().map(|()| greeting).await });
            (seen.method == "initialize").then(|| events(late))
        })
        .await;
        let client = mock.client(LEGACY);
        let recorder = Recorder::default();
        let impatient = async {
            let error = client.try_call("a", json!({}), Duration::from_millis(20), &recorder).await;
            assert_eq!(error.unwrap_err().outcome(), Outcome::NeverRan);
            gate.notify_one();
        };
        assert_eq!(tokio::join!(impatient, client.text_of("b")).1, "ok");
        assert_eq!(mock.methods(), ["initialize", "notifications/initialized", "tools/call"]);
    });
}

#[test]
fn a_pool_shares_sessions_until_it_is_reset() {
    run(async {
        let mock = Mock::start(|_| None).await;
        let pool = McpPool::new(Http::new(Egress::default()), &Settings::default());
        let holds = Holds::default();
        let client =
            || pool.client(&Arc::new(connection(&mock.url, LEGACY)), &SessionOwner::All, &holds);
        client().text_of("a").await;
        let in_use = client();
        pool.reset();
        in_use.text_of("a").await;
        assert_eq!((mock.count("initialize"), mock.count("DELETE")), (1, 0));
        client().text_of("a").await;
        drop(in_use);
        pool.close().await;
        assert_eq!((mock.count("initialize"), mock.count("DELETE")), (2, 2));
    });
}

#[test]
fn listing_follows_every_cursor_but_not_for_ever() {
    run(async {
        let pages = |last: usize| {
            Mock::start(move |seen| {
                let cursor = (seen.nth < last).then_some("");
                let page =
                    json!({ "tools": [{ "name": seen.nth.to_string() }], "nextCursor": cursor });
                (seen.method == "tools/list").then(|| reply(200, seen.result(page)))
            })
        };
        let mock = pages(49).await;
        assert_eq!(mock.client(LEGACY).list_tools(PATIENCE).await.unwrap().len(), 50);
        assert_eq!(mock.all("tools/list")[1].body["params"], json!({ "cursor": "" }));
        let error = pages(50).await.client(LEGACY).list_tools(PATIENCE).await.unwrap_err();
        assert_eq!(error.to_string(), "MCP tool list does not end within 50 pages");
    });
}

#[test]
fn parameter_headers_are_learnt_once_and_again_when_refused() {
    run(async {
        let mock = Mock::start(|seen| {
            let tool = |name, header| {
                let zone = json!({ "type": "string", "x-mcp-header": header });
                json!({ "name": name, "inputSchema": { "properties": { "zone": zone } } })
            };
            let tools = [tool("a", if seen.nth == 0 { "Old" } else { "New" }), tool("bad", "")];
            match (&*seen.method, seen.nth) {
                ("tools/list", _) => Some(reply(200, seen.result(json!({ "tools": tools })))),
                (_, 4) => Some(reply(400, seen.error(-32020, "header mismatch"))),
                _ => None,
            }
        })
        .await;
        let client = mock.client(MODERN);
        let call =
            async || client.try_call("a", json!({ "zone": "eu" }), PATIENCE, &()).await.unwrap();
        join_all((0..4).map(|_| call())).await;
        assert_eq!(mock.count("tools/list"), 1);
        call().await;
        let calls = mock.all("tools/call");
        assert_eq!(calls[0].header("mcp-param-old"), Some("eu"));
        assert_eq!(calls[5].header("mcp-param-new"), Some("eu"));
        assert_eq!(client.list_tools(PATIENCE).await.unwrap().len(), 1);
        assert_eq!(client.failure_of("bad").await.outcome(), Outcome::NeverRan);
    });
}
