//! `run` and `chat`, the shared flags, and stopping and resuming.

use callboard::{Value, json};
use rustix::process::Signal;

use super::harness::{Process, Project, text};
use super::llm;
use crate::support::*;

#[tokio::test]
async fn only_the_last_model_streams_to_stdout() {
    let model = MockModel::echo().await;
    let second = llm("second", &model, json!({ "prompt": "${payload.content}" }));
    let project = Project::with(&json!({ "nodes": [llm("first", &model, json!({})), second] }));
    let ended = project.run("run flow.json -m hi").await.exits(0).prints("echo: echo: hi\n");
    ended.notes("SUCCESS: 2 calls, 20 tokens in, 10 out");
    assert_eq!(model.requests()[1].body["stream"], true);
}

#[tokio::test]
async fn the_usage_line_and_show_give_cached_tokens() {
    let details = json!({ "cached_tokens": 70, "cache_write_tokens": 20 });
    let usage =
        json!({ "prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": details });
    let choice = json!({ "message": { "content": "ok" }, "finish_reason": "stop" });
    let reply = ModelReply::json(200, json!({ "choices": [choice], "usage": usage }));
    let model = MockModel::replying([reply]).await;
    let project = Project::with(&llm("ask", &model, json!({})));
    let ended = project.run("run flow.json -m hi").await.exits(0);
    ended.notes("100 tokens in (70 cached, 20 written to cache), 5 out");
    let runs = project.run("runs --json").await.json();
    project.run(&format!("show {}", text(&runs[0]["runId"]))).await.shows("100+5 (70 cached");
}

#[tokio::test]
async fn json_gives_the_report_alone_and_show_gives_the_same() {
    let model = MockModel::echo().await;
    let project = Project::with(&llm("ask", &model, json!({})));
    let report = project.run("run flow.json -m hi --json").await.exits(0).json();
    let keys = Vec::from_iter(report.as_object().unwrap().keys());
    assert_eq!(
        keys,
        [
            "runId",
            "workflowId",
            "status",
            "error",
            "results",
            "usage",
            "inputs",
            "unknownCalls",
            "nodes"
        ]
    );
    assert_eq!(report["results"][0]["payload"]["content"], "echo: hi");
    assert_ne!(model.requests()[0].body["stream"], true);

    let id = text(&report["runId"]);
    assert_eq!(project.run(&format!("show {} --json", &id[..14])).await.exits(0).json(), report);
    assert_eq!(project.run("runs --json").await.exits(0).json()[0]["runId"], id);
    assert_eq!(project.run("runs --status failure --json").await.json(), json!([]));
    project.run(&format!("resume {id}")).await.exits(0).prints("echo: hi\n");
    project.run(&format!("show {id} --full")).await.exits(0).shows("10+5").shows("user:\n      hi");
    project.run("show nonesuch").await.exits(2).notes("there is no run 'nonesuch'");
    assert_eq!(model.calls(), 1);
}

#[tokio::test]
async fn input_comes_from_an_argument_a_file_or_stdin() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" }));
    project.write("in.json", "\u{feff}{\r\n\"a\": 1}\r\n");
    for line in [r#"--input {"a":1}"#, "--input @in.json"] {
        let ended = project.run(&format!("run flow.json {line}")).await.exits(0);
        assert_eq!(ended.json(), json!({ "a": 1 }));
    }
    let ended = project.pipe("run flow.json --input - -m hi --session s1", r#"{"a":1}"#).await;
    assert_eq!(ended.json(), json!({ "a": 1, "sessionId": "s1", "message": "hi" }));
    let [one, other] = [(); 2].map(|()| project.start("run flow.json -m hi"));
    assert_ne!(one.end().await.json()["sessionId"], other.end().await.json()["sessionId"]);

    project.run("run flow.json --input {a").await.exits(2).notes("--input: not valid JSON");
    project.run("run flow.json --input @gone.json").await.exits(2).notes("gone.json");
    project.run("run flow.json --input [] -m hi").await.exits(2).notes("must be a JSON object");
    let small = "run flow.json --input @in.json --set limits.payload-bytes=4";
    project.run(small).await.exits(2).notes("limits.payload-bytes");
}

#[tokio::test]
async fn a_failed_run_exits_1_with_its_cause_said_once() {
    let model = MockModel::replying([ModelReply::error(400, "no such model")]).await;
    let project = Project::with(&llm("ask", &model, json!({})));
    let ended = project.run("run flow.json -m hi").await.exits(1).prints("").notes("'ask'");
    assert_eq!(ended.stderr.matches("no such model").count(), 1, "{ended:#?}");
    assert_eq!(
        project.run("run flow.json -m hi --json").await.exits(1).json()["status"],
        "FAILURE"
    );
}

#[tokio::test]
async fn a_fallback_answers_and_the_failure_that_it_absorbed_is_shown() {
    let broken = MockModel::replying([ModelReply::error(400, "no such model")]).await;
    let first = llm("first", &broken, json!({ "engine": { "onError": "ROUTE" } }));
    let nodes = [first, llm("spare", &MockModel::echo().await, json!({}))];
    let edges = json!([{ "source": "first", "sourcePort": "error", "target": "spare" }]);
    let project = Project::with(&json!({ "nodes": nodes, "edges": edges }));
    let ended = project.run("run flow.json -m hi").await.exits(0).prints("echo: hi\n");
    ended.notes("node 'first' failed").notes("no such model");
}

#[tokio::test]
async fn text_before_a_retry_is_kept_from_a_pipe_and_declared_void_on_a_terminal() {
    let piece = format!("data: {}\n\n", json!({ "choices": [{ "delta": { "content": "Half" } }] }));
    let cut = ModelReply::Raw(200, vec![("content-type", "text/event-stream".into())], piece);
    let whole = ModelReply::text("The whole answer.");
    let model = MockModel::replying([cut.clone(), whole.clone(), cut, whole]).await;
    let project = Project::with(&llm("ask", &model, json!({ "retries": 1 })));
    let ended = project.run("run flow.json -m hi").await.exits(0);
    ended.prints("The whole answer.\n").notes("makes attempt 2: ");
    let seen = project.start_at_terminal("run flow.json -m hi").end().await.exits(0);
    seen.shows("Half").shows("attempt 2; the text above is void").shows("The whole answer.");
}

#[tokio::test]
async fn answers_that_stream_at_once_are_not_mixed() {
    let split = json!({ "nodeId": "split", "type": "SPLITTER", "config": { "itemsPath": "payload.items" } });
    let ask = json!({ "nodeId": "ask", "type": "LLM_CALL",
        "config": { "provider": "ollama", "model": "m", "prompt": "Go" } });
    let project = Project::with(&json!({ "nodes": [split, ask] }));
    let replies = ["a", "b", "c"].map(|word| [word; 40].join(" "));
    project.write("script.json", json!({ "replies": { "ask": replies } }).to_string());
    let ended =
        project.run(r#"run flow.json --script script.json --input {"items":[1,2,3]}"#).await;
    let ended = ended.exits(0).notes("The model is scripted");
    let mut lines = Vec::from_iter(ended.stdout.lines());
    lines.sort_unstable();
    assert_eq!(lines, replies);
}

#[tokio::test]
async fn a_state_machine_prints_each_line_once_and_shows_what_failed() {
    let broken = ModelReply::error(400, "no such model");
    let model = MockModel::echo().await;
    let nodes = [
        llm("ask", &model, json!({})),
        llm("bad", &MockModel::replying([broken]).await, json!({})),
    ];
    let call = |actor: &str| json!({ "actor": actor, "method": "call" });
    let out =
        |method: &str, text: &str| json!({ "actor": "out", "method": method, "arguments": text });
    let steps = json!([
        { "states": ["0", "1"], "actions": [call("ask"), out("print", "Got ${result}")] },
        { "states": ["1", "end"], "actions": [call("bad")] },
        { "states": ["!end", "end"], "actions": [out("error", "gave up")] },
    ]);
    let machine = json!({ "nodes": nodes, "steps": steps });
    let project = Project::with(&machine);
    let ended = project.run("run flow.json -m hi").await.exits(0).prints("Got echo: hi\n");
    ended.notes("no such model").notes("gave up");
    let ended = project.run("run flow.json -m hi --json").await.exits(0).notes("Got echo: hi");
    assert_eq!(ended.json()["results"][0]["payload"], "gave up");

    project.write("flow.json", merged(machine, json!({ "output": { "done": true } })).to_string());
    project.run("run flow.json -m hi").await.prints("Got echo: hi\n{\n  \"done\": true\n}\n");
}

#[tokio::test]
async fn model_flags_put_a_real_model_beside_the_scripts_tools() {
    let call = ModelReply::call("lookup", json!({}));
    let model = MockModel::replying([call, ModelReply::text("Real.")]).await;
    let config =
        json!({ "provider": "anthropic", "model": "x", "prompt": "Go", "functions": ["lookup"] });
    let project = Project::with(&json!({ "nodeId": "a", "type": "AGENT", "config": config }));
    project.write("script.yaml", "replies: {a: [Scripted.]}\ntools: {lookup: found it}");
    let flags = format!("--script script.yaml --model a=openai:small:1b --base-url {}", model.url);
    let ended = project.run(&format!("run flow.json {flags}")).await.exits(0).prints("Real.\n");
    ended.notes("lookup: found it").notes("The model is real for a,");
    assert_eq!(model.requests()[0].body["model"], "small:1b");
    project.run("check flow.json --model b=openai:m").await.exits(2).notes("no model node 'b'");
    project.run("run flow.json --model gpt").await.exits(2).notes("PROVIDER:NAME");
}

#[tokio::test]
async fn settings_and_secrets_come_from_the_folder_and_the_flags() {
    let model = MockModel::echo().await;
    let project =
        Project::with(&llm("ask", &model, json!({ "apiKey": "decrypted:my.key" }))).on_sqlite();
    project.write(".env", "\u{feff}# keys\r\nCALLBOARD_SECRET_MY_KEY=sk-planted\r\n");
    project.write("callboard.toml", "[session-memory]\ndir = 'state'\n");
    project.run("run flow.json -m hi").await.exits(0);
    assert_eq!(model.requests()[0].headers["authorization"], "Bearer sk-planted");
    assert!(project.path("state/callboard.db").exists() && !project.path(".callboard").exists());

    let both_sides = "--set llm.deny-input-patterns=hi run flow.json -m hi --set limits.nodes=9";
    project.run(both_sides).await.exits(1).notes("llm.deny-input-patterns");
    project.run("run flow.json --config gone.toml").await.exits(2).notes("gone.toml");
    project.run("run flow.json --set limits.node=9").await.exits(2).notes("limits.nodes");
    project.write(".env", "A=1\nKEY='sk-planted' and more\n");
    assert!(!project.run("runs").await.exits(2).notes(".env:2: ").stderr.contains("sk-planted"));
    project.run("init new").await.exits(0);
}

#[tokio::test]
async fn commands_that_keep_nothing_make_no_folder() {
    let project = Project::with(&json!({ "type": "API_TRIGGER" })).on_sqlite();
    for line in ["check flow.json", "graph flow.json", "runs", "run flow.json --store memory"] {
        project.run(line).await.exits(0);
    }
    assert_eq!(project.run("inputs --json").await.exits(0).json(), json!([]));
    project.run("run gone.json").await.exits(2);
    project.run("run flow.json --store mysql://me:secret@host").await.exits(2);
    assert_eq!(project.path("").read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn chat_keeps_one_conversation_across_lines_and_processes() {
    let model = MockModel::echo().await;
    let config = model.config(json!({ "memory": { "sessionId": "${payload.sessionId}" } }));
    let project = Project::with(&json!({ "type": "AGENT", "config": config }));
    let ended = project.pipe("chat flow.json --session s", "one\r\n\ntwo\n").await;
    ended.exits(0).prints("echo: one\necho: two\n");
    let ended = project.pipe("chat flow.json --session s --json", "three").await.exits(0);
    assert_eq!(ended.json()["status"], "SUCCESS");
    project.pipe("chat flow.json", "four\n").await.exits(0);
    let turns =
        |request: usize| model.requests()[request].body["messages"].as_array().unwrap().len();
    assert_eq!([0, 1, 2, 3].map(turns), [1, 3, 5, 1]);
}

#[tokio::test]
async fn a_signal_leaves_the_run_to_be_resumed_without_its_file() {
    for (signal, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let first = MockModel::echo().await;
        let second = MockModel::echo().await;
        let last = llm("second", &second, json!({ "prompt": "${payload.content}" }));
        let project = Project::with(&json!({ "nodes": [llm("first", &first, json!({})), last] }));
        second.hold();
        let store = project.store_or("my.db");
        let process = project.start(&format!("run flow.json -m hi --store {store}"));
        eventually(async || second.calls() == 1).await;
        process.signal(signal);
        let stopped = process.end().await.exits(code).prints("");

        second.release();
        std::fs::remove_file(project.path("flow.json")).unwrap();
        project.run(&format!("runs --store {store}")).await.shows("RUNNING (interrupted)");
        let (_, command) = stopped.stderr.trim_end().rsplit_once("callboard ").unwrap();
        // The command leaves a URL out, since it may hold a password.
        let command = command.replace("postgres://...", store);
        project.run(&command).await.exits(0).prints("echo: echo: hi\n");
        assert_eq!((first.calls(), &second.requests()[1].body["stream"]), (1, &Value::Bool(true)));
    }
}

#[tokio::test]
async fn cancel_reaches_a_run_in_another_process() {
    let model = MockModel::echo().await;
    let project = Project::with(&llm("ask", &model, json!({})));
    model.hold();
    let process = project.start("run flow.json -m hi --json");
    eventually(async || model.calls() == 1).await;
    let runs = project.run("runs --json").await.json();
    let cancelled = project.run(&format!("cancel {} --json", text(&runs[0]["runId"]))).await;
    assert_eq!(cancelled.exits(0).json()["status"], "CANCELLED");
    assert_eq!(process.end().await.exits(1).json()["status"], "CANCELLED");
}

#[tokio::test]
async fn a_reader_that_leaves_or_stalls_does_not_hold_the_run_up() {
    let long = "x".repeat(300_000);
    let model = MockModel::replying([ModelReply::text(long)]).await;
    let project = Project::with(&llm("ask", &model, json!({})));
    let (reader, writer) = std::io::pipe().unwrap();
    let process = Process::start(project.command("run flow.json -m hi").stdout(writer));
    eventually(async || project.run("runs --json").await.json()[0]["status"] == "SUCCESS").await;
    drop(reader);
    process.end().await.exits(0).notes("SUCCESS");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn output_that_cannot_be_written_is_an_error() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let project = Project::new();
    let ended = Process::start(project.command("schema").stdout(full)).end().await;
    ended.exits(1).notes("cannot write to stdout");
}

#[tokio::test]
async fn a_result_that_only_ends_a_printed_line_is_printed_too() {
    let print = json!({ "actor": "out", "method": "print", "arguments": "not approved" });
    let steps = [json!({ "states": [0, "end"], "actions": [print] })];
    let project = Project::with(&json!({ "steps": steps, "output": "approved" }));
    project.run("run flow.json").await.exits(0).prints("not approved\napproved\n");
}
