//! Reads how full Redis is and what takes up its memory, and describes that for error messages.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    codec::units::Size,
    store::{
        StoreError,
        redis::{memory::INTAKE_SHARE, partition_client::PartitionClient, script::script},
    },
};

#[derive(Serialize)]
struct ReadUsage {}

script!("usage/memory.lua": ReadUsage => Usage);

/// Sizes are in bytes. `used` and `limit` describe the whole server, and the other fields describe one partition.
#[derive(Clone, Debug, Deserialize)]
pub struct Usage {
    pub(super) used: usize,
    pub(super) limit: usize,
    pub(super) overflow: usize,
    pub(super) overflow_limit: Option<usize>,
    jobs: usize,
    dead_letters: usize,
    topics: u64,
    /// The handler that is furthest behind, and by how many events.
    handler: String,
    backlog: u64,
}

impl Usage {
    pub fn takes_new_work(&self) -> bool {
        self.used as f64 <= self.limit as f64 * INTAKE_SHARE
    }
}

impl PartitionClient {
    pub(crate) async fn usage(&self) -> Result<Usage, StoreError> {
        self.run(&ReadUsage {}).await
    }

    /// The error for work that a script had no room for.
    pub(crate) async fn full_error(&self) -> StoreError {
        self.usage().await.map_or_else(|error| error, StoreError::Full)
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rest = self.used.saturating_sub(self.jobs + self.dead_letters);
        let [used, limit, jobs, dead, rest] = [self.used, self.limit, self.jobs, self.dead_letters, rest].map(Size);
        write!(
            formatter,
            "{used} of {limit} is in use, and the last quarter is kept for accepted work. Unfinished jobs take {jobs}, \
             dead letters {dead}, kept results and everything else {rest}"
        )?;
        if self.backlog > 0 {
            write!(
                formatter,
                ". That includes {} events, and their jobs, that wait for handler {}",
                self.backlog, self.handler
            )?;
        }
        if self.topics > 0 {
            write!(
                formatter,
                ". It includes the last events of {} topics, and poll channels (see GET /channels)",
                self.topics
            )?;
        }
        Ok(())
    }
}
