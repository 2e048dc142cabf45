//! Schedules. A schedule is a job's record and the time of its next tick, and each tick queues a copy of the job.
//! A schedule is created like any job, by `queue/enqueue.rs`.

pub mod delete;
pub mod list;
pub mod pause;
pub mod tick;

use crate::model::job::Job;

/// The time that is stored as the next tick of a schedule that is paused, or will never tick again.
const NEVER: i64 = 1 << 52;

fn next_tick(schedule: &Job, after_ms: i64) -> i64 {
    schedule.policy.extras().cron.as_ref().and_then(|cron| cron.next_after(after_ms)).unwrap_or(NEVER)
}
