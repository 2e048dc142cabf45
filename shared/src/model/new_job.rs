//! A job that is about to be queued.

use super::{id::Id, idempotency::IdempotencyKey, job::Job, lane::Lane};
use crate::codec::units::Millis;

#[derive(Clone)]
pub struct NewJob {
    pub id: Id,
    pub lane: Lane,
    pub job: Job,
    pub start: Start,
    pub idempotency_key: Option<IdempotencyKey>,
}

/// When a job first runs. Times are Unix milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Start {
    #[default]
    Now,
    After(Millis),
    NotBefore(i64),
    /// The job never runs itself. It becomes a schedule, which queues a copy of it at each tick.
    Schedule {
        first_tick: i64,
        /// The delay or the time that the caller gave, or 0. A named schedule that is declared again with the same
        /// pattern and the same start keeps its next tick.
        given_start: i64,
    },
}

impl NewJob {
    pub fn new(id: Id, lane: Lane, job: Job) -> Self {
        Self { id, lane, job, start: Start::Now, idempotency_key: None }
    }

    /// Turns a schedule into the job that one of its ticks queues.
    pub fn into_run(self) -> Self {
        let Self { id, lane, mut job, .. } = self;
        let extras = job.policy.extras_mut();
        (extras.schedule, extras.name) = (Some(id), None);
        Self::new(Id::new(id.partition()), lane, job)
    }

    pub fn is_schedule(&self) -> bool {
        matches!(self.start, Start::Schedule { .. })
    }

    /// Estimates the size of the job's record.
    pub fn rough_bytes(&self) -> usize {
        const OTHER_FIELDS_BYTES: usize = 256;
        OTHER_FIELDS_BYTES + self.job.url.len() + self.job.headers.byte_len() + self.job.body_len
    }
}
