//! What only this store has to do. Most tests need a server: CALLBOARD_TEST_POSTGRES is the URL of
//! a role that may create databases, and `scripts/interop postgres` provides one.

mod failures;
mod gate;
mod set_up;

use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, Row};
use tokio::sync::broadcast::Receiver;
use url::Url;

use crate::store::contract::Site;
use crate::store::contract::blobs::a_file_is_stored_once_until_its_last_use_is_erased;
use crate::store::contract::samples::*;
use crate::store::{Claim, Created, NewRun, Notice, RunFilter, Store};

/// A new database, which is dropped with this.
pub(in crate::store) struct Database {
    name: String,
    url: Url,
}

fn server() -> Url {
    let url = std::env::var("CALLBOARD_TEST_POSTGRES").expect("CALLBOARD_TEST_POSTGRES is not set");
    url.parse().unwrap()
}

/// The first column of each row, which has to be text.
fn execute(url: &Url, sql: &str) -> Vec<String> {
    let work = async {
        let mut connection = PgConnection::connect(url.as_str()).await.unwrap();
        let rows = connection.fetch_all(AssertSqlSafe(sql)).await.unwrap();
        connection.close().await.unwrap();
        rows.iter().map(|row| row.get(0)).collect()
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(work)).join().unwrap())
}

impl Default for Database {
    fn default() -> Self {
        let name = format!("callboard_test_{}", fastrand::u64(..));
        let mut url = server();
        execute(&url, &format!("CREATE DATABASE {name}"));
        url.set_path(&name);
        Self { name, url }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        execute(&server(), &format!("DROP DATABASE {}", self.name));
    }
}

impl Site for Database {
    fn open(&self) -> Store {
        Store::postgres(self.url.as_str()).unwrap()
    }
}

impl Database {
    fn execute(&self, sql: &str) -> Vec<String> {
        execute(&self.url, sql)
    }
}

fn subscribe(store: &Store) -> Receiver<Notice> {
    store.backend().relay().unwrap().subscribe()
}

async fn next_notice(notices: &mut Receiver<Notice>) -> Notice {
    let patience = std::time::Duration::from_secs(60);
    tokio::time::timeout(patience, notices.recv()).await.unwrap().unwrap()
}

#[tokio::test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn only_runs_that_can_go_on_are_in_the_queue() {
    let database = Database::default();
    let store = database.open();
    let store = store.backend();
    for id in ["first", "second"] {
        store.create(queued(id, "k")).await.unwrap();
    }
    let in_queue = || database.execute("SELECT message->>'run' FROM pgmq.q_callboard_runs");
    assert_eq!(in_queue(), ["first"]);
    wait(store, "first").await;
    assert!(in_queue().is_empty());
    store.close_input("first", answered("approve")).await.unwrap();
    assert_eq!(in_queue(), ["first"]);
}

#[tokio::test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn keys_may_be_long_and_hold_any_character() {
    let database = Database::default();
    let store = database.open();
    let store = store.backend();
    let long: String = std::iter::repeat_with(fastrand::alphanumeric).take(20_000).collect();
    for (id, key) in [("a", "nul\0'\\"), ("b", &long)] {
        let run = NewRun { tag: Some(key.into()), queue_key: Some(key.into()), ..keyed(id, key) };
        assert_eq!(store.create(run).await, Ok(Created::Owned));
        assert_eq!(store.create(keyed("twin", key)).await, Ok(Created::Existing(id.into())));
        store.write(Some((id, done(key, key))), exchange(key, key, forever())).await.unwrap();
        assert_eq!(said(store, key, forever()).await, format!("{key} ok"));
        let tagged = store.runs(RunFilter::default().tag(key), at(0)).await.unwrap();
        assert_eq!(tagged[0].tag.as_deref(), Some(key));
        assert_eq!((store.run(key, at(0)).await, store.input(key).await), (Ok(None), Ok(None)));
        store.release(id, None).await.unwrap();
        let Ok(Some(Claim::Taken { steps, .. })) = store.claim(id, at(0)).await else { panic!() };
        assert_eq!(steps[0].key, key);
    }
}

#[tokio::test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn messages_of_any_length_arrive_whole_and_in_order() {
    let database = Database::default();
    let a = database.open();
    let b = database.open();
    let mut heard_by_a = subscribe(&a);
    let mut heard_by_b = subscribe(&b);
    let messages = ["same".into(), "same".into(), "€".repeat(50_000), String::new()];
    messages.iter().for_each(|text| drop(a.backend().relay().unwrap().send(None, text)));
    for sent in messages {
        let Notice::Message { from, text } = next_notice(&mut heard_by_b).await else { panic!() };
        assert_eq!(*text, sent);
        b.backend().relay().unwrap().send(Some(from), "thanks").await.unwrap();
        let reply = next_notice(&mut heard_by_a).await;
        assert!(matches!(reply, Notice::Message { text, .. } if &*text == "thanks"));
    }
    start(a.backend(), "r").await;
    a.backend().release("r", None).await.unwrap();
    assert_eq!(next_notice(&mut heard_by_b).await, Notice::Work);
}

#[tokio::test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn a_file_is_stored_once() {
    let database = Database::default();
    let store = database.open();
    let texts = "SELECT data FROM callboard.blobs UNION ALL SELECT input FROM callboard.runs
        UNION ALL SELECT step FROM callboard.steps UNION ALL SELECT turn FROM callboard.turns";
    let copies = |text: &str| database.execute(texts).concat().matches(text).count();
    a_file_is_stored_once_until_its_last_use_is_erased(store.backend(), copies).await;
}

#[tokio::test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn a_file_may_be_added_while_others_erase_it() {
    let database = Database::default();
    let input = serde_json::json!({ "data": "QUJD".repeat(1000) });
    let add_and_erase = async |run: &str| {
        let store = database.open();
        let store = store.backend();
        for _ in 0..30 {
            store.create(NewRun { input: input.clone().into(), ..new_run(run) }).await.unwrap();
            assert_eq!(*record(store, run).await.input, input);
            store.finish(success(run), at(1)).await.unwrap();
            store.erase_run(run).await.unwrap();
        }
    };
    tokio::join!(add_and_erase("a"), add_and_erase("b"), add_and_erase("c"));
    assert!(database.execute("SELECT digest FROM callboard.blobs").is_empty());
}
