//! `/v2/schedules`.

use std::sync::Arc;

use http::Method;
use relayer_shared::{
    codec::moment,
    model::{
        id::{Id, random_token},
        job::{PREVIEW_BYTES, WHOLE_BODY},
        mask::Mask,
        name::NameKind,
        new_job::{NewJob, Start},
        qstash::{MessageFields, url_group},
    },
    store::{RunOutcome, Schedule, Submission},
};
use serde_json::{Map, Value, json};

use super::{
    destination::Destination,
    message_view,
    messages::is_callers,
    new_message::{Groups, Message, Prepared, headers_of},
    options::PREFIX,
    queues,
    values::{NamePath, done, json},
};
use crate::http::{
    body::wait_for_memory,
    call::Call,
    endpoint::{Endpoint, Nothing},
    error::ApiError,
    relay::submit::submit,
    reply::{Answer, Json, Response},
};

const PAGE_SIZE: usize = 1000;
/// The listing has no pages, so it leaves bodies out once they add up to this.
const MAX_LISTED_BODY_BYTES: usize = 4 << 20;

pub fn endpoints() -> Vec<Endpoint> {
    let pausing = |path, is_paused| {
        let mut endpoint = Endpoint::post(path, move |call, path, Nothing| set_paused(call, path, is_paused));
        endpoint.methods.push(Method::PATCH);
        endpoint
    };
    vec![
        Endpoint::get("/v2/schedules", list),
        Endpoint::get("/v2/schedules/{name}", show),
        Endpoint::delete("/v2/schedules/{name}", delete),
        pausing("/v2/schedules/{name}/pause", true),
        pausing("/v2/schedules/{name}/resume", false),
        Endpoint::post("/v2/schedules/*", create),
    ]
}

async fn create(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let user = call.user()?;
    let messages = [Message {
        destination: Destination::in_path(&call, 2).map_err(ApiError::invalid)?,
        queue: None,
        headers: headers_of(&call).map_err(ApiError::invalid)?,
        body: call.read_body().await?,
    }];
    let groups = Groups::named_in(&call, &user, &messages).await?;
    groups.missing(&messages).map_or(Ok(()), |(_, cause)| Err(ApiError::NotFound(cause)))?;
    let [message] = messages;
    let mut prepared = message.prepare((&call, &user, "/v2/schedules"), &groups).map_err(ApiError::Invalid)?;
    let queue = prepared.queue.take();
    let schedule = new_schedule(&call, prepared).map_err(ApiError::invalid)?;
    if let Some(queue) = queue {
        queues::create_if_new(&call, &user, &queue).await?;
    }
    let answer = json!({"scheduleId": MessageFields::of(&schedule.job).map(|fields| &fields.schedule_id)});
    submit(&call, &user, &mut Submission::new([schedule])).await?;
    json(&answer)
}

fn new_schedule(call: &Call, Prepared { mut job, lane, group, timing, .. }: Prepared<'_>) -> Result<NewJob, String> {
    // The copies are made only to refuse a group that is empty or too large.
    group.map(|group| group.copies_of(&job)).transpose()?;
    let address = url_group::addressed_by(&job).map(url_group::address_of);
    let extras = job.policy.extras_mut();
    let cron = extras.cron.as_ref().ok_or_else(|| format!("{PREFIX}cron is missing"))?;
    let after = moment::now().max(timing.not_before.map_or(0, |time| time - 1));
    let first_tick =
        cron.next_after(after).ok_or_else(|| format!("invalid cron value {}: it never ticks", cron.pattern))?;
    // The jobs of a tick must all be in the schedule's partition, so those for a group's endpoints share one lane.
    (extras.lane, extras.run_delay) = (extras.lane.take().or(address), timing.delay);
    let schedule_id = &mut extras.qstash.get_or_insert_default().schedule_id;
    extras.name = Some(name_of(schedule_id.get_or_insert_with(|| format!("scd_{}", random_token()))));
    let start = Start::Schedule { first_tick, given_start: timing.not_before.unwrap_or(0) };
    Ok(NewJob::new(Id::new(call.app.store.partitions().of_lane(&lane)), lane, job).starting(start))
}

/// A schedule's name in the rest of Relayer. The prefix keeps an app from replacing a schedule that it cannot see.
fn name_of(schedule_id: &str) -> String {
    format!("qstash:{schedule_id}")
}

fn unknown() -> ApiError {
    ApiError::NotFound("schedule not found".to_owned())
}

async fn find(call: &Call, path: &NamePath) -> Answer<Schedule> {
    let store = &call.app.store;
    let id = store
        .id_named(&call.user()?.name, NameKind::Schedule, &name_of(path.name.trim()))
        .await?
        .ok_or_else(unknown)?;
    store.schedule(id, PREVIEW_BYTES).await?.filter(|schedule| is_callers(call, &schedule.job)).ok_or_else(unknown)
}

async fn show(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    let (app, found) = (&call.app, find(&call, &path).await?);
    let reservation = wait_for_memory(app.budget.reserve(4 * found.job.body_len)).await?;
    let schedule = app.store.schedule(found.id, WHOLE_BODY).await?.ok_or_else(unknown)?;
    Ok(Json::reserved(&view(schedule, WHOLE_BODY, &app.mask).ok_or_else(unknown)?, Some(reservation)).response)
}

async fn list(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Response> {
    let (app, user) = (&call.app, call.user()?);
    let reservation = wait_for_memory(app.budget.reserve(4 * MAX_LISTED_BODY_BYTES)).await?;
    let (mut views, mut skipped, mut body_bytes, mut further_reservations) = (Vec::new(), 0, 0, Vec::new());
    loop {
        let (page, has_more) = app.store.schedules(Some(&user.name), skipped, PAGE_SIZE).await?;
        skipped += page.len().max(1);
        let other_bytes =
            page.iter().map(|schedule| message_view::shown_bytes(&schedule.job) - schedule.job.body.len());
        further_reservations.push(wait_for_memory(app.budget.reserve(3 * other_bytes.sum::<usize>())).await?);
        for schedule in page {
            body_bytes += schedule.job.body.len();
            views.extend(view(schedule, if body_bytes < MAX_LISTED_BODY_BYTES { PREVIEW_BYTES } else { 0 }, &app.mask));
        }
        if !has_more {
            return Ok(Json::reserved(&views, Some(reservation)).response);
        }
    }
}

async fn delete(call: Arc<Call>, path: NamePath, _: Nothing) -> Answer<Response> {
    call.app.store.delete_schedule(&find(&call, &path).await?).await?;
    done()
}

async fn set_paused(call: Arc<Call>, path: NamePath, is_paused: bool) -> Answer<Response> {
    call.app.store.set_schedule_paused(&find(&call, &path).await?, is_paused).await?;
    done()
}

fn view(Schedule { id, next_tick, is_paused, runs, job }: Schedule, body_bytes: usize, mask: &Mask) -> Option<Value> {
    let (extras, timeout) = (job.policy.extras(), job.policy.timeout);
    let cron = extras.cron.as_ref()?;
    let zone = if cron.timezone == "UTC" { String::new() } else { format!("CRON_TZ={} ", cron.timezone) };
    let state = |outcome| match outcome {
        None => "IN_PROGRESS",
        Some(RunOutcome::Delivered) => "SUCCESS",
        Some(_) => "FAIL",
    };
    let states: Map<_, _> = runs.iter().map(|run| (run.id.to_string(), json!(state(run.outcome)))).collect();
    let own = json!({
        "cron": format!("{zone}{}", cron.pattern),
        "retries": job.policy.retry.count(),
        "isPaused": is_paused,
        "delay": extras.run_delay.map(|delay| delay.0.div_ceil(1000)),
        "timeout": timeout.0.div_ceil(1000),
        "nextScheduleTime": next_tick,
        "lastScheduleTime": runs.first().and_then(|run| run.time_ms),
        "lastScheduleStates": (!states.is_empty()).then_some(states),
    });
    let (Value::Object(mut schedule), Value::Object(own)) = (message_view::message(id, job, body_bytes, mask)?, own)
    else {
        return None;
    };
    let url = schedule.remove("url")?;
    schedule.insert("destination".to_owned(), schedule.get("topicName").cloned().unwrap_or(url));
    schedule.retain(|name, _| !["messageId", "maxRetries", "notBefore"].contains(&name.as_str()));
    schedule.extend(own.into_iter().filter(|(_, value)| !value.is_null()));
    Some(schedule.into())
}
