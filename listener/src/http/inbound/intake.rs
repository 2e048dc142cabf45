//! Turns a verified webhook into a job or an event.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{HeaderMap, header::AUTHORIZATION};
use relayer_shared::{
    codec::units::Millis,
    model::{
        headers::RELAYER_PREFIX,
        id::Id,
        idempotency::IdempotencyKey,
        inbound::{Destination, Inbound},
        job::{Job, Mode, Source},
        lane::Lane,
        new_job::NewJob,
        pubsub::{Content, Encoding, MAX_EVENT_SIZE, Message, Topic, Trail, check_data},
        retry::Retry,
        statuses::Statuses,
    },
    store::{Origin, Publication, Submission},
};
use serde_json::value::{RawValue, to_raw_value};
use tokio::time::Instant;

use super::receive::Received;
use crate::{
    auth::user::User,
    http::{
        call::Call,
        error::ApiError,
        pubsub::publish,
        relay::{
            forwarded,
            policy_headers::{self, RETRY, RETRY_ON},
            submit::submit,
        },
        reply::Answer,
    },
};

/// Providers send an event again for up to three days, so its id is remembered for longer than that.
const MIN_REPEAT_WINDOW: Millis = Millis::hours(4 * 24);
/// Slack gives up on a request after three seconds.
const WAIT_FOR_ROOM: Duration = Duration::from_secs(2);
const MAX_TYPE_BYTES: usize = 256;

/// A received webhook whose signature holds.
pub struct Verified<'a> {
    pub name: &'a str,
    pub inbound: &'a Inbound,
    pub body: Bytes,
}

pub async fn store(call: &Call, webhook: Verified<'_>) -> Answer<Received> {
    // The sender is not told the owner's name or permissions.
    let suspended =
        || ApiError::Forbidden("this address is suspended, since its owner has lost a permission".to_owned());
    let (Verified { name, inbound, body }, users) = (&webhook, &call.app.access.users);
    if users.named(&inbound.owner).is_none() {
        call.app.store.refresh_directory().await?;
    }
    let owner = users.named(&inbound.owner).ok_or_else(suspended)?;
    // A line break keeps this key apart from any that the owner can send in a header. Only the id decides what is a
    // repeat, since Stripe's body for one event changes between its attempts.
    let window = call.app.settings.idempotency_window.max(MIN_REPEAT_WINDOW);
    let event_id = inbound.verifier.scheme.event_id(&call.headers, body);
    let key = event_id.map(|id| IdempotencyKey::new(&owner.name, &format!("{name}\n{id}"), window, []));
    match &inbound.destination {
        Destination::Target(settings) => {
            owner.check_relay().map_err(|_| suspended())?;
            let job = NewJob { idempotency_key: key, ..job(call, &owner, &webhook, &settings.to_map())? };
            let mut submission = Submission::new([job]);
            submit(call, &owner, &mut submission).await?;
            let accepted =
                submission.accepted[0].ok_or_else(|| ApiError::Internal("the job got no answer".to_owned()))?;
            Ok(Received { ok: true, id: Some(accepted.id), duplicate: accepted.is_duplicate })
        }
        Destination::Topic(topic) => {
            owner.topics.check_publish(topic).map_err(|_| suspended())?;
            publish(call, &webhook, topic, key).await
        }
    }
}

fn job(
    call: &Call,
    owner: &User,
    Verified { name, inbound, body }: &Verified<'_>,
    settings: &HeaderMap,
) -> Answer<NewJob> {
    let outdated = |errors: Vec<String>| {
        ApiError::Internal(format!("this address's settings no longer hold: {}", errors.join("; ")))
    };
    let mut options = policy_headers::read(settings, &call.app.settings).map_err(outdated)?;
    if !settings.contains_key(RETRY) {
        options.policy.retry = Retry::FOR_THREE_DAYS;
    }
    if !settings.contains_key(RETRY_ON) {
        options.policy.retry_on = Statuses::all_but_success();
    }
    if inbound.verifier.scheme.has_timestamp() {
        options.policy.extras_mut().signed_by_inbound = Some((*name).to_owned());
    }
    let url = options.target.extend("/", None).map_err(|error| outdated(vec![error]))?;
    let lane = Lane::for_relay(&owner.name, options.policy.extras().lane.as_deref(), &url.origin);
    let added = forwarded::headers(settings, &options.added_headers);
    // The owner's headers may be credentials under any name, so they are masked as they are in `GET /inbound`.
    let secret_headers: Vec<_> = added
        .iter()
        .map(|(name, _)| name)
        .filter(|name| !name.starts_with(RELAYER_PREFIX))
        .map(str::to_owned)
        .collect();
    if !secret_headers.is_empty() {
        options.policy.extras_mut().secret_headers = secret_headers;
    }
    let (url, mut received) = (String::from(url), call.headers.clone());
    // The sender's `Authorization` would take the place of a login in the target's URL.
    if url::Url::parse(&url).is_ok_and(|url| url.authority().contains('@')) {
        received.remove(AUTHORIZATION);
    }
    let job = Job {
        owner: owner.name.clone(),
        signer: owner.signer,
        mode: if inbound.mode == Mode::Local { call.app.access.users.mode() } else { Mode::Shared },
        topic: options.topic.or_else(|| Some(format!("in/{name}"))),
        method: "POST".to_owned(),
        url,
        headers: added.with_defaults(&forwarded::headers(&received, &[])),
        policy: options.policy,
        source: Source::Relay { path: "/".to_owned(), http_version: "1.1".to_owned() },
        body_len: body.len(),
        body: body.clone(),
    };
    Ok(NewJob { start: options.start, ..NewJob::new(Id::new(call.app.store.partitions().of_lane(&lane)), lane, job) })
}

/// A body that is not JSON becomes an event in base64.
async fn publish(
    call: &Call,
    Verified { name, inbound, body }: &Verified<'_>,
    topic: &Topic,
    key: Option<IdempotencyKey>,
) -> Answer<Received> {
    let json = serde_json::from_slice::<Box<RawValue>>(body).ok().filter(|data| check_data(data).is_ok());
    let encoding = json.is_none().then_some(Encoding::Base64);
    let data = json
        .map_or_else(|| to_raw_value(&BASE64_STANDARD.encode(body)), Ok)
        .map_err(|error| ApiError::Internal(error.to_string()))?;
    if data.get().len() > MAX_EVENT_SIZE.0 {
        return Err(ApiError::BodyTooLarge(format!(
            "the body is over {MAX_EVENT_SIZE}, which is the most that an event holds"
        )));
    }
    let kind = inbound.verifier.scheme.event_type(&call.headers, body).filter(|kind| kind.len() <= MAX_TYPE_BYTES);
    let (content, id) = (
        Content { encoding, ..Content::new(kind.as_deref().unwrap_or("webhook"), name, data) },
        call.app.store.new_id(),
    );
    let publication = Publication {
        messages: vec![Message::new(id, topic.clone(), content, Trail::default())],
        origin: key.map_or(Origin::Caller, |key| Origin::Keyed(key, id.to_string())),
        owner: inbound.owner.clone(),
    };
    let first_ids = publish::send(call, publication, Instant::now() + WAIT_FOR_ROOM).await?;
    Ok(Received {
        ok: true,
        duplicate: first_ids.is_some(),
        id: first_ids.map_or(Some(id), |ids| ids.first().copied()),
    })
}
