//! `/channels`: registering, changing and deleting channels.

use std::sync::Arc;

use http::{Method, StatusCode};
use relayer_shared::{
    model::{
        pubsub::{Channel, ChannelKey},
        signing::SigningKey,
    },
    store::Store,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    channel_body::{self, ChannelPatch, NewChannel},
    channel_rules,
    channel_view::{ChannelSettings, ChannelView},
    paths::ChannelPath,
};
use crate::{
    app::App,
    auth::user::User,
    http::{
        call::Call,
        endpoint::{Endpoint, Nothing},
        error::ApiError,
        reply::{self, Answer, Done, Json},
    },
};

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::post("/channels", register)
            .with_body::<NewChannel>()
            .also_responds(StatusCode::CREATED, "The channel is new")
            .named("Channels", "registerChannel", "Register a channel, or change its settings"),
        Endpoint::new(Method::PATCH, "/topics/{topic}/channels/{channel}", patch).with_body::<ChannelPatch>().named(
            "Channels",
            "patchChannel",
            "Change some of a channel's settings",
        ),
        Endpoint::get("/topics/{topic}/channels/{channel}/status", show).named(
            "Channels",
            "getChannel",
            "Show a channel's settings and state",
        ),
        Endpoint::delete("/topics/{topic}/channels/{channel}", delete).named(
            "Channels",
            "deleteChannel",
            "Remove a channel and its backlog",
        ),
    ]
}

#[derive(Serialize, ToSchema)]
pub struct RegisteredChannel {
    ok: bool,
    channel: ChannelView,
    /// A webhook channel's secret, when the channel is registered or the secret changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    signing_secret: Option<String>,
}

impl RegisteredChannel {
    pub async fn answer(app: &App, channel: Arc<Channel>, shows_secret: bool) -> Answer<Json<Self>> {
        let key = channel.outlet.push().and_then(|push| push.keys.first()).filter(|_| shows_secret);
        let signing_secret = key.map(SigningKey::expose);
        Ok(Json::new(&Self { ok: true, channel: ChannelView::of(app, channel).await?, signing_secret }))
    }
}

async fn register(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Json<RegisteredChannel>> {
    let (app, user) = (&call.app, call.user()?);
    let wanted = channel_body::read(&call.read_body().await?, &app.settings).map_err(ApiError::Invalid)?;
    loop {
        app.store.refresh_catalog().await?;
        let old = app.store.catalog().get(&wanted.key);
        let channel = channel_rules::build(app, &user, &wanted, old.as_ref()).await?;
        if app.store.set_channel(old.as_ref(), Some(&channel)).await? {
            let is_webhook = channel.outlet.is_webhook();
            return Ok(RegisteredChannel::answer(app, Arc::new(channel), is_webhook).await?.created_if(old.is_none()));
        }
    }
}

async fn patch(call: Arc<Call>, path: ChannelPath, _: Nothing) -> Answer<Json<RegisteredChannel>> {
    let (app, user, key, body) = (&call.app, call.user()?, path.key()?, call.read_body().await?);
    loop {
        let old = find(&app.store, &user, &key, true).await?;
        let wanted = channel_body::read_patched(&ChannelSettings::new(&old, &app.mask), &body, &app.settings)
            .map_err(ApiError::Invalid)?;
        if wanted.key != key {
            return Err(ApiError::invalid("a channel's topic and name cannot change; register a new channel"));
        }
        let channel = channel_rules::build(app, &user, &wanted, Some(&old)).await?;
        if app.store.set_channel(Some(&old), Some(&channel)).await? {
            let has_new_secret = channel.outlet.is_webhook() && !wanted.keeps_secret;
            return RegisteredChannel::answer(app, Arc::new(channel), has_new_secret).await;
        }
    }
}

async fn show(call: Arc<Call>, path: ChannelPath, _: Nothing) -> Answer<Json<ChannelView>> {
    let channel = find(&call.app.store, &*call.user()?, &path.key()?, true).await?;
    Ok(Json::new(&ChannelView::of(&call.app, channel).await?))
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
