//! A store that the released version left with work in it, which the binary now takes to its end.
//! `tests/stores/README.md` says what it holds.

use std::path::Path;

use super::*;
use crate::cli::harness::{Ended, Process, Project, text};
use crate::server::harness::{ANN, BOB, Served, runs_of};

const PROJECT_FILES: [&str; 5] =
    ["desk.yaml", "careful.yaml", "batch.yaml", "rows.jsonl", "callboard.toml"];
const CUT_OFF: &str = "Error: outcome unknown: the run was stopped before this call ended";

struct Upgraded {
    project: Project,
    shop: Shop,
}

impl Upgraded {
    async fn new() -> Self {
        let model = MockModel::with(|request, _| {
            let last = request["messages"].as_array().unwrap().last().unwrap();
            let said = text(&last["content"]);
            match said.strip_prefix("refund ").map(|order| order.parse::<u64>().unwrap()) {
                Some(order) => {
                    ModelReply::call("refund", json!({ "customer": "c", "order": order }))
                }
                None => ModelReply::text(format!("re: {said}")),
            }
        });
        let shop = Shop { model: model.await, tools: ToolServer::start().await };
        let project = Project::new();
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores/released");
        for name in PROJECT_FILES {
            std::fs::copy(folder.join(name), project.path(name)).unwrap();
        }
        project.write(".env", format!("MODEL_URL={}\nSHOP_URL={}", shop.model.url, shop.tools.url));
        project.store.load("released/ac306b9");
        project.store.end_leases();
        Self { project, shop }
    }

    async fn json(&self, line: &str, code: i32) -> Value {
        self.project.run(&format!("{line} --json")).await.exits(code).json()
    }

    /// Oldest first.
    async fn runs(&self) -> Vec<Value> {
        self.json("runs", 0).await.as_array().unwrap().iter().rev().cloned().collect()
    }

    async fn id_of(&self, message: &str) -> String {
        let runs = self.runs().await;
        let run = runs.iter().find(|run| run["input"]["message"] == message);
        text(&run.unwrap()["runId"]).into()
    }

    async fn say(&self, file: &str, session: &str, message: &str) -> Ended {
        let mut command = self.project.command(&format!("run {file} --session {session} --json"));
        Process::start(command.args(["-m", message])).end().await
    }

    async fn answer(&self, waiting: &Value, decision: &str) -> Value {
        self.json(&format!("answer {} {decision}", text(&waiting["inputs"][0]["id"])), 0).await
    }

    /// The orders that the tool server has been sent since the upgrade.
    fn refunded(&self) -> Value {
        self.shop.tools.calls().iter().map(|call| call.arguments["order"].clone()).collect()
    }
}

/// A run's answer, and how many calls it has made in all.
fn outcome(report: &Value) -> (&str, u64) {
    assert_eq!(report["status"], "SUCCESS", "{report}");
    (text(&report["results"][0]["payload"]["content"]), report["usage"]["calls"].as_u64().unwrap())
}

#[track_caller]
fn assert_asks_before_repeating(waiting: &Value) {
    let asked = &waiting["inputs"][0];
    assert_eq!(asked["kind"], "APPROVAL", "{waiting}");
    assert!(text(&asked["prompt"]).contains("earlier call to this tool is unknown"), "{waiting}");
}

#[tokio::test]
async fn every_run_is_listed_as_it_was_left() {
    let upgraded = Upgraded::new().await;
    let runs = upgraded.runs().await;
    let listed = runs.iter().map(|run| (text(&run["input"]["message"]), text(&run["status"])));
    assert_eq!(
        Vec::from_iter(listed),
        [
            ("refund 1", "SUCCESS"),
            ("refund 2", "WAITING"),
            ("refund 4", "SUCCESS"),
            ("ann alone", "SUCCESS"),
            ("ann first", "SUCCESS"),
            ("bob second", "SUCCESS"),
            ("hello", "SUCCESS"),
            ("refund 3", "RUNNING"),
            ("refund 11", "SUCCESS"),
            ("refund 12", "SUCCESS"),
            ("refund 13", "RUNNING"),
        ]
    );
    assert_eq!(upgraded.json("inputs", 0).await, runs[1]["inputs"]);
    assert_eq!((upgraded.shop.model.calls(), upgraded.refunded()), (0, json!([])));
}

#[tokio::test]
async fn a_conversation_goes_on_past_its_finished_call() {
    let upgraded = Upgraded::new().await;
    let again = upgraded.json(&format!("resume {}", upgraded.id_of("refund 1").await), 0).await;
    assert_eq!(outcome(&again), ("re: refunded order 1", 3));

    let next = upgraded.say("desk.yaml", "finished", "refund 5").await.exits(0).json();
    assert_eq!(outcome(&next), ("re: refunded order 5", 3));
    assert_eq!(
        upgraded.shop.last_heard(),
        ["refund 1", "refunded order 1", "re: refunded order 1", "refund 5", "refunded order 5"]
    );
    let turns = &upgraded.shop.model.requests()[0].body["messages"];
    let call = &turns[1]["tool_calls"][0];
    assert_eq!(call["function"]["arguments"], r#"{"customer":"c","order":1}"#);
    assert_eq!([&call["id"], &turns[2]["tool_call_id"]], ["call_1_0"; 2]);
    assert_eq!((upgraded.shop.model.calls(), upgraded.refunded()), (2, json!([5])));
}

#[tokio::test]
async fn a_waiting_run_makes_its_call_once_it_is_approved() {
    let upgraded = Upgraded::new().await;
    let waiting = upgraded.json(&format!("resume {}", upgraded.id_of("refund 2").await), 3).await;
    let arguments = &waiting["inputs"][0]["context"]["arguments"];
    assert_eq!(*arguments, json!({ "customer": "c", "order": 2 }));
    assert_eq!(upgraded.refunded(), json!([]));

    assert_eq!(outcome(&upgraded.answer(&waiting, "approve").await), ("re: refunded order 2", 3));
    assert_eq!((upgraded.shop.model.calls(), upgraded.refunded()), (1, json!([2])));
    upgraded.say("careful.yaml", "waiting", "bye").await.exits(0);
    assert_eq!(
        upgraded.shop.last_heard(),
        ["refund 2", "refunded order 2", "re: refunded order 2", "bye"]
    );
}

#[tokio::test]
async fn a_call_that_was_cut_off_is_sent_again_only_if_a_person_says_so() {
    for (decision, result, calls, refunded) in
        [("done --text paid", "paid", 3, json!([])), ("retry", "refunded order 3", 4, json!([3]))]
    {
        let upgraded = Upgraded::new().await;
        let resume = format!("resume {}", upgraded.id_of("refund 3").await);
        let waiting = upgraded.json(&resume, 3).await;
        let asked = &waiting["inputs"][0];
        assert_eq!(asked["options"], json!(["retry", "done", "fail"]));
        assert_eq!(asked["context"]["arguments"], json!({ "customer": "c", "order": 3 }));
        assert_eq!((upgraded.shop.model.calls(), upgraded.refunded()), (0, json!([])));

        let reply = format!("re: {result}");
        assert_eq!(outcome(&upgraded.answer(&waiting, decision).await), (&*reply, calls));
        assert_eq!((upgraded.shop.model.calls(), upgraded.refunded()), (1, refunded));

        // The result has taken the place of the note, so the tool needs no approval.
        upgraded.say("desk.yaml", "cut-off", "refund 5").await.exits(0);
        assert_eq!(
            upgraded.shop.last_heard(),
            ["hello", "re: hello", "refund 3", result, &reply, "refund 5", "refunded order 5"]
        );
    }
}

#[tokio::test]
async fn a_new_turn_finds_the_note_of_the_call_that_was_cut_off() {
    let upgraded = Upgraded::new().await;
    let waiting = upgraded.say("desk.yaml", "cut-off", "refund 3").await.exits(3).json();
    assert_asks_before_repeating(&waiting);
    assert_eq!(upgraded.shop.last_heard(), ["hello", "re: hello", "refund 3", CUT_OFF, "refund 3"]);
    upgraded.answer(&waiting, "reject").await;
    assert_eq!(upgraded.refunded(), json!([]));
}

#[tokio::test]
async fn a_tool_whose_server_hung_up_needs_approval_in_that_conversation() {
    let upgraded = Upgraded::new().await;
    let waiting = upgraded.say("desk.yaml", "hung-up", "refund 4").await.exits(3).json();
    assert_asks_before_repeating(&waiting);
    let heard = upgraded.shop.last_heard();
    let lost = &heard[1];
    assert!(lost.starts_with("Error: outcome unknown: tool 'refund' may have run"), "{lost}");
    assert_eq!(heard, ["refund 4", lost, &format!("re: {lost}"), "refund 4"]);
    assert_eq!(upgraded.refunded(), json!([]));

    assert_eq!(outcome(&upgraded.answer(&waiting, "approve").await), ("re: refunded order 4", 3));
    assert_eq!((upgraded.shop.model.calls(), upgraded.refunded()), (2, json!([4])));
}

#[tokio::test]
async fn a_batch_goes_on_without_its_finished_rows_and_calls() {
    let upgraded = Upgraded::new().await;
    let stored = upgraded.runs().await.split_off(8);
    let resume = "run batch.yaml --each rows.jsonl --parallel 1 --max-cost 100 --resume";
    for note in ["2 from before", "5 from before"] {
        let ended = upgraded.project.run(resume).await.exits(0).notes(note);
        // Ten answers, and an estimate for the one that the kill cut off.
        let ended = ended.notes("cost 10.2");
        // It would be noted if the stored total differed from the sum of the rows.
        assert!(!ended.stderr.contains("the batch has cost"), "{ended:#?}");
        let reports = ended.json_lines();
        assert_eq!(
            Vec::from_iter(reports.iter().map(outcome)),
            [
                ("re: refunded order 11", 3),
                ("re: refunded order 12", 3),
                ("re: refunded order 13", 4),
                ("re: refunded order 14", 3),
                ("re: refunded order 15", 3),
            ]
        );
        for (before, now) in stored.iter().zip(&reports) {
            assert_eq!(before["runId"], now["runId"]);
        }
        assert_eq!((upgraded.shop.model.calls(), upgraded.refunded()), (5, json!([14, 15])));
    }
}

#[tokio::test]
async fn callers_keep_their_runs_and_go_on_with_their_conversations() {
    let upgraded = Upgraded::new().await;
    let command = upgraded.project.command("serve desk.yaml --listen 127.0.0.1:0");
    let server = Served::by(tokio::process::Command::from(command).kill_on_drop(true)).await;
    for (key, messages) in [(ANN, &["ann first", "ann alone"][..]), (BOB, &["bob second"])] {
        let runs = server.get(key, "/v1/runs").await.expect(200);
        let own = runs.as_array().unwrap().iter().map(|run| text(&run["input"]["message"]));
        assert_eq!(Vec::from_iter(own), messages);
    }

    let heard_after = async |key, session: &str| {
        let input = json!({ "sessionId": session, "message": "bye" });
        let report = server.post(key, &runs_of("desk"), input).await.expect(200);
        assert_eq!(outcome(&report), ("re: bye", 1));
        upgraded.shop.last_heard()
    };
    assert_eq!(heard_after(ANN, "one-caller").await, ["ann alone", "re: ann alone", "bye"]);
    // A conversation that two callers used belongs to neither.
    assert_eq!(heard_after(BOB, "two-callers").await, ["bye"]);
    assert_eq!((upgraded.shop.model.calls(), upgraded.refunded()), (2, json!([])));
}
