//! `/jobs`: listing unfinished jobs by filters, and cancelling or starting them by the same filters.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use relayer_shared::{
    model::{job::Mode, outcome::State, view},
    store::{CancelCounts, JobCursor, JobFilter, JobPage, ListedJob},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    job_filters::{Filters, NON_FILTER_PARAMETERS, check_no_body, query_with_filters},
    job_view::{JobDetails, JobView},
};
use crate::http::{
    body::wait_for_memory,
    call::Call,
    endpoint::{
        Endpoint, Nothing,
        values::{Limit, Switch, parameter},
    },
    error::ApiError,
    reply::{Answer, Json},
};

/// One call cancels this many jobs, unless its `limit` is lower.
const MAX_STEP_SIZE: usize = 1000;
/// One call starts this many jobs, whose tickets it holds in memory meanwhile.
const MAX_STARTED: usize = 100_000;
const BYTES_PER_TICKET: usize = 200;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/jobs", list).named("Relays", "listJobs", "List unfinished jobs"),
        Endpoint::post("/jobs/cancel", cancel).bulk_action(NON_FILTER_PARAMETERS).named(
            "Relays",
            "cancelJobs",
            "Cancel up to 1,000 jobs",
        ),
        Endpoint::post("/jobs/run", run).bulk_action(NON_FILTER_PARAMETERS).named(
            "Relays",
            "runJobs",
            "Start delayed and retrying jobs now",
        ),
    ]
}

query_with_filters! {
    struct JobsQuery {
        /// `pending`, `processing` or `retrying`.
        #[param(value_type = Option<String>)]
        state: Option<UnfinishedState>,
        #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
        limit: Option<Limit>,
        /// The `cursor` from the previous call's answer.
        #[param(value_type = Option<String>)]
        cursor: Option<Cursor>,
        /// Must be true to cancel or start jobs with no filter. Listing ignores it.
        #[param(value_type = Option<bool>)]
        all: Option<Switch>,
        /// Only count the jobs that the call would act on.
        #[param(value_type = Option<bool>)]
        dry_run: Option<Switch>,
    }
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
    /// Also returns whether the caller gave any filter.
    async fn filter(&self, call: &Call) -> Answer<(JobFilter, bool)> {
        let Filters { owner, lane, topic, search, since, until, has_any } = self.filters().resolve(call).await?;
        let state = self.state.map(|state| state.0);
        Ok((
            JobFilter { owner, lane, topic, search, since, until, state, ..JobFilter::default() },
            has_any || state.is_some(),
        ))
    }

    async fn filter_to(&self, verb: &str, call: &Call) -> Answer<JobFilter> {
        check_no_body(call).await?;
        match self.filter(call).await? {
            (filter, has_any) if has_any || self.all.unwrap_or_default().0 => Ok(filter),
            _ => {
                Err(ApiError::invalid(format!("with no filter this would {verb} every job; add ?all=true to do that")))
            }
        }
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
    let (app, (filter, _)) = (&call.app, query.filter(&call).await?);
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
    let (app, filter) = (&call.app, query.filter_to("cancel", &call).await?);
    let _reservation = wait_for_memory(app.budget.reserve(2 * JobPage::MAX_BYTES)).await?;
    let (cursor, limit) = (query.cursor.unwrap_or_default().0, query.limit.map_or(MAX_STEP_SIZE, |limit| limit.0));
    let (CancelCounts { cancelled, in_flight, .. }, cursor) = if query.dry_run.unwrap_or_default().0 {
        let (cancelled, cursor) = app.store.count_matching(&filter, cursor, limit).await?;
        (CancelCounts { cancelled, ..CancelCounts::default() }, cursor)
    } else {
        app.store.cancel_matching(&filter, cursor, limit).await?
    };
    Ok(Json::new(&CancelStep {
        ok: true,
        cancelled,
        in_flight,
        more: cursor.is_some(),
        cursor: cursor.map(cursor_text),
    }))
}

#[derive(Serialize, ToSchema)]
struct Started {
    ok: bool,
    /// How many jobs are due now that were waiting for a delay or a retry.
    started: usize,
    /// Whether further jobs may match.
    more: bool,
}

async fn run(call: Arc<Call>, _: Nothing, query: JobsQuery) -> Answer<Json<Started>> {
    let (app, filter) = (&call.app, query.filter_to("start", &call).await?);
    if query.cursor.is_some() {
        return Err(ApiError::invalid("this call takes no cursor; repeat it while its answer has \"more\": true"));
    }
    let limit = query.limit.map_or(MAX_STARTED, |limit| limit.0);
    let _reservation = wait_for_memory(app.budget.reserve(JobPage::MAX_BYTES + limit * BYTES_PER_TICKET)).await?;
    let (started, more) = app.store.run_matching(filter, limit, query.dry_run.unwrap_or_default().0).await?;
    Ok(Json::new(&Started { ok: true, started, more }))
}
