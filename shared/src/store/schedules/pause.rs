//! Pauses and resumes a schedule.

use serde::Serialize;

use super::{list::Schedule, next_tick};
use crate::{
    codec::moment,
    model::id::Id,
    store::{
        Store, StoreError,
        redis::script::{Done, script},
    },
};

#[derive(Serialize)]
struct Pause {
    id: Id,
    /// Present if the schedule is to be resumed.
    next_tick_ms: Option<i64>,
}

script!("schedules/pause.lua": Pause => Done, waits_for_replicas);

impl Store {
    /// The ticks that fall into a pause are not made up for.
    pub async fn set_schedule_paused(&self, schedule: &Schedule, is_paused: bool) -> Result<(), StoreError> {
        let next_tick_ms = (!is_paused).then(|| next_tick(&schedule.job, moment::now()));
        self.client(schedule.id.partition()).run(&Pause { id: schedule.id, next_tick_ms }).await.map(drop)
    }
}
