//! Renews the leases of the runs that this worker owns, on a connection that does nothing else.

use std::time::Duration;

use sqlx::{PgConnection, query_as};
use tokio::time::sleep;

use super::server::{PostgresError, RETRY_DELAY, SHORT_TIMEOUT, with_timeout};
use super::worker::Worker;
use crate::store::Notice;
use crate::timestamp::Timestamp;

const INTERVAL: Duration = Duration::from_secs(1);

pub(super) async fn keep_renewing(worker: &Worker, connection: PgConnection) {
    let mut connection = Some(connection);
    loop {
        // One broken connection is not an outage. Only a failure to reconnect counts as one.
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
    let attempt = attempt.await.map_err(|error| worker.server.store_error(error));
    let outage = attempt.as_ref().err().cloned();
    let before = std::mem::replace(&mut worker.state.lock().outage, outage);
    match (&attempt, before) {
        (Err(error), None) => log::warn!("{error}; runs pause until it is back"),
        (Ok(_), Some(_)) => log::warn!("the PostgreSQL store is back"),
        _ => {}
    }
    if attempt.is_err() {
        sleep(RETRY_DELAY).await;
    }
    attempt.ok()
}

pub(super) async fn renew(
    worker: &Worker,
    connection: &mut PgConnection,
) -> Result<(), PostgresError> {
    let (held, serves) = {
        let state = worker.state.lock();
        (state.held.clone(), state.serves.clone())
    };
    let renewal = query_as("SELECT * FROM callboard.renew($1, $2, $3)")
        .bind(worker.id)
        .bind(serves)
        .bind(Vec::from_iter(held.keys().map(String::as_str)));
    let sent = Timestamp::now();
    let (clock, lost, lowest_peer_load): (i64, Vec<String>, Option<i32>) =
        with_timeout(SHORT_TIMEOUT, renewal.fetch_one(connection)).await?;
    worker.skew.observe(sent, clock, Timestamp::now());

    let mut state = worker.state.lock();
    state.lowest_peer_load = lowest_peer_load.and_then(|load| load.try_into().ok());
    for run in lost {
        // A different batch number means that the run was given up, and perhaps claimed again,
        // during the renewal. The database's answer is then out of date.
        if state.held.get(&run) == held.get(&run) {
            state.held.remove(&run);
            worker.publish(Notice::Lost(run));
        }
    }
    Ok(())
}
