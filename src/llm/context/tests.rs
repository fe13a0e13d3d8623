use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::failure::Overflow;
use crate::llm::{Action, Role, ToolSet, Turn};

/// A conversation whose view is kept as an agent keeps it.
struct Job {
    turns: Vec<Arc<Turn>>,
    view: View,
    compactions: Vec<Compaction>,
}

fn view_of(turns: &[Arc<Turn>], window: Option<u64>, examples: usize) -> View {
    let rules = Rules {
        reader: Some(READ_RESULT.into()),
        max_result_tokens: 5_000,
        keep_rounds: 8,
        keep_large_rounds: 2,
    };
    View::new(rules, Window::new(window, None), ("", &ToolSet::new(Vec::new())), turns, examples)
}

fn text_of(tokens: usize) -> String {
    "abc\n".repeat(tokens)
}

fn texts(turns: &[Arc<Turn>]) -> Vec<&str> {
    turns.iter().map(|turn| turn.content()).collect()
}

impl Job {
    fn new(window: Option<u64>) -> Self {
        let turns = vec![Arc::new(Turn::user("the task".into()))];
        Self { view: view_of(&turns, window, 0), turns, compactions: Vec::new() }
    }

    fn round(&mut self, tool: &str, said: &str, results: &[String]) {
        let number = self.turns.len();
        let call = |index| Action {
            tool: tool.into(),
            arguments: json!({ "n": number }),
            id: format!("c{number}.{index}"),
        };
        let calls = Vec::from_iter((0..results.len()).map(call));
        let answers = calls.iter().zip(results);
        let answers =
            Vec::from_iter(answers.map(|(c, it)| Turn::tool_result(c, it.clone(), false)));
        self.turns.push(Turn::assistant_with_actions(said.into(), calls).into());
        self.turns.extend(answers.into_iter().map(Arc::new));
        self.compact();
    }

    fn compact(&mut self) {
        for may_summarise in [true, false] {
            self.view.catch_up(&self.turns);
            let Some(compaction) = self.view.plan(may_summarise) else { return };
            self.view.apply(&compaction);
            if matches!(compaction, Compaction::Summarise { .. }) {
                let text = self.view.summary(None, &self.turns, |call| call.tool == "pay");
                self.turns.push(Turn::summary(text).into());
            }
            self.compactions.push(compaction);
        }
    }

    fn read(&self, arguments: Value) -> Result<String, String> {
        let call = Action { tool: READ_RESULT.into(), arguments, id: "r".into() };
        self.view.read(&call, &self.turns)
    }

    fn last_shown(&self) -> &str {
        self.view.shown().last().unwrap().content()
    }

    fn whole_results(&self) -> usize {
        self.view.shown().iter().filter(|turn| turn.content().starts_with("abc")).count()
    }

    fn assert_calls_have_their_results(&self) {
        let shown = self.view.shown();
        let calls = shown.iter().flat_map(|turn| turn.actions()).map(|call| call.id.as_str());
        let results = shown.iter().filter(|turn| turn.role() == Role::Tool);
        assert!(calls.eq(results.map(|turn| turn.tool_call_id())));
    }
}

fn id_in(note: &str) -> &str {
    note.split(r#"read_result {"id": ""#).nth(1).unwrap().split('"').next().unwrap()
}

#[test]
fn a_result_is_whole_up_to_the_limit_and_a_bigger_one_can_be_paged_through() {
    let mut job = Job::new(None);
    job.round("get", "", &[text_of(5_000)]);
    assert_eq!(job.last_shown(), text_of(5_000));

    let big = format!("start {} end", "é€𝄞\n".repeat(9_000));
    job.round("get", "", std::slice::from_ref(&big));
    let preview = job.last_shown();
    assert!(preview.starts_with("start") && preview.ends_with("end") && preview.len() < 2_300);
    let mut pages = String::new();
    loop {
        let page = job.read(json!({ "id": id_in(preview), "offset": pages.len() })).unwrap();
        let Some((text, rest)) = page.rsplit_once("\n[Of ") else { break pages += &page };
        pages += text;
        assert!(rest.ends_with(&format!(": {}]", pages.len())) && text.len() < 20_004);
    }
    assert_eq!(pages, big);
}

#[test]
fn find_gives_matching_lines_with_their_neighbours_and_says_where_more_are() {
    let mut job = Job::new(None);
    let text = format!("{0}before\nThe Key (1) is 7\nafter\n{0}", text_of(20_000));
    job.round("get", "", &[text, format!("{0}needle{0}", "x".repeat(100_000))]);
    let ids = Vec::from_iter(job.view.shown()[2..].iter().map(|turn| id_in(turn.content())));
    let find = |result: usize, text: &str| job.read(json!({ "id": ids[result], "find": text }));

    assert_eq!(find(0, "key (1").unwrap(), "[At byte 80000]\nbefore\nThe Key (1) is 7\nafter\n");
    assert!(find(0, "absent").unwrap().starts_with("[No match"));
    let many = find(0, "abc").unwrap();
    assert!(many.len() < 20_100 && many.contains("More matches are from"));
    let in_one_line = find(1, "needle").unwrap();
    assert!(in_one_line.contains("xneedlex") && in_one_line.len() < 900);
}

#[test]
fn a_read_that_cannot_be_answered_says_why() {
    let mut job = Job::new(None);
    job.round("get", "", &[text_of(6_000)]);
    let id = id_in(job.last_shown());
    for (arguments, why) in [
        (json!({ "id": "nope" }), "no result with the id 'nope'"),
        (json!({ "id": "earlier" }), "no result with the id 'earlier'"),
        (json!({}), "missing field `id`"),
        (json!({ "id": id, "offset": -1 }), "schema"),
        (json!({ "id": id, "offset": u64::MAX }), "the result has 24000 bytes"),
    ] {
        assert!(job.read(arguments).unwrap_err().contains(why), "{why}");
    }
}

#[test]
fn old_results_are_cleared_seldom_and_the_latest_eight_stay() {
    let mut job = Job::new(None);
    for round in 1..=100 {
        job.round("get", "", &[text_of(1_500)]);
        job.round(READ_RESULT, "", &["a line".into()]);
        assert!((round.min(8)..25).contains(&job.whole_results()), "round {round}");
    }
    assert!((4..12).contains(&job.compactions.len()), "{:?}", job.compactions);
    job.assert_calls_have_their_results();
    let note = job.view.shown()[2].content();
    assert_eq!(job.read(json!({ "id": id_in(note) })).unwrap(), text_of(1_500));
}

#[test]
fn a_short_job_is_left_as_it_is() {
    let mut job = Job::new(None);
    (0..30).for_each(|_| job.round("get", "", &[text_of(150)]));
    assert_eq!(texts(job.view.shown()), texts(&job.turns));
}

#[test]
fn what_a_clearing_has_settled_is_not_changed_by_the_next() {
    let mut job = Job::new(None);
    let mut settled = Vec::new();
    for round in 0..120 {
        job.round("get", "", &[text_of([300, 1_900, 4_000, 9_000][round * round % 7 % 4])]);
        assert_eq!(texts(&job.view.shown()[..settled.len()]), texts(&settled));
        settled = job.view.shown()[..job.view.settled()[1]].to_vec();
    }
    assert!(settled.len() > 150);
}

#[test]
fn a_view_made_from_the_stored_turns_is_the_one_that_the_job_had() {
    for window in [None, Some(8_000)] {
        let mut job = Job::new(window);
        (0..70).for_each(|round| job.round("get", "hm", &[text_of(500 + round * 37 % 1_500)]));
        job.turns.push(Turn::assistant("Done.".into()).into());
        job.view.catch_up(&job.turns);
        assert_eq!(texts(view_of(&job.turns, window, 0).shown()), texts(job.view.shown()));
    }
}

#[test]
fn a_small_window_is_kept_to_whatever_the_rounds_hold() {
    for (said, result, calls) in [(0, 900, 1), (0, 900, 12), (700, 10, 1), (300, 50_000, 3)] {
        let mut job = Job::new(Some(4_000));
        for _ in 0..60 {
            job.round("get", &text_of(said), &vec![text_of(result); calls]);
            assert!(job.view.size() <= 3_400, "{said} {result} {calls}: {}", job.view.size());
            assert!(job.view.shown()[0].content().ends_with("the task"));
            job.assert_calls_have_their_results();
        }
    }
}

#[test]
fn a_summary_lists_the_acts_and_the_rest_can_be_read() {
    let mut job = Job::new(Some(4_000));
    job.round("pay", "", &["receipt 12".into()]);
    job.round("get", "The code is 4711.", &[text_of(200)]);
    (0..20).for_each(|_| job.round("get", &text_of(400), &["ok".into()]));

    let opening = job.view.shown()[0].content();
    assert!(opening.contains("- pay {\"n\":1}\n") && !opening.contains("- get"), "{opening}");
    let found = job.read(json!({ "id": id_in(opening), "find": "the code" })).unwrap();
    assert!(found.contains("4711"), "{found}");
    let earlier = job.read(json!({ "id": "earlier" })).unwrap();
    assert_eq!(job.read(json!({ "id": id_in(&earlier) })).unwrap(), text_of(200));
}

#[test]
fn examples_outlast_a_summary() {
    let turns = [Turn::user("example".into()), Turn::user("old".into()), Turn::user("new".into())];
    let turns = Vec::from_iter(turns.into_iter().chain([Turn::summary("s".into())]).map(Arc::new));
    let view = view_of(&turns, None, 1);
    assert_eq!(texts(view.shown()), ["example", "s\n[The user's latest message]\nnew"]);
}

#[test]
fn each_overflow_leaves_less_until_nothing_more_can_go() {
    let mut job = Job::new(None);
    (0..8).for_each(|_| job.round("get", &text_of(300), &[text_of(1_500)]));
    let mut sizes = vec![job.view.size()];
    while sizes.len() < 2 || sizes[sizes.len() - 1] < sizes[sizes.len() - 2] {
        job.view.note_overflow(Overflow::default());
        job.compact();
        sizes.push(job.view.size());
    }
    assert!(sizes.len() < 10 && sizes[sizes.len() - 1] < 700, "{sizes:?}");
}
