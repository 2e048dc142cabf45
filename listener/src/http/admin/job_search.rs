//! `/jobs`: listing unfinished jobs by filters, and cancelling them by the same filters.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use relayer_shared::{
    model::{job::Mode, outcome::State, view},
    store::{CancelCounts, JobCursor, JobFilter, JobPage, ListedJob},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    job_view::{JobDetails, JobView},
    lanes::lane_named,
    owner::owner_named,
};
use crate::{
    auth::user::User,
    http::{
        body::wait_for_memory,
        call::Call,
        endpoint::{
            Endpoint, Nothing,
            values::{Limit, Switch, parameter},
        },
        error::ApiError,
        reply::{Answer, Json},
    },
};

/// One call cancels this many jobs, unless its `limit` is lower.
const MAX_STEP_SIZE: usize = 1000;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/jobs", list).named("Relays", "listJobs", "List unfinished jobs"),
        Endpoint::post("/jobs/cancel", cancel).bulk_action(&["limit", "cursor", "all"]).named(
            "Relays",
            "cancelJobs",
            "Cancel up to 1,000 jobs",
        ),
    ]
}

#[derive(Deserialize, IntoParams)]
struct JobsQuery {
    /// `pending`, `processing` or `retrying`.
    #[param(value_type = Option<String>)]
    state: Option<UnfinishedState>,
    lane: Option<String>,
    topic: Option<String>,
    owner: Option<String>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// The `cursor` from the previous call's answer.
    #[param(value_type = Option<String>)]
    cursor: Option<Cursor>,
    /// Must be true to cancel with no filter. Listing ignores it.
    #[param(value_type = Option<bool>)]
    all: Option<Switch>,
}

#[derive(Clone, Copy)]
struct UnfinishedState(State);
parameter!(UnfinishedState, |text: &str| match &*text.to_ascii_lowercase() {
    "pending" => Ok(UnfinishedState(State::Pending)),
    "processing" => Ok(UnfinishedState(State::Processing)),
    "retrying" => Ok(UnfinishedState(State::Retrying)),
    _ => Err("an unfinished job is pending, processing or retrying; GET /dead and GET /history have the others"),
});

#[derive(Clone, Default)]
struct Cursor(JobCursor);
parameter!(Cursor, |text| {
    let cursor = BASE64_URL_SAFE_NO_PAD.decode(text).ok().and_then(|json| serde_json::from_slice(&json).ok());
    cursor.map(Cursor).ok_or("pass the one that the call before gave")
});

fn cursor_text(cursor: JobCursor) -> String {
    BASE64_URL_SAFE_NO_PAD.encode(view::to_json(&cursor))
}

impl JobsQuery {
    fn filter(&self, user: &User) -> Answer<JobFilter> {
        let owner = owner_named(user, self.owner.as_deref())?;
        Ok(JobFilter {
            topics: None,
            lane: self
                .lane
                .as_deref()
                .map(|name| lane_named(owner.as_ref().unwrap_or(&user.name), name))
                .transpose()?,
            owner,
            state: self.state.map(|state| state.0),
            topic: self.topic.clone(),
            qstash: None,
        })
    }
}

#[derive(Serialize, ToSchema)]
struct JobList {
    jobs: Vec<JobView>,
    /// Present while more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

async fn list(call: Arc<Call>, _: Nothing, query: JobsQuery) -> Answer<Json<JobList>> {
    let (app, filter) = (&call.app, query.filter(&*call.user()?)?);
    let reservation = wait_for_memory(app.budget.reserve(4 * JobPage::MAX_BYTES)).await?;
    let page =
        app.store.unfinished_jobs(&filter, query.cursor.unwrap_or_default().0, Limit::or_default(query.limit)).await?;
    let view = |ListedJob { ticket, job, progress, .. }| {
        let needs_permission = job.as_ref().is_some_and(|job| job.mode == Mode::Shared);
        let suspended = needs_permission.then(|| app.store.lane_suspension(&ticket.lane)).flatten();
        JobView::of_unfinished(ticket.id, JobDetails::of_stored(&ticket, job, &app.mask), progress, suspended)
    };
    let list = JobList { jobs: page.jobs.into_iter().map(view).collect(), cursor: page.cursor.map(cursor_text) };
    Ok(Json::reserved(&list, Some(reservation)))
}

/// One step of cancelling by filters.
#[derive(Serialize, ToSchema)]
struct CancelStep {
    ok: bool,
    /// How many waiting jobs were cancelled.
    cancelled: usize,
    /// How many jobs in flight now get no further attempt.
    in_flight: usize,
    more: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

async fn cancel(call: Arc<Call>, _: Nothing, query: JobsQuery) -> Answer<Json<CancelStep>> {
    let (app, filter) = (&call.app, query.filter(&*call.user()?)?);
    if !matches!(call.read_body().await?.trim_ascii(), b"" | b"{}") {
        return Err(ApiError::invalid("put the filters in the query, not in the body"));
    }
    let has_filter = query.owner.is_some() || filter.lane.is_some() || filter.state.is_some() || filter.topic.is_some();
    if !has_filter && !query.all.unwrap_or_default().0 {
        return Err(ApiError::invalid("with no filter this would cancel every job; add ?all=true to do that"));
    }
    let _reservation = wait_for_memory(app.budget.reserve(2 * JobPage::MAX_BYTES)).await?;
    let (cursor, limit) = (query.cursor.unwrap_or_default().0, query.limit.map_or(MAX_STEP_SIZE, |limit| limit.0));
    let (CancelCounts { cancelled, in_flight, .. }, cursor) = app.store.cancel_matching(&filter, cursor, limit).await?;
    Ok(Json::new(&CancelStep {
        ok: true,
        cancelled,
        in_flight,
        more: cursor.is_some(),
        cursor: cursor.map(cursor_text),
    }))
}
