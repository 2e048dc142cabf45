//! `/v2/queues`. A queue is an ordered lane, with a record that makes it exist while it is empty.

use std::sync::Arc;

use relayer_shared::{
    codec::moment,
    model::{
        lane::Lane,
        qstash::{QUEUE_LANE, Queue},
    },
    store::{JobFilter, LaneChange},
};
use serde::Serialize;

use super::{
    messages::cancel_matching,
    values::{self, NamePath, done, json},
};
use crate::{
    auth::user::User,
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing},
        error::ApiError,
        relay::policy_headers::values::parse_bool,
        reply::{Answer, Response},
    },
    json_fields::{self, Fields, scalar},
};

const LANES_PER_CALL: usize = 1000;

pub fn endpoints() -> Vec<Endpoint> {
    let pausing = |path, is_paused| Endpoint::post(path, move |call, path, Nothing| set_paused(call, path, is_paused));
    vec![
        Endpoint::get("/v2/queues", list),
        Endpoint::post("/v2/queues", upsert),
        Endpoint::get("/v2/queues/{name}", show),
        Endpoint::delete("/v2/queues/{name}", delete),
        pausing("/v2/queues/{name}/pause", true),
        pausing("/v2/queues/{name}/resume", false),
    ]
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct QueueView {
    name: String,
    created_at: i64,
    updated_at: i64,
    parallelism: u32,
    paused: bool,
    /// How many messages have not ended.
    lag: u64,
}

fn lane_of(user: &User, queue: &str) -> Lane {
    Lane::named(&user.name, &format!("{QUEUE_LANE}{queue}"))
}

fn unknown() -> ApiError {
    ApiError::NotFound("queue not found".to_owned())
}

pub async fn create_if_new(call: &Call, user: &User, name: &str) -> Answer<()> {
    let now = moment::now();
    let keep_or_create = |queue: Option<Queue>| Ok(queue.or(Some(Queue { created_at: now, updated_at: now })));
    Ok(call.app.store.change_record((&user.name, name), keep_or_create).await.map(drop)?)
}

async fn upsert(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let body = call.read_body().await?;
    let mut fields = Fields::of_body(&body).map_err(ApiError::invalid)?;
    let name = fields.required("queueName", |name| values::name("queue", &json_fields::text(name)?));
    let parallelism = fields.optional("parallelism", |count| values::parallelism(&scalar(count)?));
    let is_paused = fields.optional("paused", |flag| parse_bool("paused")(&scalar(flag)?));
    let errors = fields.finish();
    let name = name.filter(|_| errors.is_empty()).ok_or(ApiError::Invalid(errors))?;
    // Messages make their lane ordered, so a parallelism of 1 needs no pin.
    let pinned_concurrency = parallelism.map(|count| Some(count).filter(|count| *count > 1));
    change(&call, &name, LaneChange { pinned_concurrency, is_paused, ..LaneChange::default() }).await
}

/// Pausing a queue makes it, so that it can be paused before its first message.
async fn set_paused(call: Arc<Call>, path: NamePath, is_paused: bool) -> Answer<Response> {
    let name = values::name("queue", &path.name).map_err(ApiError::invalid)?;
    change(&call, &name, LaneChange { is_paused: Some(is_paused), ..LaneChange::default() }).await
}

async fn change(call: &Call, name: &str, change: LaneChange) -> Answer<Response> {
    let (store, user, now) = (&call.app.store, call.user()?, moment::now());
    let touch = |queue: Option<Queue>| {
        Ok(Some(Queue { created_at: queue.map_or(now, |queue| queue.created_at), updated_at: now }))
    };
    store.change_record((&user.name, name), touch).await?;
    store.change_lane(&lane_of(&user, name), &LaneChange { is_by_owner: true, ..change }).await??;
    done()
}

/// The record goes last, so that a call which fails part way can be repeated.
async fn delete(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let (store, user, name) = (&call.app.store, call.user()?, path.name.trim());
    store.record::<Queue>(&user.name, name).await?.ok_or_else(unknown)?;
    let lane = lane_of(&user, name);
    cancel_matching(&call, &JobFilter { lane: Some(lane.clone()), ..JobFilter::default() }, usize::MAX).await?;
    let cleared = LaneChange {
        is_by_owner: true,
        is_paused: Some(false),
        pinned_concurrency: Some(None),
        ..LaneChange::default()
    };
    store.change_lane(&lane, &cleared).await??;
    store.change_record::<Queue>((&user.name, name), |_| Ok(None)).await?;
    done()
}

async fn show(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let name = path.name.trim();
    let queue = call.app.store.record(&call.user()?.name, name).await?.ok_or_else(unknown)?;
    json(&views(&call, &[(name.to_owned(), queue)]).await?.pop())
}

async fn list(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    json(&views(&call, &call.app.store.records(&call.user()?.name).await?).await?)
}

async fn views(call: &Call, queues: &[(String, Queue)]) -> Answer<Vec<QueueView>> {
    let (user, mut views) = (call.user()?, Vec::new());
    for part in queues.chunks(LANES_PER_CALL) {
        let lanes = call.app.store.lanes(part.iter().map(|(name, _)| lane_of(&user, name)).collect()).await?;
        views.extend(part.iter().zip(lanes).map(|((name, queue), lane)| QueueView {
            name: name.clone(),
            created_at: queue.created_at,
            updated_at: queue.updated_at,
            parallelism: lane.limits.concurrency.unwrap_or(1),
            paused: lane.by_owner.is_paused || lane.by_admin.is_paused,
            lag: lane.depth,
        }));
    }
    Ok(views)
}
