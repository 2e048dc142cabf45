//! A job that is about to be queued.

use super::{id::Id, idempotency::IdempotencyKey, job::Job, lane::Lane};
use crate::codec::{moment, units::Millis};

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
    /// Now, and ahead of the jobs that wait in its lane.
    First,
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

    pub fn starting(mut self, start: Start) -> Self {
        if let Some(fields) = self.job.policy.extras.as_mut().and_then(|extras| extras.qstash.as_mut()) {
            fields.created_at = moment::now();
            fields.not_before = match start {
                Start::After(delay) => fields.created_at + delay.0 as i64,
                Start::NotBefore(time) => time,
                _ => fields.created_at,
            };
        }
        Self { start, ..self }
    }

    /// Turns a schedule into the job that one of its ticks queues.
    pub fn into_run(self) -> Self {
        let Self { id, lane, mut job, .. } = self;
        let extras = job.policy.extras_mut();
        (extras.schedule, extras.name) = (Some(id), None);
        let start = extras.run_delay.map_or(Start::Now, Start::After);
        Self::new(Id::new(id.partition()), lane, job).starting(start)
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
