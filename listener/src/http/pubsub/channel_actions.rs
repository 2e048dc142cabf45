//! Pausing, resuming and testing a channel, and rotating its secret.

use std::{sync::Arc, time::Duration};

use relayer_shared::{
    codec::moment,
    model::{
        id::Id,
        lane::Lane,
        new_job::NewJob,
        outcome::readable_error,
        pubsub::{Channel, Content, Message, Outlet, Push, Topic, Trail, check_data},
        signing::SigningKey,
    },
    store::{LaneChange, Submission},
};
use serde::Serialize;
use serde_json::{Value, json, value::to_raw_value};
use utoipa::ToSchema;

use super::{
    channels::{RegisteredChannel, find},
    paths::ChannelPath,
};
use crate::{
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing},
        error::ApiError,
        relay::{results::wait_for_end, submit::submit},
        reply::{Answer, Json},
    },
    json_fields::{Fields, parsed},
};

/// A test waits this long for a consumer, beyond the channel's timeout.
const WAIT_FOR_CONSUMER: Duration = Duration::from_secs(5);
/// Proxies commonly end a call after a minute.
const MAX_TEST_WAIT: Duration = Duration::from_secs(50);

pub fn endpoints() -> Vec<Endpoint> {
    let pause = |call, path, Nothing| set_paused(call, path, true);
    let resume = |call, path, Nothing| set_paused(call, path, false);
    vec![
        Endpoint::post("/topics/{topic}/channels/{channel}/pause", pause).named(
            "Channels",
            "pauseChannel",
            "Stop a channel's deliveries, and keep its events",
        ),
        Endpoint::post("/topics/{topic}/channels/{channel}/resume", resume).named(
            "Channels",
            "resumeChannel",
            "Start a paused or disabled channel again",
        ),
        Endpoint::post("/topics/{topic}/channels/{channel}/test", test).with_body::<TestEvent>().named(
            "Channels",
            "testChannel",
            "Send one event to a channel's webhook, and wait for the answer",
        ),
        Endpoint::post("/topics/{topic}/channels/{channel}/rotate", rotate).with_body::<NewSecret>().named(
            "Channels",
            "rotateChannelSecret",
            "Replace a channel's secret. The old one also signs for 24 hours",
        ),
    ]
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "`test` parses the body, and this only describes it")]
struct TestEvent {
    /// By default `{"type":"test"}`.
    data: Option<Value>,
}

#[derive(ToSchema)]
#[expect(dead_code, reason = "`rotate` parses the body, and this only describes it")]
struct NewSecret {
    /// By default, Relayer makes one.
    signing_secret: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct TestResult {
    /// Whether the webhook answered with a 2xx.
    delivered: bool,
    /// The test's job.
    id: Id,
    status: Option<u16>,
    error: Option<String>,
}

fn push_of(channel: &Channel) -> Answer<&Push> {
    channel.outlet.push().ok_or_else(|| ApiError::Conflict(format!("{} has no webhook", channel.key)))
}

async fn set_paused(call: Arc<Call>, path: ChannelPath, is_paused: bool) -> Answer<Json<RegisteredChannel>> {
    let (store, user) = (&call.app.store, call.user()?);
    let channel = find(store, &user, &path.key()?, true).await?;
    if channel.outlet.is_poll() {
        return Err(ApiError::Conflict(format!(
            "{} delivers nothing by itself, since it is a poll channel",
            channel.key
        )));
    }
    let statuses = store.channel_statuses(std::slice::from_ref(&channel)).await?;
    if !is_paused && !user.is_admin && statuses.iter().any(|status| status.is_paused_by_admin) {
        return Err(ApiError::Forbidden(format!(
            "an admin has paused {}, and only an admin can resume it",
            channel.key
        )));
    }
    let change = LaneChange { is_by_owner: !user.is_admin, is_paused: Some(is_paused), ..LaneChange::default() };
    store.change_lane(&channel.lane(), &change).await??;
    if !is_paused {
        store.retry_now(&channel).await?;
    }
    RegisteredChannel::answer(&call.app, channel, false).await
}

async fn rotate(call: Arc<Call>, path: ChannelPath, _: Nothing) -> Answer<Json<RegisteredChannel>> {
    let (store, user, key, body) = (&call.app.store, call.user()?, path.key()?, call.read_body().await?);
    let mut fields = Fields::of_settings(&body).map_err(ApiError::Invalid)?;
    let secret = fields.optional("signing_secret", parsed).unwrap_or_else(SigningKey::random);
    let secret = fields.finish_with(secret).map_err(ApiError::Invalid)?;
    loop {
        let old = find(store, &user, &key, true).await?;
        let mut push = push_of(&old)?.clone();
        if push.keys.is_empty() {
            return Err(ApiError::Conflict(format!("{key} has no secret of its own; give it a signing_secret first")));
        }
        push.rotate(secret.clone(), moment::now()).map_err(ApiError::Conflict)?;
        let channel = Channel { outlet: Outlet::Push(push), ..Channel::clone(&old) };
        if store.set_channel(Some(&old), Some(&channel)).await? {
            return RegisteredChannel::answer(&call.app, Arc::new(channel), true).await;
        }
    }
}

async fn test(call: Arc<Call>, path: ChannelPath, _: Nothing) -> Answer<Json<TestResult>> {
    let (store, user, key, body) = (&call.app.store, call.user()?, path.key()?, call.read_body().await?);
    let mut fields = Fields::of_settings(&body).map_err(ApiError::Invalid)?;
    let data = fields.optional("data", |data| check_data(data).map(|()| data.to_owned()));
    let data = fields.finish_with(data).map_err(ApiError::Invalid)?;
    let channel = find(store, &user, &key, true).await?;
    let wait = MAX_TEST_WAIT.min(push_of(&channel)?.timeout.duration() + WAIT_FOR_CONSUMER);
    store.directory().check_channel(&channel).map_err(ApiError::Forbidden)?;
    let _permit = call.permit_to_wait(&user, wait)?;

    let internal = |error: String| ApiError::Internal(format!("cannot make the test event: {error}"));
    let data =
        data.map_or_else(|| to_raw_value(&json!({"type": "test"})), Ok).map_err(|error| internal(error.to_string()))?;
    // A channel on a filter has no topic of its own, so the test takes one that the filter matches.
    let topic: Topic = key.topic.as_str().replace(['+', '#'], "test").parse().map_err(internal)?;
    let message = Message::new(store.new_id(), topic.clone(), Content::new("test", &user.name, data), Trail::default());
    let job = channel.test_job(topic.as_str(), message.encoded.json().clone());
    let lane = Lane::of(&job).ok_or_else(|| internal("the webhook's URL is corrupt".to_owned()))?;
    let id = Id::new(store.partitions().of_lane(&lane));
    submit(&call, &user, &mut Submission::new([NewJob::new(id, lane, job)])).await?;

    let (result, _) = wait_for_end(&call, &user, id, wait).await?;
    let no_answer =
        || ApiError::NoReply(format!("the test has not ended yet; GET /response/{id} will show how it went"));
    let outcome = result.outcome.filter(|_| result.state.is_final()).ok_or_else(no_answer)?;
    let error = outcome.error.map(|error| readable_error(&error).into_owned());
    Ok(Json::new(&TestResult {
        delivered: error.is_none(),
        id,
        status: outcome.response.map(|response| response.status),
        error,
    }))
}
