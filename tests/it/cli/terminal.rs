//! With a person at a terminal.

use callboard::json;
use rustix::process::Signal;

use super::harness::{Project, text};
use super::{llm, refunding_agent};
use crate::support::*;

const PROMPT: &str = "approve / reject> ";
const END_OF_INPUT: &str = "\u{4}";
const HOSTILE: &str = "a\u{1b}[2J\u{9b}b\rc\u{202e}d\u{200b}e";
const DEFUSED: &str = r"a\u001b[2J\u009bb\u000dc\u202ed\u200be";

#[tokio::test]
async fn it_asks_in_place_with_the_whole_arguments_until_the_answer_is_valid() {
    let tools = ToolServer::start().await;
    let customer = "long".repeat(500);
    let project = Project::with(&refunding_agent(&tools, &customer, json!({})).await.0);
    for store in ["memory", project.store_or("my.db")] {
        let before = tools.calls().len();
        let mut process =
            project.start_at_terminal(&format!("run flow.json -m hi --store {store}"));
        for (asked, wrong) in (1..).zip(["aprove\n", "\n", "approve not\n"]) {
            process.shows(asked, PROMPT).await;
            process.types(wrong);
        }
        process.shows(4, PROMPT).await;
        assert_eq!(tools.calls().len(), before);
        process.types("Approve\n");
        let ended = process.end().await.exits(0).shows("'refund'").shows(&customer);
        assert_eq!((ended.stdout.matches("Done.").count(), tools.calls().len()), (1, before + 1));
    }
}

#[tokio::test]
async fn a_question_that_is_walked_away_from_stays_open() {
    let tools = ToolServer::start().await;
    let project = Project::with(&refunding_agent(&tools, "c1", json!({})).await.0);
    let mut process = project.start_at_terminal("run flow.json -m hi");
    process.shows(1, PROMPT).await;
    process.types(END_OF_INPUT);
    process.end().await.exits(3).shows("callboard answer");

    let input = project.run("inputs --json").await.json()[0].clone();
    let resume = format!("resume {}", text(&input["runId"]));
    let process = project.start_at_terminal(&resume);
    process.shows(1, PROMPT).await;
    process.signal(Signal::INT);
    process.end().await.exits(130).shows("callboard answer");

    let process = project.start_at_terminal(&resume);
    process.shows(1, PROMPT).await;
    project.run(&format!("answer {} approve", text(&input["id"]))).await.exits(0);
    process.end().await.exits(0).shows("Done.");
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn chat_takes_messages_and_answers_from_the_same_keyboard() {
    let tools = ToolServer::start().await;
    let (agent, model) = refunding_agent(&tools, "c1", json!({})).await;
    let project = Project::with(&agent);
    let mut process = project.start_at_terminal("chat flow.json");
    for (turn, answer) in (1..).zip(["reject: not today\n", "approve\n"]) {
        process.types("Refund it\n");
        process.shows(turn, PROMPT).await;
        process.types(answer);
        process.shows(turn, "SUCCESS").await;
    }
    process.types(END_OF_INPUT);
    process.end().await.exits(0);
    assert!(model.requests()[1].body.to_string().contains("not today"));
    assert_eq!(tools.calls().len(), 1);
}

#[tokio::test]
async fn control_codes_never_reach_a_terminal_and_a_pipe_gets_the_exact_text() {
    let model = MockModel::replying([ModelReply::text(HOSTILE)]).await;
    let project = Project::with(&llm("ask", &model, json!({})));
    project.run("run flow.json -m hi").await.prints(&format!("{HOSTILE}\n"));
    project.start_at_terminal("run flow.json -m hi").end().await.exits(0).shows(DEFUSED);

    let tools = ToolServer::start().await;
    project.write("agent.json", refunding_agent(&tools, HOSTILE, json!({})).await.0.to_string());
    project.write("bad.json", json!({ "type": HOSTILE }).to_string());
    let waiting = project.run("run agent.json -m hi --json").await.exits(3);
    let run = text(&waiting.json()["runId"]).to_owned();
    let mut screens = vec![waiting.stderr];
    for line in ["inputs", "inputs --json", &format!("show {run} --full"), "check bad.json"] {
        screens.push(project.start_at_terminal(line).end().await.stdout.replace("\r\n", "\n"));
    }
    for screen in screens {
        let is_raw = |c| callboard::cli_support::is_hidden(c) && c != '\n';
        assert!(screen.contains(r"\u202e") && !screen.contains(is_raw), "{screen:?}");
    }
}
