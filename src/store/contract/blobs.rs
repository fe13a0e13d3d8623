//! What the databases do with files. Each has its own way to count the copies that it holds.

use std::sync::Arc;

use serde_json::json;

use super::samples::*;
use crate::attachment::Attachment;
use crate::attachment::tests::png;
use crate::llm::{Parts, Turn};
use crate::store::backend::*;
use crate::store::{Append, ConversationFilter, RunFilter};

/// `copies` counts how often a text is stored.
pub(crate) async fn a_file_is_stored_once_until_its_last_use_is_erased(
    store: &dyn Backend,
    copies: impl Fn(&str) -> usize,
) {
    let file = Attachment::from_bytes("scan.png", png(4, 4, 30_000)).unwrap();
    let copies = || copies(&file.data);
    let url = format!("data:image/png;base64,{}", file.data);
    let input = json!({ "message": "\u{1}é", "files": [file], "messages": [{ "url": url }] });
    let mut parts = Parts::default();
    parts.push_file(file.clone());
    let turn = Arc::new(Turn::user_with(parts));

    for (run, session) in [("forgotten", "c"), ("pruned", "d")] {
        let started = NewRun { input: input.clone().into(), ..new_run(run) };
        store.create(started).await.unwrap();
        let append = Append { turns: vec![turn.clone()], ..append(session, "", forever()) };
        store.write(Some((run, done("s", &file))), vec![Change::Append(append)]).await.unwrap();
        store.release(run, None).await.unwrap();
        let footprint = store.footprint(run, at(0)).await.unwrap().unwrap();
        assert_eq!(footprint.bytes / file.data.len(), 3);

        let Ok(Some(Claim::Taken { run: taken, steps, .. })) = store.claim(run, at(0)).await else {
            panic!()
        };
        assert_eq!((&*taken.input, json!(steps[0].output)), (&input, json!(file)));
        assert_eq!(json!(store.steps(run).await.unwrap()), json!(steps));
        assert_eq!(*store.start_of(run).await.unwrap().unwrap().input, input);
        assert_eq!(*record(store, run).await.input, input);
        store.finish(success(run), at(1)).await.unwrap();
    }
    assert_eq!(copies(), 1);
    let abridged = store.runs(RunFilter::default().abridged(), at(1)).await.unwrap();
    assert_eq!(Vec::from_iter(abridged.iter().map(|record| record.abridged)), [true, true]);
    assert_eq!(store.runs(RunFilter::default().search("SCAN"), at(1)).await.unwrap().len(), 2);

    store.forget(ConversationFilter::session("c")).await.unwrap();
    assert_eq!(*record(store, "pruned").await.input, input);
    store.erase_run("pruned").await.unwrap();
    assert_eq!(history(store, "d").await.turns[0].files(), turn.files());
    assert_eq!(copies(), 1);
    store.write(None, erase("d")).await.unwrap();
    assert_eq!(copies(), 0);
}
