//! Lists and searches channels.

use std::sync::Arc;

use relayer_shared::model::pubsub::{Channel, TopicFilter};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{channel_view::ChannelView, paths::FilterPath};
use crate::http::{
    admin::owner::owner_named,
    call::Call,
    endpoint::{
        Endpoint, Nothing,
        values::{Limit, Offset, PageQuery, Parsed, SearchText, Switch, parameter},
    },
    reply::{Answer, Json},
};

const STATES: [&str; 5] = ["active", "failing", "paused", "disabled", "suspended"];
/// Only Redis knows a channel's state. A search by state reads this many channels in one script call, and in one page.
const STATES_PER_CALL: usize = 500;
const STATES_PER_PAGE: usize = 10_000;

pub fn endpoints() -> Vec<Endpoint> {
    let list_all = |call, Nothing, query: ChannelsQuery| list(call, query);
    let list_of_topic = |call, path: FilterPath, PageQuery { limit, cursor }| {
        list(call, ChannelsQuery { topic: Some(path.topic), limit, cursor, ..ChannelsQuery::default() })
    };
    vec![
        Endpoint::get("/channels", list_all).named("Channels", "listChannels", "List channels"),
        Endpoint::get("/topics/{topic}/channels", list_of_topic).named(
            "Channels",
            "listTopicChannels",
            "List a topic's channels",
        ),
    ]
}

#[derive(Default, Deserialize, IntoParams)]
struct ChannelsQuery {
    /// Only the channels on exactly this topic or filter.
    #[param(value_type = Option<String>)]
    topic: Option<Parsed<TopicFilter>>,
    /// A part of the channel's topic, name or webhook, in any letter case.
    #[param(value_type = Option<String>)]
    search: Option<SearchText>,
    owner: Option<String>,
    /// `active`, `failing`, `paused`, `disabled` or `suspended`.
    #[param(value_type = Option<String>)]
    state: Option<ChannelState>,
    /// Only the channels that pass events on to a topic, and those that take events from such a topic.
    #[param(value_type = Option<bool>)]
    pipelines: Option<Switch>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// The `cursor` from the previous page.
    #[param(value_type = Option<String>)]
    cursor: Option<Offset>,
}

struct ChannelState(&'static str);
parameter!(ChannelState, |text: &str| {
    let known = STATES.into_iter().find(|state| state.eq_ignore_ascii_case(text));
    known.map(ChannelState).ok_or_else(|| format!("expected one of {}", STATES.join(", ")))
});

#[derive(Serialize, ToSchema)]
struct ChannelList {
    channels: Vec<ChannelView>,
    /// Present while more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

async fn list(call: Arc<Call>, query: ChannelsQuery) -> Answer<Json<ChannelList>> {
    let (app, limit, skipped) = (&call.app, Limit::or_default(query.limit), query.cursor.unwrap_or_default().0);
    app.store.refresh_catalog().await?;
    let most_read = if query.state.is_some() { STATES_PER_PAGE } else { limit };
    let candidates: Vec<_> = matching(&call, &query)?.into_iter().skip(skipped).take(most_read + 1).collect();
    let (mut channels, mut read) = (Vec::new(), 0);
    for chunk in candidates[..candidates.len().min(most_read)].chunks(STATES_PER_CALL) {
        for view in ChannelView::of_all(app, chunk).await? {
            if channels.len() < limit {
                read += 1;
                channels
                    .extend(Some(view).filter(|view| query.state.as_ref().is_none_or(|state| state.0 == view.state)));
            }
        }
        if channels.len() == limit {
            break;
        }
    }
    Ok(Json::new(&ChannelList { channels, cursor: (read < candidates.len()).then(|| (skipped + read).to_string()) }))
}

/// The channels that match all filters but `state`.
fn matching(call: &Call, query: &ChannelsQuery) -> Answer<Vec<Arc<Channel>>> {
    let owner = owner_named(&*call.user()?, query.owner.as_deref())?;
    let is_visible = |channel: &&Arc<Channel>| owner.as_ref().is_none_or(|owner| *owner == channel.owner);
    let mut channels: Vec<_> = call.app.store.catalog().channels().filter(is_visible).cloned().collect();
    if query.pipelines.unwrap_or_default().0 {
        let fed = call.app.store.catalog().channels_on(channels.iter().filter_map(|channel| channel.outlet.to()));
        channels.retain(|channel| channel.outlet.to().is_some() || fed.contains(&channel.id));
    }
    let is_found = |search: &SearchText, channel: &Channel| {
        let mut webhooks = channel.outlet.push().into_iter().flat_map(|push| &push.webhooks);
        search.is_in(channel.key.topic.as_str())
            || search.is_in(&channel.key.name)
            || webhooks.any(|url| search.is_in(&call.app.mask.url(url)))
    };
    channels.retain(|channel| {
        query.topic.as_ref().is_none_or(|topic| topic.0 == channel.key.topic)
            && query.search.as_ref().is_none_or(|search| is_found(search, channel))
    });
    Ok(channels)
}
