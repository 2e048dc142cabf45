//! The only code that talks to Redis, and to its overflow in MongoDB.
//! Each change of state is one Lua script, kept beside the Rust that calls it.
//! Start with `redis/script.rs` for how scripts are called, and `redis/include/keys.lua` for what is stored.

mod alerts;
mod dead;
mod erase;
mod error;
mod events;
mod inbound;
mod lanes;
mod migrate;
mod names;
mod overflow;
mod qstash;
mod queue;
mod redis;
mod resources;
mod schedules;
mod topics;
mod usage;
mod users;

use std::sync::{Arc, OnceLock};

use futures_util::future::{join_all, try_join_all};

use self::redis::{deployment::Deployment, dialer::Dialer, partition_client::PartitionClient};
pub use self::{
    alerts::{Outbox, Transition},
    dead::{
        causes::Cause,
        list::{DeadFilter, DeadLetter, DeadPage},
    },
    erase::Unfinished,
    error::StoreError,
    events::{
        handlers::HandlerStatus,
        registration::Registration,
        take::{EventBatch, HandlerLease, LoggedEvent, WantedEvents},
    },
    lanes::scan::LaneCounts,
    lanes::{
        read::{LaneSettings, LaneState, LaneStatus, WindowStatus},
        set::{LaneChange, TooManyLanes},
    },
    overflow::{documents::Documents, mover::Mover},
    qstash::records::UserRecord,
    queue::{
        audit::{AuditMode, AuditPass, AuditScan, Stranded},
        cancel::{CancelCounts, Cancellation},
        capacity::{Capacity, Occupancy},
        claim::{Claim, Claimant, ClaimedJob},
        intake::{Accepted, Intake, Refusal},
        jobs::{Found, Progress},
        lease::{Lease, Renewal},
        result::StoredResult,
        run_now::RunNow,
        settle::SettleReply,
        settlement::Settlement,
        submission::Submission,
        ticket::{JobKind, Ticket},
        walk::{JobCursor, JobFilter, JobPage, ListedJob},
    },
    redis::{
        batches::BatchId,
        checkup::{Checkup, ServerFacts},
        memory::INTAKE_SHARE,
        partitions::Partitions,
        records::RecordRefusal,
        wakeups::{Wakeup, Watch},
    },
    resources::{
        links::{LinkChange, Linking},
        tree::{Creation, Deletion, Resource},
    },
    schedules::list::{Run, RunOutcome, Schedule},
    topics::{
        catalog::{Catalog, CatalogVersion, Link},
        channels::ChannelStatus,
        live::{LiveFeed, LiveMessage},
        poll::{PollGuard, PollLimits, Polled},
        publication::{Origin, Publication, PublishError},
        publisher::Publisher,
    },
    usage::{
        activity::{Attempts, Minute, Period},
        memory::Usage,
        report::{Held, Kind, MemoryTotals, UsageReport},
        shares::{OverShare, Party},
        status::Status,
    },
    users::UserList,
};
use self::{
    inbound::InboundCache,
    qstash::signing_keys::SignerCache,
    topics::{catalog_cache::CatalogCache, plan::StepPacer},
    usage::shares::TotalsCache,
    users::DirectoryCache,
};
use crate::{
    codec::units::Millis,
    model::id::{Id, Partition},
    runtime::settings::Settings,
};

/// A handle on one namespace. Clones share their connections.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    deployment: Arc<Deployment>,
    /// One client for each partition, in order.
    clients: Vec<PartitionClient>,
    catalog: CatalogCache,
    directory: DirectoryCache,
    inbound: InboundCache,
    user_totals: TotalsCache,
    signers: SignerCache,
    plan_steps: StepPacer,
    overflow: OnceLock<Documents>,
    /// How long the result of a job that this process cancels is kept.
    result_ttl: Millis,
}

impl Store {
    /// Connects, migrates data of an older format, and keeps reconnecting in the background.
    ///
    /// Opening fails if this Redis can never work for Relayer, but not if it is merely unreachable. `handlers` are
    /// registered before any other call goes through, so none of them misses an event from this process.
    pub async fn open(
        settings: &Settings,
        wakeups: &[Wakeup],
        handlers: Vec<Registration>,
    ) -> Result<Self, StoreError> {
        Self::connect(Deployment::new(settings, wakeups, handlers)?, settings).await
    }

    /// Opens a store for `relayer doctor`. It does not write the format mark of a new namespace, or migrate an old one.
    pub async fn open_read_only(settings: &Settings) -> Result<Self, StoreError> {
        let mut deployment = Deployment::new(settings, &[], Vec::new())?;
        deployment.is_read_only = true;
        Self::connect(deployment, settings).await
    }

    async fn connect(deployment: Deployment, settings: &Settings) -> Result<Self, StoreError> {
        let deployment = Arc::new(deployment);
        let open = |partition| PartitionClient::open(Dialer::new(deployment.clone(), &settings.namespace, partition));
        let mut clients = vec![open(Partition(0)).await?];
        clients.extend(try_join_all(deployment.partitions.all().skip(1).map(open)).await?);
        let (catalog, directory, inbound, user_totals, signers, plan_steps, overflow) = Default::default();
        Ok(Self(Arc::new(Shared {
            deployment,
            clients,
            catalog,
            directory,
            inbound,
            user_totals,
            signers,
            plan_steps,
            overflow,
            result_ttl: settings.result_ttl,
        })))
    }

    /// Returns once a newer release has migrated the namespace. No call works from then on, so the process should stop.
    pub async fn until_outdated(&self) -> StoreError {
        StoreError::NewerFormat(*self.0.deployment.newer_format.wait().await)
    }

    /// Stops watching Redis, for all clones. `relayer up` stops its Redis next, which is no outage to report.
    pub fn close(&self) {
        self.0.clients.iter().for_each(PartitionClient::stop_reconnecting);
    }

    pub fn partitions(&self) -> Partitions {
        self.0.deployment.partitions
    }

    /// Whether calls to this partition would fail or wait. A task that goes through all partitions should skip it.
    pub fn is_unavailable(&self, partition: Partition) -> bool {
        self.client(partition).is_unavailable()
    }

    /// Makes an id for a message or a channel, both of which live in the home partition.
    pub fn new_id(&self) -> Id {
        Id::new(self.partitions().home)
    }

    /// The hosts on which a Redis or sentinel of this deployment has this port.
    pub fn hosts_on(&self, port: u16) -> Vec<String> {
        self.0.deployment.hosts_on(port)
    }

    /// An id that a caller made up may name a partition that does not exist. Such a number wraps around to a real
    /// partition, where the id is simply not found.
    fn client(&self, partition: Partition) -> &PartitionClient {
        &self.0.clients[partition.index() % self.0.clients.len()]
    }

    /// The client of the partition that has the topics, channels and users.
    fn home(&self) -> &PartitionClient {
        self.client(self.partitions().home)
    }

    /// Makes a call to every partition at once. If one call fails, the others still run to their end.
    async fn on_each<'a, T, F>(&'a self, call: impl Fn(&'a PartitionClient) -> F) -> Result<Vec<T>, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        join_all(self.0.clients.iter().map(call)).await.into_iter().collect()
    }
}
