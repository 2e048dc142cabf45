//! Taking events from a poll channel, and acknowledging them.

use std::{sync::Arc, time::Duration};

use http::Method;
use relayer_shared::{
    codec::units::Millis,
    model::{
        id::Id,
        pubsub::{Channel, ChannelKey, Envelope, Outlet},
        user::permissions::lacking,
    },
    store::{PollLimits, Store, Wakeup},
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};
use utoipa::{IntoParams, ToSchema};

use super::{channels, paths::ChannelPath};
use crate::{
    auth::user::User,
    http::{
        body::wait_for_memory,
        call::Call,
        endpoint::{
            Endpoint, Nothing,
            values::{Wait, parameter, within},
        },
        error::ApiError,
        reply::{Answer, Json},
    },
    json_fields::{self, Fields, parsed},
};

const DEFAULT_EVENTS: usize = 1000;
const MAX_EVENTS: usize = 10_000;
const MAX_BYTES: usize = 2 << 20;
const MAX_LEASE: Millis = Millis::hours(12);
/// A poll that asks for no lease still takes this one, and acknowledges its events at once. If the listener crashes
/// between the two steps, the events return to the channel.
const BRIEF_LEASE: Millis = Millis::seconds(10);

pub fn endpoints() -> Vec<Endpoint> {
    // A poll does not serve `HEAD`, which would take events and show none.
    let polling = |path, name| Endpoint::new(Method::GET, path, poll).named("Channels", name, "Take the oldest events");
    let acknowledging = |path, name| {
        Endpoint::post(path, acknowledge).with_body::<Acknowledgement>().named(
            "Channels",
            name,
            "Confirm leased events",
        )
    };
    vec![
        polling("/topics/{topic}/channels/{channel}", "poll"),
        acknowledging("/topics/{topic}/channels/{channel}/ack", "acknowledge"),
        polling("/topics/{topic}/channels/{channel}/events", "pollEvents"),
        acknowledging("/topics/{topic}/channels/{channel}/events/ack", "acknowledgeEvents"),
    ]
}

#[derive(Deserialize, IntoParams)]
struct PollQuery {
    /// The most events to take. The default is 1,000.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 10000)]
    max: Option<MaxEvents>,
    /// How long to wait for an event, such as `30s`. The most is `5m`.
    #[param(value_type = Option<String>)]
    wait: Option<Wait>,
    /// The events come again after this long, unless they are acknowledged.
    #[param(value_type = Option<String>)]
    lease: Option<LeaseTime>,
}

struct MaxEvents(usize);
parameter!(MaxEvents, |text| within(text, 1..=MAX_EVENTS).map(MaxEvents));

struct LeaseTime(Millis);
parameter!(LeaseTime, |text| within(text, Millis(1)..=MAX_LEASE).map(LeaseTime));

#[derive(ToSchema)]
#[expect(dead_code, reason = "events are passed on as the text that was stored, and this only describes them")]
struct PolledEvents {
    events: Vec<Envelope<'static>>,
    /// Present if more events are waiting.
    more: Option<bool>,
}

async fn poll(call: Arc<Call>, path: ChannelPath, query: PollQuery) -> Answer<Json<PolledEvents>> {
    // A poller that may have gone must not take events, so we let hyper drop this call as soon as its input ends.
    call.connection.stop_deferring_end();
    let (app, user, key, lease) = (&call.app, call.user()?, path.key()?, query.lease.map(|lease| lease.0));
    let max_events = query.max.map_or(DEFAULT_EVENTS, |max| max.0);
    let limits = PollLimits { lease: lease.unwrap_or(BRIEF_LEASE), max_events, max_bytes: MAX_BYTES };
    let wait = query.wait.unwrap_or_default().0;
    let (deadline, _permit) = (Instant::now() + wait, call.permit_to_wait(&user, wait)?);

    let mut channel = find(&app.store, &user, &key, false).await?;
    let mut wakeups = app.store.watch(Wakeup::ChannelEvents, Some(channel.id));
    loop {
        user.check_current().map_err(ApiError::Unauthorized)?;
        let reservation = wait_for_memory(app.budget.reserve(MAX_BYTES)).await?;
        let Some((polled, taken)) = app.store.poll(channel.id, limits).await? else {
            channel = find(&app.store, &user, &key, true).await?;
            wakeups = app.store.watch(Wakeup::ChannelEvents, Some(channel.id));
            continue;
        };
        let ask_again_in = polled.ask_again_in.unwrap_or(Duration::MAX).min(app.waits.poll_interval());
        let is_time_up = Instant::now() >= deadline && !ask_again_in.is_zero() || app.stopping.is_cancelled();
        if !polled.events.is_empty() || is_time_up {
            if lease.is_none() && !taken.ids().is_empty() {
                // If acknowledging fails, the events may be delivered again. That is better than answering with an
                // error when they may already have been removed.
                let _ = app.store.acknowledge(channel.id, taken.ids()).await;
            }
            taken.keep();
            let end: &[u8] = if polled.has_more { br#"],"more":true}"# } else { b"]}" };
            let text = [br#"{"events":["#, &polled.events.join(&b',')[..], end].concat();
            return Ok(Json::from_text(text, Some(reservation)));
        }
        drop(reservation);
        app.stopping
            .run_until_cancelled(timeout_at(deadline.min(Instant::now() + ask_again_in), wakeups.woken()))
            .await;
    }
}

#[derive(ToSchema)]
struct Acknowledgement {
    #[schema(max_items = 10000)]
    ids: Vec<Id>,
}

impl Acknowledgement {
    fn read(body: &[u8]) -> Answer<Self> {
        let mut fields = Fields::of_body(body).map_err(ApiError::invalid)?;
        let id = |value| parsed(value).map_err(|_| "expected the ids of events".to_owned());
        let ids = fields.required("ids", |value| json_fields::list(value, MAX_EVENTS, id));
        let errors = fields.finish();
        ids.filter(|_| errors.is_empty()).map(|ids| Self { ids }).ok_or(ApiError::Invalid(errors))
    }
}

#[derive(Serialize, ToSchema)]
struct Acknowledged {
    ok: bool,
    /// How many of these events had been handed out by the channel, and are now acknowledged.
    acked: usize,
}

async fn acknowledge(call: Arc<Call>, path: ChannelPath, _: Nothing) -> Answer<Json<Acknowledged>> {
    let (store, user, key) = (&call.app.store, call.user()?, path.key()?);
    let Acknowledgement { ids } = Acknowledgement::read(&call.read_body().await?)?;
    let mut must_refresh = false;
    loop {
        if let Some(acked) = store.acknowledge(find(store, &user, &key, must_refresh).await?.id, &ids).await? {
            return Ok(Json::new(&Acknowledged { ok: true, acked }));
        }
        must_refresh = true;
    }
}

async fn find(store: &Store, user: &User, key: &ChannelKey, must_refresh: bool) -> Result<Arc<Channel>, ApiError> {
    let check = |channel: Arc<Channel>| {
        // The owner may have lost permissions since the channel was registered.
        match (&channel.outlet, channel.filters.iter().find(|filter| !user.topics.read.covers(filter))) {
            (Outlet::Poll { .. }, None) => Ok(channel),
            (Outlet::Poll { .. }, Some(hidden)) => Err(ApiError::Forbidden(lacking("read", hidden.as_str()))),
            (other, _) => {
                Err(ApiError::Conflict(format!("{key} is a {} channel, which cannot be polled", other.name())))
            }
        }
    };
    match check(channels::find(store, user, key, must_refresh).await?) {
        Err(_) if !must_refresh => check(channels::find(store, user, key, true).await?),
        checked => checked,
    }
}
