//! Several processes on one store: who drives a run, and in what order runs go.

use callboard::{RunFilter, RunOptions};
use futures_util::future::join_all;

use super::*;

#[tokio::test]
async fn a_run_has_one_driver_and_others_can_follow_it() {
    let site = Site::new();
    let shop = Shop::open().await;
    let driver = site.runtime();
    let other = site.builder().resume_unfinished(true).start().unwrap();
    shop.model.hold();
    let run = driver.start(&shop.agent(json!({})), says("refund")).await.unwrap();
    let follower = other.join(run.id()).await.unwrap();
    in_time(other.idle()).await;
    assert!(other.record(run.id()).await.unwrap().driven);
    shop.model.release();
    assert_eq!(in_time(follower.finish()).await, in_time(run.finish()).await);
    assert_eq!((shop.model.calls(), shop.refunds()), (2, 1));
}

#[tokio::test]
async fn an_answer_reaches_a_run_that_another_process_drives() {
    let site = Site::new();
    let shop = Shop::open().await;
    let slow = MockModel::echo().await;
    slow.hold();
    let nodes =
        [shop.agent_node(approval(), json!({})), node("slow", "LLM_CALL", slow.config(json!({})))];
    let flow = workflow(json!({ "nodes": nodes, "edges": [] }));
    let driver = site.runtime();
    let other = site.runtime();
    let run = driver.start(&flow, says("refund")).await.unwrap();
    let asked = in_time(driver.subscribe_inputs().next()).await.unwrap();

    other.answer(&asked.id, "approve", &operator()).await.unwrap();
    eventually(async || shop.refunds() == 1).await;
    slow.release();
    assert_eq!(in_time(run.finish()).await.results.len(), 2);
    assert_eq!(slow.calls(), 1);
}

#[tokio::test]
async fn an_answer_that_crosses_with_parking_is_not_lost() {
    let site = Site::new();
    let driver = site.runtime();
    let other = site.runtime();
    let flow = chain([question("ask", json!({}))]);
    let mut asked = driver.subscribe_inputs();
    for _ in 0..50 {
        let id = driver.start(&flow, json!({})).await.unwrap().detach();
        let input = in_time(asked.next()).await.unwrap();
        other.answer(&input.id, "approve", &operator()).await.unwrap();
        eventually(async || other.report(&id).await.unwrap().status == RunStatus::Success).await;
    }
}

#[tokio::test]
async fn cancelling_reaches_a_run_that_another_process_drives_and_closes_its_call() {
    let site = Site::new();
    let shop = Shop::open().await;
    shop.model.hold();
    let run = site.runtime().start(&shop.agent(json!({})), says("refund")).await.unwrap();
    eventually(async || shop.model.in_flight() == 1).await;
    let report = in_time(site.runtime().cancel(run.id())).await.unwrap();
    assert_eq!((report.status, report.usage.calls), (RunStatus::Cancelled, 1));
    assert_eq!(in_time(run.finish()).await, report);
    eventually(async || shop.model.in_flight() == 0).await;
}

#[tokio::test]
async fn cancelling_withdraws_a_waiting_runs_question_and_leaves_an_ended_run_alone() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtime = site.runtime();
    let flow = shop.careful_agent();
    let waiting = start_and_wait(&site.runtime(), &flow, says("refund")).await;
    let report = in_time(runtime.cancel(&waiting.run_id)).await.unwrap();
    assert_eq!((report.status, report.usage), (RunStatus::Cancelled, waiting.usage));
    let late = runtime.answer(&waiting.inputs[0].id, "approve", &operator()).await.unwrap_err();
    assert_eq!((late.to_string().as_str(), shop.refunds()), ("the question has been withdrawn", 0));

    let ended = in_time(runtime.run(&flow, says("hi"))).await.unwrap();
    assert_eq!(in_time(runtime.cancel(&ended.run_id)).await.unwrap(), ended);
}

pub(super) fn queued_agent(shop: &Shop) -> Workflow {
    let nodes = [shop.agent_node(approval(), json!({}))];
    workflow(json!({ "workflowId": "desk", "queueBy": "${payload.user}", "nodes": nodes }))
}

#[tokio::test]
async fn a_queue_goes_in_order_of_arrival_past_a_waiting_head_and_a_cancelled_middle() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtimes = [site.runtime(), site.runtime()];
    let flow = queued_agent(&shop);
    let head = start_and_wait(&runtimes[0], &flow, says("refund")).await;
    let mut queued = Vec::new();
    for (message, runtime) in ["one", "two", "three", "four"].iter().zip(runtimes.iter().cycle()) {
        let run = runtime.start(&flow, says(message)).await.unwrap();
        queued.push(leave(run, RunStatus::Queued).await.run_id);
    }
    let someone_else = runtimes[1].run(&flow, json!({ "user": "bob", "message": "hi" }));
    assert_eq!(content_of(&in_time(someone_else).await.unwrap()), "re: hi");
    assert_eq!(in_time(runtimes[0].cancel(&queued[1])).await.unwrap().status, RunStatus::Cancelled);
    assert_eq!(shop.model.calls(), 2);

    let last = runtimes[0].join(&queued[3]).await.unwrap();
    answer(&runtimes[1], &head, "approve").await;
    assert_eq!(content_of(&in_time(last.finish()).await), "re: four");
    assert_eq!(shop.last_heard()[3..], ["one", "re: one", "three", "re: three", "four"]);
    assert_eq!(shop.model.most_in_flight(), 1);
}

#[tokio::test]
async fn a_queue_needs_no_store() {
    let runtime = runtime();
    let shop = Shop::open().await;
    let flow = queued_agent(&shop);
    let mut runs = Vec::new();
    for message in ["one", "two", "three"] {
        runs.push(runtime.start(&flow, says(message)).await.unwrap().finish());
    }
    in_time(join_all(runs)).await;
    assert_eq!(shop.last_heard(), ["one", "re: one", "two", "re: two", "three"]);
    holds_nothing(&runtime).await;
}

#[tokio::test]
async fn starts_with_one_idempotency_key_share_one_run() {
    let site = Site::new();
    let shop = Shop::open().await;
    let runtimes = [site.runtime(), site.runtime()];
    let flow = shop.agent(json!({}));
    let start = async |runtime: &Runtime| {
        let options = RunOptions::default().idempotency_key("order-7");
        in_time(runtime.start_with(&flow, says("refund"), options).await.unwrap().finish()).await
    };
    let reports = join_all(runtimes.iter().cycle().take(6).map(start)).await;
    let afterwards = start(&runtimes[1]).await;
    assert_eq!(content_of(&afterwards), "re: refunded order 7");
    assert!(reports.iter().all(|report| *report == afterwards));
    assert_eq!(
        (shop.refunds(), runtimes[0].runs(RunFilter::default()).await.unwrap().len()),
        (1, 1)
    );
    join_all(runtimes.iter().map(holds_nothing)).await;
}

#[tokio::test]
async fn an_allowance_holds_across_processes_that_take_turns() {
    let site = Site::new();
    let model = MockModel::echo().await;
    let costs_one = model.config(json!({ "prices": { "input": 50_000, "output": 100_000 } }));
    let flow = chain([node("ask", "LLM_CALL", costs_one)]);
    let mut processes = Vec::new();
    for runtime in [site.runtime(), site.runtime()] {
        processes.push((runtime.allowance("team", 2.5).await.unwrap(), runtime));
    }
    let mut errors = Vec::new();
    for (allowance, runtime) in processes.iter().cycle().take(5) {
        let run = runtime.start_with(&flow, says("hi"), RunOptions::default().allowance(allowance));
        errors.extend(in_time(run.await.unwrap().finish()).await.error);
    }
    assert_eq!(errors, ["node 'ask': LLM budget exceeded: cost budget of 2.5 used (3)"; 2]);
    let spent = site.runtime().allowance("team", 9.0).await.unwrap().spent().await.unwrap();
    assert!((spent - 3.0).abs() < 1e-9 && model.calls() == 3, "{spent}");
}

#[tokio::test]
async fn cancelling_an_interrupted_agent_leaves_its_call_in_the_conversation() {
    let site = Site::new();
    let shop = Shop::open().await;
    let first = site.runtime();
    shop.tools.hold();
    let nodes = [
        node("other", "MCP_TOOL_CALL", shop.tools.config("echo", json!({}))),
        node("before", "MAPPER", json!({ "mapping": { "user": "'ann'", "message": "'refund'" } })),
        shop.agent_node(json!({}), json!({})),
    ];
    let edges = [json!({ "source": "before", "target": "agent" })];
    let flow = workflow(json!({ "workflowId": "desk", "nodes": nodes, "edges": edges }));
    let run = first.start(&flow, json!({})).await.unwrap();
    eventually(async || shop.tools.calls().len() == 2).await;
    let id = interrupt(first, run).await;
    let second = site.runtime();
    assert_eq!(in_time(second.cancel(&id)).await.unwrap().status, RunStatus::Cancelled);
    let history = history_of(&second, "ann").await;
    assert_eq!(history[1]["actions"][0]["tool"], "refund", "{history}");
    assert!(history[2]["content"].as_str().unwrap().starts_with("outcome unknown"), "{history}");
    assert_eq!((shop.tools.calls().len(), shop.model.calls()), (2, 1));
}

#[tokio::test]
async fn a_call_that_a_person_gave_up_on_needs_approval_in_the_next_turn() {
    let site = Site::new();
    let shop = Shop::open().await;
    let first = site.runtime();
    let flow = shop.agent(json!({}));
    shop.tools.hold();
    let run = first.start(&flow, says("refund")).await.unwrap();
    eventually(async || shop.refunds() == 1).await;
    let id = interrupt(first, run).await;
    let second = site.runtime();
    let waiting = resume(&second, &id).await;
    assert_eq!(answer(&second, &waiting, "fail").await.status, RunStatus::Failure);
    let next = start_and_wait(&second, &flow, says("refund")).await;
    assert!(next.inputs[0].prompt.contains("earlier call to this tool is unknown"), "{next:?}");
    assert_eq!(shop.refunds(), 1);
}

#[tokio::test]
async fn a_script_never_takes_over_a_run_that_began_without_one() {
    let site = Site::new();
    let flow = chain([question("first", json!({})), question("second", json!({}))]);
    let waiting = start_and_wait(&site.runtime(), &flow, json!({})).await;
    let script =
        callboard::Script::from_json(json!({ "answers": ["approve", "approve"] })).unwrap();
    let scripted = site.builder().script(script).start().unwrap();
    assert_eq!(answer(&scripted, &waiting, "approve").await.inputs[0].node_id, "second");
}

#[tokio::test]
async fn a_tool_is_never_called_with_a_mask_in_place_of_its_argument() {
    let site = Site::new();
    let mut shop = Shop::open().await;
    shop.model =
        MockModel::replying([ModelReply::call("echo", json!({ "text": "tool-token" }))]).await;
    let runtime = site.builder().secret("shop", "tool-token").start().unwrap();
    let flow = shop.agent(json!({ "authToken": "decrypted:shop" }));
    let report = in_time(runtime.run(&flow, says("hi"))).await.unwrap();
    assert!(
        error_of(&report).contains("'echo' holds a secret") && shop.refunds() == 0,
        "{report:?}"
    );
}
