//! Goes through the unfinished jobs that match a filter, in bounded steps, to list them or to cancel them.
//!
//! Jobs move while a walk goes on, so a walk may miss one or meet one twice.

use std::collections::BTreeSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    jobs::Progress,
    positions::{ListPosition, SetPosition},
    ticket::Ticket,
};
use crate::{
    codec::record,
    model::{
        id::Partition,
        idempotency::IdempotencyKey,
        job::{Job, PREVIEW_BYTES},
        lane::Lane,
        outcome::State,
        pubsub::TopicFilter,
        qstash,
        search::{ScriptSearch, Search},
        view::NO_TOPIC,
    },
    store::{
        Store, StoreError,
        overflow::{documents::Extent, reference::Reference},
        redis::script::{Payload, Payloads, script},
    },
};

/// One page runs the script at most this often.
pub(super) const MAX_CALLS: usize = 100;
const LANES_PER_CALL: usize = 500;
/// The shortest preview that can be asked for. It reads a record's header, and so has the job's fields and next to no body.
pub(in crate::store) const FIELDS_ONLY: usize = 6;

#[derive(Default)]
pub struct JobFilter {
    pub owner: Option<String>,
    pub lane: Option<Lane>,
    pub state: Option<State>,
    pub topic: Option<String>,
    pub topics: Option<TopicFilter>,
    pub qstash: Option<qstash::filter::Filter>,
    pub search: Search,
    /// When the job was queued or, if it was delayed, when it is first due. Both are Unix milliseconds.
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Only the jobs that wait for a delay or a retry.
    pub only_waiting_for_time: bool,
}

/// Where a walk goes on. Callers get it as their cursor, so nothing in it may widen what the filter allows.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JobCursor {
    partition: u8,
    place: Place,
    pub(super) position: Position,
    /// A cancel goes through everything a second time if it has cancelled any job, to catch those that were moving.
    pub(super) needs_second_round: bool,
    pub(super) is_second_round: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Place {
    #[default]
    Leased,
    Lanes,
    Timers,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Position {
    after_id: Option<String>,
    in_set: Option<SetPosition>,
    pub lane: Option<Lane>,
    pub is_past_held_back: bool,
    pub in_list: Option<ListPosition>,
}

pub struct ListedJob {
    pub ticket: Ticket,
    /// The job with a preview of its body, if its record can be read.
    pub job: Option<Job>,
    pub progress: Progress,
    pub(super) text: String,
    pub(super) listed: Option<Listed>,
    pub(super) idempotency_key: Option<String>,
    /// The script checks the rest of the filter, but cannot read a record.
    pub(super) is_match: bool,
    preview_bytes: usize,
}

/// Where a ticket is in its lane.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Listed {
    pub is_held_back: bool,
    pub index: usize,
}

#[derive(Serialize)]
struct Walk<'a> {
    place: Place,
    position: &'a Position,
    lanes: &'a [Lane],
    owner: Option<&'a str>,
    lane: Option<&'a Lane>,
    state: Option<State>,
    search: Option<ScriptSearch<'a>>,
    since_s: Option<i64>,
    until_s: Option<i64>,
    only_waiting_for_time: bool,
    max_jobs: usize,
    max_bytes: usize,
    preview_bytes: usize,
}

#[derive(Deserialize)]
struct WalkReply {
    jobs: Vec<FoundJob>,
    position: Position,
    is_finished: bool,
}

#[derive(Deserialize)]
struct FoundJob {
    ticket: String,
    preview: Payload,
    #[serde(default)]
    is_in_flight: bool,
    due_ms: Option<i64>,
    last_error: Option<String>,
    listed: Option<Listed>,
}

script!("queue/walk.lua": Walk<'_> => WalkReply);

pub(super) struct Walker<'a> {
    store: &'a Store,
    filter: &'a JobFilter,
    lanes: BTreeSet<Lane>,
    /// `None` once the walk is over.
    pub cursor: Option<JobCursor>,
}

impl<'a> Walker<'a> {
    pub async fn new(store: &'a Store, filter: &'a JobFilter, cursor: JobCursor) -> Result<Self, StoreError> {
        let lanes = match &filter.lane {
            Some(lane) => [lane.clone()].into(),
            None => {
                store.lane_names(filter.owner.as_deref(), false).await?.iter().map(|name| Lane::from(&**name)).collect()
            }
        };
        Ok(Self {
            store,
            filter,
            lanes,
            cursor: Some(cursor).filter(|cursor| cursor.partition < store.partitions().count),
        })
    }

    /// Makes one call, whose jobs are all in one partition.
    pub async fn step(&mut self, max_jobs: usize, preview_bytes: usize) -> Result<Vec<ListedJob>, StoreError> {
        let (Some(cursor), filter) = (&mut self.cursor, self.filter) else { return Ok(Vec::new()) };
        let (partition, partitions) = (Partition(cursor.partition), self.store.partitions());
        let later_lanes = self.lanes.range(cursor.position.lane.clone().unwrap_or("".into())..);
        let lanes: Vec<_> = later_lanes
            .filter(|lane| cursor.place == Place::Lanes && partitions.may_hold(partition, lane))
            .take(LANES_PER_CALL)
            .cloned()
            .collect();
        let request = Walk {
            place: cursor.place,
            position: &cursor.position,
            lanes: &lanes,
            owner: filter.owner.as_deref(),
            lane: filter.lane.as_ref(),
            state: filter.state,
            search: filter.search.for_script(),
            since_s: filter.since.map(|since| since / 1000),
            until_s: filter.until.map(|until| until / 1000),
            only_waiting_for_time: filter.only_waiting_for_time,
            max_jobs,
            max_bytes: JobPage::MAX_BYTES,
            preview_bytes,
        };
        let (reply, mut payloads) = self.store.client(partition).run_with(&request, Payloads::NONE).await?;
        // Only these filters cannot do without the records that have moved.
        if filter.topic.is_some() || filter.topics.is_some() || filter.qstash.is_some() || filter.search.needs_record()
        {
            self.store.fetch_moved(&mut payloads, Extent::Preview).await?;
        } else if preview_bytes > FIELDS_ONLY && self.store.overflow().is_ok_and(|documents| documents.is_readable()) {
            let _ = self.store.fetch_moved(&mut payloads, Extent::Preview).await;
        }

        match cursor.place {
            _ if !reply.is_finished => cursor.position = reply.position,
            // A name with a zero byte added is the first that sorts after it.
            Place::Lanes if lanes.len() == LANES_PER_CALL => {
                cursor.position =
                    Position { lane: lanes.last().map(|last| Lane::from(&*format!("{last}\0"))), ..Position::default() }
            }
            Place::Leased => (cursor.place, cursor.position) = (Place::Lanes, Position::default()),
            Place::Lanes => (cursor.place, cursor.position) = (Place::Timers, Position::default()),
            Place::Timers => {
                (cursor.partition, cursor.place, cursor.position) =
                    (cursor.partition + 1, Place::Leased, Position::default())
            }
        }
        self.cursor.take_if(|cursor| cursor.partition == partitions.count);
        Ok(reply
            .jobs
            .into_iter()
            .filter_map(|found| ListedJob::new(payloads.get(found.preview), found, filter))
            .collect())
    }
}

impl ListedJob {
    fn new(preview: Bytes, found: FoundJob, filter: &JobFilter) -> Option<Self> {
        let (ticket, job): (Ticket, _) = (found.ticket.parse().ok()?, record::decode_job_preview(preview.clone()).ok());
        let topic = job.as_ref().map(|job| job.topic.as_deref().unwrap_or(NO_TOPIC));
        Some(Self {
            progress: Progress::new(found.is_in_flight, ticket.attempts, found.due_ms, found.last_error),
            idempotency_key: job
                .as_ref()
                .and_then(IdempotencyKey::key_of)
                .or_else(|| Reference::in_value(&preview)?.detail),
            is_match: filter.topic.as_deref().is_none_or(|wanted| topic == Some(wanted))
                && filter.topics.as_ref().is_none_or(|wanted| topic.is_some_and(|topic| wanted.matches(topic)))
                && filter.qstash.as_ref().is_none_or(|wanted| job.as_ref().is_some_and(|job| wanted.matches(job)))
                && filter.search.matches_record(job.as_ref()),
            preview_bytes: preview.len(),
            text: found.ticket,
            listed: found.listed,
            ticket,
            job,
        })
    }
}

pub struct JobPage {
    pub jobs: Vec<ListedJob>,
    /// Present while more may follow.
    pub cursor: Option<JobCursor>,
}

impl JobPage {
    /// A page ends early once its previews take this many bytes.
    pub const MAX_BYTES: usize = 2 << 20;
}

impl Store {
    /// A page may be short and still not the last, since each call looks at a bounded number of jobs.
    pub async fn unfinished_jobs(
        &self,
        filter: &JobFilter,
        cursor: JobCursor,
        limit: usize,
    ) -> Result<JobPage, StoreError> {
        let (mut walker, mut jobs) = (Walker::new(self, filter, cursor).await?, Vec::<ListedJob>::new());
        for _ in 0..MAX_CALLS {
            let bytes: usize = jobs.iter().map(|job| job.preview_bytes).sum();
            if walker.cursor.is_none() || jobs.len() == limit || bytes >= JobPage::MAX_BYTES {
                break;
            }
            jobs.extend(walker.step(limit - jobs.len(), PREVIEW_BYTES).await?.into_iter().filter(|job| job.is_match));
        }
        Ok(JobPage { jobs, cursor: walker.cursor })
    }

    /// Counts up to `limit` of the jobs that match. Returns how many, and a cursor while more may follow.
    pub async fn count_matching(
        &self,
        filter: &JobFilter,
        cursor: JobCursor,
        limit: usize,
    ) -> Result<(usize, Option<JobCursor>), StoreError> {
        let (mut walker, mut count) = (Walker::new(self, filter, cursor).await?, 0);
        for _ in 0..MAX_CALLS {
            if walker.cursor.is_none() || count == limit {
                break;
            }
            count += walker.step(limit - count, FIELDS_ONLY).await?.iter().filter(|job| job.is_match).count();
        }
        Ok((count, walker.cursor))
    }
}
