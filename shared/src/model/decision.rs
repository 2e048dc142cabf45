//! What a consumer decided about a job that it claimed. The store applies this when it settles the job.

use super::{new_job::NewJob, outcome::Outcome};
use crate::codec::units::Millis;

/// How long a job waits after it could not be tried.
const POSTPONEMENT: Millis = Millis(500);

pub struct Decision {
    /// The response or the error.
    pub outcome: Outcome,
    pub next: Next,
    /// A push channel's webhook answered with a status that waiting is unlikely to change. Such answers are counted
    /// apart from other failures, and have their own retry limit.
    pub is_refused: bool,
    /// The target gave no response at all, which counts toward opening the lane's circuit breaker.
    pub is_transport_failure: bool,
    /// A webhook channel's endpoint answered 410, which disables the channel.
    pub is_gone: bool,
    /// The target answered 429 or 503, and asked for this wait with `Retry-After`.
    pub retry_after: Option<Millis>,
    /// A job that publishes the webhook's answer. The script that settles this job also queues the follow-up.
    pub follow_up: Option<NewJob>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    /// The job is finished. It becomes a dead letter if it failed, or if it was rejected and has no result or callback
    /// that would report the rejection.
    End,
    Retry(Millis),
    /// The job was not tried, so it waits without using up an attempt.
    Postpone(Millis),
    /// The job's owner lacks a permission that it needs. The job goes back untried, and its lane stops.
    Suspend,
    /// The job's channel was deleted.
    Cancel,
}

impl Decision {
    pub fn new(outcome: Outcome, next: Next) -> Self {
        Self {
            outcome,
            next,
            is_refused: false,
            is_transport_failure: false,
            is_gone: false,
            retry_after: None,
            follow_up: None,
        }
    }

    /// The job could not be tried now, for a reason that has nothing to do with its target.
    pub fn postponed() -> Self {
        Self::new(Outcome::default(), Next::Postpone(POSTPONEMENT))
    }

    /// The job can never succeed, so it is not retried.
    pub fn failed(error: String) -> Self {
        Self::new(Outcome::failure(error), Next::End)
    }
}
