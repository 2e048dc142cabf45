//! `/schedules`: listing, pausing, running and deleting schedules. A relay with `X-Relayer-Cron` makes one, and
//! `schedule_edit.rs` changes one.

use std::sync::Arc;

use http::Method;
use relayer_shared::{
    model::{
        id::Id,
        job::{PREVIEW_BYTES, WHOLE_BODY},
        name::NameKind,
        view,
    },
    store::{Run, RunOutcome, Schedule},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    job_view::JobDetails,
    schedule_edit::{self, ScheduleChange},
};
use crate::{
    app::App,
    http::{
        body::wait_for_memory,
        call::Call,
        endpoint::{Endpoint, Nothing, values::PageQuery},
        error::ApiError,
        id_or_name::{IdOrName, OwnerQuery},
        reply::{self, Answer, Done, Json},
    },
};

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/schedules", list).named("Schedules", "listSchedules", "List schedules"),
        Endpoint::get("/schedules/{id}", show).named("Schedules", "getSchedule", "Show one schedule"),
        Endpoint::new(Method::PATCH, "/schedules/{id}", schedule_edit::edit).with_body::<ScheduleChange>().named(
            "Schedules",
            "editSchedule",
            "Change a schedule's times or its request",
        ),
        Endpoint::delete("/schedules/{id}", delete).named("Schedules", "deleteSchedule", "Delete a schedule"),
        Endpoint::post("/schedules/{id}/pause", |call, path, query| set_paused(call, path, query, true)).named(
            "Schedules",
            "pauseSchedule",
            "Skip a schedule's ticks",
        ),
        Endpoint::post("/schedules/{id}/resume", |call, path, query| set_paused(call, path, query, false)).named(
            "Schedules",
            "resumeSchedule",
            "End a schedule's pause",
        ),
        Endpoint::post("/schedules/{id}/run", run).named("Schedules", "runSchedule", "Queue a schedule's job now"),
    ]
}

#[derive(Serialize, ToSchema)]
struct ScheduleList {
    schedules: Vec<ScheduleView>,
    /// Present while more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Schedule)]
struct ScheduleView {
    id: Id,
    cron: String,
    timezone: String,
    /// The time of the schedule's next tick.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
    paused: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_job: Option<Id>,
    /// The last ten jobs that the schedule made, newest first.
    runs: Vec<RunView>,
    /// If the schedule is suspended, the permission that its owner has lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    suspended: Option<String>,
    #[serde(flatten)]
    details: JobDetails,
}

#[derive(Serialize, ToSchema)]
#[schema(as = ScheduleRun)]
struct RunView {
    id: Id,
    date: String,
    /// Absent while the job is unfinished.
    #[serde(skip_serializing_if = "Option::is_none")]
    outcome: Option<RunOutcome>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

impl RunView {
    fn new(Run { id, time_ms, outcome, error }: Run) -> Option<Self> {
        Some(Self { id, date: view::date(time_ms?), outcome, error })
    }
}

impl ScheduleView {
    fn new(Schedule { id, next_tick, is_paused, runs, job }: Schedule, app: &App) -> Self {
        let suspended = app.store.directory().check_relay(&job.owner, job.mode).err();
        let (cron, timezone) =
            job.policy.extras().cron.clone().map(|cron| (cron.pattern, cron.timezone)).unwrap_or_default();
        let next = next_tick.filter(|_| suspended.is_none()).map(view::date);
        let last_job = runs.first().map(|run| run.id);
        let runs = runs.into_iter().filter_map(RunView::new).collect();
        Self {
            id,
            cron,
            timezone,
            next,
            paused: is_paused,
            last_job,
            runs,
            suspended,
            details: JobDetails::new(job, &app.mask),
        }
    }
}

async fn list(call: Arc<Call>, _: Nothing, page: PageQuery) -> Answer<Json<ScheduleList>> {
    let (app, user, (skipped, limit)) = (&call.app, call.user()?, page.skipped_and_limit());
    let (schedules, has_more) = app.store.schedules(user.owner_filter(), skipped, limit).await?;
    Ok(Json::new(&ScheduleList {
        cursor: has_more.then(|| (skipped + schedules.len().max(1)).to_string()),
        schedules: schedules.into_iter().map(|schedule| ScheduleView::new(schedule, app)).collect(),
    }))
}

async fn show(call: Arc<Call>, path: IdOrName, query: OwnerQuery) -> Answer<Json<ScheduleView>> {
    Ok(Json::new(&ScheduleView::new(find(&call, path, query).await?, &call.app)))
}

async fn delete(call: Arc<Call>, path: IdOrName, query: OwnerQuery) -> Answer<Json<Done>> {
    call.app.store.delete_schedule(&find(&call, path, query).await?).await?;
    Ok(reply::done(None))
}

async fn set_paused(call: Arc<Call>, path: IdOrName, query: OwnerQuery, is_paused: bool) -> Answer<Json<Done>> {
    let schedule = find(&call, path, query).await?;
    call.app.store.set_schedule_paused(&schedule, is_paused).await?;
    Ok(reply::done(Some(schedule.id)))
}

/// Answers with the id of the new job.
async fn run(call: Arc<Call>, path: IdOrName, query: OwnerQuery) -> Answer<Json<Done>> {
    call.user()?.check_relay().map_err(ApiError::Forbidden)?;
    let (app, found) = (&call.app, find(&call, path, query).await?);
    let _reservation = wait_for_memory(app.budget.reserve(2 * found.job.body_len)).await?;
    let schedule = app.store.schedule(found.id, WHOLE_BODY).await?.ok_or_else(unknown)?;
    let ids = app.store.run_schedule(schedule).await?.map_err(|refusal| ApiError::Full(refusal.to_string()))?;
    Ok(reply::done(Some(*ids.first().ok_or_else(unknown)?)))
}

pub(super) async fn find(call: &Call, path: IdOrName, query: OwnerQuery) -> Answer<Schedule> {
    let read = |id| async move {
        let (user, schedule) = (call.user()?, call.app.store.schedule(id, PREVIEW_BYTES).await?);
        schedule.filter(|schedule| user.may_see(&schedule.job.owner)).ok_or_else(unknown)
    };
    path.act_on(call, (NameKind::Schedule, &query), read).await?.ok_or_else(unknown)
}

pub(super) fn unknown() -> ApiError {
    ApiError::NotFound("no schedule has this id or name".to_owned())
}
