//! Starts delayed or retrying jobs early.

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{
    ticket::Ticket,
    walk::{FIELDS_ONLY, JobCursor, JobFilter, Walker},
};
use crate::{
    model::{id::Id, job::Job},
    store::{Store, StoreError, redis::script::script},
};

const JOBS_PER_CALL: usize = 1000;
/// One search runs the script at most this often, which looks at about two million jobs.
const MAX_CALLS: usize = 1000;
const CALLS_AT_ONCE: usize = 64;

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

    /// Starts up to `limit` of the jobs that match and wait for a time. Returns how many, and whether more may match.
    ///
    /// All are found before the first is started. Otherwise a job that fails again at once would be found again, and use
    /// up its retries.
    pub async fn run_matching(
        &self,
        filter: JobFilter,
        limit: usize,
        is_dry_run: bool,
    ) -> Result<(usize, bool), StoreError> {
        let filter = JobFilter { only_waiting_for_time: true, ..filter };
        let (mut walker, mut runs) = (Walker::new(self, &filter, JobCursor::default()).await?, Vec::new());
        for _ in 0..MAX_CALLS {
            if walker.cursor.is_none() || runs.len() > limit {
                break;
            }
            let found = walker.step(JOBS_PER_CALL, FIELDS_ONLY).await?.into_iter().filter(|job| job.is_match);
            runs.extend(found.map(|job| Run { id: job.ticket.id, first_ticket: job.text }));
        }
        let has_more = runs.len() > limit || walker.cursor.is_some();
        runs.truncate(limit);
        if is_dry_run {
            return Ok((runs.len(), has_more));
        }
        let start = async |run: Run| self.client(run.id.partition()).run(&run).await;
        let replies: Vec<_> = stream::iter(runs).map(start).buffer_unordered(CALLS_AT_ONCE).try_collect().await?;
        Ok((replies.iter().filter(|reply| reply.state == RunNow::Due).count(), has_more))
    }
}
