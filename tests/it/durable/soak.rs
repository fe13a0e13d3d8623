//! Many runs of all sorts at once, on two runtimes, with everything done to them that can be.

use std::collections::HashSet;
use std::time::Duration;

use callboard::{Error, RunFilter};
use fastrand::Rng;
use futures_util::future::{join, join_all};
use futures_util::{FutureExt, StreamExt};

use super::sharing::queued_agent;
use super::*;

const RUNS: u64 = 240;

/// Starts a run on one runtime, and meddles with it from either.
async fn meddle(runtimes: &[Runtime], flows: &[Workflow], mut random: Rng) {
    let [starter, other] = [(); 2].map(|()| &runtimes[random.usize(..runtimes.len())]);
    let message = ["refund", "refund", "hi"][random.usize(..3)];
    let input = json!({ "user": format!("user-{}", random.u8(..6)), "message": message });
    let starting = starter.start(&flows[random.usize(..flows.len())], input);
    let pause = tokio::time::sleep(Duration::from_millis(random.u64(..40)));
    if random.u8(..12) == 0 {
        // The caller goes away before it has the handle.
        return drop(starting.now_or_never());
    }
    let run = starting.await.unwrap();
    let id = run.id().to_owned();
    pause.await;
    match random.u8(..6) {
        0 if random.bool() => drop(run.cancel_on_drop()),
        0 => drop(run),
        1 => {
            let (cancelled, seen) = join(other.cancel(&id), run.finish()).await;
            match cancelled {
                Err(Error::UnknownRun(_)) => assert!(seen.status.has_ended()),
                cancelled => assert_eq!(cancelled.unwrap(), seen),
            }
        }
        2 => assert!(other.join(&run.detach()).await.unwrap().finish().await.status.has_ended()),
        _ => assert!(run.finish().await.status.has_ended()),
    }
}

/// Answers every question that it finds, racing the other runtime's operator.
async fn operate(runtime: Runtime, mut random: Rng) {
    loop {
        for input in runtime.inputs().await.unwrap() {
            let decision = if random.u8(..4) == 0 { "reject" } else { "approve" };
            let answered = runtime.answer(&input.id, decision, &operator()).await;
            assert!(matches!(answered, Ok(_) | Err(Error::Answer(_))), "{answered:?}");
        }
        tokio::time::sleep(Duration::from_millis(random.u64(1..20))).await;
    }
}

async fn soak(runtimes: &[Runtime], seed: u64) {
    let shop = Shop::open().await;
    let mut random = Rng::with_seed(seed);
    let flaky = MockModel::with(|_, number| match number % 3 {
        0 => ModelReply::error(400, "no"),
        _ => ModelReply::text("fine"),
    })
    .await;
    let call = node("call", "LLM_CALL", flaky.config(json!({})));
    let fail = node("fail", "MCP_TOOL_CALL", shop.tools.config("fail", json!({})));
    let flows = [
        shop.careful_agent(),
        queued_agent(&shop),
        chain([question("ask", json!({ "ttlSeconds": 1 })), fail]),
        workflow(
            json!({ "nodes": [call, shop.agent_node(approval(), json!({})), question("ask", json!({}))], "edges": [] }),
        ),
    ];
    let operators = join_all(runtimes.iter().map(|on| operate(on.clone(), random.fork())));
    let runs = futures_util::stream::iter(0..RUNS)
        .for_each_concurrent(24, |_| in_time(meddle(runtimes, &flows, random.fork())));
    // A stored run outlives its handle, and these runtimes resume nothing unasked.
    let have_ended = async || {
        let mut records = runtimes[0].runs(RunFilter::default()).await.unwrap();
        records.retain(|record| !record.report.status.has_ended());
        join_all(records.iter().map(|record| runtimes[0].join(&record.report.run_id))).await;
        records.is_empty()
    };
    tokio::select! {
        _ = operators => unreachable!(),
        () = runs.then(|()| eventually(have_ended)) => {}
    }
    join_all(runtimes.iter().map(holds_nothing)).await;
    eventually(async || runtimes[0].inputs().await.unwrap().is_empty()).await;
    let calls = shop.tools.calls();
    let steps: HashSet<_> = calls.iter().map(|call| call.step_id.as_str().unwrap()).collect();
    assert!(!calls.is_empty() && steps.len() == calls.len(), "a tool ran twice");
}

#[tokio::test]
async fn mixed_runs_on_a_shared_file_all_end_and_leave_nothing_behind() {
    let site = Site::new();
    soak(&[site.runtime(), site.runtime()], 1).await;
}

#[tokio::test]
async fn mixed_runs_without_a_store_all_end_and_leave_nothing_behind() {
    soak(&[runtime()], 2).await;
}
