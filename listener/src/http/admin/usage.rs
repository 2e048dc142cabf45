//! `/usage`: what takes the room in Redis and in the overflow, by kind, user and lane.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use relayer_shared::{
    model::lane::Lane,
    store::{Held, Kind, Store, UsageReport},
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::owner::owner_named;
use crate::http::{
    call::Call,
    endpoint::{Endpoint, Nothing, values::Limit},
    reply::{Answer, Json},
};

pub fn endpoints() -> Vec<Endpoint> {
    vec![Endpoint::get("/usage", show).named(
        "Operating",
        "getUsage",
        "Show what takes the room, by kind, user and lane",
    )]
}

#[derive(Deserialize, IntoParams)]
struct UsageQuery {
    /// Only this user's data.
    owner: Option<String>,
    /// How many users and lanes to show. The default is 100.
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
}

/// Each list has the largest first.
#[derive(Serialize, ToSchema)]
#[schema(as = Usage)]
struct UsageView {
    /// For admins: the fullest primary.
    #[serde(skip_serializing_if = "Option::is_none")]
    redis: Option<StoreUsage>,
    /// For admins.
    #[serde(skip_serializing_if = "Option::is_none")]
    overflow: Option<StoreUsage>,
    kinds: Vec<KindUsage>,
    users: Vec<UserUsage>,
    lanes: Vec<LaneUsage>,
    /// Whether smaller users or lanes were left out.
    more: bool,
}

#[derive(Serialize, ToSchema)]
struct StoreUsage {
    bytes: usize,
    /// The overflow has none while no consumer can move backlogs.
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct KindUsage {
    kind: Kind,
    #[serde(flatten)]
    held: Held,
}

#[derive(Serialize, ToSchema)]
struct UserUsage {
    name: String,
    #[serde(flatten)]
    held: Held,
    /// The user's hard limit, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    max_bytes: Option<usize>,
    kinds: Vec<KindUsage>,
}

#[derive(Serialize, ToSchema)]
struct LaneUsage {
    name: String,
    /// For a channel's lane, the channel's name and topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    channel: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<String>,
    #[serde(flatten)]
    held: Held,
}

async fn show(call: Arc<Call>, _: Nothing, query: UsageQuery) -> Answer<Json<UsageView>> {
    let (store, user, limit) = (&call.app.store, call.user()?, Limit::or_default(query.limit));
    let UsageReport { users, lanes } =
        store.usage_report(owner_named(&user, query.owner.as_deref())?.as_deref()).await?;
    let totals = if user.is_admin { Some(store.memory_totals().await?) } else { None };
    store.refresh_catalog().await?;

    let mut kinds = BTreeMap::<Kind, Held>::new();
    users.values().flatten().for_each(|(kind, held)| *kinds.entry(*kind).or_default() += *held);
    let user_usage = |(name, kinds): (String, BTreeMap<Kind, Held>)| {
        let mut held = Held::default();
        kinds.values().for_each(|of_kind| held += *of_kind);
        UserUsage { max_bytes: store.directory().max_bytes(&name), name, held, kinds: by_kind(kinds) }
    };
    let more = users.len().max(lanes.len()) > limit;
    let lanes = largest_first(lanes, |(_, held)| *held).into_iter().take(limit);
    Ok(Json::new(&UsageView {
        redis: totals.as_ref().map(|totals| StoreUsage { bytes: totals.redis_bytes, limit: Some(totals.redis_limit) }),
        overflow: totals.map(|totals| StoreUsage { bytes: totals.overflow_bytes, limit: totals.overflow_limit }),
        kinds: by_kind(kinds),
        users: largest_first(users.into_iter().map(user_usage), |user| user.held).into_iter().take(limit).collect(),
        lanes: lanes.map(|(lane, held)| lane_usage(store, &lane, held)).collect(),
        more,
    }))
}

fn largest_first<T>(items: impl IntoIterator<Item = T>, held: impl Fn(&T) -> Held) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort_by_key(|item| Reverse(held(item).bytes + held(item).overflow_bytes));
    items
}

fn by_kind(kinds: BTreeMap<Kind, Held>) -> Vec<KindUsage> {
    largest_first(kinds.into_iter().map(|(kind, held)| KindUsage { kind, held }), |usage| usage.held)
}

fn lane_usage(store: &Store, lane: &Lane, held: Held) -> LaneUsage {
    let channel = lane.channel().and_then(|id| store.catalog().by_id(id));
    let (channel, topic) = channel.map(|channel| (channel.key.name.clone(), channel.key.topic.to_string())).unzip();
    LaneUsage { name: lane.to_string(), channel, topic, held }
}
