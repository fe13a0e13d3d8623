//! `run --each`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use callboard::{Value, json};
use rustix::process::Signal;

use super::harness::{Process, Project, text};
use super::llm;
use crate::support::*;

const EACH: &str = "run flow.json --each rows.jsonl";

fn write_rows(project: &Project, messages: impl IntoIterator<Item = impl ToString>) {
    let line = |message: String| format!("{}\n", json!({ "message": message }));
    let lines = messages.into_iter().map(|message| line(message.to_string()));
    project.write("rows.jsonl", String::from_iter(lines));
}

fn column<'a>(reports: &'a [Value], pointer: &str) -> Vec<&'a str> {
    reports
        .iter()
        .map(|report| report.pointer(pointer).and_then(Value::as_str).unwrap_or("-"))
        .collect()
}

/// Each call costs 1.
fn priced(model: &MockModel) -> Value {
    llm("ask", model, json!({ "prices": { "input": 50_000, "output": 100_000 } }))
}

#[tokio::test]
async fn rows_run_at_once_and_report_in_order_past_a_bad_one() {
    let model = MockModel::echo().await;
    let project = Project::with(&llm("ask", &model, json!({ "concurrency": 8 })));
    let rows =
        (1..=300).map(|n| if n == 5 { "{oops\n".into() } else { format!("{{\"message\":{n}}}\n") });
    project.write("rows.jsonl", String::from_iter(rows));
    model.hold();
    let process = project.start(EACH);
    eventually(async || model.in_flight() == 8).await;
    model.release();
    let reports = process.end().await.exits(1).notes("300 rows, 1 failed; 299 calls").json_lines();
    for (report, line) in reports.iter().zip(1..=300).filter(|(_, line)| *line != 5) {
        assert_eq!(
            (&report["line"], &report["input"]),
            (&json!(line), &json!({ "message": line }))
        );
        assert_eq!(report["results"][0]["payload"]["content"], format!("echo: {line}"));
    }
    let keys = |report: &Value| Vec::from_iter(report.as_object().unwrap().keys().cloned());
    assert_eq!((keys(&reports[4]), &reports[4]["status"]), (keys(&reports[0]), &json!("FAILURE")));
    assert!(text(&reports[4]["error"]).starts_with("line 5: not valid JSON"));
    assert_eq!((reports.len(), model.most_in_flight()), (300, 8));
}

#[tokio::test]
async fn csv_rows_are_objects_and_a_limit_takes_the_first() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    project.write("rows.csv", "\u{feff}id;text\r\n007;\"a;b\"\r\n\r\n8;c\r\n9;d\r\n");
    let reports =
        project.run("run flow.json --each rows.csv --limit 2").await.exits(0).json_lines();
    assert_eq!(reports[0]["results"][0]["payload"], json!({ "id": "007", "text": "a;b" }));
    assert_eq!((reports.len(), &reports[1]["line"]), (2, &json!(4)));
    project.run("run flow.json --each gone.csv").await.exits(2).notes("gone.csv");
    project.run("run flow.json --limit 2").await.exits(2).notes("--each");
    project
        .start_at_terminal("run flow.json --each rows.csv")
        .end()
        .await
        .exits(0)
        .shows("/s, cost");
}

#[tokio::test]
async fn rows_are_answered_before_the_input_has_ended() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    let mut process = project.start("run flow.json --each - --store memory");
    for row in 1..=2 {
        process.types("{}\n");
        process.shows(row, "SUCCESS").await;
    }
    process.end().await.exits(0);
}

#[tokio::test]
async fn a_transient_failure_is_tried_three_more_times() {
    let busy = ModelReply::Raw(503, vec![("retry-after", "0".into())], String::new());
    let model = MockModel::replying([busy]).await;
    let project = Project::with(&llm("ask", &model, json!({})));
    write_rows(&project, ["a"]);
    project.run(EACH).await.exits(1).notes("line 1 failed");
    assert_eq!(model.calls(), 4);
}

#[tokio::test]
async fn max_cost_bounds_the_batch_across_resumes() {
    let model = MockModel::echo().await;
    let project = Project::with(&priced(&model));
    write_rows(&project, 1..=20);
    let stopped = project.run(&format!("{EACH} --max-cost 2.5 --parallel 4")).await.exits(1);
    let reports = stopped.notes("not run").json_lines();
    assert_eq!((reports.len(), model.calls()), (20, 3));
    assert!(text(&reports[19]["error"]).contains("--max-cost") && reports[19]["runId"].is_null());

    project.run(&format!("{EACH} --max-cost 2.5 --resume")).await.exits(1);
    assert_eq!(model.calls(), 3);
    project.run(&format!("{EACH} --max-cost 9.5 --resume")).await.exits(1);
    assert_eq!(model.calls(), 10);
    project.run(&format!("{EACH} --resume")).await.exits(0).notes("10 from before");
    assert_eq!(model.calls(), 20);

    project.write("flow.json", llm("ask", &model, json!({})).to_string());
    project.run(&format!("{EACH} --max-cost 1")).await.exits(2).notes("needs prices");
    let listed = project.run(&format!("{EACH} --max-cost 1 --model openai:gpt-5")).await.exits(0);
    assert!(listed.json_lines()[0]["usage"]["cost"].as_f64() > Some(0.0));
}

#[tokio::test]
async fn rows_that_answers_drive_on_stay_under_the_cost_limit() {
    let model = MockModel::echo().await;
    let mut ask = priced(&model);
    ask["config"]["prompt"] = "${start.message}".into();
    let approve = json!({ "nodeId": "ok", "type": "ASK_INPUT", "config": { "prompt": "Go on?" } });
    let project = Project::with(&json!({ "nodes": [approve, ask] }));
    write_rows(&project, 1..=4);
    let waiting = project.run(&format!("{EACH} --max-cost 1.5")).await.exits(3).json_lines();
    for (input, code) in column(&waiting, "/inputs/0/id").into_iter().zip([0, 0, 1, 1]) {
        project.run(&format!("answer {input} approve")).await.exits(code);
    }
    assert_eq!(model.calls(), 2);
}

#[tokio::test]
async fn rows_that_a_signal_interrupted_go_on_under_the_cost_limit() {
    let model = MockModel::echo().await;
    let prices = json!({ "input": 0, "output": 200_000 });
    let project = Project::with(&llm("ask", &model, json!({ "prices": prices, "concurrency": 2 })));
    write_rows(&project, 1..=10);
    model.hold();
    let process = project.start(EACH);
    eventually(async || project.run("runs --json").await.json()[9].is_object()).await;
    eventually(async || model.calls() == 2).await;
    process.signal(Signal::INT);
    let stopped = process.end().await.exits(130).notes("--resume").json_lines();

    model.release();
    let resumed =
        project.run(&format!("{EACH} --resume --max-cost 2.5")).await.exits(1).json_lines();
    assert_eq!(column(&resumed, "/runId"), column(&stopped, "/runId"));
    assert_eq!(model.calls(), 2 + 3);
}

#[tokio::test]
async fn only_resume_reprints_and_only_rows_that_are_unchanged() {
    let model = MockModel::with(|_, number| ModelReply::text(format!("#{number}"))).await;
    let project = Project::with(&llm("ask", &model, json!({})));
    let answers = async |flags: &str| {
        let ended = project.run(&format!("{EACH} --parallel 1 {flags}")).await.exits(0);
        column(&ended.json_lines(), "/results/0/payload/content").join(" ")
    };
    write_rows(&project, ["a", "b", "a"]);
    assert_eq!(answers("--resume").await, "#0 #1 #2");
    assert_eq!(answers("").await, "#3 #4 #5");
    assert_eq!(answers("--resume").await, "#3 #4 #5");
    write_rows(&project, ["a", "a", "a", "B"]);
    assert_eq!(answers("--resume").await, "#3 #5 #6 #7");
    assert_eq!(answers("--resume").await, "#3 #5 #6 #7");

    project.write("script.yaml", "replies: {ask: [scripted]}");
    assert_eq!(answers("--script script.yaml --limit 1").await, "scripted");
    assert_eq!(answers("--resume --limit 1").await, "#3");
    project.run(&format!("{EACH} --resume --store memory")).await.exits(2);
}

#[tokio::test]
async fn a_failed_row_runs_again_unless_its_tool_has_run() {
    let tools = ToolServer::start().await;
    let mended = Arc::new(AtomicBool::new(false));
    let fails_on = async |word: &'static str| {
        let mended = mended.clone();
        MockModel::with(move |request, _| match request["messages"][0]["content"] == word {
            true if !mended.load(SeqCst) => ModelReply::error(400, "not now"),
            _ => ModelReply::text("fine"),
        })
        .await
    };
    let prompt = json!({ "prompt": "${start.message}" });
    let arguments = json!({ "arguments": { "text": "${start.message}" } });
    let project = Project::with(&json!({ "nodes": [
        llm("before", &fails_on("early").await, prompt.clone()),
        { "nodeId": "act", "type": "MCP_TOOL_CALL", "config": tools.config("echo", arguments) },
        llm("after", &fails_on("late").await, prompt),
    ] }));
    write_rows(&project, ["early", "late"]);
    project.run(EACH).await.exits(1).notes("2 failed");
    mended.store(true, SeqCst);
    for _ in 0..2 {
        let ended = project.run(&format!("{EACH} --resume")).await.exits(1).notes("a tool had");
        assert_eq!(column(&ended.json_lines(), "/status"), ["SUCCESS", "FAILURE"]);
    }
    assert_eq!(tools.calls().len(), 2);
}

#[tokio::test]
async fn rows_that_only_wait_exit_3_and_are_collected_later() {
    let project = Project::with(&json!({ "type": "ASK_INPUT", "config": { "prompt": "Sure?" } }));
    write_rows(&project, ["a", "b"]);
    let waiting = project.run(EACH).await.exits(3).notes("callboard inputs").json_lines();
    for (input, exit) in column(&waiting, "/inputs/0/id").into_iter().zip([3, 0]) {
        project.run(&format!("answer {input} approve")).await.exits(0);
        let reports = project.run(&format!("{EACH} --resume")).await.exits(exit).json_lines();
        assert_eq!(column(&reports, "/runId"), column(&waiting, "/runId"));
    }
    project.run(&format!("{EACH} --store memory")).await.exits(3);
}

#[tokio::test]
async fn a_batch_stops_when_its_reader_leaves() {
    let model = MockModel::echo().await;
    let project = Project::with(&llm("ask", &model, json!({})));
    write_rows(&project, 0..20_000);
    let (_, writer) = std::io::pipe().unwrap();
    let mut command = project.command(&format!("{EACH} --parallel 2"));
    Process::start(command.stdout(writer)).end().await.exits(1).notes("stdout was closed");
    assert!(model.calls() < 20_000);
}

#[tokio::test]
async fn a_batch_whose_first_runs_may_be_pruned_is_not_resumed() {
    let ask = json!({ "type": "ASK_INPUT", "config": { "prompt": "Go on?" } });
    let project = Project::with(&ask);
    write_rows(&project, ["waits, and so is never pruned"]);
    let advised = project.run(&format!("{EACH} --set llm.max-input-chars=9")).await.exits(3);
    let store = if project.store.is_postgres() { " --store postgres://..." } else { "" };
    advised.notes(&format!("callboard inputs{store} --set 'llm.max-input-chars=9'"));
    let resumed = project.run(&format!("{EACH} --resume --set store.retention=1ms")).await;
    resumed.exits(2).notes("older than store.retention");
}

#[tokio::test]
async fn numbers_with_a_decimal_comma_need_the_flag() {
    let mapping = json!({ "mapping": { "large": "payload.sum > 1000" } });
    let project = Project::with(&json!({ "type": "MAPPER", "config": mapping }));
    project.write("rows.csv", "id;sum;rate\n1;1.200;0\n2;12,5;0\n3;7;0,5\n");
    let each = "run flow.json --each rows.csv";
    project.run(each).await.exits(1).notes("3 rows, 2 failed").notes("--decimal comma");
    let reports = project.run(&format!("{each} --decimal comma --resume")).await;
    let reports = reports.exits(0).json_lines();
    let large = reports.iter().map(|report| report["results"][0]["payload"]["large"].clone());
    assert_eq!(Value::from_iter(large), json!([true, false, false]));
    assert_eq!(column(&reports, "/input/rate"), ["0", "0", "0.5"]);
    project.run(&format!("{each} --decimal comma --resume")).await.exits(0).notes("3 from before");
    project.run(&format!("{each} --resume")).await.exits(2).notes("give --decimal again");
}

#[tokio::test]
async fn correcting_a_waiting_row_withdraws_its_old_question_and_counts_what_it_cost() {
    let model = MockModel::echo().await;
    let ask = json!({ "nodeId": "gate", "type": "ASK_INPUT", "config": { "prompt": "${start.message}" } });
    let project = Project::with(&json!({ "nodes": [priced(&model), ask] }));
    let open = async || project.run("inputs --json").await.json().as_array().unwrap().clone();
    write_rows(&project, ["pay 10", "pay 20"]);
    project.run(EACH).await.exits(3);
    project.run(&format!("{EACH} --resume --limit 1")).await.exits(3);
    assert_eq!(open().await.len(), 2);
    write_rows(&project, ["pay 10", "pay 21"]);
    let resumed = project.run(&format!("{EACH} --resume")).await.exits(3);
    resumed.notes("Cancelled 1 run").notes("the batch has cost 3");
    assert_eq!(column(&open().await, "/prompt"), ["pay 10", "pay 21"]);
}

#[tokio::test]
async fn removed_rows_that_are_queued_are_cancelled_and_never_run() {
    let tools = ToolServer::start().await;
    let gated = tools.config("echo", json!({ "requireApproval": ["${payload.message}"] }));
    let pay = json!({ "nodeId": "pay", "type": "MCP_TOOL_CALL", "config": gated });
    let project = Project::with(&json!({ "queueBy": "all", "nodes": [pay] }));
    write_rows(&project, ["echo"].into_iter().chain(["add"; 20]));
    project.run(&format!("{EACH} --parallel 1")).await.exits(3).notes("21 waiting");
    write_rows(&project, ["refund"]);
    project.run(&format!("{EACH} --resume")).await.exits(0).notes("Cancelled 21 runs");
    assert_eq!(
        Vec::from_iter(tools.calls().iter().map(|call| &call.arguments["message"])),
        ["refund"]
    );
}

#[tokio::test]
async fn a_waiting_row_starts_anew_when_its_numbers_are_read_another_way() {
    let project =
        Project::with(&json!({ "type": "ASK_INPUT", "config": { "prompt": "${payload.sum}" } }));
    project.write("rows.csv", "id;sum\n1;1.200\n");
    for mark in ["point", "comma"] {
        project
            .run(&format!("run flow.json --each rows.csv --resume --decimal {mark}"))
            .await
            .exits(3);
    }
    let open = project.run("inputs --json").await.json();
    assert_eq!(column(open.as_array().unwrap(), "/prompt"), ["1200"]);
}

#[tokio::test]
async fn queued_rows_never_run_on_numbers_that_are_now_read_another_way() {
    let tools = ToolServer::start().await;
    let options = json!({ "requireApproval": ["${payload.gated}"], "arguments": { "text": "${payload.sum}" } });
    let config = tools.config("echo", options);
    let pay = json!({ "nodeId": "pay", "type": "MCP_TOOL_CALL", "config": config });
    let project = Project::with(&json!({ "queueBy": "all", "nodes": [pay] }));
    project.write("rows.csv", "gated;sum\necho;1.500\nadd;2.500\nadd;3.500\n");
    for mark in ["point", "comma"] {
        let each = format!("run flow.json --each rows.csv --resume --parallel 1 --decimal {mark}");
        project.run(&each).await.exits(3).notes("3 waiting");
    }
    assert_eq!(tools.calls(), []);
}

#[tokio::test]
async fn a_waiting_row_that_gains_a_cell_loses_its_question() {
    let project = Project::with(&json!({ "type": "ASK_INPUT", "config": { "prompt": "Go on?" } }));
    for (row, exit) in [("1,5", 3), ("1,5,50", 1)] {
        project.write("rows.csv", format!("id,sum\n{row}\n"));
        project.run("run flow.json --each rows.csv --resume").await.exits(exit);
    }
    assert_eq!(project.run("inputs --json").await.json(), json!([]));
}
