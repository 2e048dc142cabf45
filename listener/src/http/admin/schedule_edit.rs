//! `PATCH /schedules/<id>`: changing a schedule.

use std::sync::Arc;

use http::HeaderMap;
use relayer_shared::{
    codec::moment,
    model::{
        cron::Cron,
        headers::RELAYER_PREFIX,
        id::Id,
        job::{Job, PREVIEW_BYTES, Source, WHOLE_BODY},
        lane::Lane,
        mask::{MASKED, Mask},
        new_job::{NewJob, Start},
        target,
    },
    store::Submission,
};
use utoipa::ToSchema;

use super::schedules::{find, unknown};
use crate::{
    http::{
        body::wait_for_memory,
        call::Call,
        error::ApiError,
        id_or_name::{IdOrName, OwnerQuery},
        json_headers, masked_headers,
        relay::{
            forwarded,
            policy_headers::{CRON, HOST, TIMEZONE, values},
            submit::submit,
            token_leak,
        },
        reply::{self, Answer, Done, Json},
    },
    json_fields::{Fields, text},
};

/// A field that is left out stays as it is.
#[derive(ToSchema)]
pub struct ScheduleChange {
    cron: Option<String>,
    timezone: Option<String>,
    method: Option<String>,
    url: Option<String>,
    /// All the headers for the target. A value that is given as it is shown, with `***`, stays as it is.
    #[schema(value_type = Option<std::collections::HashMap<String, String>>)]
    headers: Option<HeaderMap>,
    body: Option<String>,
}

impl ScheduleChange {
    fn read(body: &[u8], call: &Call) -> Result<Self, Vec<String>> {
        let mut fields = Fields::of_settings(body)?;
        let line = fields.optional("cron", |value| Cron::check_line(&text(value)?));
        let timezone = fields.optional("timezone", |value| Cron::check_timezone(text(value)?.trim()));
        let is_emptied = fields.raw("body").is_some_and(|body| body.get() == "\"\"");
        let change = Self {
            timezone: Cron::one_timezone(line.as_ref().and_then(|(_, zone)| zone.clone()), timezone)
                .map_err(|error| vec![error])?,
            cron: line.map(|(pattern, _)| pattern),
            method: fields.optional("method", |value| values::method(&text(value)?).map(|method| method.to_string())),
            url: fields.optional("url", |value| target::parse(text(value)?.trim()).map(String::from)),
            headers: fields.optional("headers", |value| json_headers::read(value, call.app.settings.max_header)),
            body: fields
                .optional("body", |value| serde_json::from_str(value.get()).map_err(|_| "expected a string".to_owned()))
                .or(is_emptied.then(String::new)),
        };
        fields.finish_with(change)
    }

    fn apply(self, job: &mut Job, mask: &Mask) -> Result<(), String> {
        if self.method.as_deref() == Some("CONNECT") {
            return Err("invalid method CONNECT: it asks for a tunnel, which cannot be queued".to_owned());
        }
        let mut headers = match self.headers {
            Some(given) => with_kept_secrets(&given, job, mask)?,
            None => job.headers.to_map(),
        };
        if let Some(cron) = &mut job.policy.extras_mut().cron {
            cron.pattern = self.cron.unwrap_or(std::mem::take(&mut cron.pattern));
            cron.timezone = self.timezone.unwrap_or(std::mem::take(&mut cron.timezone));
        }
        if let Some(url) = self.url.filter(|url| *url != mask.url(&job.url)) {
            if url.contains(MASKED) {
                return Err("invalid url: it has *** in place of a secret; give it in full".to_owned());
            }
            (job.url, job.source) = (url, Source::Relay { path: "/".to_owned(), http_version: "1.1".to_owned() });
        }
        // These headers were stored only to be shown, and may no longer be true.
        for name in [HOST, CRON, TIMEZONE] {
            headers.remove(name);
        }
        job.headers = forwarded::headers(&headers, &[]);
        job.method = self.method.unwrap_or(std::mem::take(&mut job.method));
        if let Some(body) = self.body.filter(|body| *body.as_bytes() != *job.shown_body(mask)) {
            if body.contains(MASKED) && job.shown_body(mask) != job.body {
                return Err("invalid body: it has *** in place of a secret; give it in full".to_owned());
            }
            (job.body_len, job.body) = (body.len(), body.into());
        }
        Ok(())
    }
}

/// Returns the job's policy headers, and the `given` ones with the stored values in place of masked ones.
fn with_kept_secrets(given: &HeaderMap, job: &Job, mask: &Mask) -> Result<HeaderMap, String> {
    let (stored, shown) = (job.headers.to_map(), mask.headers(&job.headers).to_map());
    let is_policy = |name: &http::HeaderName| name.as_str().starts_with(RELAYER_PREFIX);
    if let Some(name) = given.keys().find(|name| is_policy(name)) {
        return Err(format!("invalid headers: {name} is a policy; declare the schedule again to change it"));
    }
    let mut headers: HeaderMap =
        stored.iter().filter(|(name, _)| is_policy(name)).map(|(name, value)| (name.clone(), value.clone())).collect();
    headers.extend(
        masked_headers::restore(given, &stored, &shown)
            .map_err(|name| format!("invalid headers: {name} has *** in place of a secret; give it in full"))?,
    );
    Ok(headers)
}

/// Declares the changed schedule under its name, which replaces the old one in one step. A schedule with no name gets its id
/// as its name, so that two edits at once cannot make two schedules. The old one is deleted last, so that a crash cannot lose it.
pub async fn edit(call: Arc<Call>, path: IdOrName, query: OwnerQuery) -> Answer<Json<Done>> {
    let (app, user) = (&call.app, call.user()?);
    user.check_relay().map_err(ApiError::Forbidden)?;
    let change = ScheduleChange::read(&call.read_body().await?, &call).map_err(ApiError::Invalid)?;
    let found = find(&call, path, query).await?;
    let _reservation = wait_for_memory(app.budget.reserve(2 * found.job.body_len)).await?;
    let old = app.store.schedule(found.id, WHOLE_BODY).await?.ok_or_else(unknown)?;
    if old.job.policy.extras().qstash.is_some() {
        return Err(ApiError::Conflict(
            "this schedule was made through QStash's API; create it there again, with its id".to_owned(),
        ));
    }
    let mut job = old.job.clone();
    change.apply(&mut job, &app.mask).map_err(ApiError::invalid)?;
    call.own_token()
        .map_or(Ok(()), |token| token_leak::check(&job, token, "X-Relayer-Token"))
        .map_err(ApiError::invalid)?;

    let origin_of = |job: &Job| url::Url::parse(&job.url).ok().map(|url| url.origin());
    if job.owner != user.name && origin_of(&job) != origin_of(&old.job) {
        return Err(ApiError::Forbidden(
            "only its owner may give a schedule a url on another host, since its credentials go there".to_owned(),
        ));
    }

    let is_named = job.policy.extras().name.is_some();
    job.policy.extras_mut().name.get_or_insert_with(|| old.id.to_string());
    let cron = &job.policy.extras().cron;
    let kept_tick = old.next_tick.filter(|_| *cron == old.job.policy.extras().cron);
    let first_tick = kept_tick.or_else(|| cron.as_ref()?.next_after(moment::now()));
    let first_tick = first_tick.ok_or_else(|| ApiError::invalid("invalid cron: it has no time in the future"))?;
    let lane = Lane::of(&job).ok_or_else(|| ApiError::Internal("the schedule's URL is corrupt".to_owned()))?;
    let id = Id::new(app.store.partitions().of_lane(&lane));
    let mut submission = Submission::new([NewJob {
        start: Start::Schedule { first_tick, given_start: 0 },
        ..NewJob::new(id, lane, job)
    }]);
    submit(&call, &user, &mut submission).await?;
    let id = submission.accepted[0].map_or(id, |accepted| accepted.id);
    if !is_named {
        if let Some(new) = app.store.schedule(id, PREVIEW_BYTES).await?.filter(|_| old.is_paused) {
            app.store.set_schedule_paused(&new, true).await?;
        }
        app.store.delete_schedule(&old).await?;
    }
    Ok(reply::done(Some(id)))
}
