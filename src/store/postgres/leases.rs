//! Keeping the leases of the runs that this worker drives, on a connection that does nothing else.

use std::time::Duration;

use sqlx::{PgConnection, query_as};
use tokio::time::sleep;

use super::server::{Fault, PROMPT, RETRY, within};
use super::worker::Worker;
use crate::store::Notice;
use crate::timestamp::Timestamp;

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn retention(worker: &Worker, connection: PgConnection) {
    let mut connection = Some(connection);
    loop {
        // A connection that has broken says nothing about the server until a new one is tried.
        if let Some(mut current) = connection.take() {
            sleep(INTERVAL).await;
            connection = renew(worker, &mut current).await.is_ok().then_some(current);
        } else {
            connection = reconnect(worker).await;
        }
    }
}

async fn reconnect(worker: &Worker) -> Option<PgConnection> {
    let attempt = async {
        let mut connection = worker.server.connect().await?;
        renew(worker, &mut connection).await.map(|()| connection)
    };
    let attempt = attempt.await.map_err(|fault| worker.server.explain(fault));
    let outage = attempt.as_ref().err().cloned();
    let before = std::mem::replace(&mut worker.standing.lock().outage, outage);
    match (&attempt, before) {
        (Err(error), None) => log::warn!("{error}; runs pause until it is back"),
        (Ok(_), Some(_)) => log::warn!("the PostgreSQL store is back"),
        _ => {}
    }
    if attempt.is_err() {
        sleep(RETRY).await;
    }
    attempt.ok()
}

pub(super) async fn renew(worker: &Worker, connection: &mut PgConnection) -> Result<(), Fault> {
    let (held, serves) = {
        let standing = worker.standing.lock();
        (standing.held.clone(), standing.serves.clone())
    };
    let renewal = query_as("SELECT * FROM callboard.renew($1, $2, $3)")
        .bind(worker.id)
        .bind(serves)
        .bind(Vec::from_iter(held.keys().map(String::as_str)));
    let sent = Timestamp::now();
    let (clock, lost, lightest_peer): (i64, Vec<String>, Option<i32>) =
        within(PROMPT, renewal.fetch_one(connection)).await?;
    worker.skew.observe(sent, clock, Timestamp::now());

    let mut standing = worker.standing.lock();
    standing.lightest_peer = lightest_peer.and_then(|load| load.try_into().ok());
    for run in lost {
        // Otherwise it was given up, and perhaps gained again, in the meantime.
        if standing.held.get(&run) == held.get(&run) {
            standing.held.remove(&run);
            worker.tell(Notice::Lost(run));
        }
    }
    Ok(())
}
