//! `GET /lanes`: searching and sorting lanes, and their totals.

use std::{cmp::Reverse, sync::Arc};

use relayer_shared::{model::lane::Lane, store::LaneCounts};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    lane_view::{LaneChannel, LaneView},
    lanes::views,
    owner::owner_named,
};
use crate::http::{
    call::Call,
    endpoint::{
        Nothing,
        values::{Limit, Offset, SearchText, Switch, parameter},
    },
    reply::{Answer, Json},
};

#[derive(Deserialize, IntoParams)]
pub struct LanesQuery {
    /// A part of the lane's name, or of its channel's topic or name, in any letter case.
    #[param(value_type = Option<String>)]
    search: Option<SearchText>,
    owner: Option<String>,
    /// Only lanes whose jobs are being retried.
    #[param(value_type = Option<bool>)]
    failing: Option<Switch>,
    /// `name`, which is the default, or `depth`, `retrying` or `rejected` for the lanes with the most first.
    #[param(value_type = Option<String>)]
    sort: Option<Order>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    limit: Option<Limit>,
    /// The `cursor` from the previous page.
    #[param(value_type = Option<String>)]
    cursor: Option<Offset>,
}

/// The count that lanes are sorted by.
struct Order(fn(&LaneCounts) -> u64);
parameter!(Order, |text: &str| match &*text.to_ascii_lowercase() {
    "name" => Ok(Order(|_| 0)),
    "depth" => Ok(Order(|counts| counts.depth)),
    "retrying" => Ok(Order(|counts| counts.retrying)),
    "rejected" => Ok(Order(|counts| counts.rejected)),
    _ => Err("expected name, depth, retrying or rejected"),
});

#[derive(Serialize, ToSchema)]
pub struct LaneList {
    lanes: Vec<LaneView>,
    totals: LaneTotals,
    /// Present while more may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    cursor: Option<String>,
}

/// The sums over all lanes that match, and not only over this page.
#[derive(Default, Serialize, ToSchema)]
struct LaneTotals {
    lanes: usize,
    depth: u64,
    retrying: u64,
    rejected: u64,
    failing_lanes: usize,
    rejecting_lanes: usize,
}

pub async fn list(call: Arc<Call>, _: Nothing, query: LanesQuery) -> Answer<Json<LaneList>> {
    let (app, owner) = (&call.app, owner_named(&*call.user()?, query.owner.as_deref())?);
    let (skipped, limit) = (query.cursor.unwrap_or_default().0, Limit::or_default(query.limit));
    let all = app.store.lane_counts(owner.as_deref()).await?;
    if query.search.is_some() {
        app.store.refresh_catalog().await?;
    }
    let is_found = |search: &SearchText, lane: &Lane| {
        search.is_in(lane.as_str())
            || LaneChannel::of(lane, app)
                .is_some_and(|channel| search.is_in(&channel.topic) || search.is_in(&channel.channel))
    };
    let mut lanes: Vec<_> = (all.into_iter().map(|(name, counts)| (Lane::from(&*name), counts)))
        .filter(|(_, counts)| counts.is_failing || !query.failing.unwrap_or_default().0)
        .filter(|(lane, _)| query.search.as_ref().is_none_or(|search| is_found(search, lane)))
        .collect();
    if let Some(Order(count_of)) = query.sort {
        lanes.sort_by_key(|(_, counts)| Reverse(count_of(counts)));
    }
    let mut totals = LaneTotals { lanes: lanes.len(), ..LaneTotals::default() };
    for (_, counts) in &lanes {
        totals.depth += counts.depth;
        totals.retrying += counts.retrying;
        totals.rejected += counts.rejected;
        totals.failing_lanes += usize::from(counts.is_failing);
        totals.rejecting_lanes += usize::from(counts.rejected > 0);
    }
    let cursor = (lanes.len() > skipped + limit).then(|| (skipped + limit).to_string());
    let page = lanes.into_iter().skip(skipped).take(limit).map(|(lane, _)| lane).collect();
    Ok(Json::new(&LaneList { lanes: views(app, page).await?, totals, cursor }))
}
