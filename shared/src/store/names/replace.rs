//! Keeps a name to one job or schedule across partitions.
//!
//! A job lives in its lane's partition, so a new job may be in another partition than the one whose name it takes. Each
//! use of a name therefore gets a rising version from the home partition, and the highest version wins. Once the job is
//! stored, the listener tells the other partitions. The name is stored as unconfirmed until then, so that a consumer
//! can finish the replacement if the listener dies.

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::{
    model::{id::Partition, name::NameKind, new_job::NewJob},
    store::{
        Store, StoreError,
        queue::cancel::CancellationFields,
        redis::script::{Payloads, script},
    },
};

pub const REPLACED: &str = "replaced by a newer job of the same name";

#[derive(Clone, Serialize, Deserialize)]
pub struct VersionedName {
    pub field: String,
    pub version: u64,
}

/// What a new job's partition must know of its name, when there are several partitions.
#[derive(Clone, Copy)]
pub struct NameUse {
    pub version: u64,
    /// The schedule that has the name in another partition is paused, so the new one must be too.
    pub is_paused: bool,
}

#[derive(Serialize)]
struct TakeVersions {
    count: usize,
}

#[derive(Deserialize)]
struct TakeVersionsReply {
    first: u64,
}

script!("names/take_versions.lua": TakeVersions => TakeVersionsReply);

#[derive(Serialize)]
struct Replace<'a> {
    names: &'a [VersionedName],
    /// Names of this partition that all the others now know of.
    confirmed: &'a [VersionedName],
    cancellation: CancellationFields,
}

#[derive(Deserialize)]
struct ReplaceReply {
    found: Vec<Found>,
}

#[derive(Deserialize)]
struct Found {
    was_replaced: bool,
    newer_version: Option<u64>,
}

script!("names/replace.lua": Replace<'_> => ReplaceReply);

#[derive(Serialize)]
struct ReadUnconfirmed {}

#[derive(Deserialize)]
struct ReadUnconfirmedReply {
    names: Vec<VersionedName>,
}

script!("names/unconfirmed.lua": ReadUnconfirmed => ReadUnconfirmedReply);

impl Store {
    /// Returns one entry for each job. The versions rise in the order of the jobs.
    pub(in crate::store) async fn prepare_names(&self, jobs: &[NewJob]) -> Result<Vec<NameUse>, StoreError> {
        let (first, mut uses) = (self.home().run(&TakeVersions { count: jobs.len() }).await?.first, Vec::new());
        for (new, version) in jobs.iter().zip(first..) {
            let holder = match &new.job.policy.extras().name {
                Some(name) if new.is_schedule() => self.holder_of(&new.job.owner, NameKind::Schedule, name).await?,
                _ => None,
            };
            let is_paused =
                holder.is_some_and(|holder| holder.is_paused && holder.id.partition() != new.id.partition());
            uses.push(NameUse { version, is_paused });
        }
        Ok(uses)
    }

    /// Tells the other partitions of names that `partition` has stored. Returns, for each name, whether it replaced
    /// anything there.
    pub(in crate::store) async fn replace_in_other_partitions(
        &self,
        partition: Partition,
        names: &[VersionedName],
    ) -> Result<Vec<bool>, StoreError> {
        let others = self.partitions().all().filter(|other| *other != partition);
        let replies = join_all(others.map(|other| self.replace_in(other, names, &[]))).await;
        let (mut winners, mut has_replaced) = (names.to_vec(), vec![false; names.len()]);
        for reply in replies {
            for (index, found) in reply?.into_iter().enumerate() {
                has_replaced[index] |= found.was_replaced;
                winners[index].version = winners[index].version.max(found.newer_version.unwrap_or(0));
            }
        }
        // Where another partition has a newer version, this call ends our own job.
        self.replace_in(partition, &winners, names).await?;
        Ok(has_replaced)
    }

    /// Finishes the replacements that a listener left half done.
    pub async fn confirm_names(&self, partition: Partition) -> Result<(), StoreError> {
        while self.partitions().count > 1
            && let names @ [_, ..] = &self.client(partition).run(&ReadUnconfirmed {}).await?.names[..]
        {
            self.replace_in_other_partitions(partition, names).await?;
        }
        Ok(())
    }

    async fn replace_in(
        &self,
        partition: Partition,
        names: &[VersionedName],
        confirmed: &[VersionedName],
    ) -> Result<Vec<Found>, StoreError> {
        let mut payloads = Payloads::default();
        let request = Replace { names, confirmed, cancellation: self.cancellation(REPLACED, &mut payloads) };
        let has_ended_any = |reply: &ReplaceReply| reply.found.iter().any(|found| found.was_replaced);
        Ok(self.client(partition).run_replicated_if(&request, &payloads, has_ended_any).await?.0.found)
    }
}
