//! Four ways in which a support agent on a checkpointing framework goes wrong.

use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn an_approved_refund_does_not_run_again_after_the_process_has_gone() {
    let site = Site::new();
    let shop = Shop::open().await;
    let first = site.runtime();
    let waiting = start_and_wait(&first, &shop.careful_agent(), says("refund")).await;
    shop.tools.hold();
    let run = first.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap();
    eventually(async || shop.refunds() == 1).await;
    let id = interrupt(first, run.unwrap()).await;
    shop.tools.release();

    let second = site.runtime();
    let unknown = resume(&second, &id).await;
    let report = answer(&second, &unknown, Answer::new("done").text("refunded")).await;
    assert_eq!((content_of(&report), shop.refunds()), ("re: refunded", 1));
}

#[tokio::test]
async fn approvals_that_come_together_run_one_refund() {
    let site = Site::new();
    let shop = Shop::open().await;
    let operator = operator();
    let runtimes = [site.runtime(), site.runtime()];
    for refunds in 1..=10 {
        let waiting = start_and_wait(&runtimes[0], &shop.careful_agent(), says("refund")).await;
        let approvers = runtimes.iter().cycle().take(4);
        let answers = approvers.map(|on| on.answer(&waiting.inputs[0].id, "approve", &operator));
        let (mut taken, refused): (Vec<_>, Vec<_>) =
            join_all(answers).await.into_iter().partition(Result::is_ok);
        assert_eq!(taken.len(), 1);
        for refusal in refused {
            assert_eq!(refusal.unwrap_err().to_string(), "the question has already been answered");
        }
        let report = in_time(taken.remove(0).unwrap().unwrap().finish()).await;
        assert_eq!((content_of(&report), shop.refunds()), ("re: refunded order 7", refunds));
    }
}

#[tokio::test]
async fn a_new_message_leaves_a_pending_approval_open() {
    let site = Site::new();
    let shop = Shop::open().await;
    let flow = shop.careful_agent();
    let waiting = start_and_wait(&site.runtime(), &flow, says("refund")).await;
    let runtime = site.runtime();
    assert_eq!(
        content_of(&in_time(runtime.run(&flow, says("hello?"))).await.unwrap()),
        "re: hello?"
    );
    assert_eq!(runtime.inputs().await.unwrap(), waiting.inputs);

    assert_eq!(content_of(&answer(&runtime, &waiting, "approve").await), "re: refunded order 7");
    in_time(runtime.run(&flow, says("bye"))).await.unwrap();
    let turns =
        ["hello?", "re: hello?", "refund", "refunded order 7", "re: refunded order 7", "bye"];
    assert_eq!((shop.last_heard(), shop.refunds()), (turns.map(String::from).into(), 1));
}

#[tokio::test]
async fn two_answers_at_once_both_stay_in_the_history() {
    let site = Site::new();
    let shop = Shop::open().await;
    let flow = shop.careful_agent();
    shop.model.hold();
    let one = site.runtime().start(&flow, says("one")).await.unwrap();
    let two = site.runtime().start(&flow, says("two")).await.unwrap();
    eventually(async || shop.model.in_flight() == 2).await;
    shop.model.release();
    in_time(join_all([one.finish(), two.finish()])).await;

    in_time(site.runtime().run(&flow, says("bye"))).await.unwrap();
    let mut exchanges = Vec::from_iter(shop.last_heard().chunks(2).map(|turns| turns.join(" / ")));
    exchanges.sort();
    assert_eq!(exchanges, ["bye", "one / re: one", "two / re: two"]);
}
