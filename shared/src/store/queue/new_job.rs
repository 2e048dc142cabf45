//! A new job in the form in which it is sent to a script. `include/new_jobs.lua` queues it.

use serde::Serialize;

use super::{
    result::ResultLabels,
    ticket::{JobKind, Ticket},
};
use crate::{
    codec::{record, units::Millis},
    model::{
        lane::Lane,
        new_job::{NewJob, Start},
        policy::LaneLimits,
    },
    store::redis::script::{Payload, Payloads, is_false},
};

/// Most jobs have only the first three fields.
#[derive(Serialize)]
pub struct JobFields {
    lane: Lane,
    ticket: String,
    record: Payload,
    /// The default lane of the job's origin, if the job is in another lane. Lanes share their origin's slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Lane>,
    #[serde(skip_serializing_if = "is_false")]
    is_first: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_ms: Option<Millis>,
    #[serde(skip_serializing_if = "Option::is_none")]
    not_before_ms: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lane_limits: Option<CallerLimits>,
    /// Present if the job keeps a result.
    #[serde(skip_serializing_if = "Option::is_none")]
    result_labels: Option<Payload>,
}

/// The lane limits that the caller asks for. The field names match those of the lane's control hash.
#[derive(Serialize)]
struct CallerLimits {
    limit: Option<u32>,
    interval: Option<u64>,
    is_ordered: Option<u8>,
    window_max: Option<u32>,
    window_ms: Option<Millis>,
}

impl CallerLimits {
    fn new(limits: LaneLimits) -> Self {
        Self {
            limit: limits.concurrency,
            interval: limits.rate.map(|rate| rate.interval_micros),
            is_ordered: limits.is_ordered.map(u8::from),
            window_max: limits.window.map(|window| window.max_starts),
            window_ms: limits.window.map(|window| window.period),
        }
    }
}

impl JobFields {
    pub fn new(new: &NewJob, payloads: &mut Payloads) -> Self {
        Self::with_record(new, record::encode_job(&new.job), payloads)
    }

    /// For calls that do not store the record, such as the replay of a dead letter, whose record Redis still has.
    pub fn without_record(new: &NewJob, payloads: &mut Payloads) -> Self {
        Self::with_record(new, Vec::new(), payloads)
    }

    fn with_record(NewJob { id, lane, job, start, .. }: &NewJob, record: Vec<u8>, payloads: &mut Payloads) -> Self {
        let limits = job.policy.extras().lane_limits;
        let keeps_result = JobKind::of(job) == JobKind::WithResult;
        Self {
            lane: lane.clone(),
            ticket: Ticket::first_text(*id, record.len(), job),
            record: payloads.add(record),
            origin: lane.origin_of(job),
            is_first: *start == Start::First,
            delay_ms: if let Start::After(delay) = start { Some(*delay) } else { None },
            not_before_ms: if let Start::NotBefore(time) = start { Some(*time) } else { None },
            lane_limits: (limits != LaneLimits::default()).then(|| CallerLimits::new(limits)),
            result_labels: keeps_result.then(|| payloads.add(record::encode(&ResultLabels::of(job)))),
        }
    }
}
