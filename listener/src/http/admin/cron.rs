//! `/cron`: when a cron pattern would run.

use std::sync::Arc;

use relayer_shared::{
    codec::moment,
    model::{cron::Cron, view},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::http::{
    call::Call,
    endpoint::{Endpoint, Nothing},
    error::ApiError,
    reply::{Answer, Json},
};

const PREVIEWED_RUNS: usize = 5;

pub fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::get("/cron", preview).named("Schedules", "previewCron", "Show when a cron pattern would run")]
}

#[derive(Deserialize, IntoParams)]
struct CronQuery {
    pattern: String,
    /// The default is UTC.
    timezone: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct CronPreview {
    timezone: String,
    /// The next five times.
    next: Vec<String>,
}

async fn preview(_: Arc<Call>, _: Nothing, query: CronQuery) -> Answer<Json<CronPreview>> {
    let (pattern, own_zone) = Cron::check_line(&query.pattern).map_err(ApiError::invalid)?;
    let given_zone = query.timezone.as_deref().map(Cron::check_timezone).transpose().map_err(ApiError::invalid)?;
    let zone = Cron::one_timezone(own_zone, given_zone).map_err(ApiError::invalid)?;
    let cron = Cron { pattern, timezone: zone.unwrap_or_else(|| "UTC".to_owned()) };
    let times = std::iter::successors(cron.next_after(moment::now()), |time| cron.next_after(*time));
    let next = times.take(PREVIEWED_RUNS).map(view::date).collect();
    Ok(Json::new(&CronPreview { timezone: cron.timezone, next }))
}
