//! Reads schedules.

use serde::{Deserialize, Serialize};

use super::NEVER;
use crate::{
    codec::record,
    model::{
        id::Id,
        job::{Job, PREVIEW_BYTES},
    },
    store::{
        Store, StoreError,
        redis::script::{Payload, Payloads, script},
    },
};

/// A page ends early once its previews take this many bytes.
const MAX_BYTES: usize = 2 << 20;

pub struct Schedule {
    pub id: Id,
    /// In Unix milliseconds.
    pub next_tick: Option<i64>,
    pub is_paused: bool,
    /// The latest runs, newest first.
    pub runs: Vec<Run>,
    /// The job that each tick copies, whose body may be cut short.
    pub job: Job,
}

/// A job that a schedule has made.
#[derive(Deserialize)]
pub struct Run {
    pub id: Id,
    /// When the job was queued. This is not known for a run from format 1, and neither is the outcome.
    pub time_ms: Option<i64>,
    /// Absent while the job is unfinished.
    pub outcome: Option<RunOutcome>,
    /// Why the job failed or was rejected, or the error of its last attempt if it is being retried.
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum RunOutcome {
    Delivered,
    Rejected,
    Failed,
    Cancelled,
}

#[derive(Serialize)]
struct List<'a> {
    owner: Option<&'a str>,
    /// If set, only this schedule is read.
    id: Option<Id>,
    skipped: usize,
    max_schedules: usize,
    max_bytes: usize,
    preview_bytes: usize,
}

#[derive(Deserialize)]
struct ListReply {
    schedules: Vec<StoredSchedule>,
    has_more: bool,
    /// How many schedules the owner has in this partition.
    count: usize,
}

#[derive(Deserialize)]
struct StoredSchedule {
    id: String,
    next_tick_ms: i64,
    is_paused: bool,
    runs: Vec<Run>,
    preview: Payload,
}

script!("schedules/list.lua": List<'_> => ListReply);

impl List<'_> {
    const FIRST: Self = Self {
        owner: None,
        id: None,
        skipped: 0,
        max_schedules: 1,
        max_bytes: MAX_BYTES,
        preview_bytes: PREVIEW_BYTES,
    };
}

impl StoredSchedule {
    fn decode(self, payloads: &Payloads) -> Option<Schedule> {
        Some(Schedule {
            id: self.id.parse().ok()?,
            next_tick: (self.next_tick_ms < NEVER).then_some(self.next_tick_ms),
            is_paused: self.is_paused,
            runs: self.runs,
            job: record::decode_job_preview(payloads.get(self.preview)).ok()?,
        })
    }
}

impl Store {
    /// Returns a page of the schedules of `owner` or of everyone, and whether more follow.
    pub async fn schedules(
        &self,
        owner: Option<&str>,
        mut skipped: usize,
        limit: usize,
    ) -> Result<(Vec<Schedule>, bool), StoreError> {
        let mut schedules = Vec::<Schedule>::new();
        for client in &self.0.clients {
            let bytes: usize = schedules.iter().map(|schedule| schedule.job.body.len()).sum();
            let max_schedules = if bytes < MAX_BYTES { limit - schedules.len() } else { 0 };
            let request = List { owner, skipped, max_schedules, ..List::FIRST };
            let (reply, payloads) = client.run_with(&request, Payloads::NONE).await?;
            schedules.extend(reply.schedules.into_iter().filter_map(|stored| stored.decode(&payloads)));
            if reply.has_more {
                return Ok((schedules, true));
            }
            skipped = skipped.saturating_sub(reply.count);
        }
        Ok((schedules, false))
    }

    /// Reads a schedule with up to `body_bytes` of its body.
    pub async fn schedule(&self, id: Id, body_bytes: usize) -> Result<Option<Schedule>, StoreError> {
        let request = List { id: Some(id), preview_bytes: body_bytes, ..List::FIRST };
        let (reply, payloads) = self.client(id.partition()).run_with(&request, Payloads::NONE).await?;
        Ok(reply.schedules.into_iter().next().and_then(|stored| stored.decode(&payloads)))
    }
}
