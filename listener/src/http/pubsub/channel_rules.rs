//! Decides whether a user may register or change a channel, and builds the channel.

use std::sync::Arc;

use relayer_shared::model::{
    pubsub::{Channel, DEFAULT_MAX_BYTES, Outlet, Overflow, TopicFilter},
    user::permissions::lacking,
};

use super::{channel_body::ChannelBody, channels::check_owner, kept_secrets::with_kept_secrets};
use crate::{
    app::App,
    auth::user::User,
    http::{error::ApiError, reply::Answer},
};

const MAX_CHANNELS: usize = 100_000;

pub async fn build(app: &App, user: &Arc<User>, wanted: &ChannelBody, old: Option<&Arc<Channel>>) -> Answer<Channel> {
    let mut filters = user.topics.readable(&wanted.key.topic).map_err(ApiError::Forbidden)?;
    check_permissions(user, wanted, &filters, old).map_err(ApiError::Forbidden)?;
    let (mut owner, mut signer) = (user.name.clone(), user.signer);
    match old {
        Some(old) => {
            check_owner(user, old)?;
            check_same_kind(old, wanted)?;
            // When an admin changes another user's channel, it keeps its filters. The admin's own filters could expose
            // topics that the owner may not read.
            if old.owner != user.name {
                (owner, signer, filters) = (old.owner.clone(), old.signer, old.filters.clone());
            }
        }
        None => {
            let named = new_owner(app, user, wanted).await?;
            check_channel_count(app, &named)?;
            let lack = |_| {
                ApiError::Forbidden(format!("user {} lacks the permission `read` on {}", named.name, wanted.key.topic))
            };
            (owner, signer, filters) =
                (named.name.clone(), named.signer, named.topics.readable(&wanted.key.topic).map_err(lack)?);
        }
    }
    let channel = Channel {
        id: old.map_or_else(|| app.store.new_id(), |old| old.id),
        key: wanted.key.clone(),
        owner,
        signer,
        rate: wanted.rate,
        mode: app.access.users.mode(),
        filters,
        conditions: wanted.conditions.clone(),
        capacity: wanted.capacity,
        max_bytes: wanted.max_bytes,
        overflow: wanted.overflow,
        outlet: with_kept_secrets(wanted, old.map(Arc::as_ref), &app.mask).map_err(ApiError::invalid)?,
    };
    match old {
        _ if channel.owner != user.name => check_for_owner(app, old, &channel)?,
        Some(old) => check_backlog(app, user, old).await?,
        None => {}
    }
    Ok(channel)
}

async fn new_owner(app: &App, user: &Arc<User>, wanted: &ChannelBody) -> Answer<Arc<User>> {
    let Some(name) = wanted.owner.as_ref().filter(|name| **name != user.name) else { return Ok(user.clone()) };
    if !user.is_admin {
        return Err(ApiError::Forbidden("only an admin may register a channel for another owner".to_owned()));
    }
    // Another listener may have made the user a moment ago.
    app.store.refresh_directory().await?;
    app.access.users.named(name).ok_or_else(|| ApiError::invalid(format!("invalid owner: there is no user {name:.64}")))
}

fn check_same_kind(old: &Channel, wanted: &ChannelBody) -> Answer<()> {
    if old.outlet.name() != wanted.outlet.name() {
        return Err(ApiError::Conflict(format!(
            "{} is a {} channel; delete it to change its type",
            old.key,
            old.outlet.name()
        )));
    }
    if wanted.owner.as_ref().is_some_and(|owner| *owner != old.owner) {
        return Err(ApiError::Conflict(format!("{} belongs to {}; delete it to change its owner", old.key, old.owner)));
    }
    Ok(())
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

/// A channel runs with its owner's permissions, whoever registers or changes it.
fn check_for_owner(app: &App, old: Option<&Arc<Channel>>, new: &Channel) -> Answer<()> {
    let directory = app.store.directory();
    let starts_blocking = new.overflow == Overflow::Block && old.is_none_or(|old| old.overflow != Overflow::Block);
    let blocking = if starts_blocking { directory.check_blocking(new) } else { Ok(()) };
    let was_suspended = old.is_some_and(|old| directory.check_channel(old).is_err());
    let running = if was_suspended { Ok(()) } else { directory.check_channel(new) };
    blocking.and(running).map_err(|reason| ApiError::Forbidden(format!("the channel's owner, {reason}")))
}

/// The backlog may hold events of topics that the owner can no longer read, and new filters would release them.
async fn check_backlog(app: &App, user: &User, old: &Arc<Channel>) -> Answer<()> {
    match old.filters.iter().find(|filter| !user.topics.read.covers(filter)) {
        Some(lost)
            if app.store.channel_statuses(std::slice::from_ref(old)).await?.iter().any(|held| held.depth > 0) =>
        {
            let lack = lacking("read", lost.as_str());
            Err(ApiError::Forbidden(format!("{lack}, which the channel's backlog may need; delete the channel first")))
        }
        _ => Ok(()),
    }
}

fn check_permissions(
    user: &User,
    wanted: &ChannelBody,
    filters: &[TopicFilter],
    old: Option<&Arc<Channel>>,
) -> Result<(), String> {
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
    if !user.is_admin && wanted.max_bytes > old.map_or(0, |old| old.max_bytes).max(DEFAULT_MAX_BYTES.0 as u64) {
        return Err(format!("only an admin may set max_bytes above {DEFAULT_MAX_BYTES}"));
    }
    if matches!(wanted.outlet, Outlet::Push(_)) {
        user.check_relay()?;
    }
    wanted.outlet.to().map_or(Ok(()), |to| user.topics.check_publish(to))
}
