//! A store that fails says so, and lets no effect run unrecorded.

use callboard::{Error, Event};

use super::*;

const FIRST_TOOL_CALL: &str = "new.key LIKE '%tool.1%'";

fn assert_interrupted(site: &Site, report: &RunReport, cause: &str) {
    let store = if site.store.is_postgres() { "the PostgreSQL store at" } else { Store::FILE_NAME };
    assert_eq!((report.status, report.results.len()), (RunStatus::Running, 0), "{report:?}");
    assert!(error_of(report).contains(store) && error_of(report).contains(cause), "{report:?}");
}

#[tokio::test]
async fn a_call_whose_intent_cannot_be_recorded_is_not_made_until_it_can() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    site.store.fail("INSERT ON steps", FIRST_TOOL_CALL);
    let report = in_time(runtime.run(&shop.agent(json!({})), says("refund"))).await.unwrap();
    assert_interrupted(&site, &report, "bad sector");
    assert!(error_of(&report).starts_with("the run was interrupted and can be resumed"));
    assert_eq!(shop.refunds(), 0);
    holds_nothing(&runtime).await;

    site.store.mend();
    assert_eq!(content_of(&resume(&runtime, &report.run_id).await), "re: refunded order 7");
    assert_eq!((shop.model.calls(), shop.refunds()), (2, 1));
}

#[tokio::test]
async fn a_call_whose_outcome_was_lost_stops_all_later_calls_and_is_asked_about() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    site.store.fail("UPDATE ON steps", FIRST_TOOL_CALL);
    let report = in_time(runtime.run(&shop.agent(json!({})), says("refund"))).await.unwrap();
    assert_interrupted(&site, &report, "bad sector");
    site.store.mend();
    assert_eq!(resume(&runtime, &report.run_id).await.inputs[0].options, ["retry", "done", "fail"]);
    assert_eq!((shop.model.calls(), shop.refunds()), (1, 1));
}

#[tokio::test]
async fn success_is_not_reported_before_it_is_stored() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.builder().resume_unfinished(true).start().unwrap();
    site.store.fail("UPDATE OF report ON runs", "true");
    let report = in_time(runtime.run(&shop.agent(json!({})), says("refund"))).await.unwrap();
    assert_interrupted(&site, &report, "bad sector");
    let status = async || runtime.report(&report.run_id).await.unwrap().status;
    assert_eq!(status().await, RunStatus::Running);

    site.store.mend();
    eventually(async || status().await == RunStatus::Success).await;
    assert_eq!((shop.model.calls(), shop.refunds()), (2, 1));
}

#[tokio::test]
async fn followers_that_wait_for_the_store_only_pause() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.builder().wait_for_store().start().unwrap();
    site.store.fail("INSERT ON steps", FIRST_TOOL_CALL);
    let mut run = runtime.start(&shop.agent(json!({})), says("refund")).await.unwrap();
    eventually(async || !runtime.record(run.id()).await.unwrap().driven).await;
    assert_eq!(shop.refunds(), 0);

    site.store.mend();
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
    site.store.fail("UPDATE ON inputs", "true");
    let refused = runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await;
    assert!(matches!(refused, Err(Error::Store(_))), "{refused:?}");
    site.store.mend();
    assert_eq!(shop.refunds(), 0);
    assert_eq!(content_of(&answer(&runtime, &waiting, "approve").await), "re: refunded order 7");
}

#[tokio::test]
async fn nothing_starts_on_a_locked_file() {
    let site = Site::sqlite();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    let holder = site.sqlite_connection();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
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
    let cause = if site.store.is_postgres() { "holds damaged data" } else { "is damaged" };
    assert_interrupted(&site, &answer(&runtime, &waiting, "approve").await, cause);
    assert_eq!((shop.model.calls(), shop.refunds()), (1, 0));
}
