//! `/pub` and `/request`: publishing events.

use std::{sync::Arc, time::Duration};

use relayer_shared::{
    codec::units::Millis,
    model::{
        id::Id,
        idempotency::{IdempotencyKey, Repeat},
        pubsub::{Envelope, Topic},
    },
    store::{Origin, Publication, PublishError, Store, Wakeup},
};
use serde::Serialize;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;

use super::publish_body::{self, OneOrMany, Publish, PublishBody};
use crate::{
    auth::user::User,
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing, values::WaitQuery},
        error::ApiError,
        relay::policy_headers,
        reply::{Answer, Json},
    },
};

const DEFAULT_WAIT: Duration = Duration::from_secs(5);
/// A reply is kept this much longer than its caller waits, so that the caller's last look still finds it.
const REPLY_GRACE: Duration = Duration::from_secs(1);

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::post("/pub", publish)
            .with_body::<OneOrMany>()
            .with_header(
                policy_headers::IDEMPOTENCY_KEY,
                "A repeat with the same key within --idempotency-window gets the first ids",
            )
            .named("Topics", "publish", "Publish an event, or a batch of up to 1,000"),
        Endpoint::post("/request", request).with_body::<Publish>().named(
            "Topics",
            "request",
            "Publish an event, and wait for its reply",
        ),
    ]
}

async fn publish(call: Arc<Call>, _: Nothing, query: WaitQuery) -> Answer<Json<Published>> {
    let (user, key) = (call.user()?, policy_headers::read_api_headers(&call.headers, true).map_err(ApiError::Invalid)?);
    let (wait, body, PublishBody { events, is_batch }) = read(&call, &user, query).await?;
    let ids: Vec<Id> = events.iter().map(|_| call.app.store.new_id()).collect();
    let origin = key.map_or(Origin::Caller, |key| {
        Origin::Keyed(
            IdempotencyKey::new(&user.name, &key, call.app.settings.idempotency_window, [body.trim_ascii()]),
            ids.iter().map(Id::to_string).collect::<Vec<_>>().join(","),
        )
    });
    let messages = events.into_iter().zip(&ids).map(|(event, id)| event.into_message(*id));
    // A publish waits only while a channel is full. A user who is over their share of connections is refused at once then.
    let permit = call.permit_to_wait(&user, wait);
    let wait = if permit.is_ok() { wait } else { Duration::ZERO };
    let first_ids = send(
        &call,
        Publication { messages: messages.collect(), origin, owner: user.name.clone() },
        Instant::now() + wait,
    )
    .await?;
    let duplicate = first_ids.is_some();
    let ids = first_ids.unwrap_or(ids);
    Ok(Json::new(&Published {
        ok: true,
        id: ids.first().copied().filter(|_| !is_batch),
        ids: is_batch.then_some(ids),
        duplicate,
    }))
}

#[derive(Serialize, ToSchema)]
struct Published {
    ok: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ids: Option<Vec<Id>>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    duplicate: bool,
}

async fn request(call: Arc<Call>, _: Nothing, query: WaitQuery) -> Answer<Json<Envelope<'static>>> {
    let (store, stopping) = (&call.app.store, &call.connection.stop_waiting);
    let (user, _) = (call.user()?, policy_headers::read_api_headers(&call.headers, false).map_err(ApiError::Invalid)?);
    let (wait, body, PublishBody { mut events, is_batch }) = read(&call, &user, query).await?;
    let Some(mut event) = events.pop().filter(|_| !is_batch) else {
        return Err(ApiError::invalid("a request is one event, not a list"));
    };
    let _permit = call.permit_to_wait(&user, wait)?;
    let awaited = Awaited { store: store.clone(), id: store.new_id() };
    event.content.reply_to = Some(Topic::for_replies_to(awaited.id));
    let messages = vec![event.into_message(store.new_id())];

    let (deadline, mut replied) = (Instant::now() + wait, store.watch(Wakeup::Ended, Some(awaited.id)));
    // `Awaited` normally removes the reply's record from Redis. Its lifetime matters only if this listener dies.
    send(
        &call,
        Publication {
            messages,
            origin: Origin::Requester(awaited.id, (wait + REPLY_GRACE).into()),
            owner: user.name.clone(),
        },
        deadline,
    )
    .await?;
    drop(body);
    loop {
        let ask_again_at = deadline.min(Instant::now() + call.app.waits.poll_interval());
        stopping.run_until_cancelled(timeout_at(ask_again_at, replied.woken())).await;
        user.check_current().map_err(ApiError::Unauthorized)?;
        // A Redis error is ignored here. The event is already published, so the caller must not be told to send it
        // again.
        if let Ok(Some(event)) = store.reply(awaited.id, false).await {
            return Ok(Json::from_text(event.into(), None));
        }
        if Instant::now() >= deadline || stopping.is_cancelled() {
            return Err(ApiError::NoReply(format!(
                "the event was published, but no reply came within {}",
                Millis::from(wait)
            )));
        }
    }
}

/// A guard that removes the record in Redis that awaits a request's reply, even if the caller hangs up.
struct Awaited {
    store: Store,
    id: Id,
}

impl Drop for Awaited {
    fn drop(&mut self) {
        let (store, id) = (self.store.clone(), self.id);
        tokio::spawn(async move { store.reply(id, true).await });
    }
}

/// Reads the body, and checks that the user may publish its events. The raw body is returned too, because it holds the
/// memory reservation for the events.
async fn read(call: &Call, user: &User, query: WaitQuery) -> Result<(Duration, bytes::Bytes, PublishBody), ApiError> {
    let wait = query.wait.map_or(DEFAULT_WAIT, |wait| wait.0);
    let body = call.read_body().await?;
    let parsed = publish_body::read(&body).map_err(ApiError::Invalid)?;
    parsed.events.iter().try_for_each(|event| user.topics.check_publish(&event.topic)).map_err(ApiError::Forbidden)?;
    Ok((wait, body, parsed))
}

/// Publishes the events. If the idempotency key shows a repeat, returns the ids that the first request was given.
pub async fn send(call: &Call, publication: Publication, deadline: Instant) -> Result<Option<Vec<Id>>, ApiError> {
    match call.app.publisher.publish(Arc::new(publication), deadline, &call.connection.stop_waiting).await {
        Ok(()) => Ok(None),
        Err(PublishError::Repeat(Repeat::Same(ids))) => {
            Ok(Some(ids.split(',').filter_map(|id| id.parse().ok()).collect()))
        }
        Err(PublishError::Repeat(Repeat::Different)) => Err(ApiError::key_reused()),
        Err(PublishError::Store(error)) => Err(error.into()),
        Err(full @ (PublishError::Full(_) | PublishError::OverShare(..))) => Err(ApiError::Full(full.to_string())),
        Err(large @ (PublishError::TooManyCopies | PublishError::TooSmall(_) | PublishError::NeverFits { .. })) => {
            Err(ApiError::BodyTooLarge(large.to_string()))
        }
        Err(missing @ PublishError::NoResource) => Err(ApiError::NotFound(missing.to_string())),
    }
}
