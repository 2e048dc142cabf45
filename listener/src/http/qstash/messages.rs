//! `/v2/messages`: reading, starting and cancelling unfinished messages.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use relayer_shared::{
    model::{
        id::Id,
        job::{Job, WHOLE_BODY},
        qstash::MessageFields,
    },
    store::{Cancellation, Found, JobCursor, JobFilter, JobPage, RunNow},
};
use serde_json::json;

use super::{
    message_view,
    query::Query,
    values::{NamePath, done, json},
};
use crate::http::{
    body::wait_for_memory,
    call::Call,
    endpoint::{Endpoint, Nothing},
    error::ApiError,
    reply::{Answer, Json, Response},
};

const MAX_STEP_SIZE: usize = 1000;
/// How many of a list of ids are looked up at once.
pub const CONCURRENT_IDS: usize = 16;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/v2/messages/{name}", show),
        Endpoint::delete("/v2/messages/{name}", cancel),
        Endpoint::post("/v2/messages/{name}/retry", run_now),
        Endpoint::delete("/v2/messages", cancel_many),
    ]
}

fn unknown() -> ApiError {
    ApiError::NotFound("message not found: it is unknown, or has ended".to_owned())
}

/// Whether a job is a message of the caller's.
pub fn is_callers(call: &Call, job: &Job) -> bool {
    MessageFields::of(job).is_some() && call.user().is_ok_and(|user| user.name == job.owner)
}

async fn find(call: &Call, id: Id) -> Answer<Option<Job>> {
    Ok(match call.app.store.job(id).await? {
        Some(Found::Unfinished(job)) if is_callers(call, &job) => Some(job),
        _ => None,
    })
}

async fn show(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let (app, id) = (&call.app, path.name.parse().map_err(|_| unknown())?);
    let mut job = find(&call, id).await?.ok_or_else(unknown)?;
    let reservation = wait_for_memory(app.budget.reserve(4 * job.body_len)).await?;
    if job.body.len() < job.body_len
        && let Some(Found::Unfinished(whole)) = app.store.whole_job(id).await?
    {
        job = whole;
    }
    Ok(Json::reserved(&message_view::message(id, job, WHOLE_BODY, &app.mask), Some(reservation)).response)
}

async fn run_now(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let id = path.name.parse().map_err(|_| unknown())?;
    match call.app.store.run_now(id, &find(&call, id).await?.ok_or_else(unknown)?).await? {
        RunNow::Due | RunNow::InFlight => done(),
        RunNow::Over => Err(unknown()),
    }
}

async fn cancel(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let is_cancelled = cancel_id(&call, path.name.parse().map_err(|_| unknown())?).await?;
    if is_cancelled { json(&json!({"cancelled": 1})) } else { Err(unknown()) }
}

async fn cancel_id(call: &Call, id: Id) -> Answer<bool> {
    let Some(job) = find(call, id).await? else { return Ok(false) };
    Ok(call.app.store.cancel(id, &job).await? != Cancellation::Over)
}

async fn cancel_many(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let mut query = Query::of_bulk_action(&call).await?;
    let (ids, filter, count) = (query.ids(&["messageIds", "messageId"]), query.filter(str::to_owned), query.count());
    query.finish()?;
    let cancelled = match ids {
        Some(ids) => {
            let each = stream::iter(ids).map(|id| cancel_id(&call, id)).buffer_unordered(CONCURRENT_IDS);
            each.try_fold(0, async |count, is_cancelled| Ok(count + usize::from(is_cancelled))).await?
        }
        None => {
            let filter =
                JobFilter { owner: Some(call.user()?.name.clone()), qstash: Some(filter), ..JobFilter::default() };
            cancel_matching(&call, &filter, count.unwrap_or(usize::MAX)).await?
        }
    };
    json(&json!({"cancelled": cancelled}))
}

/// Goes on until `limit` jobs are cancelled or none is left, since this API has no cursor for cancelling.
pub async fn cancel_matching(call: &Call, filter: &JobFilter, limit: usize) -> Answer<usize> {
    let _reservation = wait_for_memory(call.app.budget.reserve(2 * JobPage::MAX_BYTES)).await?;
    let (mut cancelled, mut next) = (0, Some(JobCursor::default()));
    while let Some(cursor) = next.filter(|_| cancelled < limit) {
        let counts;
        (counts, next) = call.app.store.cancel_matching(filter, cursor, MAX_STEP_SIZE.min(limit - cancelled)).await?;
        cancelled += counts.total();
    }
    Ok(cancelled)
}
