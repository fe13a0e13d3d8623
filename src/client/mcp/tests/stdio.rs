//! Against a shell script that speaks MCP on its standard streams.

use super::*;

const BRIEFLY: Duration = Duration::from_millis(50);

fn program(command: &str, args: &[&str]) -> McpClient {
    let server = Server::Stdio {
        command: command.into(),
        args: args.iter().map(|&arg| arg.into()).collect(),
        env: vec![("KEY".into(), TOKEN.into())],
        cwd: None,
        base: None,
        secrets: vec![TOKEN.into()],
    };
    client_of(Connection {
        server,
        version: VersionChoice::Detect,
        elicitation: false,
        credentials: None,
    })
}

fn script(mode: &str) -> McpClient {
    program("sh", &["-c", include_str!("server.sh"), "server", mode, "$HOME; *"])
}

/// An orphan stays a zombie where nothing reaps it, and that counts as gone.
fn is_gone(pid: &str) -> bool {
    match std::fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => stat.contains(") Z "),
        Err(_) => {
            let pid = rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap();
            rustix::process::test_kill_process(pid).is_err()
        }
    }
}

#[test]
fn a_server_gets_its_arguments_untouched_and_little_of_our_environment() {
    run(async {
        let client = script("plain");
        let result =
            client.try_call("env", json!({ "on": ["many", "lines"] }), PATIENCE, &()).await;
        assert_eq!(result.unwrap().text(""), "$HOME; *|[redacted]|unset|path");
        assert_eq!(client.protocol_version(), Some(ProtocolVersion::V2025_06_18));
        assert_eq!(client.text_of("noisy").await, "done");
    });
}

#[test]
fn a_server_may_ignore_the_probe_or_die_of_it() {
    run(async {
        for mode in ["silent", "strict"] {
            assert_eq!(script(mode).text_of("cancelled").await, "");
        }
    });
}

#[test]
fn replies_find_their_calls_in_any_order() {
    run(async {
        let client = script("plain");
        client.text_of("pid").await;
        let replies = tokio::join!(client.text_of("hold"), client.text_of("release"));
        assert_eq!(replies, ("held".into(), "released".into()));
    });
}

#[test]
fn a_server_that_cannot_start_says_why() {
    run(async {
        let error = script("broken").failure_of("pid").await;
        assert_eq!(
            error.to_string(),
            "MCP server 'sh' stopped (exit status: 3): bad key [redacted]"
        );
        assert_eq!(error.outcome(), Outcome::NeverRan);
        let error = program("./no-such-server", &[]).failure_of("pid").await;
        assert!(error.to_string().starts_with("MCP server './no-such-server' cannot be started"));
        assert_eq!((error.outcome(), error.is_transient()), (Outcome::NeverRan, false));
        let error = program("sh server.sh", &[]).failure_of("pid").await;
        assert!(error.to_string().ends_with("its arguments go in args"), "{error}");
    });
}

#[test]
fn a_crash_or_a_flood_costs_one_call() {
    run(async {
        let client = script("plain");
        for (tool, text) in [
            ("crash", "(exit status: 7): dying with [redacted]"),
            ("flood", "limits.payload-bytes"),
        ] {
            let before = client.text_of("pid").await;
            let error = client.failure_of(tool).await;
            assert!(error.to_string().contains(text), "{error}");
            assert_eq!(error.outcome(), Outcome::Unknown);
            assert_ne!(client.text_of("pid").await, before);
            until(|| is_gone(&before)).await;
        }
    });
}

#[test]
fn stray_output_costs_nothing_wherever_it_stands() {
    run(async {
        assert_eq!(script("plain").text_of("chatty").await, "half \u{fffd}");
    });
}

#[test]
fn a_timeout_shows_what_the_server_wrote_last() {
    run(async {
        let client = program("sh", &["-c", "echo waiting for $KEY >&2; sleep 120"]);
        let stuck =
            "MCP request timed out after 50ms; the server's stderr ends: waiting for [redacted]";
        // This keeps the handshake, and so the one process, alive between the tries.
        let patient = client.list_tools(PATIENCE);
        let tries =
            async { while client.list_tools(BRIEFLY).await.unwrap_err().to_string() != stuck {} };
        tokio::select! {
            listed = patient => panic!("{listed:?}"),
            () = tries => {}
        }
    });
}

#[test]
fn a_garbled_response_fails_its_call_at_once() {
    run(async {
        let error = script("plain").failure_of("garble").await;
        assert!(error.to_string().starts_with("MCP server sent an invalid reply"), "{error}");
    });
}

#[test]
fn a_server_killed_between_calls_costs_none() {
    run(async {
        let client = script("plain");
        let before = client.text_of("pid").await;
        let pid = rustix::process::Pid::from_raw(before.parse().unwrap()).unwrap();
        rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
        until(|| client.protocol_version().is_none()).await;
        assert_ne!(client.text_of("pid").await, before);
    });
}

#[test]
fn after_a_timeout_only_a_stuck_server_is_replaced() {
    run(async {
        let client = script("plain");
        let before = client.text_of("pid").await;
        client.try_call("hold", json!({}), BRIEFLY, &()).await.unwrap_err();
        assert_eq!(client.text_of("cancelled").await, "yes");
        assert_eq!(client.text_of("pid").await, before);
        client.try_call("wedge", json!({}), BRIEFLY, &()).await.unwrap_err();
        assert_ne!(client.text_of("pid").await, before);
    });
}

#[test]
fn nothing_outlives_its_client() {
    for (mode, end) in [("stubborn", "close"), ("plain", "drop"), ("stubborn", "end of runtime")] {
        let mut pids = Vec::new();
        let mut kept = None;
        run(async {
            let client = script(mode);
            pids = vec![client.text_of("pid").await, client.text_of("spawn").await];
            match end {
                "close" => client.close().await,
                "drop" => drop(client),
                _ => return kept = Some(client),
            }
            until(|| pids.iter().all(|pid| is_gone(pid))).await;
        });
        run(until(|| pids.iter().all(|pid| is_gone(pid))));
    }
}
