//! The routes that list runs and questions.

use actix_web::HttpResponse;
use actix_web::http::StatusCode;
use actix_web::web::Bytes;
use callboard::Error;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use crate::listing::{InputQuery, RunQuery, json_array};
use crate::serve::refusal::Refusal;
use crate::serve::request::{ApiRequest, Reply};

const LISTED_BY_DEFAULT: usize = 100;
const MAX_LISTED: usize = 10_000;
/// A listing up to this size is sent whole, so that it has an `ETag`.
const MOST_BYTES_WHOLE: usize = 4 << 20;

pub async fn runs(request: ApiRequest) -> Reply {
    let mut query: RunQuery = request.query()?;
    if *query.limit.get_or_insert(LISTED_BY_DEFAULT) > MAX_LISTED {
        return Err(Refusal::bad_request(format!("limit must be at most {MAX_LISTED}")));
    }
    request.caller(query.caller.as_deref())?;
    if let Some(before) = &query.before {
        request.run_with_id(before).await?;
    }
    let mut filter = query.filter(&request.server.settings);
    if !request.principal.is_operator() {
        filter = filter.tag(request.principal.tag());
    }
    array(request.server.runtime.stream_runs(filter)).await
}

pub async fn inputs(request: ApiRequest) -> Reply {
    let query: InputQuery = request.query()?;
    if let Some(before) = &query.before {
        request.server.runtime.input(before).await?;
    }
    array(request.server.runtime.stream_inputs(query.filter())).await
}

/// Sends a long list as the client takes it. A store that fails before anything is sent gives a
/// status, and one that fails later cuts the body off.
async fn array<T: Serialize + 'static>(items: BoxStream<'static, Result<T, Error>>) -> Reply {
    let encoded = items.map(|item| {
        serde_json::to_string(&item?)
            .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))
    });
    let mut pieces = json_array(encoded).map_ok(Bytes::from);
    let mut reply = HttpResponse::Ok();
    reply.content_type("application/json");
    let mut start = Vec::new();
    while start.len() <= MOST_BYTES_WHOLE {
        let Some(piece) = pieces.try_next().await? else { return Ok(reply.body(start)) };
        start.extend_from_slice(&piece);
    }
    Ok(reply.streaming(stream::iter([Ok(start.into())]).chain(pieces)))
}
