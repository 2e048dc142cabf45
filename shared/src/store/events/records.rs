//! Reads the records of the jobs that a batch of events refers to.

use std::collections::HashSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    model::{id::Id, job::PREVIEW_BYTES},
    store::{
        Store, StoreError,
        overflow::documents::Extent,
        redis::{
            partition_client::PartitionClient,
            script::{PayloadRange, Payloads, script},
        },
    },
};

const MAX_BYTES: usize = 2 << 20;
/// What a record of unknown size counts as. Only events that were migrated have such records.
const ASSUMED_BYTES: usize = PREVIEW_BYTES / 4;

/// The jobs whose records are to be read.
#[derive(Default)]
pub(super) struct PlannedRecords {
    ids: HashSet<Id>,
    /// These records are read whole.
    small: Vec<Id>,
    /// Of these, only a preview is read.
    large: Vec<Id>,
    bytes: usize,
}

#[derive(Serialize)]
struct ReadPreviews<'a> {
    ids: &'a [Id],
    preview_bytes: usize,
}

#[derive(Deserialize)]
struct Previews {
    previews: PayloadRange,
}

script!("events/previews.lua": ReadPreviews<'_> => Previews);

impl PlannedRecords {
    /// Returns false if the batch has no room for this job. `record_bytes` is 0 if the record's size is not known.
    pub fn add(&mut self, id: Id, record_bytes: usize) -> bool {
        if self.bytes >= MAX_BYTES {
            return self.ids.contains(&id);
        }
        if self.ids.insert(id) {
            let is_small = (1..=PREVIEW_BYTES).contains(&record_bytes);
            if is_small { &mut self.small } else { &mut self.large }.push(id);
            self.bytes += if record_bytes == 0 { ASSUMED_BYTES } else { record_bytes.min(PREVIEW_BYTES) };
        }
        true
    }
}

impl Store {
    /// A record that is missing gives empty bytes.
    pub(super) async fn read_planned_records(
        &self,
        client: &PartitionClient,
        PlannedRecords { small, large, .. }: PlannedRecords,
    ) -> Result<Vec<(Id, Bytes)>, StoreError> {
        // A record is renamed when its job ends, so both names are read together. That of an ended job is preferred.
        let names = small.iter().flat_map(|id| ["job:", "ended:"].map(|kind| [kind, id.text(&mut [0; 36])].concat()));
        let found = client.read_strings(&Vec::from_iter(names)).await?;
        let mut records: Payloads =
            found.chunks(2).map(|both| both[usize::from(!both[1].is_empty())].clone()).collect();
        if !large.is_empty() {
            let request = ReadPreviews { ids: &large, preview_bytes: PREVIEW_BYTES };
            let (reply, previews) = client.run_with(&request, Payloads::NONE).await?;
            records.add_all(previews.range(reply.previews).iter().cloned());
        }
        self.fetch_moved(&mut records, Extent::Preview).await?;
        Ok(small.into_iter().chain(large).zip(records.all().iter().cloned()).collect())
    }
}
