//! Stores one batch of new jobs and schedules in one partition. `intake.rs` gathers the batches.

use serde::{Deserialize, Serialize};

use super::{cancel::CancellationFields, new_job::JobFields};
use crate::{
    model::{
        id::{Id, Partition},
        idempotency::IdempotencyKey,
        name::NameKind,
        new_job::{NewJob, Start},
    },
    store::{
        Store, StoreError,
        events::add::PENDING,
        names::{
            field_of,
            replace::{NameUse, REPLACED, VersionedName},
        },
        redis::{
            batches::BatchId,
            script::{Payload, Payloads, is_false, script},
        },
        usage::shares::{ByteLimits, OverShare},
    },
};

#[derive(Serialize)]
struct Enqueue<'a> {
    batch: BatchId<'a>,
    pending_event: Payload,
    jobs: Vec<JobFields>,
    /// The jobs come in groups, each of which is accepted as a whole or not at all.
    group_sizes: &'a [usize],
    /// Extra conditions for the jobs that have an idempotency key or are schedules. Most batches have none.
    conditions: Vec<Conditions<'a>>,
    byte_limits: ByteLimits,
}

#[derive(Serialize)]
struct Conditions<'a> {
    /// The job's index in `jobs`, from 0.
    index: usize,
    /// The job is accepted only if this key is new.
    idempotency_key: Option<&'a IdempotencyKey>,
    /// The job belongs to another partition. This partition only records its idempotency key.
    #[serde(skip_serializing_if = "is_false")]
    is_key_only: bool,
    /// The job becomes a schedule, if its owner may have another.
    first_tick_ms: Option<i64>,
}

#[derive(Serialize)]
struct EnqueueNamed<'a> {
    enqueue: Enqueue<'a>,
    names: &'a [Name],
    cancellation: CancellationFields,
}

#[derive(Serialize)]
struct Name {
    index: usize,
    field: String,
    /// Absent when there is only one partition.
    version: Option<u64>,
    #[serde(skip_serializing_if = "is_false")]
    is_paused: bool,
    /// For a schedule: all that decides when it ticks.
    timing: Option<String>,
}

#[derive(Deserialize)]
pub(super) struct EnqueueReply {
    /// Redis has no room, and nothing was accepted.
    is_full: bool,
    /// At most one for each group.
    pub refusals: Vec<JobRefusal>,
    /// Only for the jobs that are duplicates or have a name.
    pub notes: Vec<Note>,
}

#[derive(Deserialize)]
pub(super) struct JobRefusal {
    pub index: usize,
    #[serde(default)]
    pub is_key_reused: bool,
    #[serde(default)]
    pub has_too_many_schedules: bool,
    pub over_share: Option<OverShare>,
}

#[derive(Deserialize)]
pub(super) struct Note {
    pub index: usize,
    pub id: Id,
    #[serde(default)]
    pub is_duplicate: bool,
    #[serde(default)]
    pub has_replaced: bool,
    /// The name that the other partitions have yet to be told of.
    #[serde(skip)]
    pub unconfirmed: Option<VersionedName>,
}

script!("queue/enqueue.lua": Enqueue<'_> => EnqueueReply, waits_for_replicas);
script!("queue/enqueue_named.lua": EnqueueNamed<'_> => EnqueueReply, waits_for_replicas);

impl Name {
    fn of(index: usize, new: &NewJob, name_use: Option<NameUse>) -> Option<Self> {
        let extras = new.job.policy.extras();
        let name = extras.name.as_ref()?;
        let (kind, timing) = match (new.start, &extras.cron) {
            (Start::Schedule { given_start, .. }, Some(cron)) => {
                (NameKind::Schedule, Some(format!("{} {} {given_start}", cron.pattern, cron.timezone)))
            }
            _ => (NameKind::Job, None),
        };
        let (version, is_paused) = (name_use.map(|name| name.version), name_use.is_some_and(|name| name.is_paused));
        Some(Self { index, field: field_of(&new.job.owner, kind, name), version, is_paused, timing })
    }
}

impl Store {
    pub(super) async fn enqueue(
        &self,
        (partition, batch): (Partition, BatchId<'_>),
        jobs: &[(&NewJob, Option<NameUse>)],
        group_sizes: &[usize],
    ) -> Result<EnqueueReply, StoreError> {
        let (client, mut payloads, mut names) = (self.client(partition), Payloads::default(), Vec::new());
        let mut request = Enqueue {
            batch,
            pending_event: payloads.add(PENDING.clone()),
            jobs: Vec::with_capacity(jobs.len()),
            group_sizes,
            conditions: Vec::new(),
            byte_limits: self.byte_limits(partition, jobs.iter().map(|(new, _)| &*new.job.owner).collect()).await,
        };
        for (index, (job, name_use)) in jobs.iter().enumerate() {
            let (idempotency_key, is_key_only) = (job.idempotency_key.as_ref(), job.id.partition() != partition);
            let first_tick_ms =
                if let Start::Schedule { first_tick, .. } = job.start { Some(first_tick) } else { None };
            let name = Name::of(index, job, *name_use).filter(|_| !is_key_only);
            if idempotency_key.is_some() || first_tick_ms.is_some() || name.is_some() {
                request.conditions.push(Conditions { index, idempotency_key, is_key_only, first_tick_ms });
            }
            names.extend(name);
            request.jobs.push(if is_key_only {
                JobFields::without_record(job, &mut payloads)
            } else {
                JobFields::new(job, &mut payloads)
            });
        }
        let reply = if names.is_empty() {
            client.run_with(&request, &payloads).await?.0
        } else {
            self.enqueue_named(partition, request, names, payloads).await?
        };
        if reply.is_full { Err(client.full_error().await) } else { Ok(reply) }
    }

    async fn enqueue_named(
        &self,
        partition: Partition,
        enqueue: Enqueue<'_>,
        names: Vec<Name>,
        mut payloads: Payloads,
    ) -> Result<EnqueueReply, StoreError> {
        let request = EnqueueNamed { enqueue, names: &names, cancellation: self.cancellation(REPLACED, &mut payloads) };
        let (mut reply, _) = self.client(partition).run_with(&request, &payloads).await?;
        for note in reply.notes.iter_mut().filter(|note| !note.is_duplicate) {
            let name = names.binary_search_by_key(&note.index, |name| name.index).ok().map(|at| &names[at]);
            note.unconfirmed =
                name.and_then(|name| Some(VersionedName { version: name.version?, field: name.field.clone() }));
        }
        Ok(reply)
    }
}
