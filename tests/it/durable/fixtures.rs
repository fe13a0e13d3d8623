//! Stores that earlier versions wrote. `tests/stores/README.md` says how one is made.

use callboard::{RunFilter, Script};

use super::*;

fn newest_format() -> u32 {
    let site = Site::new();
    drop(site.store.open());
    match &site.store {
        TestStore::Postgres(database) => {
            database.execute("SELECT number FROM version")[0].parse().unwrap()
        }
        _ => {
            site.sqlite_connection().query_row("PRAGMA user_version", [], |row| row.get(0)).unwrap()
        }
    }
}

#[tokio::test]
async fn a_file_of_every_format_is_listed_and_its_waiting_runs_go_on() {
    for format in 1..=newest_format() {
        let site = Site::new();
        site.store.load(&format!("format-{format}"));
        let runtime = site.runtime_with("store.retention=100years");

        let records = runtime.runs(RunFilter::default()).await.unwrap();
        let [machine, refund, hello] = records.as_slice() else { panic!("{records:?}") };
        assert_eq!(
            (content_of(&hello.report), &hello.input["message"]),
            ("Hello Ann.", &json!("Hello"))
        );
        let of_ann = RunFilter::default().workflow("desk").session("ann").since(hello.started_at);
        assert_eq!(runtime.runs(of_ann).await.unwrap(), records[1..]);
        assert_eq!(refund.report.inputs[0].context["arguments"], json!({ "order": 7 }));

        let refunded = answer(&runtime, &refund.report, "approve").await;
        assert_eq!((content_of(&refunded), refunded.usage.calls), ("Refunded.", 3));
        let ended = answer(&runtime, &machine.report, "approve").await;
        assert_eq!((ended.status, ended.usage.calls), (RunStatus::Success, 1), "{ended:?}");

        // The versions that write format 6 keep a scripted conversation apart from the live one.
        let script = Script::from_json(json!({ "tools": {} })).unwrap();
        let scripted = site.builder().script(script).prune(false).start().unwrap();
        let history = history_of(if format < 6 { &runtime } else { &scripted }, "ann").await;
        let turns = Vec::from_iter(history.as_array().unwrap().iter().map(|turn| &turn["content"]));
        assert_eq!(
            turns,
            ["Hello", "Hello Ann.", "Refund order 7", "", "refunded order 7", "Refunded."]
        );
    }
}
