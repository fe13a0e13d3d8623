//! A store that fails says so, and lets no effect run unrecorded.

use callboard::{Error, Event};

use super::*;

const MEND: &str = "DROP TRIGGER fault";

/// Makes every `write`, such as `INSERT ON steps`, fail.
fn fail(write: &str) -> String {
    format!("CREATE TRIGGER fault BEFORE {write} BEGIN SELECT RAISE(ABORT, 'bad sector'); END")
}

fn assert_interrupted(report: &RunReport, cause: &str) {
    assert_eq!((report.status, report.results.len()), (RunStatus::Running, 0), "{report:?}");
    assert!(
        error_of(report).contains(Store::FILE_NAME) && error_of(report).contains(cause),
        "{report:?}"
    );
}

#[tokio::test]
async fn a_call_whose_intent_cannot_be_recorded_is_not_made_until_it_can() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    site.sql(&fail("INSERT ON steps WHEN new.key LIKE '%tool.1%'"));
    let report = in_time(runtime.run(&shop.agent(json!({})), says("refund"))).await.unwrap();
    assert_interrupted(&report, "bad sector");
    assert!(error_of(&report).starts_with("the run was interrupted and can be resumed"));
    assert_eq!(shop.refunds(), 0);
    holds_nothing(&runtime).await;

    site.sql(MEND);
    assert_eq!(content_of(&resume(&runtime, &report.run_id).await), "re: refunded order 7");
    assert_eq!((shop.model.calls(), shop.refunds()), (2, 1));
}

#[tokio::test]
async fn a_call_whose_outcome_was_lost_stops_all_later_calls_and_is_asked_about() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    site.sql(&fail("UPDATE ON steps WHEN new.key LIKE '%tool.1%'"));
    let report = in_time(runtime.run(&shop.agent(json!({})), says("refund"))).await.unwrap();
    assert_interrupted(&report, "bad sector");
    site.sql(MEND);
    assert_eq!(resume(&runtime, &report.run_id).await.inputs[0].options, ["retry", "done", "fail"]);
    assert_eq!((shop.model.calls(), shop.refunds()), (1, 1));
}

#[tokio::test]
async fn success_is_not_reported_before_it_is_stored() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.builder().resume_unfinished(true).start().unwrap();
    site.sql(&fail("UPDATE OF report ON runs"));
    let report = in_time(runtime.run(&shop.agent(json!({})), says("refund"))).await.unwrap();
    assert_interrupted(&report, "bad sector");
    let status = async || runtime.report(&report.run_id).await.unwrap().status;
    assert_eq!(status().await, RunStatus::Running);

    site.sql(MEND);
    eventually(async || status().await == RunStatus::Success).await;
    assert_eq!((shop.model.calls(), shop.refunds()), (2, 1));
}

#[tokio::test]
async fn followers_that_wait_for_the_store_only_pause() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.builder().wait_for_store().start().unwrap();
    site.sql(&fail("INSERT ON steps WHEN new.key LIKE '%tool.1%'"));
    let mut run = runtime.start(&shop.agent(json!({})), says("refund")).await.unwrap();
    eventually(async || !runtime.record(run.id()).await.unwrap().driven).await;
    assert_eq!(shop.refunds(), 0);

    site.sql(MEND);
    let mut heard = String::new();
    while let Some(event) = in_time(run.next()).await {
        if let Event::Text { text, .. } = event {
            heard += &text;
        }
    }
    assert_eq!(content_of(&run.finish().await), heard);
    assert_eq!((shop.model.calls(), shop.refunds()), (2, 1));
}

#[tokio::test]
async fn an_answer_that_cannot_be_stored_is_refused_and_the_question_stays_open() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    let waiting = start_and_wait(&runtime, &shop.careful_agent(), says("refund")).await;
    site.sql(&fail("UPDATE ON inputs"));
    let refused = runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await;
    assert!(matches!(refused, Err(Error::Store(_))), "{refused:?}");
    site.sql(MEND);
    assert_eq!(shop.refunds(), 0);
    assert_eq!(content_of(&answer(&runtime, &waiting, "approve").await), "re: refunded order 7");
}

#[tokio::test]
async fn nothing_starts_on_a_locked_file() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    let _holder = site.sql("BEGIN IMMEDIATE");
    let refused = in_time(runtime.start(&shop.agent(json!({})), says("refund"))).await.unwrap_err();
    assert!(matches!(refused, Error::Store(_)) && refused.to_string().contains("is locked"));
    holds_nothing(&runtime).await;
    assert_eq!(shop.model.calls(), 0);
}

#[tokio::test]
async fn a_run_with_a_damaged_journal_is_not_resumed() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    let waiting = start_and_wait(&runtime, &shop.careful_agent(), says("refund")).await;
    site.sql("UPDATE steps SET step = substr(step, 1, 40)");
    assert_interrupted(&answer(&runtime, &waiting, "approve").await, "is damaged");
    assert_eq!((shop.model.calls(), shop.refunds()), (1, 0));
}
