//! Gets the jobs of one call accepted, in however many partitions they belong to.

use std::{collections::HashSet, sync::Arc};

use futures_util::future::join_all;

use super::{
    idempotency::FreedKey,
    intake::{Accepted, Group, GroupAnswer, Intake, Refusal},
};
use crate::{
    model::new_job::NewJob,
    store::{StoreError, names::replace::NameUse},
};

/// The jobs of one call.
pub struct Submission {
    pub jobs: Arc<[NewJob]>,
    /// One entry for each job, which is present once Redis has the job.
    pub accepted: Vec<Option<Accepted>>,
    /// With several partitions and any names: one entry for each job.
    name_uses: Option<Arc<[NameUse]>>,
}

impl Submission {
    pub fn new(jobs: impl Into<Arc<[NewJob]>>) -> Self {
        let jobs = jobs.into();
        Self { accepted: vec![None; jobs.len()], jobs, name_uses: None }
    }

    /// The jobs that are wanted, of those that Redis does not have yet.
    fn group(&self, is_wanted: impl Fn(&NewJob) -> bool) -> Option<Group> {
        let is_in_group = |index: &usize| self.accepted[*index].is_none() && is_wanted(&self.jobs[*index]);
        let indexes: Vec<_> = (0..self.jobs.len()).filter(is_in_group).collect();
        (!indexes.is_empty()).then(|| Group { jobs: self.jobs.clone(), name_uses: self.name_uses.clone(), indexes })
    }

    /// A job replaces an earlier one of the same call and name. Partitions work side by side, so the earlier job may not
    /// have been stored yet when the later one looked for it.
    fn note_replacements_within(&mut self) {
        let mut names = HashSet::new();
        for (new, accepted) in self.jobs.iter().zip(&mut self.accepted) {
            if let (Some(name), Some(accepted)) = (&new.job.policy.extras().name, accepted) {
                accepted.has_replaced |= !accepted.is_duplicate && !names.insert((name, new.is_schedule()));
            }
        }
    }
}

impl Intake {
    /// Queues those of the submission's jobs that Redis does not have yet. Each partition accepts all of its jobs or
    /// none. So with several partitions, some jobs may have been accepted despite a refusal.
    pub async fn submit(&self, submission: &mut Submission) -> Result<(), Refusal> {
        let (partitions, jobs) = (self.store.partitions(), &submission.jobs);
        let has_name = |new: &NewJob| new.job.policy.extras().name.is_some();
        if partitions.count > 1 && submission.name_uses.is_none() && jobs.iter().any(has_name) {
            submission.name_uses = Some(Box::pin(self.store.prepare_names(jobs)).await?.into());
        }
        while !self.submit_at_home(submission).await? {}
        if submission.accepted.iter().all(Option::is_some) {
            return Ok(());
        }
        let send = |partition| Some(self.send(partition, submission.group(|job| job.id.partition() == partition)?));
        let mut first_refusal = None;
        for GroupAnswer { accepted, refusal } in join_all(partitions.all().filter_map(send)).await {
            accepted.into_iter().for_each(|(index, accepted)| submission.accepted[index] = Some(accepted));
            first_refusal = first_refusal.or(refusal);
        }
        if submission.name_uses.is_some() {
            submission.note_replacements_within();
        }
        first_refusal.map_or(Ok(()), Err)
    }

    /// Sends the home partition its own jobs, and the idempotency keys of all the others. Returns false if that must be
    /// done again.
    ///
    /// The same request always goes to the same partition, which recognises its repeats. But a different request with
    /// the same key may go to any partition, so the home partition first ties each key to one request.
    async fn submit_at_home(&self, submission: &mut Submission) -> Result<bool, Refusal> {
        let home = self.store.partitions().home;
        let group = submission.group(|job| job.id.partition() == home || job.idempotency_key.is_some());
        let Some(group) = group else { return Ok(true) };
        let (GroupAnswer { accepted, refusal }, mut doubtful) = (self.send(home, group).await, Vec::new());
        for (index, accepted) in accepted {
            let (earlier, partition) = (&submission.jobs[..index], submission.jobs[index].id.partition());
            let repeats_own_job = accepted.is_duplicate && earlier.iter().any(|other| other.id == accepted.id);
            if accepted.id.partition() == home || repeats_own_job {
                submission.accepted[index] = Some(accepted);
            } else if accepted.id.partition() != partition {
                doubtful.push((index, accepted));
            }
        }
        refusal.map_or(Ok(()), Err)?;
        let mut is_settled = true;
        for (index, at_home) in doubtful {
            submission.accepted[index] = self.duplicate_elsewhere(&submission.jobs[index], at_home).await?;
            is_settled &= submission.accepted[index].is_some();
        }
        Ok(is_settled)
    }

    /// A key that takes no account of its request's content may match a request for another partition. The job is a
    /// duplicate only if that request got as far as being stored. Otherwise the key is freed, so that the job can take it.
    async fn duplicate_elsewhere(&self, job: &NewJob, at_home: Accepted) -> Result<Option<Accepted>, StoreError> {
        let (Some(key), partition) = (&job.idempotency_key, at_home.id.partition()) else { return Ok(None) };
        let first = self.store.first_id_of(key, partition).await?;
        if first.is_none() {
            let freed = FreedKey { key: key.key.clone(), fingerprint: key.fingerprint.clone() };
            self.store.free_keys_at_home(partition, vec![freed]).await?;
        }
        Ok(first.map(|id| Accepted { id, ..at_home }))
    }
}
