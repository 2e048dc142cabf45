//! `/response`: the result of a relay that asked for persistence.

use std::{sync::Arc, time::Duration};

use relayer_shared::{
    model::{
        id::Id,
        job::PREVIEW_BYTES,
        name::NameKind,
        view::{self, Report},
    },
    runtime::budget::{Reservation, SMALL_BODY},
    store::{StoredResult, Wakeup},
};
use serde::Deserialize;
use tokio::time::{Instant, timeout_at};
use utoipa::IntoParams;

use crate::{
    auth::user::User,
    http::{
        body::wait_for_memory,
        call::Call,
        endpoint::{
            Endpoint,
            values::{Switch, Wait},
        },
        error::ApiError,
        id_or_name::{IdOrName, OwnerQuery},
        reply::{self, Answer, Done, Json},
    },
};

pub fn endpoints() -> Vec<Endpoint> {
    let endpoint = Endpoint::get("/response/{id}", read).skips_unknown_parameters();
    vec![
        endpoint.named("Relays", "getResult", "Read the result of a job that has a persistence"),
        Endpoint::delete("/response/{id}", delete).named(
            "Relays",
            "deleteResult",
            "Delete the result of a job that has ended",
        ),
    ]
}

#[derive(Deserialize, IntoParams)]
struct ResultQuery {
    /// How long the call may wait for the job to end, such as `10s`. The most is `5m`.
    #[param(value_type = Option<String>)]
    wait: Option<Wait>,
    /// Give the response as the history has it: with credentials masked, and with the start of the body.
    #[param(value_type = Option<bool>)]
    masked: Option<Switch>,
}

async fn read(call: Arc<Call>, path: IdOrName, query: ResultQuery) -> Answer<Json<Report<'static>>> {
    let (call, user, wait) = (&*call, &call.user()?, query.wait.unwrap_or_default().0);
    let (is_masked, _permit) = (query.masked.unwrap_or_default().0, call.permit_to_wait(user, wait)?);
    let read_id = |id| async move {
        let (mut result, reservation) = wait_for_end(call, user, id, wait).await?;
        if is_masked {
            result.outcome = result.outcome.map(|outcome| outcome.cut(PREVIEW_BYTES).masked(&call.app.mask));
        }
        let report = report(id, &result).owned_by(is_masked.then_some(&result.owner));
        Ok(Json::from_text(view::to_json(&report), reservation))
    };
    path.act_on(call, (NameKind::Job, &OwnerQuery::default()), read_id).await?.ok_or_else(unknown)
}

async fn delete(call: Arc<Call>, path: IdOrName, query: OwnerQuery) -> Answer<Json<Done>> {
    path.act_on(&call, (NameKind::Job, &query), |id| delete_id(&call, id)).await?.ok_or_else(unknown)
}

async fn delete_id(call: &Call, id: Id) -> Answer<Json<Done>> {
    let (store, user) = (&call.app.store, call.user()?);
    store.result(id, 0).await?.filter(|result| user.may_see(&result.owner)).ok_or_else(unknown)?;
    if !store.delete_result(id).await? {
        return Err(ApiError::Conflict("this job has not ended; DELETE /jobs/<id> cancels it".to_owned()));
    }
    Ok(reply::done(Some(id)))
}

pub fn report(id: Id, result: &StoredResult) -> Report<'_> {
    let report = Report::new(id, result.labels.topic.as_deref(), result.state, result.attempts)
        .traced(result.labels.trace_id.as_deref());
    match &result.outcome {
        Some(outcome) => report.outcome(outcome).polled(result.callback.as_ref()),
        None => report,
    }
}

/// The result once the job has ended, or as it stands when `wait` is over.
pub async fn wait_for_end(
    call: &Call,
    user: &User,
    id: Id,
    wait: Duration,
) -> Result<(StoredResult, Option<Reservation>), ApiError> {
    let (app, stop_waiting, deadline) = (&call.app, &call.connection.stop_waiting, Instant::now() + wait);
    let mut ended = app.store.watch(Wakeup::Ended, Some(id));
    loop {
        user.check_current().map_err(ApiError::Unauthorized)?;
        // Another user's job is treated as if it did not exist.
        let found = app.store.result(id, SMALL_BODY).await?;
        let result = found.filter(|result| user.may_see(&result.owner)).ok_or_else(unknown)?;
        if result.outcome_bytes > SMALL_BODY {
            // We reserve twice the outcome's size, since it is copied when it is turned into JSON.
            let reservation = wait_for_memory(app.budget.reserve(2 * result.outcome_bytes)).await?;
            return Ok((app.store.result(id, result.outcome_bytes).await?.ok_or_else(unknown)?, Some(reservation)));
        }
        if result.state.is_final() || Instant::now() >= deadline || stop_waiting.is_cancelled() {
            return Ok((result, None));
        }
        let ask_again_at = deadline.min(Instant::now() + app.waits.poll_interval());
        stop_waiting.run_until_cancelled(timeout_at(ask_again_at, ended.woken())).await;
    }
}

fn unknown() -> ApiError {
    ApiError::NotFound(
        "no such result: the id or name is unknown or has expired, or its relay had no X-Relayer-Persistence"
            .to_owned(),
    )
}
