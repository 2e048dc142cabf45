//! Reads a single job and its progress.

use serde::{Deserialize, Serialize};

use super::ticket::Ticket;
use crate::{
    codec::record,
    model::{
        id::Id,
        job::{Job, PREVIEW_BYTES, WHOLE_BODY},
        outcome::State,
    },
    store::{
        DeadLetter, Store, StoreError,
        dead::list::StoredLetter,
        overflow::documents::Extent,
        redis::script::{Payload, Payloads, script},
    },
};

pub enum Found {
    /// The job, with a preview of its body.
    Unfinished(Job),
    Dead(DeadLetter),
}

pub struct Progress {
    pub state: State,
    /// How many attempts have begun, including one that is in flight.
    pub attempts: u32,
    /// When the job's delay or its wait for a retry ends, in Unix milliseconds.
    pub due: Option<i64>,
    pub last_error: Option<String>,
    /// The job was cancelled in flight, and gets no further attempt. Listings do not look this up.
    pub is_cancelling: bool,
}

impl Progress {
    /// `attempts` counts only those that have ended.
    pub(super) fn new(is_in_flight: bool, attempts: u32, due: Option<i64>, last_error: Option<String>) -> Self {
        let state = match attempts {
            _ if is_in_flight => State::Processing,
            0 => State::Pending,
            _ => State::Retrying,
        };
        Self { state, attempts: attempts + u32::from(is_in_flight), due, last_error, is_cancelling: false }
    }
}

#[derive(Serialize)]
struct ReadJob {
    id: Id,
    preview_bytes: usize,
}

/// At most one of the fields is present.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReadJobReply {
    unfinished: Option<Payload>,
    dead: Option<StoredLetter>,
}

script!("queue/job_read.lua": ReadJob => ReadJobReply);

#[derive(Serialize)]
struct Locate {
    id: Id,
    first_ticket: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LocateReply {
    is_over: bool,
    is_in_flight: bool,
    is_cancelling: bool,
    attempts: u32,
    due_ms: Option<i64>,
    last_error: Option<String>,
}

script!("queue/job_locate.lua": Locate => LocateReply);

impl Store {
    pub async fn job(&self, id: Id) -> Result<Option<Found>, StoreError> {
        self.read_job(id, PREVIEW_BYTES, Extent::Preview).await
    }

    pub async fn whole_job(&self, id: Id) -> Result<Option<Found>, StoreError> {
        self.read_job(id, WHOLE_BODY, Extent::Whole).await
    }

    async fn read_job(&self, id: Id, preview_bytes: usize, extent: Extent) -> Result<Option<Found>, StoreError> {
        let (client, request) = (self.client(id.partition()), ReadJob { id, preview_bytes });
        let (reply, mut payloads) =
            client.run_replicated_if(&request, Payloads::NONE, |reply| reply.dead.is_some()).await?;
        self.fetch_moved(&mut payloads, extent).await?;
        Ok(match (reply.unfinished, reply.dead) {
            (Some(preview), _) => Some(Found::Unfinished(record::decode_job_preview(payloads.get(preview))?)),
            (_, Some(letter)) => Some(Found::Dead(letter.decode(&payloads)?)),
            (None, None) => None,
        })
    }

    /// Returns `None` once the job has finished.
    pub async fn progress(&self, id: Id, job: &Job) -> Result<Option<Progress>, StoreError> {
        let request = Locate { id, first_ticket: Ticket::first_text_with_lane(id, job)? };
        let LocateReply { is_over, is_in_flight, is_cancelling, attempts, due_ms, last_error } =
            self.client(id.partition()).run(&request).await?;
        Ok((!is_over).then(|| Progress { is_cancelling, ..Progress::new(is_in_flight, attempts, due_ms, last_error) }))
    }
}
