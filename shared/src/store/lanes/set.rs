//! Changes what an admin or the lane's owner has set on a lane.

use serde::{Deserialize, Serialize};

use crate::{
    model::{lane::Lane, rate::Rate, window::Window},
    store::{Store, StoreError, redis::script::script},
};

/// An outer `None` leaves a setting as it is, and an inner `None` removes a limit.
#[derive(Default)]
pub struct LaneChange {
    /// Whether this changes the owner's settings, rather than the admin's.
    pub is_by_owner: bool,
    pub concurrency: Option<Option<u32>>,
    pub rate: Option<Option<Rate>>,
    pub is_paused: Option<bool>,
    /// Pinned limits take the place of those that callers ask for, and so may also be looser.
    pub pinned_concurrency: Option<Option<u32>>,
    pub pinned_window: Option<Option<Window>>,
    /// Forgets the jobs that have started in the window that is open.
    pub resets_window: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("a user may limit or pause at most 10,000 lanes; remove the settings of some")]
pub struct TooManyLanes;

#[derive(Serialize)]
struct SetLane<'a> {
    lane: &'a Lane,
    control: Control,
}

/// The field names match those of the lane's control hash. A value of zero removes the field.
#[derive(Default, Serialize)]
struct Control {
    admin_limit: Option<u32>,
    admin_interval: Option<u64>,
    is_paused: Option<u8>,
    owner_limit: Option<u32>,
    owner_interval: Option<u64>,
    owner_paused: Option<u8>,
    pinned_limit: Option<u32>,
    pinned_window_max: Option<u32>,
    pinned_window_ms: Option<u64>,
    window_start: Option<u8>,
}

#[derive(Deserialize)]
struct SetLaneReply {
    is_done: bool,
}

script!("lanes/set.lua": SetLane<'_> => SetLaneReply, waits_for_replicas);

impl LaneChange {
    fn control(&self) -> Control {
        let limit = self.concurrency.map(Option::unwrap_or_default);
        let interval = self.rate.map(|rate| rate.map_or(0, |rate| rate.interval_micros));
        let is_paused = self.is_paused.map(u8::from);
        let pins = Control {
            pinned_limit: self.pinned_concurrency.map(Option::unwrap_or_default),
            pinned_window_max: self.pinned_window.map(|window| window.map_or(0, |window| window.max_starts)),
            pinned_window_ms: self.pinned_window.map(|window| window.map_or(0, |window| window.period.0)),
            window_start: self.resets_window.then_some(0),
            ..Control::default()
        };
        if self.is_by_owner {
            return Control { owner_limit: limit, owner_interval: interval, owner_paused: is_paused, ..pins };
        }
        // An admin who resumes a lane wants it to run, whoever paused it.
        let owner_paused = is_paused.filter(|is_paused| *is_paused == 0);
        Control { admin_limit: limit, admin_interval: interval, is_paused, owner_paused, ..pins }
    }
}

impl Store {
    pub async fn change_lane(&self, lane: &Lane, change: &LaneChange) -> Result<Result<(), TooManyLanes>, StoreError> {
        let request = SetLane { lane, control: change.control() };
        for client in self.0.clients.iter().filter(|client| self.partitions().may_hold(client.partition(), lane)) {
            if !client.run(&request).await?.is_done {
                return Ok(Err(TooManyLanes));
            }
        }
        Ok(Ok(()))
    }
}
