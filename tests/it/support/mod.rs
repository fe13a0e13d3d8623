//! Servers and helpers that the tests share.

mod llm_server;
mod model;
mod oauth;
mod postgres;
mod receiver;
mod replay;
mod store;
mod tools;

use std::time::Duration;

use callboard::{Responder, Runtime, Value, Workflow};

pub use self::llm_server::LlmServer;
pub use self::model::{MockModel, ModelReply};
pub use self::oauth::OAuthServer;
#[cfg(all(unix, feature = "server"))]
pub use self::receiver::Receiver;
pub use self::replay::{assert_replays, saved_test};
pub use self::store::TestStore;
pub use self::tools::ToolServer;

/// Long enough for the busiest machine. Only a test that fails ever waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn runtime() -> Runtime {
    Runtime::builder().start().unwrap()
}

pub fn workflow(definition: Value) -> Workflow {
    Workflow::parse("test.json", &definition.to_string()).unwrap_or_else(|error| panic!("{error}"))
}

pub fn operator() -> Responder {
    Responder::new("tester").role("operator")
}

/// Fails the test, in place of hanging it.
pub async fn in_time<T>(work: impl IntoFuture<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.expect("still not done")
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    in_time(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

/// `base` with the entries of `more` on top.
pub fn merged(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// Serves `router` until the test's tokio runtime ends, and gives its URL.
pub async fn serve(router: axum::Router) -> String {
    use axum::serve::ListenerExt;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|socket| socket.set_nodelay(true).unwrap());
    tokio::spawn(axum::serve(listener, router).into_future());
    url
}
