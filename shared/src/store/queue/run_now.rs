//! Starts a delayed or retrying job early.

use serde::{Deserialize, Serialize};

use super::ticket::Ticket;
use crate::{
    model::{id::Id, job::Job},
    store::{Store, StoreError, redis::script::script},
};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunNow {
    /// The job now waits only for its turn in its lane.
    Due,
    InFlight,
    Over,
}

#[derive(Serialize)]
struct Run {
    id: Id,
    first_ticket: String,
}

#[derive(Deserialize)]
struct RunReply {
    state: RunNow,
}

script!("queue/job_run.lua": Run => RunReply, waits_for_replicas);

impl Store {
    pub async fn run_now(&self, id: Id, job: &Job) -> Result<RunNow, StoreError> {
        let request = Run { id, first_ticket: Ticket::first_text_with_lane(id, job)? };
        Ok(self.client(id.partition()).run(&request).await?.state)
    }
}
