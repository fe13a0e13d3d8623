//! Event streams: live, late, resumed and slow.

use callboard::json;

use super::harness::*;
use super::stream::{text_in, types_of};
use crate::support::{MockModel, ModelReply, eventually};

const UP_TO_THE_WAIT: &str = "text nodeEnd input waiting";
const AFTER_THE_WAIT: &str = "nodeEnd text nodeEnd runEnd";

#[tokio::test]
async fn a_stream_lasts_across_a_wait_and_can_be_resumed_after_any_event() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let start = server.request("", &format!("POST {}", runs_of("gated"))).json(&hello());
    let mut live = server.events(start).await;
    let mut heard = live.until("waiting").await;
    let waiting = heard.last().unwrap()["report"].clone();
    let answer = server.request(OPERATOR, &format!("POST {}", answer_to(&waiting)));
    let after = server.events(answer.json(&json!({ "decision": "approve" }))).await.rest().await;
    assert_eq!((&*types_of(&heard), &*types_of(&after)), (UP_TO_THE_WAIT, AFTER_THE_WAIT));
    assert_eq!(live.rest().await, after);
    heard.extend(after);
    assert_eq!(text_in(&heard), "echo: hello out thereecho: sent it");
    assert!(project.model.requests().iter().all(|request| request.body["stream"] == true));

    let mut last_id = String::new();
    for event in &heard {
        let mut resumed = server.follow(&waiting, &last_id).await;
        assert_eq!(resumed.next().await.as_ref(), Some(event));
        last_id = resumed.last_id;
    }
    let again = || server.request(OPERATOR, &format!("GET {}", path_of(&waiting, "/events")));
    server.send(again().header("last-event-id", last_id)).await.expect(204);
    server.send(again().header("last-event-id", "x")).await.refusal(400, "Last-Event-ID");
}

#[tokio::test]
async fn a_run_that_nobody_listened_to_is_told_from_its_start() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let waiting = server.run("", "gated").await;
    server.answer(OPERATOR, &waiting, "approve").await.expect(200);
    let heard = server.follow(&waiting, "").await.rest().await;
    assert_eq!(types_of(&heard), format!("{UP_TO_THE_WAIT} {AFTER_THE_WAIT}"));
    assert_eq!(text_in(&heard), "echo: hello out thereecho: sent it");
}

#[tokio::test]
async fn following_a_waiting_run_tells_of_the_wait_once() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let waiting = server.run("", "gated").await;
    let mut late = server.follow(&waiting, "").await;
    assert_eq!(types_of(&late.until("waiting").await), UP_TO_THE_WAIT);
    server.answer(OPERATOR, &waiting, "approve").await.expect(200);
    assert_eq!(types_of(&late.rest().await), AFTER_THE_WAIT);
}

#[tokio::test]
async fn after_a_restart_a_snapshot_stands_in_for_the_events_that_are_gone() {
    let project = Project::new().await;
    let mut server = project.serve(&[]).await;
    let ended = server.run("", "chat").await;
    let waiting = server.run("", "gated").await;
    let mut before = server.follow(&waiting, "").await;
    before.until("waiting").await;
    server.child.kill().await.unwrap();

    let server = project.serve(&[]).await;
    let told = server.follow(&ended, "").await.rest().await;
    assert_eq!((&*types_of(&told), &told[1]["report"]), ("snapshot runEnd", &ended));
    assert_eq!(told[0]["steps"][0]["output"]["turn"]["content"], "echo: hello out there");

    let mut resumed = server.follow(&waiting, &before.last_id).await;
    assert_eq!(types_of(&resumed.until("waiting").await), "snapshot waiting");
    server.answer(OPERATOR, &waiting, "approve").await.expect(200);
    assert_eq!(text_in(&resumed.rest().await), "echo: sent it");
}

#[tokio::test]
async fn what_another_process_did_meanwhile_is_not_passed_over() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    let other = project.serve(&[]).await;
    let waiting = server.run("", "gated").await;
    other.answer(OPERATOR, &waiting, "approve").await.expect(200);
    let heard = server.follow(&waiting, "").await.rest().await;
    assert_eq!(types_of(&heard), format!("{UP_TO_THE_WAIT} snapshot runEnd"));
    assert_eq!(heard[4]["steps"][2]["output"]["turn"]["content"], "echo: sent it");
}

#[tokio::test]
async fn the_events_of_old_runs_give_way_to_those_of_new_ones() {
    let long = "x".repeat(1_500_000);
    let project = Project::with(MockModel::replying([ModelReply::text(long)]).await);
    let server = project.serve(&["--store", "memory"]).await;
    let oldest = server.run("", "chat").await;
    for _ in 0..12 {
        server.run("", "gated").await;
    }
    assert_eq!(types_of(&server.follow(&oldest, "").await.rest().await), "snapshot runEnd");
}

#[tokio::test]
async fn a_caller_that_hangs_up_keeps_its_run() {
    let project = Project::new().await;
    let server = project.serve(&[]).await;
    project.model.hold();
    for (accepted, calls) in [("application/json", 1), ("text/event-stream", 2)] {
        let request = server.request("", &format!("POST {}", runs_of("chat"))).json(&hello());
        let reading = async { request.header("accept", accepted).send().await?.bytes().await };
        tokio::select! {
            early = reading => panic!("{early:?}"),
            () = eventually(async || project.model.calls() == calls) => {}
        }
    }
    let runs = server.get(OPERATOR, "/v1/runs").await.expect(200);
    project.model.release();
    server.until(&runs[0], "SUCCESS").await;
    server.until(&runs[1], "SUCCESS").await;
}

#[tokio::test]
async fn a_reader_that_does_not_read_holds_up_no_run_and_loses_nothing() {
    let long = format!("{} ", "x".repeat(4999)).repeat(1000);
    let project = Project::with(MockModel::replying([ModelReply::text(&long)]).await);
    let server = project.serve(&["--store", "memory"]).await;
    let start = server.request("", &format!("POST {}", runs_of("gated"))).json(&hello());
    let mut slow = server.events(start).await;
    let inputs = async || server.get(OPERATOR, "/v1/inputs").await.expect(200);
    eventually(async || inputs().await != json!([])).await;
    assert!(text_in(&slow.until("waiting").await) == long);
}
