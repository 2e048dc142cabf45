//! `/channels`: registering, listing and deleting channels.

use std::sync::Arc;

use http::StatusCode;
use relayer_shared::{
    model::{
        pubsub::{Channel, ChannelKey, DEFAULT_MAX_BYTES, Outlet, Overflow, TopicFilter},
        user::permissions::lacking,
    },
    store::Store,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    channel_body::{self, ChannelBody, NewChannel},
    channel_view::ChannelView,
    paths::{ChannelPath, FilterPath},
};
use crate::{
    app::App,
    auth::user::User,
    http::{
        call::Call,
        endpoint::{
            Endpoint, Nothing,
            values::{Limit, Offset, PageQuery, Parsed},
        },
        error::ApiError,
        reply::{self, Answer, Done, Json},
    },
};

const MAX_CHANNELS: usize = 100_000;

pub fn endpoints() -> Vec<Endpoint> {
    let list_all = |call, Nothing, query: ChannelsQuery| list(call, query);
    let list_of_topic = |call, path: FilterPath, PageQuery { limit, cursor }| {
        list(call, ChannelsQuery { topic: Some(path.topic), limit, cursor })
    };
    vec![
        Endpoint::get("/channels", list_all).named("Channels", "listChannels", "List channels"),
        Endpoint::post("/channels", register)
            .with_body::<NewChannel>()
            .also_responds(StatusCode::CREATED, "The channel is new")
            .named("Channels", "registerChannel", "Register a channel, or change its settings"),
        Endpoint::get("/topics/{topic}/channels", list_of_topic).named(
            "Channels",
            "listTopicChannels",
            "List a topic's channels",
        ),
        Endpoint::delete("/topics/{topic}/channels/{channel}", delete).named(
            "Channels",
            "deleteChannel",
            "Remove a channel and its backlog",
        ),
    ]
}

#[derive(Serialize, ToSchema)]
struct RegisteredChannel {
    ok: bool,
    channel: ChannelView,
}

fn check_channel_count(app: &App, user: &User) -> Answer<()> {
    let catalog = app.store.catalog();
    let is_reached = |limit: &usize| catalog.channels().filter(|channel| channel.owner == user.name).count() >= *limit;
    match user.max_channels().filter(is_reached) {
        Some(limit) => {
            Err(ApiError::Conflict(format!("user {} has their limit of {limit} channels (max_channels)", user.name)))
        }
        None if catalog.channels().len() >= MAX_CHANNELS => {
            Err(ApiError::Conflict(format!("there may be {MAX_CHANNELS} channels in all")))
        }
        None => Ok(()),
    }
}

async fn register(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Json<RegisteredChannel>> {
    let (app, user) = (&call.app, call.user()?);
    let wanted = channel_body::read(&call.read_body().await?, &app.settings).map_err(ApiError::Invalid)?;
    let (channel, is_new) = loop {
        app.store.refresh_catalog().await?;
        let old = app.store.catalog().get(&wanted.key);
        if old.is_none() {
            check_channel_count(app, &user)?;
        }
        let channel = build_channel(app, &user, &wanted, old.as_deref())?;
        if let Some(old) = &old {
            check_change(app, user.as_ref(), old, &channel).await?;
        }
        if app.store.set_channel(old.as_ref(), Some(&channel)).await? {
            break (channel, old.is_none());
        }
    };
    let channel = ChannelView::of_all(app, &[Arc::new(channel)]).await?.remove(0);
    Ok(Json::new(&RegisteredChannel { ok: true, channel }).created_if(is_new))
}

fn build_channel(app: &App, user: &User, wanted: &ChannelBody, old: Option<&Channel>) -> Result<Channel, ApiError> {
    let mut filters = user.topics.readable(&wanted.key.topic).map_err(ApiError::Forbidden)?;
    check_permissions(user, wanted, &filters).map_err(ApiError::Forbidden)?;
    if let Some(old) = old {
        check_owner(user, old)?;
        if old.outlet.name() != wanted.outlet.name() {
            return Err(ApiError::Conflict(format!(
                "{} is a {} channel; delete it to change its type",
                old.key,
                old.outlet.name()
            )));
        }
        // When an admin changes another user's channel, it keeps its filters. The admin's own filters could expose
        // topics that the owner may not read.
        if old.owner != user.name {
            filters.clone_from(&old.filters);
        }
    }
    Ok(Channel {
        id: old.map_or_else(|| app.store.new_id(), |old| old.id),
        key: wanted.key.clone(),
        owner: old.map_or(&user.name, |old| &old.owner).clone(),
        signer: old.filter(|old| old.owner != user.name).map_or(user.signer, |old| old.signer),
        rate: wanted.rate,
        mode: app.access.users.mode(),
        filters,
        conditions: wanted.conditions.clone(),
        capacity: wanted.capacity,
        max_bytes: wanted.max_bytes,
        overflow: wanted.overflow,
        outlet: wanted.outlet_with_kept_secrets(old, &app.mask).map_err(ApiError::invalid)?,
    })
}

/// Checks a change to an existing channel. A channel runs with its owner's permissions, whoever changes it.
async fn check_change(app: &App, user: &User, old: &Arc<Channel>, new: &Channel) -> Result<(), ApiError> {
    if old.owner != user.name {
        let directory = app.store.directory();
        let starts_blocking = new.overflow == Overflow::Block && old.overflow != Overflow::Block;
        let blocking = if starts_blocking { directory.check_blocking(new) } else { Ok(()) };
        let was_suspended = directory.check_channel(old).is_err();
        let running = if was_suspended { Ok(()) } else { directory.check_channel(new) };
        return blocking.and(running).map_err(|reason| ApiError::Forbidden(format!("the channel's owner, {reason}")));
    }
    // The backlog may hold events of topics that the owner can no longer read, and new filters would release them.
    match old.filters.iter().find(|filter| !user.topics.read.covers(filter)) {
        Some(lost) if app.store.depths(std::slice::from_ref(old)).await?.iter().any(|held| held.depth > 0) => {
            let lack = lacking("read", lost.as_str());
            Err(ApiError::Forbidden(format!("{lack}, which the channel's backlog may need; delete the channel first")))
        }
        _ => Ok(()),
    }
}

fn check_permissions(user: &User, wanted: &ChannelBody, filters: &[TopicFilter]) -> Result<(), String> {
    for filter in filters {
        if !user.topics.create.covers(filter) {
            return Err(lacking("create", filter.as_str()));
        }
        if wanted.overflow == Overflow::Block && !user.topics.write.covers(filter) {
            let lack = lacking("write", filter.as_str());
            return Err(format!(
                r#"{lack}, which a channel that can block publishers needs; set "overflow":"drop_oldest""#
            ));
        }
    }
    if !user.is_admin && wanted.max_bytes > DEFAULT_MAX_BYTES.0 as u64 {
        return Err(format!("only an admin may set max_bytes above {DEFAULT_MAX_BYTES}"));
    }
    if matches!(wanted.outlet, Outlet::Push(_)) {
        user.check_relay()?;
    }
    wanted.outlet.to().map_or(Ok(()), |to| user.topics.check_publish(to))
}

pub fn check_owner(user: &User, channel: &Channel) -> Result<(), ApiError> {
    if user.may_see(&channel.owner) {
        Ok(())
    } else {
        Err(ApiError::Forbidden(format!("{} is another user's", channel.key)))
    }
}

/// Finds a channel that the user may see. The cached catalog is refreshed from Redis only if it lacks such a channel,
/// or if `must_refresh` says that it may be out of date.
pub async fn find(store: &Store, user: &User, key: &ChannelKey, must_refresh: bool) -> Result<Arc<Channel>, ApiError> {
    let known = store.catalog().get(key).filter(|channel| !must_refresh && user.may_see(&channel.owner));
    if let Some(channel) = known {
        return Ok(channel);
    }
    store.refresh_catalog().await?;
    let channel = store.catalog().get(key).ok_or_else(|| ApiError::NotFound(format!("there is no {key}")))?;
    check_owner(user, &channel).map(|()| channel)
}

async fn delete(call: Arc<Call>, path: ChannelPath, _: Nothing) -> Answer<Json<Done>> {
    let (store, user, key) = (&call.app.store, call.user()?, path.key()?);
    while !store.set_channel(Some(&find(store, &user, &key, true).await?), None).await? {}
    Ok(reply::done(None))
}

#[derive(Deserialize, IntoParams)]
struct ChannelsQuery {
    /// Only the channels on exactly this topic or filter.
    #[param(value_type = Option<String>)]
    topic: Option<Parsed<TopicFilter>>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// The `cursor` from the previous page.
    #[param(value_type = Option<String>)]
    cursor: Option<Offset>,
}

#[derive(Serialize, ToSchema)]
struct ChannelList {
    channels: Vec<ChannelView>,
    /// Present while more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

async fn list(call: Arc<Call>, query: ChannelsQuery) -> Answer<Json<ChannelList>> {
    let (app, user, topic) = (&call.app, call.user()?, query.topic.map(|topic| topic.0));
    let (skipped, limit) = (query.cursor.unwrap_or_default().0, Limit::or_default(query.limit));
    app.store.refresh_catalog().await?;
    let is_listed = |channel: &&Arc<Channel>| {
        user.may_see(&channel.owner) && topic.as_ref().is_none_or(|topic| *topic == channel.key.topic)
    };
    let mut page: Vec<_> =
        app.store.catalog().channels().filter(is_listed).skip(skipped).take(limit + 1).cloned().collect();
    let cursor = (page.len() > limit).then(|| (skipped + limit).to_string());
    page.truncate(limit);
    Ok(Json::new(&ChannelList { channels: ChannelView::of_all(app, &page).await?, cursor }))
}
