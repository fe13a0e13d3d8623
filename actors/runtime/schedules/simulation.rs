//! Two workers on one store, on a simulated clock, killed at random.

use std::collections::BTreeMap;
use std::pin::pin;
use std::time::Duration;

use futures_util::future::join_all;

use super::*;
use crate::store::{RunFilter, Store};

const MINUTE: Duration = Duration::from_secs(60);

fn at(text: &str) -> Timestamp {
    serde_json::from_value(text.into()).unwrap()
}

fn start_worker(file: &std::path::Path) -> Runtime {
    Runtime::builder().store(Store::sqlite(file).unwrap()).start().unwrap()
}

/// Gives `work` up once it has been woken `wakes` times. Returns whether it came to its end.
async fn killed_after(mut wakes: u32, work: impl Future) -> bool {
    let mut work = pin!(work);
    std::future::poll_fn(|cx| match work.as_mut().poll(cx) {
        std::task::Poll::Ready(_) => true.into(),
        _ if wakes == 0 => false.into(),
        _ => {
            wakes -= 1;
            std::task::Poll::Pending
        }
    })
    .await
}

async fn until_no_run_is_unfinished(runtime: &Runtime) {
    for run in runtime.runs(RunFilter::default().limit(3)).await.unwrap() {
        if !run.report.status.has_ended() {
            runtime.join(&run.report.run_id).await.unwrap().finish().await;
        }
    }
}

/// The clock runs for two weeks around each of Berlin's changes, and everything is down in between.
#[tokio::test]
async fn each_due_time_has_one_run_through_both_changes_of_the_clocks() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join(Store::FILE_NAME);
    let text = "type: CONSOLE_TERMINAL\nschedule: {cron: '30 2,14 * * *', timezone: Europe/Berlin}";
    let workflow = Workflow::parse("nightly.yaml", text).unwrap();
    let spring = (at("2027-03-20T00:00:00Z"), at("2027-04-04T00:00:00Z"));
    let autumn = (at("2027-10-24T00:00:00Z"), at("2027-11-08T00:00:00Z"));
    let mut random = fastrand::Rng::with_seed(7);
    let start = |now| (start_worker(&file), Scheduled::new(&workflow, now));
    let mut workers = [start(spring.0), start(spring.0)];
    workers[0].0.tick(&workers[0].1, spring.0).await.unwrap();

    let mut kills = 0;
    for (mut now, end) in [spring, autumn] {
        while now < end {
            let ticks = workers.iter().map(|(runtime, scheduled)| {
                // The workers' clocks differ by up to a minute.
                let own_time = now.after(Duration::from_millis(random.u64(..60_000)));
                let wakes = if random.u8(..8) == 0 { random.u32(..4) } else { u32::MAX };
                killed_after(wakes, async move { runtime.tick(scheduled, own_time).await.unwrap() })
            });
            let survived = join_all(ticks).await;
            for (worker, _) in workers.iter_mut().zip(survived).filter(|(_, lives)| !lives) {
                worker.0.shutdown().await;
                *worker = start(now);
                kills += 1;
            }
            until_no_run_is_unfinished(&workers[0].0).await;
            now = now.after(MINUTE * random.u32(60..180));
        }
    }

    let mut runs = BTreeMap::<String, usize>::new();
    for run in workers[0].0.runs(RunFilter::default()).await.unwrap() {
        *runs.entry(run.input["dueAt"].as_str().unwrap().into()).or_default() += 1;
    }
    // Written out by hand: Berlin is one hour ahead of UTC in winter, and two in summer.
    let mut expected = BTreeMap::from([("2027-10-23T12:30:00.000Z".into(), 1)]);
    let days = [("03", 20..32), ("04", 1..4), ("10", 24..32), ("11", 1..8)];
    for (month, day) in days.into_iter().flat_map(|(m, days)| days.map(move |day| (m, day))) {
        let times = match (month, day) {
            ("03", 28) => ["01:00", "12:30"],
            ("10", 31) => ["00:30", "13:30"],
            ("03", ..28) | ("11", _) => ["01:30", "13:30"],
            _ => ["00:30", "12:30"],
        };
        expected.extend(times.map(|time| (format!("2027-{month}-{day:02}T{time}:00.000Z"), 1)));
    }
    assert_eq!(runs, expected);
    assert!(kills > 10, "{kills}");

    let (runtime, scheduled) = &workers[1];
    let days_down = autumn.0.since(spring.1).as_secs() / (24 * 3600);
    let status = runtime.status_of(scheduled).await.unwrap().unwrap();
    assert_eq!(status.skipped, 2 * days_down - 1);
}
