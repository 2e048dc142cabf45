//! `/v2/flowControl` and `/v2/globalParallelism`. A flow-control key is a lane.

use std::sync::Arc;

use relayer_shared::{
    model::{lane::Lane, qstash::FLOW_LANE, window::Window},
    store::{LaneChange, LaneStatus},
};
use serde::Serialize;
use serde_json::json;

use super::{
    query::Query,
    values::{self, NamePath, done, json},
};
use crate::http::{
    call::Call,
    endpoint::{Endpoint, Nothing},
    error::ApiError,
    relay::policy_headers::values::parse_bool,
    reply::{Answer, Response},
};

const LANES_PER_CALL: usize = 1000;

pub fn endpoints() -> Vec<Endpoint> {
    let changing =
        |path, make: fn() -> LaneChange| Endpoint::post(path, move |call, path, Nothing| change(call, path, make()));
    vec![
        Endpoint::get("/v2/flowControl", list),
        Endpoint::get("/v2/flowControl/{name}", show),
        changing("/v2/flowControl/{name}/pause", || LaneChange { is_paused: Some(true), ..LaneChange::default() }),
        changing("/v2/flowControl/{name}/resume", || LaneChange { is_paused: Some(false), ..LaneChange::default() }),
        changing("/v2/flowControl/{name}/resetRate", || LaneChange { resets_window: true, ..LaneChange::default() }),
        Endpoint::post("/v2/flowControl/{name}/pin", pin),
        Endpoint::post("/v2/flowControl/{name}/unpin", unpin),
        Endpoint::get("/v2/globalParallelism", global_parallelism),
    ]
}

/// A limit of 0 is none.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct KeyView {
    flow_control_key: String,
    wait_list_size: u64,
    parallelism_max: u32,
    parallelism_count: u64,
    rate_max: u32,
    rate_count: u32,
    /// In seconds, as is `rate_period_start`.
    rate_period: u64,
    rate_period_start: i64,
    is_paused: bool,
    is_pinned_parallelism: bool,
    is_pinned_rate: bool,
}

impl KeyView {
    fn new(status: LaneStatus) -> Self {
        let window = status.window.unwrap_or_default();
        Self {
            flow_control_key: status.lane.as_str().split_once(FLOW_LANE).map_or("", |(_, key)| key).to_owned(),
            wait_list_size: status.depth.saturating_sub(status.in_flight),
            parallelism_max: status.limits.concurrency.unwrap_or(0),
            parallelism_count: status.in_flight,
            rate_max: window.max_starts,
            rate_count: window.starts,
            rate_period: window.period_ms.0.div_ceil(1000),
            rate_period_start: if window.starts > 0 { window.opened_ms / 1000 } else { 0 },
            is_paused: status.by_owner.is_paused || status.by_admin.is_paused,
            is_pinned_parallelism: status.is_concurrency_pinned,
            is_pinned_rate: window.is_pinned,
        }
    }
}

fn lane_of(call: &Call, path: &NamePath) -> Answer<Lane> {
    let key = values::name("flow-control key", &path.name).map_err(ApiError::invalid)?;
    Ok(Lane::named(&call.user()?.name, &format!("{FLOW_LANE}{key}")))
}

/// The caller's lanes whose full name starts with `prefix`.
async fn lanes(call: &Call, prefix: &str) -> Answer<Vec<LaneStatus>> {
    let names = call.app.store.lane_names(Some(&call.user()?.name), false).await?;
    let (wanted, mut all) = (Vec::from_iter(names.iter().filter(|name| name.starts_with(prefix))), Vec::new());
    for part in wanted.chunks(LANES_PER_CALL) {
        all.extend(call.app.store.lanes(part.iter().map(|name| name.as_str().into()).collect()).await?);
    }
    Ok(all)
}

async fn list(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let lanes = lanes(&call, Lane::named(&call.user()?.name, FLOW_LANE).as_str()).await?;
    json(&Vec::from_iter(lanes.into_iter().map(KeyView::new)))
}

async fn show(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    json(&call.app.store.lanes(vec![lane_of(&call, &path)?]).await?.pop().map(KeyView::new))
}

async fn global_parallelism(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let in_flight: u64 = lanes(&call, "").await?.iter().map(|lane| lane.in_flight).sum();
    json(&json!({"parallelismMax": call.user()?.profile.max_in_flight.unwrap_or(0), "parallelismCount": in_flight}))
}

async fn change(call: Arc<Call>, path: NamePath, change: LaneChange) -> Answer<Response> {
    call.app.store.change_lane(&lane_of(&call, &path)?, &LaneChange { is_by_owner: true, ..change }).await??;
    done()
}

/// A rate that is pinned without a period keeps the key's period, and the other way round.
async fn pin(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let mut query = Query::of(&call);
    let parallelism = query.one("parallelism", values::parallelism);
    let (rate, period) = (query.one("rate", values::rate), query.one("period", values::period));
    query.finish()?;
    let current = call.app.store.lanes(vec![lane_of(&call, &path)?]).await?.pop().and_then(|lane| lane.limits.window);
    let window = rate.or(period.and(current).map(|window| window.max_starts)).map(|max_starts| Window {
        max_starts,
        period: period.or(current.map(|window| window.period)).unwrap_or(values::DEFAULT_PERIOD),
    });
    if parallelism.is_none() && window.is_none() {
        return Err(ApiError::invalid("give a parallelism or a rate to pin"));
    }
    let pins = LaneChange {
        pinned_concurrency: parallelism.map(Some),
        pinned_window: window.map(Some),
        ..LaneChange::default()
    };
    change(call, path, pins).await
}

async fn unpin(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let mut query = Query::of(&call);
    let [parallelism, rate] = ["parallelism", "rate"].map(|name| query.one(name, parse_bool(name)));
    query.finish()?;
    if parallelism.is_none() && rate.is_none() {
        return Err(ApiError::invalid("say what to unpin, with parallelism=true or rate=true"));
    }
    let (pinned_concurrency, pinned_window) =
        ((parallelism == Some(true)).then_some(None), (rate == Some(true)).then_some(None));
    change(call, path, LaneChange { pinned_concurrency, pinned_window, ..LaneChange::default() }).await
}
