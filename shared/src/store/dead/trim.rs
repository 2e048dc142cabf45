//! Removes dead letters that are past `--dead-ttl`, or over `--max-dead`.

use serde::{Deserialize, Serialize};

use crate::{
    codec::units::{Millis, Size},
    model::id::Partition,
    store::{Store, StoreError, redis::script::script},
};

#[derive(Serialize)]
struct Trim {
    ttl_ms: Millis,
    /// The budget of all partitions together.
    budget_bytes: usize,
    other_partitions_bytes: u64,
    partitions: u8,
}

#[derive(Deserialize)]
struct TrimReply {
    /// How many letters were removed before they expired, to keep within the budget.
    dropped: u64,
    has_more: bool,
    bytes_left: u64,
}

script!("dead/trim.lua": Trim => TrimReply);

impl Store {
    /// Removes a partition's expired letters. When all partitions together are over `budget`, a partition that has more
    /// than an equal share also loses the oldest
    /// letters of the user who has the most. `sizes` holds the bytes that each partition had when it was
    /// last trimmed. Returns how many letters were dropped because of the budget.
    pub async fn trim_dead_letters(
        &self,
        partition: Partition,
        ttl: Millis,
        budget: Size,
        sizes: &mut [u64],
    ) -> Result<u64, StoreError> {
        let request = Trim {
            ttl_ms: ttl,
            budget_bytes: budget.0,
            other_partitions_bytes: sizes.iter().sum::<u64>() - sizes[partition.index()],
            partitions: self.partitions().count,
        };
        let mut dropped = 0;
        loop {
            let reply = self.client(partition).run(&request).await?;
            (dropped, sizes[partition.index()]) = (dropped + reply.dropped, reply.bytes_left);
            if !reply.has_more {
                return Ok(dropped);
            }
        }
    }
}
