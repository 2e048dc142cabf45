//! Takes the new jobs of all of a listener's callers, and sends them to their partitions in batches.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;

use super::enqueue::{EnqueueReply, JobRefusal};
use crate::{
    model::{
        id::{Id, Partition, random_token},
        new_job::NewJob,
    },
    runtime::throttle::Throttle,
    store::{
        Store, StoreError,
        redis::batches::{self, BatchId, BatchReceiver, BatchSender, Responder},
        usage::shares::OverShare,
    },
};

const REPORT_INTERVAL: Duration = Duration::from_secs(30);

/// The jobs of one call.
pub struct Submission {
    pub jobs: Arc<[NewJob]>,
    /// One entry for each job, which is present once Redis has the job.
    pub accepted: Vec<Option<Accepted>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Accepted {
    /// For a duplicate, or a schedule that was declared again, this is the id of the first.
    pub id: Id,
    pub is_duplicate: bool,
    pub has_replaced: bool,
}

#[derive(Debug)]
pub enum Refusal {
    /// The idempotency key of the job with this index was used for a different request.
    KeyReused(usize),
    OverShare(OverShare),
    TooManySchedules,
    Store(StoreError),
}

/// Those jobs of a submission that one partition must accept together.
struct Group {
    jobs: Arc<[NewJob]>,
    indexes: Vec<usize>,
}

/// What became of a group's jobs, each with its index in the submission.
type GroupAnswer = Result<Vec<(usize, Accepted)>, Refusal>;

pub struct Intake {
    store: Store,
    /// One queue for each partition, in order.
    queues: Vec<BatchSender<Group, GroupAnswer>>,
}

impl Submission {
    pub fn new(jobs: impl Into<Arc<[NewJob]>>) -> Self {
        let jobs = jobs.into();
        Self { accepted: vec![None; jobs.len()], jobs }
    }

    /// The jobs that are wanted, of those that Redis does not have yet.
    fn group(&self, is_wanted: impl Fn(&NewJob) -> bool) -> Option<Group> {
        let is_in_group = |index: &usize| self.accepted[*index].is_none() && is_wanted(&self.jobs[*index]);
        let indexes: Vec<_> = (0..self.jobs.len()).filter(is_in_group).collect();
        (!indexes.is_empty()).then(|| Group { jobs: self.jobs.clone(), indexes })
    }
}

impl Group {
    fn jobs(&self) -> impl Iterator<Item = &NewJob> {
        self.indexes.iter().map(|index| &self.jobs[*index])
    }
}

impl Intake {
    pub fn start(store: Store) -> Self {
        let start_queue = |partition| {
            let (sender, receiver) = batches::channel(|group: &Group| group.jobs().map(NewJob::rough_bytes).sum());
            tokio::spawn(send_batches(store.clone(), partition, receiver));
            sender
        };
        Self { queues: store.partitions().all().map(start_queue).collect(), store }
    }

    /// Queues those of the submission's jobs that Redis does not have yet. Each partition accepts all of its jobs or
    /// none. So with several partitions, some jobs may have been accepted despite a refusal.
    ///
    /// The same request always goes to the same partition, which recognises its repeats. But a different request with
    /// the same idempotency key may go to any partition, so the home partition first ties each key to one request.
    pub async fn submit(&self, submission: &mut Submission) -> Result<(), Refusal> {
        let home = self.store.partitions().home;
        if let Some(group) = submission.group(|job| job.id.partition() == home || job.idempotency_key.is_some()) {
            for (index, accepted) in self.send(home, group).await? {
                let (jobs, job) = (&submission.jobs, &submission.jobs[index]);
                let repeats_own_job =
                    accepted.is_duplicate && jobs[..index].iter().any(|other| other.id == accepted.id);
                let is_decided = job.id.partition() == home || repeats_own_job;
                submission.accepted[index] =
                    if is_decided { Some(accepted) } else { self.duplicate_elsewhere(job, accepted).await? };
            }
        }
        if submission.accepted.iter().all(Option::is_some) {
            return Ok(());
        }
        let send = |partition| Some(self.send(partition, submission.group(|job| job.id.partition() == partition)?));
        let mut outcome = Ok(());
        for answer in join_all(self.store.partitions().all().filter_map(send)).await {
            match answer {
                Ok(all) => all.into_iter().for_each(|(index, accepted)| submission.accepted[index] = Some(accepted)),
                Err(refusal) => outcome = outcome.and(Err(refusal)),
            }
        }
        outcome
    }

    async fn send(&self, partition: Partition, group: Group) -> GroupAnswer {
        self.queues[partition.index()].send(group).await?.await?
    }

    /// A key without a fingerprint also matches a request that went to another partition. The job is a duplicate of that
    /// request only if that request got as far as being stored.
    async fn duplicate_elsewhere(&self, job: &NewJob, at_home: Accepted) -> Result<Option<Accepted>, StoreError> {
        let partition = at_home.id.partition();
        let Some(key) = job.idempotency_key.as_ref().filter(|_| partition != job.id.partition()) else {
            return Ok(None);
        };
        Ok(self.store.first_id_of(key, partition).await?.map(|id| Accepted { id, ..at_home }))
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

async fn send_batches(store: Store, partition: Partition, mut batches: BatchReceiver<Group, GroupAnswer>) {
    let (session, mut number, reports) = (random_token(), 0, Throttle::new(REPORT_INTERVAL));
    while let Some(batch) = batches.next().await {
        number += 1;
        let jobs: Vec<_> = batch.iter().flat_map(|(group, _)| group.jobs()).collect();
        let sizes: Vec<_> = batch.iter().map(|(group, _)| group.indexes.len()).collect();
        match store.enqueue((partition, BatchId { session: &session, number }), &jobs, &sizes).await {
            // The next batch need not wait for the other partitions.
            Ok(reply) if reply.notes.iter().any(|note| note.unconfirmed.is_some()) => {
                tokio::spawn(confirm_and_answer(store.clone(), partition, batch, reply));
            }
            Ok(reply) => answer(batch, reply, None),
            Err(error) => {
                // A caller that hung up needs no answer.
                batch.into_iter().for_each(|(_, responder)| drop(responder.send(Err(error.clone()))));
                if reports.allows() {
                    store.report(format!("refusing new jobs: {error}")).await;
                }
            }
        }
    }
}

type Batch = Vec<(Group, Responder<GroupAnswer>)>;

async fn confirm_and_answer(store: Store, partition: Partition, batch: Batch, mut reply: EnqueueReply) {
    let names: Vec<_> = reply.notes.iter().filter_map(|note| note.unconfirmed.clone()).collect();
    let has_replaced = store.replace_in_other_partitions(partition, &names).await;
    let named = reply.notes.iter_mut().filter(|note| note.unconfirmed.is_some());
    named.zip(has_replaced.iter().flatten()).for_each(|(note, has_replaced)| note.has_replaced |= has_replaced);
    answer(batch, reply, has_replaced.err());
}

/// `naming_error` fails the groups that have a name, since the job that had the name may still be waiting.
fn answer(batch: Batch, EnqueueReply { refusals, mut notes, .. }: EnqueueReply, naming_error: Option<StoreError>) {
    notes.sort_by_key(|note| note.index);
    let (mut refusals, mut notes, mut end) = (refusals.into_iter().peekable(), notes.into_iter().peekable(), 0);
    for (group, responder) in batch {
        let first = end;
        end += group.indexes.len();
        let as_given =
            |index: &usize| (*index, Accepted { id: group.jobs[*index].id, is_duplicate: false, has_replaced: false });
        let (mut accepted, mut error) = (Vec::from_iter(group.indexes.iter().map(as_given)), None);
        while let Some(note) = notes.next_if(|note| note.index < end) {
            accepted[note.index - first].1 =
                Accepted { id: note.id, is_duplicate: note.is_duplicate, has_replaced: note.has_replaced };
            error = error.or(note.unconfirmed.and(naming_error.clone()));
        }
        let answer = match refusals.next_if(|refusal| refusal.index < end) {
            Some(JobRefusal { index, is_key_reused: true, .. }) => {
                Err(Refusal::KeyReused(group.indexes[index - first]))
            }
            Some(JobRefusal { over_share, .. }) => {
                Err(over_share.map_or(Refusal::TooManySchedules, Refusal::OverShare))
            }
            None => Ok(accepted),
        };
        // A caller that hung up needs no answer.
        let _ = responder.send(error.map_or(Ok(answer), Err));
    }
}
