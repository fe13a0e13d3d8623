//! URLs and migrations.

use super::Database;
use crate::store::Store;
use crate::store::contract::Site;
use crate::store::postgres::server::Server;

#[test]
fn a_bad_url_is_refused_without_being_quoted() {
    for (url, reason) in [
        ("mysql://ann:hunter2@127.0.0.1/db", "must start with postgres://"),
        ("postgres://ann:hunter2/x@127.0.0.1/db", "invalid port"),
        ("postgres://127.0.0.1:1/hunter2@127.0.0.1/db", "percent-encode"),
        ("postgres://127.0.0.1/db?pasword=hunter2", "may only have the parameters"),
        ("postgres://127.0.0.1/db?pgbouncer=hunter2", "and not pgbouncer"),
        ("postgres://127.0.0.1/db?hunter2", "may only have the parameters"),
        ("postgres://127.0.0.1/db?connect_timeout=hunter2", "connect_timeout that is not"),
        ("postgres://127.0.0.1/db?channel_binding=hunter2", "channel_binding that is not"),
        ("postgres://127.0.0.1/db?sslmode=hunter2", "sslmode"),
        ("postgres://ann:hunter2@127.0.0.1/db?sslmode=allow", "never encrypts"),
    ] {
        let error = Store::postgres(url).unwrap_err().to_string();
        assert!(error.contains(reason) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
fn a_wrong_password_is_not_shown() {
    let mut url = super::server();
    url.set_password(Some("hunter2")).unwrap();
    let error = Store::postgres(url.as_str()).unwrap_err().to_string();
    assert!(error.contains("authentication failed") && !error.contains("hunter2"), "{error}");
}

#[test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
fn many_may_set_a_database_up_at_once() {
    let database = Database::default();
    std::thread::scope(|scope| (0..6).for_each(|_| drop(scope.spawn(|| database.open()))));
    assert_eq!(database.execute("SELECT number::text FROM callboard.version"), ["6"]);
}

#[test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
fn a_newer_schema_is_refused() {
    let database = Database::default();
    drop(database.open());
    database.execute("UPDATE callboard.version SET number = 99");
    let error = Store::postgres(database.url.as_str()).unwrap_err().to_string();
    assert!(error.contains("newer Callboard (format 99"), "{error}");
}

#[tokio::test]
#[ignore = "needs CALLBOARD_TEST_POSTGRES"]
async fn commits_are_synchronous_whatever_the_database_prefers() {
    let database = Database::default();
    database.execute(&format!("ALTER DATABASE {} SET synchronous_commit = off", database.name));
    let mut connection = Server::parse(database.url.as_str()).unwrap().connect().await.unwrap();
    let setting = sqlx::query_scalar::<_, String>("SHOW synchronous_commit");
    assert_eq!(setting.fetch_one(&mut connection).await.unwrap(), "on");
    sqlx::Connection::close(connection).await.unwrap();
}
