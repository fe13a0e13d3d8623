//! What the host gives every node: a bounded mailbox, a fresh start after a panic, cancellation.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_util::future::join_all;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_thousand_senders_never_get_a_fifth_call_in_and_are_all_answered() {
    let model = MockModel::echo().await;
    let runtime = runtime();
    let node = runtime.spawn(model.node().concurrency(4)).unwrap();
    model.hold();
    let senders = Vec::from_iter((0..1000).map(|number| {
        let node = node.clone();
        tokio::spawn(async move { node.send(json!({ "message": number })).await })
    }));
    eventually(async || model.in_flight() == 4).await;
    assert_eq!(runtime.stats().await.busy, 4, "the other messages are still with their senders");
    model.release();
    for (number, reply) in in_time(join_all(senders)).await.into_iter().enumerate() {
        assert_eq!(reply.unwrap().unwrap().content, format!("echo: {number}"));
    }
    assert_eq!((model.calls(), model.most_in_flight()), (1000, 4));
}

#[tokio::test]
async fn the_mailbox_holds_sixteen_and_try_send_hands_the_next_message_back() {
    let model = MockModel::echo().await;
    let node = runtime().spawn(model.node()).unwrap();
    model.hold();
    let calls = Vec::from_iter((0..16).map(|_| node.try_send(hello()).unwrap()));
    let Err(TrySendError(message)) = node.try_send(hello()) else { panic!("it took a 17th") };
    model.release();
    assert!(in_time(join_all(calls)).await.iter().all(Result::is_ok));
    assert_eq!(in_time(node.try_send(message).unwrap()).await.unwrap().content, "echo: hello");
}

#[tokio::test]
async fn the_runs_of_a_workflow_share_each_mailbox() {
    let model = MockModel::echo().await;
    let runtime = runtime();
    let flow = alone("LLM_CALL", model.config(json!({ "concurrency": 2 })));
    model.hold();
    let watch = async {
        eventually(async || model.in_flight() == 2).await;
        assert_eq!(runtime.mailbox_depths(&flow).unwrap(), [("it".into(), 2)]);
        model.release();
    };
    let (reports, ()) =
        tokio::join!(join_all((0..20).map(|_| run(&runtime, &flow, hello()))), watch);
    assert!(reports.iter().all(|report| report.status == RunStatus::Success));
    assert_eq!(model.most_in_flight(), 2);
}

/// Counts its own messages, and the resets of all its clones.
#[derive(Default)]
struct Fragile {
    handled: AtomicU64,
    resets: Arc<AtomicU64>,
}

impl Clone for Fragile {
    fn clone(&self) -> Self {
        Self { handled: self.handled.load(SeqCst).into(), resets: self.resets.clone() }
    }
}

impl Node for Fragile {
    async fn process(&self, message: &Message, _: &Context) -> Result<Vec<Output>, Failure> {
        assert!(*message.payload != "break", "it broke");
        Ok(message.with_payload(json!(self.handled.fetch_add(1, SeqCst) + 1)).into())
    }

    fn reset(&self) {
        self.resets.fetch_add(1, SeqCst);
    }
}

#[tokio::test]
async fn a_panic_fails_one_message_and_a_fresh_instance_serves_the_next() {
    let runtime = runtime();
    let fragile = Fragile::default();
    let resets = fragile.resets.clone();
    let node = runtime.spawn(NodeSpec::custom(fragile).concurrency(1)).unwrap();
    for _ in 0..3 {
        for count in [1, 2] {
            assert_eq!(*in_time(node.send(json!("count"))).await.unwrap().payload, count);
        }
        let failure = in_time(node.send(json!("break"))).await.unwrap_err();
        assert_eq!(
            (failure.kind(), failure.cause()),
            (FailureKind::Panicked, "the node panicked: it broke")
        );
    }
    runtime.reset().await.unwrap();
    eventually(async || resets.load(SeqCst) == 1).await;
}

#[tokio::test]
async fn cancelling_or_dropping_closes_the_connection() {
    let model = MockModel::echo().await;
    let runtime = runtime();
    let flow = alone("LLM_CALL", model.config(json!({})));
    let connections = async |count| eventually(async || model.in_flight() == count).await;
    model.hold();

    let cancelled = runtime.start(&flow, hello()).await.unwrap();
    connections(1).await;
    cancelled.cancel();
    assert_eq!(in_time(cancelled.finish()).await.status, RunStatus::Cancelled);
    connections(0).await;

    let dropped = runtime.start(&flow, hello()).await.unwrap();
    let call = runtime.spawn(model.node()).unwrap().try_send(hello()).unwrap();
    connections(2).await;
    drop((dropped, call));
    connections(0).await;
    all_quiet(&runtime).await;
}

#[tokio::test]
async fn a_slow_listener_loses_nothing_and_stalls_no_other_run() {
    let text = String::from_iter((0..5000).map(|number| format!("{number} "))) + "end";
    let model = MockModel::replying([ModelReply::text(&text)]).await;
    let runtime = runtime();
    let flow = alone("LLM_CALL", model.config(json!({ "concurrency": 1 })));
    let unread = runtime.start(&flow, hello()).await.unwrap();
    eventually(async || model.calls() == 1).await;
    result_of(&run(&runtime, &flow, hello()).await);
    let (events, _) = events_of(unread).await;
    assert_eq!(text_in(&events), text);
    assert!(events.len() < 1000, "the pieces were not joined: {}", events.len());
}

#[test]
fn runs_work_inside_an_actix_system_on_its_thread_or_their_own() {
    actix_rt::System::new().block_on(async {
        let flow = alone("LLM_CALL", MockModel::echo().await.config(json!({})));
        for runtime in [runtime(), Runtime::builder().own_thread().start().unwrap()] {
            let (events, _) = events_of(runtime.start(&flow, hello()).await.unwrap()).await;
            assert_eq!(text_in(&events), "echo: hello");
            in_time(runtime.shutdown()).await;
        }
    });
}

#[tokio::test]
async fn shutdown_fails_the_messages_under_way_and_those_that_follow() {
    let model = MockModel::echo().await;
    let runtime = runtime();
    let node = runtime.spawn(model.node().concurrency(1)).unwrap();
    model.hold();
    let under_way = node.try_send(hello()).unwrap();
    eventually(async || model.in_flight() == 1).await;
    in_time(runtime.shutdown()).await;
    for failure in [in_time(under_way).await, in_time(node.send(hello())).await] {
        assert_eq!(failure.unwrap_err().cause(), "the runtime has shut down");
    }
}

#[tokio::test]
async fn a_registered_type_joins_a_built_workflow_and_streams_to_listeners() {
    struct Herald;
    impl Node for Herald {
        async fn process(&self, message: &Message, cx: &Context) -> Result<Vec<Output>, Failure> {
            ["hear ", "ye"].into_iter().for_each(|piece| cx.send_text(piece));
            Ok(message.clone().into())
        }
    }
    let loader = Loader::new().node_type("HERALD", |_| Some(Herald));
    let flow = Workflow::builder("test").node("it", NodeSpec::new("HERALD")).build_with(&loader);
    let runtime = runtime();
    let (events, _) = events_of(runtime.start(&flow.unwrap(), hello()).await.unwrap()).await;
    assert_eq!(text_in(&events), "hear ye");
}
