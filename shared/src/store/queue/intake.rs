//! Takes the new jobs of all of a listener's callers, and sends them to their partitions in batches.

use std::{sync::Arc, time::Duration};

use super::enqueue::{EnqueueReply, JobRefusal};
use crate::{
    model::{
        id::{Id, Partition, random_token},
        new_job::NewJob,
    },
    runtime::throttle::Throttle,
    store::{
        Store, StoreError,
        names::replace::NameUse,
        redis::batches::{self, BatchId, BatchReceiver, BatchSender, Responder},
        usage::shares::OverShare,
    },
};

const REPORT_INTERVAL: Duration = Duration::from_secs(30);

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
pub(super) struct Group {
    pub jobs: Arc<[NewJob]>,
    pub name_uses: Option<Arc<[NameUse]>>,
    pub indexes: Vec<usize>,
}

pub(super) struct GroupAnswer {
    /// Each job with its index in the submission.
    pub accepted: Vec<(usize, Accepted)>,
    pub refusal: Option<Refusal>,
}

pub struct Intake {
    pub(super) store: Store,
    /// One queue for each partition, in order.
    queues: Vec<BatchSender<Group, GroupAnswer>>,
}

impl Group {
    fn jobs(&self) -> impl Iterator<Item = (&NewJob, Option<NameUse>)> {
        self.indexes.iter().map(|index| (&self.jobs[*index], self.name_uses.as_ref().map(|uses| uses[*index])))
    }
}

impl GroupAnswer {
    fn refused(refusal: Refusal) -> Self {
        Self { accepted: Vec::new(), refusal: Some(refusal) }
    }
}

impl Intake {
    pub fn start(store: Store) -> Self {
        let start_queue = |partition| {
            let (sender, mut receiver) =
                batches::channel(|group: &Group| group.jobs().map(|(job, _)| job.rough_bytes()).sum());
            receiver.yields_first = store.partitions().count > 1;
            tokio::spawn(send_batches(store.clone(), partition, receiver));
            sender
        };
        Self { queues: store.partitions().all().map(start_queue).collect(), store }
    }

    pub(super) async fn send(&self, partition: Partition, group: Group) -> GroupAnswer {
        let answer = async { self.queues[partition.index()].send(group).await?.await };
        answer.await.unwrap_or_else(|error| GroupAnswer::refused(error.into()))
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

/// `naming_error` fails the jobs that have a name, since the job that had the name may still be waiting.
fn answer(batch: Batch, EnqueueReply { refusals, mut notes, .. }: EnqueueReply, naming_error: Option<StoreError>) {
    notes.sort_by_key(|note| note.index);
    let (mut refusals, mut notes, mut end) = (refusals.into_iter().peekable(), notes.into_iter().peekable(), 0);
    for (group, responder) in batch {
        let first = end;
        end += group.indexes.len();
        let as_given =
            |index: &usize| (*index, Accepted { id: group.jobs[*index].id, is_duplicate: false, has_replaced: false });
        let (mut accepted, mut failed) = (Vec::from_iter(group.indexes.iter().map(as_given)), Vec::new());
        while let Some(note) = notes.next_if(|note| note.index < end) {
            let (index, entry) = &mut accepted[note.index - first];
            *entry = Accepted { id: note.id, is_duplicate: note.is_duplicate, has_replaced: note.has_replaced };
            failed.extend((note.unconfirmed.is_some() && naming_error.is_some()).then_some(*index));
        }
        accepted.retain(|(index, _)| !failed.contains(index));
        let answer = match refusals.next_if(|refusal| refusal.index < end) {
            Some(JobRefusal { index, is_key_reused: true, .. }) => {
                GroupAnswer::refused(Refusal::KeyReused(group.indexes[index - first]))
            }
            Some(JobRefusal { has_too_many_schedules: true, .. }) => GroupAnswer::refused(Refusal::TooManySchedules),
            Some(JobRefusal { over_share, .. }) => {
                let unexplained = || StoreError::Script("a job was refused for no known reason".to_owned()).into();
                GroupAnswer::refused(over_share.map_or_else(unexplained, Refusal::OverShare))
            }
            None => GroupAnswer { accepted, refusal: failed.first().and(naming_error.clone()).map(Refusal::Store) },
        };
        // A caller that hung up needs no answer.
        let _ = responder.send(Ok(answer));
    }
}
