//! Cancels jobs. A waiting job ends at once, and a job in flight gets no further attempt.

use serde::{Deserialize, Serialize};

use super::{
    idempotency::FreedKey,
    positions::ListPosition,
    ticket::Ticket,
    walk::{FIELDS_ONLY, JobCursor, JobFilter, Listed, ListedJob, MAX_CALLS, Position, Walker},
};
use crate::{
    codec::{record, units::Millis},
    model::{
        event::{Change, EventKind},
        id::{Id, Partition, random_token},
        idempotency::IdempotencyKey,
        job::Job,
        outcome::Outcome,
    },
    store::{
        Store, StoreError,
        redis::{
            batches::BatchId,
            script::{Payload, Payloads, Step, script},
        },
    },
};

/// One call of `sweep_cancelled` runs its script at most this often.
const MAX_SWEEP_CALLS: usize = 20;

#[derive(Debug, PartialEq)]
pub enum Cancellation {
    Cancelled,
    /// The attempt goes on, but is the last.
    InFlight,
    Over,
}

#[derive(Clone, Copy, Default)]
pub struct CancelCounts {
    /// Jobs that were waiting, and have ended.
    pub cancelled: usize,
    /// Jobs in flight that now get no further attempt.
    pub in_flight: usize,
    /// Some job that was cancelled earlier is still in flight.
    pub has_earlier_in_flight: bool,
}

impl CancelCounts {
    pub fn total(self) -> usize {
        self.cancelled + self.in_flight
    }
}

/// What a script stores for a job that it cancels.
#[derive(Serialize)]
pub(in crate::store) struct CancellationFields {
    event: Payload,
    result_ttl_ms: Millis,
}

#[derive(Serialize)]
struct Cancel<'a> {
    batch: BatchId<'a>,
    jobs: Vec<JobToCancel<'a>>,
    cancellation: CancellationFields,
}

#[derive(Serialize)]
struct JobToCancel<'a> {
    /// The job's ticket and lane. Unless a walk has found the job in a list, this may be the ticket that it had when new.
    ticket: &'a str,
    listed: Option<Listed>,
    idempotency_key: Option<&'a str>,
}

#[derive(Deserialize)]
struct CancelReply {
    cancelled: usize,
    /// Jobs in flight that this call marked, and those that an earlier call had marked.
    marked: usize,
    already_marked: usize,
    freed_keys: Vec<FreedKey>,
}

script!("queue/job_cancel.lua": Cancel<'_> => CancelReply, waits_for_replicas);

#[derive(Serialize)]
struct SweepCancelled {}

script!("queue/cancelled_sweep.lua": SweepCancelled => Step);

impl Store {
    pub(in crate::store) fn cancellation(&self, reason: &str, payloads: &mut Payloads) -> CancellationFields {
        let event = Change { outcome: Outcome::failure(reason), ..Change::new(EventKind::Cancelled) };
        CancellationFields { event: payloads.add(record::encode(&event)), result_ttl_ms: self.0.result_ttl }
    }

    pub async fn cancel(&self, id: Id, job: &Job) -> Result<Cancellation, StoreError> {
        let (ticket, key) = (Ticket::first_text_with_lane(id, job)?, IdempotencyKey::key_of(job));
        let jobs = vec![JobToCancel { ticket: &ticket, listed: None, idempotency_key: key.as_deref() }];
        Ok(match self.cancel_in(id.partition(), jobs).await? {
            CancelReply { cancelled: 1.., .. } => Cancellation::Cancelled,
            CancelReply { marked: 0, already_marked: 0, .. } => Cancellation::Over,
            _ => Cancellation::InFlight,
        })
    }

    /// Cancels up to `limit` of the jobs that match. Returns how many, and a cursor while more may follow.
    pub async fn cancel_matching(
        &self,
        filter: &JobFilter,
        cursor: JobCursor,
        limit: usize,
    ) -> Result<(CancelCounts, Option<JobCursor>), StoreError> {
        let (mut walker, mut counts) = (Walker::new(self, filter, cursor).await?, CancelCounts::default());
        for _ in 0..MAX_CALLS {
            let Some(before) = walker.cursor.clone().filter(|_| counts.total() < limit) else { break };
            let found = walker.step(limit - counts.total(), FIELDS_ONLY).await?;
            let matching = found.iter().filter(|job| job.is_match);
            let jobs: Vec<_> = matching
                .map(|job| JobToCancel {
                    ticket: &job.text,
                    listed: job.listed,
                    idempotency_key: job.idempotency_key.as_deref(),
                })
                .collect();
            let needs_second_round = before.needs_second_round || found.iter().any(|job| job.is_match);
            if !jobs.is_empty() {
                let reply = self.cancel_in(found[0].ticket.id.partition(), jobs).await?;
                counts.cancelled += reply.cancelled;
                counts.in_flight += reply.marked;
                counts.has_earlier_in_flight |= reply.already_marked > 0;
            }
            match &mut walker.cursor {
                Some(cursor) => {
                    cursor.needs_second_round = needs_second_round;
                    step_back_to_kept_ticket(&mut cursor.position, before.position, &found);
                }
                None if needs_second_round && !before.is_second_round => {
                    walker.cursor.insert(JobCursor::default()).is_second_round = true
                }
                None => {}
            }
        }
        Ok((counts, walker.cursor))
    }

    async fn cancel_in(&self, partition: Partition, jobs: Vec<JobToCancel<'_>>) -> Result<CancelReply, StoreError> {
        let (mut payloads, token) = (Payloads::default(), random_token());
        let cancellation = self.cancellation("cancelled on request", &mut payloads);
        let request = Cancel { batch: BatchId::only(&token), jobs, cancellation };
        let (mut reply, _) = self.client(partition).run_with(&request, &payloads).await?;
        self.free_keys_at_home(partition, std::mem::take(&mut reply.freed_keys)).await?;
        Ok(reply)
    }

    /// Removes some of the tickets that cancelled jobs left deep in their lanes.
    pub async fn sweep_cancelled(&self, partition: Partition) -> Result<(), StoreError> {
        for _ in 0..MAX_SWEEP_CALLS {
            if !self.client(partition).run(&SweepCancelled {}).await?.has_more {
                break;
            }
        }
        Ok(())
    }
}

/// A walk finds its place in a list by the last ticket that it examined. If that job has just been cancelled, the walk
/// must go on from the last ticket that stays, or it would start again at the front.
fn step_back_to_kept_ticket(position: &mut Position, before: Position, found: &[ListedJob]) {
    let is_in_this_list = |job: &&ListedJob| {
        Some(&job.ticket.lane) == position.lane.as_ref()
            && job.listed.is_some_and(|listed| listed.is_held_back != position.is_past_held_back)
    };
    let here: Vec<_> = found.iter().filter(is_in_this_list).collect();
    let is_last = |job: &ListedJob| position.in_list.as_ref().is_some_and(|last| job.text.starts_with(&last.ticket));
    if !here.last().is_some_and(|job| job.is_match && is_last(job)) {
        return;
    }
    let is_same_list = (&before.lane, before.is_past_held_back) == (&position.lane, position.is_past_held_back);
    let kept = here.iter().rposition(|job| !job.is_match).and_then(|at| {
        let (job, cancelled_before) = (here[at], here[..at].iter().filter(|job| job.is_match).count());
        let ticket = job.text.strip_suffix(job.ticket.lane.as_str())?.trim_end().to_owned();
        Some(ListPosition { index: job.listed?.index - cancelled_before, ticket })
    });
    position.in_list = kept.or(before.in_list.filter(|_| is_same_list));
}
