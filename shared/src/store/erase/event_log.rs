//! Keeps the events of erased jobs from reaching the handlers.

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::PAUSE;
use crate::store::{
    Store, StoreError,
    events::add::PENDING,
    redis::{
        partition_client::PartitionClient,
        script::{Done, Payload, Payloads, script},
    },
};

/// What stands in place of an erased job's record until the log is trimmed past its events. It is too short to be a
/// record.
pub const ERASED_RECORD: &str = "gone";

#[derive(Serialize)]
struct Mark<'a> {
    ids: &'a [&'a str],
    marker: &'static str,
}

script!("erase/mark.lua": Mark<'_> => Done, waits_for_replicas);

#[derive(Serialize)]
struct Blank {
    /// Positions in the log. Without `stop`, the script takes the log's current end.
    first: u64,
    stop: Option<u64>,
    marker: &'static str,
    blank: Payload,
}

#[derive(Deserialize)]
struct BlankReply {
    reached: u64,
    stop: u64,
}

script!("erase/blank.lua": Blank => BlankReply);

#[derive(Serialize)]
struct ReadInProgress {}

#[derive(Deserialize)]
struct InProgress {
    batches: Vec<HeldBatch>,
    plans: Vec<String>,
}

#[derive(PartialEq, Deserialize)]
struct HeldBatch {
    handler: String,
    first: u64,
}

script!("erase/in_progress.lua": ReadInProgress => InProgress);

impl PartitionClient {
    pub(super) async fn mark_erased(&self, ids: &[&str]) -> Result<(), StoreError> {
        if !ids.is_empty() {
            self.run(&Mark { ids, marker: ERASED_RECORD }).await?;
        }
        Ok(())
    }
}

impl Store {
    pub(super) async fn blank_erased_events(&self) -> Result<(), StoreError> {
        for client in &self.0.clients {
            let mut payloads = Payloads::default();
            let mut request =
                Blank { first: 0, stop: None, marker: ERASED_RECORD, blank: payloads.add(PENDING.clone()) };
            while request.stop.is_none_or(|stop| request.first < stop) {
                let BlankReply { reached, stop } = client.run_with(&request, &payloads).await?.0;
                (request.first, request.stop) = (reached, Some(stop));
            }
        }
        Ok(())
    }

    /// Waits until the handlers are done with the batches that they hold now. Returns the name of a handler that
    /// is still busy at the deadline.
    pub(super) async fn wait_for_handlers(&self, deadline: Instant) -> Result<Option<String>, StoreError> {
        // A consumer reads a handler's next batch while the handler works on one, so each partition is awaited twice.
        for client in self.0.clients.iter().flat_map(|client| [client, client]) {
            let mut awaited = client.run(&ReadInProgress {}).await?.batches;
            while let Some(batch) = awaited.first() {
                if Instant::now() >= deadline {
                    return Ok(Some(batch.handler.clone()));
                }
                sleep(PAUSE).await;
                let held = client.run(&ReadInProgress {}).await?.batches;
                awaited.retain(|batch| held.contains(batch));
            }
        }
        Ok(None)
    }

    pub(super) async fn plans_in_progress(&self) -> Result<Vec<String>, StoreError> {
        Ok(self.home().run(&ReadInProgress {}).await?.plans)
    }
}
