//! What the database's files hold, and what leaves them.

use std::sync::Arc;

use super::*;
use crate::store::Append;
use crate::store::contract::blobs::a_file_is_stored_once_until_its_last_use_is_erased;

impl Folder {
    fn holds(&self, text: &str) -> bool {
        ["", "-wal"].iter().any(|suffix| {
            let bytes = fs::read(files::beside(&self.file(), suffix)).unwrap();
            memchr::memmem::find(&bytes, text.as_bytes()).is_some()
        })
    }
}

#[tokio::test]
async fn erased_text_leaves_the_files() {
    let folder = Folder::default();
    let store = folder.store(BUSY_TIMEOUT);
    let append = |name: &str, size, keep_from, now| {
        let text = format!("<{name}>").repeat(size);
        store.write(
            None,
            vec![Change::Append(Append { keep_from, ..append(name, &text, ten_seconds(now)) })],
        )
    };
    let names = [("erased", 5), ("kept", 5), ("expired", 0), ("trimmed", 5)];
    join_all((1..40).flat_map(|n| names.map(|(name, now)| append(name, n * n, 0, now)))).await;
    assert!(names.iter().all(|(name, _)| folder.holds(&format!("<{name}>"))));

    drop(append("trimmed", 0, 999, 5));
    store.write(None, erase("erased")).await.unwrap();
    assert!(!folder.holds("<erased>") && !folder.holds("<trimmed>"));
    store.prune(at(0), ten_seconds(10)).await.unwrap();
    assert!(!folder.holds("<expired>") && folder.holds("<kept>"));
}

#[tokio::test]
async fn a_pruned_run_leaves_the_files() {
    let folder = Folder::default();
    let store = folder.store(BUSY_TIMEOUT);
    let definition = Arc::new(Definition { id: "d".into(), text: "private".into() });
    let input = serde_json::json!("private").into();
    drop(store.create(NewRun { definition, input, ..new_run("r") }));
    drop(store.write(Some(("r", done("s", "private"))), Vec::new()));
    for run in ["r", "unstored"] {
        drop(store.open_input(InputRequest { prompt: "private".into(), ..question(run, run, 1) }));
    }
    store.finish(success("r"), at(1)).await.unwrap();
    assert!(folder.holds("private"));
    store.prune(at(2), forever()).await.unwrap();
    assert!(!folder.holds("private"));
}

#[tokio::test]
async fn a_file_is_stored_once() {
    let folder = Folder::default();
    let store = folder.open();
    let sql =
        "SELECT count(*) FROM (SELECT data AS text FROM blobs UNION ALL SELECT input FROM starts
        UNION ALL SELECT step FROM steps UNION ALL SELECT turn FROM turns) WHERE instr(text, ?)";
    let copies = |text: &str| {
        let rows: u32 = folder.outsider("").query_row(sql, [text], |row| row.get(0)).unwrap();
        assert_eq!(folder.holds(&text[100..200]), rows > 0);
        rows as usize
    };
    a_file_is_stored_once_until_its_last_use_is_erased(store.backend(), copies).await;
}

#[tokio::test]
async fn runs_share_one_copy_of_a_list_of_tools() {
    let folder = Folder::default();
    let store = folder.store(BUSY_TIMEOUT);
    let tools = vec![serde_json::json!({ "name": "refund", "description": "Pays back" }); 100];
    let step = Step { kind: crate::StepKind::ToolList, ..done("tools", &tools) };
    for run in ["a", "b"] {
        start(&store, run).await;
        store.write(Some((run, step.clone())), Vec::new()).await.unwrap();
        store.finish(success(run), at(1)).await.unwrap();
    }
    let sql = "SELECT (SELECT count(*) FROM blobs), max(length(step)) < 1000 FROM steps";
    assert_eq!(folder.outsider("").query_row(sql, [], |row| row.try_into()), Ok((1, true)));
    store.erase_run("a").await.unwrap();
    assert_eq!(serde_json::json!(store.steps("b").await.unwrap()), serde_json::json!([step]));
    store.prune(at(2), forever()).await.unwrap();
    assert!(!folder.holds("Pays back"));
}

#[tokio::test]
async fn pruning_shrinks_the_file_also_after_an_upgrade() {
    let released = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/format-3.db");
    for start in [Vec::new(), fs::read(released).unwrap()] {
        let folder = Folder::default();
        fs::write(folder.file(), start).unwrap();
        let store = folder.store(BUSY_TIMEOUT);
        let input = serde_json::json!("x".repeat(20 << 20)).into();
        drop(store.create(NewRun { input, ..new_run("r") }));
        store.finish(success("r"), at(1)).await.unwrap();
        let size = || folder.file().metadata().unwrap().len();
        assert!(size() > 20 << 20);
        while store.prune(at(2), forever()).await.unwrap() {}
        assert!(size() < 1 << 20, "{}", size());
    }
}

#[tokio::test]
async fn what_could_not_be_read_back_is_refused() {
    let folder = Folder::default();
    let store = folder.store(BUSY_TIMEOUT);
    let nested = |depth| (0..depth).fold(serde_json::json!(1), |inner, _| vec![inner].into());
    let create = |id, depth| store.create(NewRun { input: nested(depth).into(), ..new_run(id) });
    assert_eq!(create("fits", 400).await, Ok(Created::Owned));
    assert_says(create("deep", 401).await, "nested more than 400 deep");
    let request = InputRequest { context: nested(400), ..question("q", "fits", 100) };
    assert_says(store.open_input(request).await, "nested more than 400 deep");
    assert_eq!(store.list_runs(&RunFilter::default(), None, at(0)).await.unwrap().items.len(), 1);
}
