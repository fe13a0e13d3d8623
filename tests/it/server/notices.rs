//! Notices, from `serve`, from `run` and from the library.

use std::collections::BTreeSet;

use callboard::{NoticeType, Notify, RunStatus, Runtime, Settings, Value, json};
use futures_util::future::join_all;

use super::harness::*;
use crate::support::{Receiver, eventually, in_time, workflow};

/// With the workflows `broken`, which fails, and `hasty`, whose question expires at once.
async fn project() -> Project {
    let project = Project::new().await;
    let more = json!({ "workflows": { "broken": broken(), "hasty": { "nodes": [{
        "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Now?", "ttlSeconds": 1 },
    }] } } });
    std::fs::write(project.folder.path().join("more.json"), more.to_string()).unwrap();
    project
}

fn broken() -> Value {
    let config = json!({ "prompt": "${payload.missing}" });
    json!({ "nodes": [{ "nodeId": "ask", "type": "ASK_INPUT", "config": config }] })
}

fn notify(project: &Project, items: &[(&Receiver, &str)]) {
    let item = |(to, more): &(&Receiver, &str)| format!("[[notify]]\nurl = '{}'\n{more}\n", to.url);
    let text = String::from_iter(items.iter().map(item));
    std::fs::write(project.folder.path().join("callboard.toml"), text).unwrap();
}

async fn run(project: &Project, arguments: &[&str]) -> (Option<i32>, String) {
    let ended = in_time(project.command(arguments).output()).await.unwrap();
    (ended.status.code(), String::from_utf8(ended.stderr).unwrap())
}

const RUN_BROKEN: [&str; 4] = ["run", "more.json", "--workflow", "broken"];

#[tokio::test]
async fn questions_deadlines_and_failures_are_sent_and_logged_with_nobody_asking() {
    let project = project().await;
    let (all, slack) = (Receiver::answering(&[]).await, Receiver::answering(&[]).await);
    let for_slack = "format = 'slack'\non = 'run.failed'";
    notify(&project, &[(&all, "secret = 'whsec_c2lnbmluZyBrZXk='"), (&slack, for_slack)]);
    let served = project.serve(&["--set", "server.public-url=https://ops.example.com/board"]).await;

    let waiting = served.run(OPERATOR, "gated").await;
    let opened = all.until(1).await.remove(0);
    let data = &opened.body["data"];
    let run = waiting["runId"].as_str().unwrap();
    assert_eq!((&data["id"], &data["prompt"]), (&waiting["inputs"][0]["id"], &json!("Send it?")));
    assert_eq!(data["url"], format!("https://ops.example.com/board/#{run}"));
    assert!(opened.headers["webhook-signature"].to_str().unwrap().starts_with("v1,"));
    // The resumed run comes past its question again.
    assert_eq!(served.answer(OPERATOR, &waiting, "approve").await.expect(200)["status"], "SUCCESS");

    let failed = served.run(OPERATOR, "broken").await;
    assert_eq!(all.until(2).await[1].body["data"]["error"], failed["error"]);
    assert!(slack.until(1).await[0].body["text"].as_str().unwrap().contains("'broken' has failed"));

    served.launch("hasty").await;
    all.until(4).await;
    let types = ["question.opened", "run.failed", "question.opened", "question.expired"];
    assert_eq!(all.types()[..4], types);

    served.terminate();
    let log = in_time(served.child.wait_with_output()).await.unwrap().stderr;
    let log = String::from_utf8(log).unwrap();
    assert_eq!(log.matches(&format!("in run {run} of 'gated' waits")).count(), 1, "{log}");
    assert!(log.contains("of 'broken' has failed: node 'ask'"), "{log}");
}

#[tokio::test]
async fn a_server_tells_of_the_deadline_of_a_run_from_a_terminal_and_leaves_the_run_alone() {
    let project = project().await;
    // On a busy machine, the deadline may pass before the command has left the run.
    let leaves_a_run = async || run(&project, &["run", "more.json", "--workflow", "hasty"]).await.0;
    eventually(async || leaves_a_run().await == Some(3)).await;
    let listed = async || {
        String::from_utf8(project.command(&["runs"]).output().await.unwrap().stdout).unwrap()
    };
    eventually(async || !listed().await.contains("WAITING")).await;

    let receiver = Receiver::answering(&[]).await;
    notify(&project, &[(&receiver, "")]);
    let _served = project.serve(&[]).await;
    assert_eq!(receiver.until(1).await[0].body["type"], "question.expired");
    assert!(listed().await.contains("RUNNING (question expired)"));
}

#[tokio::test]
async fn a_notice_keeps_its_id_through_a_redirect_and_a_kill() {
    let project = project().await;
    let receiver = Receiver::answering(&[307, Receiver::SILENCE]).await;
    notify(&project, &[(&receiver, "")]);
    let mut first = project.serve(&[]).await;
    first.run(OPERATOR, "gated").await;
    receiver.until(2).await;
    first.child.kill().await.unwrap();

    let _second = project.serve(&[]).await;
    let posted = receiver.until(3).await;
    for again in &posted {
        assert_eq!((again.path.as_str(), &again.body), ("/hook", &posted[0].body));
        assert_eq!(again.headers["webhook-id"], posted[0].headers["webhook-id"]);
    }
}

#[tokio::test]
async fn two_workers_send_each_notice_once_and_a_dead_receiver_holds_nothing_up() {
    let project = project().await;
    let live = Receiver::answering(&[]).await;
    let dead = Receiver::answering(&[Receiver::SILENCE; 99]).await;
    notify(&project, &[(&dead, ""), (&live, "")]);
    let workers = [project.serve(&[]).await, project.serve(&[]).await];
    join_all((0..20).map(|n| workers[n % 2].run(OPERATOR, "broken"))).await;
    let posted = live.until(20).await;
    let runs = BTreeSet::from_iter(posted.iter().map(|it| it.body["data"]["runId"].to_string()));
    assert_eq!((runs.len(), posted.len()), (20, 20));
}

#[tokio::test]
async fn run_sends_its_notices_and_those_that_were_left() {
    let project = project().await;
    let receiver = Receiver::answering(&[500]).await;
    notify(&project, &[(&receiver, "")]);
    let (code, log) = run(&project, &RUN_BROKEN).await;
    assert_eq!(code, Some(1));
    assert!(log.contains("not delivered: the receiver answered HTTP 500"), "{log}");
    assert!(!log.contains("/hook"), "{log}");

    let succeeds = ["run", "flows.json", "--workflow", "chat", "-m", "hi"];
    crate::support::eventually(async || {
        assert_eq!(run(&project, &succeeds).await.0, Some(0));
        receiver.posted().len() == 2
    })
    .await;
    run(&project, &[&RUN_BROKEN[..], &["--store", "memory"]].concat()).await;
    assert_eq!(receiver.types(), ["run.failed"; 3]);
}

#[tokio::test]
async fn a_run_that_stays_paused_has_one_notice() {
    let project = project().await;
    let receiver = Receiver::answering(&[]).await;
    notify(&project, &[(&receiver, "on = ['run.paused']")]);
    let flow = json!({ "nodes": [
        { "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Go?" } },
        { "nodeId": "say", "type": "LLM_CALL",
          "config": project.model.config(json!({ "prompt": "hi", "apiKey": "decrypted:key" })) },
    ] });
    std::fs::write(project.folder.path().join("keyed.json"), flow.to_string()).unwrap();
    let mut start = project.command(&["run", "keyed.json", "--json"]);
    let started = in_time(start.env("CALLBOARD_SECRET_KEY", "the-key").output()).await.unwrap();
    let waiting: Value = serde_json::from_slice(&started.stdout).unwrap();
    let answer = ["answer", waiting["inputs"][0]["id"].as_str().unwrap(), "approve"];
    assert_eq!(run(&project, &answer).await.0, Some(3));
    assert_eq!(run(&project, &["resume", waiting["runId"].as_str().unwrap()]).await.0, Some(3));
    assert_eq!(receiver.types(), ["run.paused"]);
}

#[tokio::test]
async fn the_egress_rules_hold_for_notices() {
    let project = project().await;
    let receiver = Receiver::answering(&[]).await;
    notify(&project, &[(&receiver, "")]);
    let elsewhere = ["--set", "egress.allowed-hosts=api.example.com"];
    let refusal = "notify item 1: Host '127.0.0.1' is not in egress.allowed-hosts";
    let serve = ["serve", ".", "--listen", "127.0.0.1:0"];
    for command in [serve, RUN_BROKEN] {
        let (_, log) = run(&project, &[&command[..], &elsewhere].concat()).await;
        assert!(log.contains(refusal), "{log}");
    }
    assert!(receiver.posted().is_empty());
}

#[tokio::test]
async fn forget_drops_the_unsent_notices_of_its_runs() {
    let project = project().await;
    let receiver = Receiver::answering(&[500; 99]).await;
    notify(&project, &[(&receiver, "")]);
    let flow = json!({ "nodes": [
        { "nodeId": "talk", "type": "AGENT",
          "config": project.model.config(json!({ "memory": { "sessionId": "${payload.sessionId}" } })) },
        { "nodeId": "ask", "type": "ASK_INPUT", "config": { "prompt": "Send ${start.message}?" } },
    ] });
    std::fs::write(project.folder.path().join("talk.json"), flow.to_string()).unwrap();
    run(&project, &["run", "talk.json", "--session", "s", "-m", "my-private-words"]).await;
    assert_eq!(receiver.posted()[0].body["data"]["prompt"], "Send my-private-words?");
    assert_eq!(run(&project, &["forget", "--session", "s"]).await.0, Some(0));
    assert!(!project.store.contents().iter().any(|text| text.contains("my-private-words")));
}

#[tokio::test]
async fn a_receiver_that_is_gone_gets_nothing_more() {
    let receiver = Receiver::answering(&[410]).await;
    let mut settings = Settings::default();
    settings.notify(Notify::webhook("decrypted:hook").on([NoticeType::RunFailed])).unwrap();
    let runtime = Runtime::builder().settings(settings).secret("hook", &*receiver.url);
    let runtime = runtime.start().unwrap();
    for _ in 0..2 {
        let report = runtime.run(&workflow(broken()), json!({})).await.unwrap();
        assert_eq!(report.status, RunStatus::Failure);
    }
    runtime.shutdown().await;
    assert_eq!(receiver.types(), ["run.failed"]);
}

#[test]
fn a_bad_receiver_is_refused_with_its_line_and_is_not_quoted() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("callboard.toml");
    let url = "url = 'https://example.com/private'";
    for (item, problem) in [
        ("url = 'example.com/private'".into(), "url must be a URL"),
        ("url = 'ftp://example.com/private'".into(), "url must be a URL"),
        ("url = 'https://example.com/${env.private}'".into(), "one reference as a whole"),
        ("secret = 'private'".into(), "url must be text"),
        (format!("{url}, secret = 'private!'"), "secret must be whsec_"),
        (format!("{url}, secret = 'cHJpdmF0ZQ', format = 'slack'"), "of no use to Slack"),
        (format!("{url}, format = 'teams'"), "format must be webhook or slack"),
        (format!("{url}, on = ['run.fail']"), "(did you mean 'run.failed'?)"),
        (format!("{url}, on = []"), "on must not be empty"),
        (format!("{url}, secrets = 'x'"), "(did you mean 'secret'?)"),
        (format!("{url} }}, {{ {url}"), "item 2: has the url of an earlier item"),
    ] {
        std::fs::write(&file, format!("\nnotify = [{{ {item} }}]")).unwrap();
        let error = Settings::from_file(&file).unwrap_err().to_string();
        assert!(error.contains(":2: notify item ") && error.contains(problem), "{error}");
        assert!(!error.split(":2:").nth(1).unwrap().contains("private"), "{error}");
    }
    std::fs::write(&file, format!("[[notify]]\n{url}\n[[notify]]\non = 'run.failed'\nurl = 'x'"))
        .unwrap();
    assert!(Settings::from_file(&file).unwrap_err().to_string().contains(":5: notify item 2: url"));
    std::fs::write(&file, format!("[notify]\n{url}")).unwrap();
    assert!(!format!("{:?}", Settings::from_file(&file).unwrap()).contains("private"));
    assert!(Settings::default().set("server.public-url", "ops.example.com").is_err());
}
