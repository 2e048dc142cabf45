//! A lane as the API shows it.

use relayer_shared::{
    model::{lane::Lane, view},
    store::{LaneSettings, LaneState, LaneStatus},
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::app::App;

#[derive(Serialize, ToSchema)]
#[schema(as = Lane)]
pub struct LaneView {
    name: String,
    owner: String,
    /// If the lane is suspended, the permission that its owner has lost.
    suspended: Option<String>,
    state: LaneState,
    /// How many unfinished jobs the lane has, including delayed ones.
    depth: u64,
    /// How many of them have had an attempt that failed.
    retrying: u64,
    in_flight: u64,
    oldest_age_ms: u64,
    /// The limit that callers have asked for with their relays. `rate` and `ordered` come from callers too.
    concurrency: Option<u32>,
    rate: Option<String>,
    ordered: bool,
    channel: Option<LaneChannel>,
    last_error: Option<String>,
    last_error_date: Option<String>,
    rejected: u64,
    last_rejection: Option<String>,
    last_rejection_date: Option<String>,
    /// The caps that an admin has set.
    limits: SetLimits,
    owner_limits: SetLimits,
    /// `admin` or `owner`, if the lane is paused.
    pub paused_by: Option<&'static str>,
}

/// The channel whose jobs this lane holds.
#[derive(Serialize, ToSchema)]
pub struct LaneChannel {
    pub topic: String,
    pub channel: String,
}

impl LaneChannel {
    pub fn of(lane: &Lane, app: &App) -> Option<Self> {
        let channel = app.store.catalog().by_id(lane.channel()?)?;
        Some(Self { topic: channel.key.topic.to_string(), channel: channel.key.name.clone() })
    }
}

#[derive(Serialize, ToSchema)]
struct SetLimits {
    concurrency: Option<u32>,
    rate: Option<String>,
}

impl From<LaneSettings> for SetLimits {
    fn from(settings: LaneSettings) -> Self {
        Self { concurrency: settings.limit, rate: settings.rate().map(|rate| rate.to_string()) }
    }
}

impl LaneView {
    pub fn new(status: LaneStatus, app: &App) -> Self {
        let (failed_at, last_error) = status.last_error.unzip();
        let (rejected_at, last_rejection) = status.last_rejection.unzip();
        Self {
            name: status.lane.to_string(),
            owner: status.lane.owner().to_owned(),
            suspended: app.store.lane_suspension(&status.lane).filter(|_| status.state == LaneState::Suspended),
            state: status.state,
            depth: status.depth,
            retrying: status.retrying,
            in_flight: status.in_flight,
            oldest_age_ms: status.oldest_age.0,
            concurrency: status.limits.concurrency,
            rate: status
                .limits
                .rate
                .map(|rate| rate.to_string())
                .or(status.limits.window.map(|window| window.to_string())),
            ordered: status.limits.is_ordered == Some(true),
            channel: LaneChannel::of(&status.lane, app),
            last_error,
            last_error_date: failed_at.map(view::date),
            rejected: status.rejected,
            last_rejection,
            last_rejection_date: rejected_at.map(view::date),
            limits: status.by_admin.into(),
            owner_limits: status.by_owner.into(),
            paused_by: status.by_admin.is_paused.then_some("admin").or(status.by_owner.is_paused.then_some("owner")),
        }
    }
}
