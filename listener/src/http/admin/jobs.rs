//! `/jobs/{id}`: looking at one job, cancelling it, and starting it early.

use std::sync::Arc;

use relayer_shared::{
    model::{id::Id, job::Mode, lane::Lane, name::NameKind, outcome::State},
    store::{Cancellation, Found, RunNow},
};
use serde::Serialize;
use utoipa::ToSchema;

use super::job_view::{JobDetails, JobView};
use crate::http::{
    call::Call,
    endpoint::Endpoint,
    error::ApiError,
    id_or_name::{IdOrName, OwnerQuery},
    reply::{self, Answer, Done, Json},
};

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/jobs/{id}", show).named("Relays", "getJob", "Show an unfinished job or a dead letter"),
        Endpoint::delete("/jobs/{id}", cancel).named(
            "Relays",
            "cancelJob",
            "Cancel a job, or its retries if it is in flight",
        ),
        Endpoint::post("/jobs/{id}/run", run).named("Relays", "runJob", "Start a delayed or retrying job now"),
    ]
}

async fn show(call: Arc<Call>, path: IdOrName, query: OwnerQuery) -> Answer<Json<JobView>> {
    path.act_on(&call, (NameKind::Job, &query), |id| show_id(&call, id)).await?.ok_or_else(unknown)
}

async fn show_id(call: &Call, id: Id) -> Answer<Json<JobView>> {
    let app = &call.app;
    // The job may end between the two reads. We then look again, and find either a dead letter or nothing.
    loop {
        match find(call, id).await?.ok_or_else(unknown)? {
            Found::Dead(letter) => return Ok(Json::new(&JobView::of_dead_letter(letter, &app.mask))),
            Found::Unfinished(job) => {
                let Some(progress) = app.store.progress(id, &job).await? else { continue };
                let lane = Lane::of(&job).filter(|_| job.mode == Mode::Shared);
                let suspended = lane.and_then(|lane| app.store.lane_suspension(&lane));
                return Ok(Json::new(&JobView::of_unfinished(
                    id,
                    JobDetails::new(job, &app.mask),
                    progress,
                    suspended,
                )));
            }
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Cancelled {
    ok: bool,
    id: Id,
    /// `processing` if the job is in flight. That attempt goes on, and is the last.
    state: State,
}

async fn cancel(call: Arc<Call>, path: IdOrName, query: OwnerQuery) -> Answer<Json<Cancelled>> {
    path.act_on(&call, (NameKind::Job, &query), |id| cancel_id(&call, id)).await?.ok_or_else(unknown)
}

async fn cancel_id(call: &Call, id: Id) -> Answer<Json<Cancelled>> {
    let (app, user) = (&call.app, call.user()?);
    let cancellation = match find(call, id).await? {
        Some(Found::Unfinished(job)) => app.store.cancel(id, &job).await?,
        Some(Found::Dead(_)) => Cancellation::Over,
        None => {
            let result = app.store.result(id, 0).await?.filter(|result| user.may_see(&result.owner));
            result.map(|_| Cancellation::Over).ok_or_else(unknown)?
        }
    };
    match cancellation {
        Cancellation::Cancelled => Ok(Json::new(&Cancelled { ok: true, id, state: State::Cancelled })),
        Cancellation::InFlight => Ok(Json::new(&Cancelled { ok: true, id, state: State::Processing })),
        Cancellation::Over => Err(ApiError::Conflict("this job is over".to_owned())),
    }
}

async fn run(call: Arc<Call>, path: IdOrName, query: OwnerQuery) -> Answer<Json<Done>> {
    path.act_on(&call, (NameKind::Job, &query), |id| run_id(&call, id)).await?.ok_or_else(unknown)
}

async fn run_id(call: &Call, id: Id) -> Answer<Json<Done>> {
    let Found::Unfinished(job) = find(call, id).await?.ok_or_else(unknown)? else {
        return Err(ApiError::Conflict("this job is a dead letter; POST /dead/<id>/replay sends it again".to_owned()));
    };
    match call.app.store.run_now(id, &job).await? {
        RunNow::Due => Ok(reply::done(Some(id))),
        RunNow::InFlight => Err(ApiError::Conflict("this job is in flight".to_owned())),
        RunNow::Over => Err(ApiError::Conflict("this job is over".to_owned())),
    }
}

/// Finds a job that the caller may see. Another user's job is treated as if it did not exist.
async fn find(call: &Call, id: Id) -> Answer<Option<Found>> {
    let user = call.user()?;
    Ok(call.app.store.job(id).await?.filter(|found| match found {
        Found::Unfinished(job) => user.may_see(&job.owner),
        Found::Dead(letter) => user.may_see(letter.ticket.lane.owner()),
    }))
}

fn unknown() -> ApiError {
    ApiError::NotFound(
        "no unfinished or dead job has this id or name; one that was delivered or cancelled is not kept".to_owned(),
    )
}
