//! Leases waiting jobs to a consumer.

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::{Deserialize, Serialize};

use super::{capacity::Capacity, lease::Lease, ticket::Ticket};
use crate::{
    codec::{
        record::{self, RecordError},
        units::Millis,
    },
    model::{
        event::{Change, EventKind},
        job::Job,
        lane::Lane,
    },
    store::{
        CatalogVersion, Store, StoreError,
        overflow::{documents::Documents, reading::MovedRecord},
        redis::script::{Payload, PayloadRange, Payloads, script},
    },
};

#[derive(Serialize)]
struct ClaimRequest<'a> {
    token: &'a str,
    lease_ms: Millis,
    processing_event: Payload,
    capacity: &'a Capacity,
    max_in_flight: &'a HashMap<String, u32>,
    byte_limits: &'a HashMap<String, usize>,
    /// If this is false, jobs whose record has moved are left in their lanes.
    reads_overflow: bool,
}

#[derive(Deserialize)]
struct ClaimReply {
    tickets: Vec<String>,
    /// The origin of each lane that is not an origin's default lane.
    #[serde(default)]
    origins: HashMap<Lane, Lane>,
    /// One record for each ticket, if they are small enough to be included.
    records: Option<PayloadRange>,
    next_claim_in_ms: Option<u64>,
    left_jobs_behind: bool,
    has_limited_lane: bool,
    has_handlers: bool,
    catalog: CatalogVersion,
}

script!("queue/claim.lua": ClaimRequest<'_> => ClaimReply);

/// The consumer that is claiming jobs.
pub struct Claimant {
    /// The consumer's name in job events.
    pub name: Arc<str>,
    pub lease: Millis,
}

impl Claimant {
    pub fn change(&self, kind: EventKind) -> Change {
        Change { consumer: Some(self.name.clone()), ..Change::new(kind) }
    }
}

pub struct Claim {
    pub jobs: Vec<ClaimedJob>,
    /// When there will be more to claim even if no wake-up comes, such as a retry that falls due.
    pub next_claim_in: Option<Duration>,
    /// Jobs are ready that this consumer had no room for.
    pub left_jobs_behind: bool,
    /// A visited lane has limits, so it may have more jobs ready as soon as these are settled.
    pub has_limited_lane: bool,
}

#[derive(Clone)]
pub struct ClaimedJob {
    pub ticket: Ticket,
    /// If the record has moved, this is an error until [`Self::fetch_record`] has been called.
    pub job: Result<Job, RecordError>,
    moved: Option<MovedRecord>,
    /// The default lane of the origin whose slots the job takes, if the job is in another lane.
    pub origin: Option<Lane>,
    pub lease: Arc<Lease>,
    /// There are handlers that will read the job's events, so the response is worth keeping for them.
    pub has_handlers: bool,
    /// The job's channel is in this version of the catalog, unless it was deleted.
    pub catalog: CatalogVersion,
}

impl ClaimedJob {
    /// Fetches the job's record if it has moved to MongoDB.
    pub async fn fetch_record(&mut self) -> Result<(), StoreError> {
        if let Some(moved) = self.moved.take() {
            self.job = record::decode_job(moved.fetch().await?);
        }
        Ok(())
    }
}

impl Store {
    /// Leases jobs to a consumer. After an error, call this again with the same lease, because the first call may have
    /// run and leased jobs.
    pub async fn claim(
        &self,
        lease: &Arc<Lease>,
        claimant: &Claimant,
        capacity: &Capacity,
    ) -> Result<Claim, StoreError> {
        let mut payloads = Payloads::default();
        let processing_event = payloads.add(record::encode(&claimant.change(EventKind::Processing)));
        let directory = self.directory();
        let request = ClaimRequest {
            token: &lease.token,
            lease_ms: claimant.lease,
            processing_event,
            capacity,
            max_in_flight: directory.configured_max_in_flight(),
            byte_limits: directory.configured_max_bytes(),
            reads_overflow: self.overflow().is_ok_and(Documents::is_readable),
        };
        let has_jobs = |reply: &ClaimReply| !reply.tickets.is_empty();
        let client = self.client(lease.partition);
        let (reply, included) = client.run_replicated_if(&request, &payloads, has_jobs).await?;

        // If the lease runs out before this read, a record may be gone. Settling that job then changes nothing.
        let name_of = |ticket: &String| ["job:", ticket.split(' ').next().unwrap_or_default()].concat();
        let records = match reply.records {
            Some(range) => included.range(range).to_vec(),
            None => client.read_strings(&Vec::from_iter(reply.tickets.iter().map(name_of))).await?,
        };
        let moved = self.moved_records(&records);
        let jobs = reply.tickets.iter().zip(records).zip(moved).filter_map(|((text, record), moved)| {
            let ticket: Ticket =
                text.parse().inspect_err(|_| tracing::error!(text, "skipping a corrupt ticket")).ok()?;
            Some(ClaimedJob {
                origin: reply.origins.get(&ticket.lane).cloned(),
                ticket,
                job: record::decode_job(record),
                moved,
                lease: lease.clone(),
                has_handlers: reply.has_handlers,
                catalog: reply.catalog,
            })
        });
        Ok(Claim {
            jobs: jobs.collect(),
            next_claim_in: reply.next_claim_in_ms.map(Duration::from_millis),
            left_jobs_behind: reply.left_jobs_behind,
            has_limited_lane: reply.has_limited_lane,
        })
    }
}
