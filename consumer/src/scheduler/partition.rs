//! Decides when the consumer calls one partition, and what that call does.

use std::{sync::Arc, time::Duration};

use relayer_shared::{
    model::id::Partition,
    store::{Capacity, Claim, ClaimedJob, Lease},
};
use tokio::time::Instant;

use super::{
    leases::Leases,
    settle_queue::SettleQueue,
    store_client::{CallResult, SettleAndClaim},
};

/// How often to poll for work, in case a wake-up is lost.
pub const POLL_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
/// A consumer that keeps up with a busy listener would make many small calls, and each costs Redis an fsync. So after a
/// claim that took every ready job, and at least `BUSY_CLAIM` of them, the consumer pauses this long.
const LINGER: Duration = Duration::from_millis(5);
const BUSY_CLAIM: usize = 8;

#[derive(Clone, Copy)]
enum Phase {
    /// A call may start as soon as there is a reason for one.
    Idle,
    /// A call is under way.
    Calling { has_failed_before: bool },
    /// The consumer has just caught up, and pauses so that the next call can carry more jobs.
    Lingering { until: Instant },
    /// The last call failed. Nothing is claimed until a call succeeds, or finished jobs would pile up without bound.
    Failing { retry_at: Instant },
}

pub struct PartitionState {
    pub partition: Partition,
    pub leases: Arc<Leases>,
    pub settling: SettleQueue,
    phase: Phase,
    claims: ClaimTimes,
    /// The lease of a claim that got no answer. Redis may have put jobs under it, so the next claim uses it again.
    unanswered: Option<Arc<Lease>>,
}

struct ClaimTimes {
    last: Instant,
    next: Instant,
    /// The last claim left ready jobs behind, so the next is due as soon as the consumer has more room.
    left_jobs_behind: bool,
    has_free_slots: bool,
    /// The last claim that took jobs met a lane with limits.
    met_limited_lane: bool,
}

impl PartitionState {
    pub fn new(partition: Partition) -> Self {
        let now = Instant::now();
        Self {
            partition,
            leases: Arc::new(Leases::new(partition)),
            settling: SettleQueue::new(now),
            phase: Phase::Idle,
            claims: ClaimTimes {
                last: now,
                next: now,
                left_jobs_behind: false,
                has_free_slots: false,
                met_limited_lane: false,
            },
            unanswered: None,
        }
    }

    pub fn is_busy(&self) -> bool {
        matches!(self.phase, Phase::Calling { .. } | Phase::Lingering { .. })
    }

    pub fn is_failing(&self) -> bool {
        matches!(self.phase, Phase::Failing { .. })
    }

    pub fn last_claim(&self) -> Instant {
        self.claims.last
    }

    /// When the next claim is due, or `None` while this partition cannot claim.
    pub fn next_claim(&self) -> Option<Instant> {
        let ClaimTimes { last, next, left_jobs_behind, has_free_slots, .. } = self.claims;
        matches!(self.phase, Phase::Idle).then_some(if left_jobs_behind && has_free_slots { last } else { next })
    }

    pub fn claim_no_later_than(&mut self, time: Instant) {
        self.claims.next = self.claims.next.min(time);
    }

    pub fn note_free_slots(&mut self) {
        self.claims.has_free_slots = true;
    }

    /// When something other than a claim is next due: the end of a pause, or a check of whether Redis has free memory.
    pub fn next_timer(&self) -> Option<Instant> {
        match self.phase {
            Phase::Idle => self.settling.next_memory_check(),
            Phase::Calling { .. } => None,
            Phase::Lingering { until } => Some(until),
            Phase::Failing { retry_at } => Some(retry_at),
        }
    }

    /// Makes the next batch to settle, unless the partition is busy. Returns whether that freed any delivery slots.
    pub fn fill_batch(&mut self, capacity: &mut Capacity, now: Instant) -> bool {
        if matches!(self.phase, Phase::Lingering { until } if until <= now) {
            self.phase = Phase::Idle;
        }
        let has_new_batch = !self.is_busy() && self.settling.fill_batch(capacity);
        if has_new_batch && self.claims.met_limited_lane {
            // The lane may have been at its concurrency limit until these jobs ended. A wake-up would say so, but only
            // after another round trip.
            self.claim_no_later_than(now);
        }
        has_new_batch
    }

    /// Returns the call to make now, if one is due. The call claims jobs only if `capacity` is given.
    pub fn start_call(&mut self, capacity: Option<&Capacity>, now: Instant) -> Option<SettleAndClaim> {
        // After a failure, the memory check also serves as the probe that tells whether Redis answers again.
        let checks_memory = self.next_timer().is_some_and(|time| time <= now);
        let is_due = match self.phase {
            Phase::Idle => checks_memory || capacity.is_some() || self.settling.has_batch(),
            Phase::Failing { .. } => checks_memory,
            Phase::Calling { .. } | Phase::Lingering { .. } => false,
        };
        if !is_due {
            return None;
        }
        let claim = capacity.map(|capacity| {
            self.claims = ClaimTimes { last: now, next: now + POLL_INTERVAL, has_free_slots: false, ..self.claims };
            (self.unanswered.take().unwrap_or_else(|| self.leases.open()), capacity.clone())
        });
        if checks_memory {
            self.settling.check_memory_at(now + POLL_INTERVAL);
        }
        self.phase = Phase::Calling { has_failed_before: self.is_failing() };
        let (batch_number, batch) = self.settling.take_batch();
        Some(SettleAndClaim {
            partition: self.partition,
            batch,
            batch_number,
            claim,
            checks_memory_for: checks_memory.then(|| self.settling.waiting_users()),
        })
    }

    /// Returns the jobs that the call claimed.
    pub fn finish_call(&mut self, result: CallResult) -> Vec<ClaimedJob> {
        let now = Instant::now();
        self.settling.finish_call(result.unsettled, result.users_with_room, now);
        let lingers = result.claim.as_ref().is_some_and(is_caught_up_with_busy_listener);
        self.phase = match (result.error, self.phase) {
            (Some(error), phase) => {
                if !matches!(phase, Phase::Calling { has_failed_before: true }) {
                    tracing::warn!("cannot claim or settle: {error}");
                }
                Phase::Failing { retry_at: now + PAUSE_AFTER_ERROR }
            }
            (None, _) if lingers => Phase::Lingering { until: now + LINGER },
            (None, _) => Phase::Idle,
        };
        if result.unanswered.is_some() {
            (self.unanswered, self.claims.next) = (result.unanswered, now);
        }
        let Some(claim) = result.claim else { return Vec::new() };
        self.claims.left_jobs_behind = claim.left_jobs_behind;
        if !claim.jobs.is_empty() {
            self.claims.met_limited_lane = claim.has_limited_lane;
        }
        self.claim_no_later_than(now + claim.next_claim_in.unwrap_or(POLL_INTERVAL));
        claim.jobs
    }

    /// Ends all pauses, so that a consumer that is stopping can settle its finished jobs at once.
    pub fn stop_waiting(&mut self) {
        self.settling.stop_waiting_for_memory();
        if matches!(self.phase, Phase::Lingering { .. }) {
            self.phase = Phase::Idle;
        }
    }
}

fn is_caught_up_with_busy_listener(claim: &Claim) -> bool {
    let has_more = claim.left_jobs_behind || claim.has_limited_lane || claim.next_claim_in == Some(Duration::ZERO);
    !has_more && claim.jobs.len() >= BUSY_CLAIM
}
