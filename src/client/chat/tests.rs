//! Calls to a server on loopback that plays one scripted reply.

use std::sync::Arc;

use serde_json::json;
use tokio::io::{AsyncBufReadExt as _, AsyncReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::*;
use crate::llm::Turn;
use crate::llm::tests::cases::Case;
use crate::policy::egress::Egress;

const KEY: &str = "sk-test-0123456789";

/// Plays `case` to one caller. The task ends with the request's head, and an `end` of `never`
/// keeps it waiting until the caller hangs up.
async fn serve(case: Case) -> (ChatEndpoint, JoinHandle<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base = format!("http://{}", listener.local_addr().unwrap());
    let mut endpoint = ChatEndpoint::new(case.provider, None, Some(&base), "m").unwrap();
    endpoint.authorize(KEY.into()).unwrap();
    let server = actix_rt::spawn(async move {
        let mut peer = BufReader::new(listener.accept().await.unwrap().0);
        peer.get_ref().set_nodelay(true).unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") && peer.read_line(&mut head).await.unwrap() > 0 {}
        let size = head.lines().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
        peer.read_exact(&mut vec![0; size.parse().unwrap()]).await.unwrap();
        for write in writes(&case) {
            // The caller may leave as soon as it knows the outcome.
            let _ = peer.write_all(&write).await;
            tokio::task::yield_now().await;
        }
        if case.end == "never" {
            let _ = peer.read_to_end(&mut Vec::new()).await;
        }
        head
    });
    (endpoint, server)
}

fn writes(case: &Case) -> Vec<Vec<u8>> {
    let mut head = format!("HTTP/1.1 {} X\r\ntransfer-encoding: chunked\r\n", case.status);
    head.extend(case.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")));
    let mut body = case.writes();
    body.retain(|chunk| !chunk.is_empty());
    body.extend((case.end == "clean").then(Vec::new));
    let framed =
        |chunk: Vec<u8>| [format!("{:x}\r\n", chunk.len()).as_bytes(), &chunk, b"\r\n"].concat();
    std::iter::once(format!("{head}\r\n").into()).chain(body.into_iter().map(framed)).collect()
}

fn case(name: &str) -> Case {
    Case::all().into_iter().find(|case| case.name == name).unwrap()
}

async fn call(
    endpoint: &ChatEndpoint,
    stream: bool,
    spent: &Cell<TokenUsage>,
    on_delta: impl FnMut(Delta<'_>),
) -> Result<Completion, ChatError> {
    let turns = [Arc::new(Turn::user("Hello".into()))];
    let request = ChatRequest { model: "m", turns: &turns, stream, ..ChatRequest::default() };
    let http = Http::new(Egress::default());
    let body = endpoint.encode(&request);
    let limits = ReplyLimits { bytes: 1 << 20, silence: None };
    endpoint.send(&http, &request, body, limits, spent, on_delta).await
}

async fn play(case: Case, stream: bool) -> (Result<Completion, ChatError>, TokenUsage) {
    let spent = Cell::default();
    (call(&serve(case).await.0, stream, &spent, |_| {}).await, spent.get())
}

fn run(test: impl Future<Output = ()>) {
    actix_rt::System::new().block_on(test);
}

#[test]
fn every_scripted_reply_gives_its_result_and_its_cost() {
    run(async {
        for case in Case::all() {
            for stream in [false, true] {
                let (outcome, spent) = play(case.clone(), stream).await;
                case.check(&outcome);
                match outcome {
                    Ok(completion) => assert_eq!(spent, completion.usage, "{}", case.name),
                    Err(_) => {
                        assert_eq!(spent.input_tokens > 0, case.status == 200, "{}", case.name)
                    }
                }
            }
        }
    });
}

#[test]
fn faults_are_told_from_refusals() {
    run(async {
        for (name, transient) in [
            ("openai_connection_cut", true),
            ("openai_ends_early", true),
            ("openai_html_502", true),
            ("anthropic_error_in_stream", true),
            ("openai_quota_429", false),
            ("openai_tool_cut_by_length", false),
            ("ollama_error_404", false),
        ] {
            assert_eq!(
                play(case(name), true).await.0.unwrap_err().is_transient(),
                transient,
                "{name}"
            );
        }
    });
}

#[test]
fn each_provider_gets_its_key_in_its_own_header() {
    run(async {
        for (name, expected) in [
            (
                "openai",
                ["POST /v1/chat/completions ", "authorization: Bearer sk-", "application/json"],
            ),
            (
                "anthropic",
                ["POST /v1/messages ", "x-api-key: sk-", "anthropic-version: 2023-06-01"],
            ),
            ("ollama", ["POST /api/chat ", "authorization: Bearer sk-", "application/json"]),
        ] {
            let (endpoint, server) = serve(case(&format!("{name}_baseline_text"))).await;
            call(&endpoint, false, &Cell::default(), |_| {}).await.unwrap();
            let head = server.await.unwrap();
            assert!(expected.iter().all(|part| head.contains(part)), "{head}");
            assert_eq!(head.matches(KEY).count(), 1);
            assert!(!format!("{endpoint:?}").contains(KEY));
        }
    });
}

#[test]
fn an_error_keeps_the_servers_hints_and_hides_the_key() {
    run(async {
        let mut case = case("openai_error_flat_body");
        case.chunks = vec![json!({ "error": format!("bad key {KEY}") }).to_string()];
        case.end = "cut".into();
        case.headers.insert("Retry-After".into(), "7".into());
        case.headers.insert("x-should-retry".into(), "true".into());
        let error = play(case, false).await.0.unwrap_err();
        assert_eq!(error.to_string(), "the provider answered HTTP 400: bad key [redacted]");
        assert!(error.is_transient() && !format!("{error:?}").contains(KEY));
        assert_eq!(error.retry_after(), Some(Duration::from_secs(7)));
    });
}

#[test]
fn the_end_signal_ends_the_call_whatever_the_body_does_next() {
    run(async {
        for end in ["never", "cut"] {
            let case = Case { end: end.into(), ..case("openai_baseline_stream_text") };
            case.check(&play(case.clone(), true).await.0);
        }
    });
}

#[test]
fn a_dropped_call_hangs_up_and_leaves_its_cost() {
    run(async {
        let mut case = Case { end: "never".into(), ..case("anthropic_error_in_stream") };
        case.chunks.pop();
        let (endpoint, server) = serve(case).await;
        let spent = Cell::default();
        let has_text = Notify::new();
        tokio::select! {
            outcome = call(&endpoint, true, &spent, |_| has_text.notify_one()) => panic!("{outcome:?}"),
            () = has_text.notified() => {}
        }
        server.await.unwrap();
        assert_eq!(
            spent.get(),
            TokenUsage { input_tokens: 22, output_tokens: 2, ..TokenUsage::default() }
        );
    });
}

#[test]
fn a_stream_that_falls_silent_is_late() {
    run(async {
        let mut case = Case { end: "never".into(), ..case("anthropic_error_in_stream") };
        case.chunks.pop();
        let (endpoint, _server) = serve(case).await;
        let request = ChatRequest::default();
        let limits = ReplyLimits { bytes: 1 << 20, silence: Some(Duration::from_millis(50)) };
        let (http, spent) = (Http::new(Egress::default()), Cell::default());
        let sent =
            endpoint.send(&http, &request, endpoint.encode(&request), limits, &spent, |_| {});
        let error = sent.await.unwrap_err();
        assert!(error.is_transient() && error.fault() == Some(ModelFault::Late), "{error}");
    });
}

#[test]
fn a_call_that_was_never_sent_costs_nothing() {
    run(async {
        // Bound but not listening, so that no other test can take the port.
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let base = format!("http://{}", socket.local_addr().unwrap());
        let endpoint = ChatEndpoint::new(Provider::Ollama, None, Some(&base), "m").unwrap();
        let spent = Cell::default();
        assert!(call(&endpoint, false, &spent, |_| {}).await.unwrap_err().is_transient());
        assert_eq!(spent.get(), TokenUsage::default());
    });
}

#[test]
fn retry_hints_come_in_three_forms() {
    let now = httpdate::parse_http_date("Fri, 01 Jan 2027 00:00:00 GMT").unwrap();
    let millis = |ms: Option<&str>, after: &str| {
        let header = |name: &str| if name == "retry-after" { Some(after) } else { ms };
        retry_hint(header, now).map(|wait| wait.as_millis())
    };
    assert_eq!(millis(Some("250"), "9"), Some(250));
    assert_eq!(millis(Some("soon"), "1.5"), Some(1500));
    assert_eq!(millis(None, "Fri, 01 Jan 2027 00:00:30 GMT"), Some(30_000));
    for useless in ["0", "-1", "NaN", "inf", "1e18", "", "Thu, 31 Dec 2026 23:00:00 GMT"] {
        assert_eq!(millis(None, useless), None, "{useless}");
    }
}

#[test]
fn a_delay_that_no_clock_could_hold_is_passed_over() {
    let asked_for = |delay: &str| {
        let body = serde_json::json!({ "error": { "details": [{ "retryDelay": delay }] } });
        let error = ReplyError::Provider(ProviderError::new(Some(429), &body.to_string(), None));
        ChatError::Reply { error, retry_after: None }.retry_after()
    };
    assert_eq!([asked_for("30s"), asked_for("1e19s")], [Some(Duration::from_secs(30)), None]);
}
