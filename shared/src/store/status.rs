//! The whole namespace in a few numbers.

use serde::Serialize;

use super::{Store, StoreError, script};
use crate::units::Millis;

/// The first four count from the namespace's start. A replay counts as accepted again.
#[derive(Default, Serialize)]
pub struct Status {
    pub accepted: u64,
    pub delivered: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// All unfinished jobs.
    pub backlog: u64,
    /// Of the jobs that are first in a lane.
    pub oldest_age_ms: Millis,
    /// Those whose jobs are being retried.
    pub failing_lanes: u64,
    pub dead_letters: u64,
    pub dead_letters_dropped: u64,
    pub channel_events_dropped: u64,
    pub consumers: u64,
    /// Of the fullest primary, from 0 to 1.
    pub redis_memory_share: f64,
}

impl Store {
    pub async fn status(&self) -> Result<Status, StoreError> {
        let (rows, mut sum): (Vec<[u64; 12]>, _) =
            (self.on_each(|link| link.run(&script::STATUS, |_| {})).await?, Status::default());
        for [
            delivered,
            failed,
            cancelled,
            backlog,
            age,
            dead,
            dead_dropped,
            dropped,
            consumers,
            failing,
            used,
            limit,
        ] in rows
        {
            sum = Status {
                accepted: sum.accepted + delivered + failed + cancelled + backlog,
                delivered: sum.delivered + delivered,
                failed: sum.failed + failed,
                cancelled: sum.cancelled + cancelled,
                backlog: sum.backlog + backlog,
                oldest_age_ms: sum.oldest_age_ms.max(Millis::seconds(age)),
                failing_lanes: sum.failing_lanes + failing,
                dead_letters: sum.dead_letters + dead,
                dead_letters_dropped: sum.dead_letters_dropped + dead_dropped,
                channel_events_dropped: sum.channel_events_dropped + dropped,
                consumers: sum.consumers.max(consumers),
                redis_memory_share: sum.redis_memory_share.max(used as f64 / limit as f64),
            };
        }
        Ok(sum)
    }
}
