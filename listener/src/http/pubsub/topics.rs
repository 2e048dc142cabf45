//! `/topics`: the topics that have a last event. `GET /` is here too, as an overview for admins.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use relayer_shared::{
    model::{
        pubsub::{Envelope, MAX_EVENT_SIZE, TopicFilter},
        user::permissions::lacking,
    },
    store::Store,
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    channel_view::ChannelView,
    channels,
    paths::{FilterPath, TopicPath},
    websocket,
};
use crate::{
    auth::user::User,
    http::{
        body::wait_for_memory,
        call::Call,
        endpoint::{
            Endpoint, Nothing,
            values::{PageQuery, Switch},
        },
        error::ApiError,
        reply::{Answer, Json},
    },
};

/// One page examines at most this many topic names, even if the caller may read none of them.
const MAX_EXAMINED: usize = 20_000;
/// One call that deletes by a filter stops once it has examined about this many names.
const MAX_EXAMINED_TO_DELETE: usize = 200_000;
const NAMES_PER_CALL: usize = 1000;
const MAX_IN_OVERVIEW: usize = 100;

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        Endpoint::get("/topics/{topic}", last_event).named("Topics", "getLastEvent", "Read a topic's last event"),
        Endpoint::delete("/topics/{topic}", delete).named(
            "Topics",
            "deleteTopic",
            "Remove the last event and the channels of a topic, or of all that match a filter",
        ),
        Endpoint::get("/topics", list).named("Topics", "listTopics", "List the topics that have a last event"),
        Endpoint::get("/", root).checks_access_itself().named(
            "Topics",
            "dump",
            "Show an admin the first topics and channels",
        ),
    ]
}

async fn last_event(call: Arc<Call>, path: TopicPath, _: Nothing) -> Answer<Json<Envelope<'static>>> {
    let (app, topic) = (&call.app, path.topic.0);
    if !call.user()?.topics.read.has(topic.as_str()) {
        return Err(ApiError::Forbidden(lacking("read", topic.as_str())));
    }
    let reservation = wait_for_memory(app.budget.reserve(MAX_EVENT_SIZE.0)).await?;
    let event = app.store.last_event(&topic).await?;
    let event = event.ok_or_else(|| ApiError::NotFound(format!("nothing has been published on {topic}")))?;
    Ok(Json::from_text(event.json().to_vec(), Some(reservation)))
}

#[derive(Serialize, ToSchema)]
struct TopicList {
    topics: Vec<TopicName>,
    /// Present while more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct TopicName {
    topic: String,
}

/// Lists the topics. The cursor is a count and not a name, since the name might be one that the caller may not read.
async fn list(call: Arc<Call>, _: Nothing, page: PageQuery) -> Answer<Json<TopicList>> {
    let (user, (first, limit)) = (call.user()?, page.skipped_and_limit());
    let (mut topics, mut next) = (Vec::new(), first);
    'scan: while next - first < MAX_EXAMINED {
        let names = call.app.store.topic_names(next, NAMES_PER_CALL).await?;
        let is_last_pass = names.len() < NAMES_PER_CALL;
        for topic in names {
            if user.topics.read.has(&topic) {
                if topics.len() == limit {
                    break 'scan;
                }
                topics.push(TopicName { topic });
            }
            next += 1;
        }
        if is_last_pass {
            return Ok(Json::new(&TopicList { topics, cursor: None }));
        }
    }
    Ok(Json::new(&TopicList { topics, cursor: Some(next.to_string()) }))
}

#[derive(Deserialize, IntoParams)]
struct DeleteQuery {
    /// Must be true to delete by a filter that has a wildcard.
    #[param(value_type = Option<bool>)]
    all: Option<Switch>,
    /// The `cursor` from the previous call's answer.
    cursor: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct DeletedTopics {
    ok: bool,
    /// How many topics lost their last event.
    topics: usize,
    /// How many channels were deleted with them.
    channels: usize,
    /// Present if more topics may match. Call again with it.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

/// Removes the last event of each topic that matches, and the channels that take only such topics.
async fn delete(call: Arc<Call>, path: FilterPath, query: DeleteQuery) -> Answer<Json<DeletedTopics>> {
    let (store, user, filter) = (&call.app.store, call.user()?, path.topic.0);
    let wildcard_at = filter.as_str().find(['+', '#']);
    if wildcard_at.is_some() && !query.all.unwrap_or_default().0 {
        return Err(ApiError::invalid(format!(
            "{filter} has a wildcard, and may match many topics; add ?all=true to delete them"
        )));
    }
    if !user.topics.delete.covers(&filter) {
        return Err(ApiError::Forbidden(lacking("delete", filter.as_str())));
    }
    let channels = delete_channels(store, &user, &filter).await?;
    let (topics, cursor) = match wildcard_at {
        Some(at) => forget_matching(store, &filter, filter.as_str()[..at].trim_end_matches('/'), query.cursor).await?,
        None => (store.forget_topics(&[filter.to_string()]).await?, None),
    };
    if wildcard_at.is_none() && topics + channels == 0 {
        return Err(ApiError::NotFound(format!("there is no topic {filter}")));
    }
    Ok(Json::new(&DeletedTopics { ok: true, topics, channels, cursor }))
}

async fn delete_channels(store: &Store, user: &User, filter: &TopicFilter) -> Answer<usize> {
    let mut deleted = 0;
    loop {
        store.refresh_catalog().await?;
        let covered: Vec<_> =
            store.catalog().channels().filter(|channel| filter.covers(&channel.key.topic)).cloned().collect();
        if covered.is_empty() {
            return Ok(deleted);
        }
        covered.iter().try_for_each(|channel| channels::check_owner(user, channel))?;
        for channel in &covered {
            deleted += usize::from(store.set_channel(Some(channel), None).await?);
        }
    }
}

/// Returns how many topics were forgotten, and a cursor if not all that start with `prefix` have been examined.
async fn forget_matching(
    store: &Store,
    filter: &TopicFilter,
    prefix: &str,
    cursor: Option<String>,
) -> Answer<(usize, Option<String>)> {
    let decode = |text: String| String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(text).ok()?).ok();
    let after = cursor.map_or(Some(String::new()), decode);
    let mut after = after.ok_or_else(|| ApiError::invalid("invalid cursor: pass the one that the call before gave"))?;
    let (mut forgotten, mut examined) = (0, 0);
    loop {
        let mut names = store.topic_names_from(prefix, &after, NAMES_PER_CALL).await?;
        let is_last_page = names.len() < NAMES_PER_CALL;
        (after, examined) = (names.last().cloned().unwrap_or_default(), examined + names.len());
        names.retain(|name| filter.matches(name));
        forgotten += store.forget_topics(&names).await?;
        if is_last_page {
            return Ok((forgotten, None));
        }
        // A cursor holds a topic's name, so we stop only at one that the caller may know of.
        if let Some(last) = names.last().filter(|_| examined >= MAX_EXAMINED_TO_DELETE) {
            return Ok((forgotten, Some(BASE64_URL_SAFE_NO_PAD.encode(last))));
        }
    }
}

#[derive(Serialize, ToSchema)]
struct Overview {
    topics: Vec<TopicName>,
    channels: Vec<ChannelView>,
    more: bool,
}

/// Serves `GET /`, which is the admin's overview and also a path at which Beacon's clients open their WebSocket.
async fn root(call: Arc<Call>, _: Nothing, _: Nothing) -> Answer<Json<Overview>> {
    if websocket::is_wanted(&call) {
        websocket::upgrade(&call).map(Json::from_raw_response)
    } else {
        overview(&call).await
    }
}

/// The overview shows no event's `data` and no webhook's path, since those may hold secrets.
async fn overview(call: &Call) -> Answer<Json<Overview>> {
    let app = &call.app;
    call.admin()?;
    app.store.refresh_catalog().await?;
    let mut channels: Vec<_> = app.store.catalog().channels().take(MAX_IN_OVERVIEW + 1).cloned().collect();
    let names = app.store.topic_names(0, MAX_IN_OVERVIEW + 1).await?;
    let more = channels.len().max(names.len()) > MAX_IN_OVERVIEW;
    channels.truncate(MAX_IN_OVERVIEW);
    let topics = names.into_iter().take(MAX_IN_OVERVIEW).map(|topic| TopicName { topic }).collect();
    let mut channels = ChannelView::of_all(app, &channels).await?;
    for webhook in channels.iter_mut().filter_map(|channel| channel.settings.webhooks.as_mut()).flatten() {
        *webhook = webhook.parse::<url::Url>().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
    }
    Ok(Json::new(&Overview { topics, channels, more }))
}
