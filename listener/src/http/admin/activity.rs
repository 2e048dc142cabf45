//! `/activity`: what the deployment has done in the last hour or day.

use std::sync::Arc;

use relayer_shared::{model::view, store::Period};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::http::{
    call::Call,
    endpoint::{Endpoint, Nothing, values::parameter},
    reply::{Answer, Json},
};

const HOUR: Periods = Periods { count: 60, minutes_each: 1 };
const DAY: Periods = Periods { count: 96, minutes_each: 15 };

pub fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::get("/activity", show).named("Operating", "getActivity", "Show the last hour or day in periods")]
}

#[derive(Deserialize, IntoParams)]
struct ActivityQuery {
    /// `hour`, which is the default, or `day`.
    #[param(value_type = Option<String>)]
    last: Option<Periods>,
}

struct Periods {
    count: i64,
    minutes_each: i64,
}
parameter!(Periods, |text: &str| match &*text.to_ascii_lowercase() {
    "hour" | "1h" => Ok(HOUR),
    "day" | "1d" | "24h" => Ok(DAY),
    _ => Err("expected hour or day"),
});

#[derive(Serialize, ToSchema)]
struct Activity {
    /// Oldest first. The last is still going on.
    periods: Vec<PeriodView>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Period)]
struct PeriodView {
    start: String,
    accepted: u64,
    delivered: u64,
    rejected: u64,
    failed: u64,
    /// The backlog at the period's end.
    backlog: u64,
    attempts: u64,
    /// The attempts that got no 2xx, whether or not they are retried.
    failed_attempts: u64,
    /// How long attempts took. Both are null if there were none.
    mean_ms: Option<f64>,
    max_ms: Option<f64>,
}

async fn show(call: Arc<Call>, _: Nothing, query: ActivityQuery) -> Answer<Json<Activity>> {
    call.admin()?;
    let Periods { count, minutes_each } = query.last.unwrap_or(HOUR);
    let view = |Period { start, jobs, backlog, attempts }| PeriodView {
        start: view::date(start),
        accepted: jobs.accepted,
        delivered: jobs.delivered,
        rejected: jobs.rejected,
        failed: jobs.failed,
        backlog,
        attempts: attempts.count,
        failed_attempts: attempts.failed,
        mean_ms: attempts.total_us.checked_div(attempts.count).map(|micros| micros as f64 / 1000.0),
        max_ms: (attempts.count > 0).then(|| attempts.max_us as f64 / 1000.0),
    };
    let periods = call.app.store.activity(count, minutes_each).await?.into_iter().map(view).collect();
    Ok(Json::new(&Activity { periods }))
}
