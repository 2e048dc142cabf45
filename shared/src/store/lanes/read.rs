//! Reads the state and limits of lanes.

use serde::{Deserialize, Serialize};

use crate::{
    codec::units::Millis,
    model::{lane::Lane, policy::LaneLimits, rate::Rate, window::Window},
    store::{
        Store, StoreError,
        redis::{partition_client::PartitionClient, script::script},
    },
};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LaneState {
    Idle,
    Active,
    Throttled,
    Retrying,
    Paused,
    Suspended,
    CircuitOpen,
    Recovering,
}

pub struct LaneStatus {
    pub lane: Lane,
    /// How many unfinished jobs the lane has, including delayed ones.
    pub depth: u64,
    /// How many of them have had an attempt that failed.
    pub retrying: u64,
    pub in_flight: u64,
    /// How long the lane's first job has waited.
    pub oldest_age: Millis,
    pub state: LaneState,
    /// What callers have asked for with their relays.
    pub limits: LaneLimits,
    pub window: Option<WindowStatus>,
    /// The concurrency in `limits` is one that the owner has pinned.
    pub is_concurrency_pinned: bool,
    pub by_admin: LaneSettings,
    pub by_owner: LaneSettings,
    /// The time in Unix milliseconds and the error of the last attempt that is to be retried.
    pub last_error: Option<(i64, String)>,
    /// How many of the lane's jobs were rejected. The count is forgotten a day after the last rejection.
    pub rejected: u64,
    /// The time in Unix milliseconds and the text of the last rejection.
    pub last_rejection: Option<(i64, String)>,
}

#[derive(Clone, Copy, Default, Deserialize)]
pub struct WindowStatus {
    pub max_starts: u32,
    pub period_ms: Millis,
    /// How many jobs have started in the window that is open, and when it opened.
    pub starts: u32,
    pub opened_ms: i64,
    pub is_pinned: bool,
}

/// What an admin, or the lane's owner, has set on a lane.
#[derive(Clone, Copy, Deserialize)]
pub struct LaneSettings {
    pub limit: Option<u32>,
    interval_us: Option<u64>,
    pub is_paused: bool,
}

impl LaneSettings {
    pub fn rate(self) -> Option<Rate> {
        self.interval_us.map(|interval_micros| Rate { interval_micros })
    }
}

#[derive(Serialize)]
struct ReadLanes<'a> {
    lanes: &'a [&'a Lane],
}

#[derive(Deserialize)]
struct ReadLanesReply {
    lanes: Vec<LaneFields>,
}

#[derive(Deserialize)]
struct LaneFields {
    depth: u64,
    retrying: u64,
    in_flight: u64,
    oldest_age_s: u64,
    state: LaneState,
    limit: Option<u32>,
    interval_us: Option<u64>,
    is_ordered: bool,
    window: Option<WindowStatus>,
    is_limit_pinned: bool,
    by_admin: LaneSettings,
    by_owner: LaneSettings,
    last_error: Option<TimedText>,
    rejected: u64,
    last_rejection: Option<TimedText>,
}

#[derive(Deserialize)]
struct TimedText {
    time_ms: i64,
    text: String,
}

script!("lanes/read.lua": ReadLanes<'_> => ReadLanesReply);

impl LaneStatus {
    fn new(lane: &Lane, fields: LaneFields) -> Self {
        let rate = |interval: Option<u64>| interval.filter(|us| *us > 0).map(|us| Rate { interval_micros: us });
        let pair = |TimedText { time_ms, text }| (time_ms, text);
        Self {
            lane: lane.clone(),
            depth: fields.depth,
            retrying: fields.retrying,
            in_flight: fields.in_flight,
            oldest_age: Millis::seconds(fields.oldest_age_s),
            state: fields.state,
            limits: LaneLimits {
                concurrency: fields.limit,
                rate: rate(fields.interval_us),
                is_ordered: Some(fields.is_ordered),
                window: fields.window.map(|window| Window { max_starts: window.max_starts, period: window.period_ms }),
            },
            window: fields.window,
            is_concurrency_pinned: fields.is_limit_pinned,
            by_admin: fields.by_admin,
            by_owner: fields.by_owner,
            last_error: fields.last_error.map(pair),
            rejected: fields.rejected,
            last_rejection: fields.last_rejection.map(pair),
        }
    }

    /// Combines two parts of a callback lane, which has a part in every partition. The state and the limits are taken
    /// from the part with more jobs.
    fn add(self, other: Self) -> Self {
        Self {
            depth: self.depth + other.depth,
            retrying: self.retrying + other.retrying,
            in_flight: self.in_flight + other.in_flight,
            oldest_age: self.oldest_age.max(other.oldest_age),
            last_error: self.last_error.clone().max(other.last_error.clone()),
            rejected: self.rejected + other.rejected,
            last_rejection: self.last_rejection.clone().max(other.last_rejection.clone()),
            ..if other.depth > self.depth { other } else { self }
        }
    }
}

impl Store {
    pub async fn lanes(&self, lanes: Vec<Lane>) -> Result<Vec<LaneStatus>, StoreError> {
        let mut sums: Vec<Option<LaneStatus>> = lanes.iter().map(|_| None).collect();
        for (index, part) in self.on_each(|client| self.read_lanes(client, &lanes)).await?.into_iter().flatten() {
            sums[index] = sums[index].take().into_iter().chain([part]).reduce(LaneStatus::add);
        }
        Ok(sums.into_iter().flatten().collect())
    }

    /// Reads the lanes that this partition may hold, and returns each with its index in `all`.
    async fn read_lanes(&self, client: &PartitionClient, all: &[Lane]) -> Result<Vec<(usize, LaneStatus)>, StoreError> {
        let is_here = |(_, lane): &(usize, &Lane)| self.partitions().may_hold(client.partition(), lane);
        let (indexes, lanes): (Vec<_>, Vec<_>) = all.iter().enumerate().filter(is_here).unzip();
        if lanes.is_empty() {
            return Ok(Vec::new());
        }
        let reply = client.run(&ReadLanes { lanes: &lanes }).await?;
        let status = |(index, fields)| (index, LaneStatus::new(&all[index], fields));
        Ok(indexes.into_iter().zip(reply.lanes).map(status).collect())
    }
}
