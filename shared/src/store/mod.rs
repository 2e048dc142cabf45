//! The only code that speaks to Redis. Each transition is one script in `lua/`; `lua/include/keys.lua` lists the keys.

mod batches;
mod checkup;
mod claim;
mod dead;
mod dialer;
mod enqueue;
mod error;
mod events;
mod fitness;
mod handlers;
mod hints;
mod jobs;
mod lanes;
mod lease;
mod link;
mod new_job;
mod record;
mod replicas;
mod result;
mod schedules;
mod script;
mod sentinels;
mod settle;
mod ticket;
mod topics;
mod topology;
mod usage;

use std::sync::Arc;

pub use checkup::Checkup;
pub use claim::{Capacity, Claim, Claimant, Claimed, Holding};
pub use dead::{DeadFilter, DeadLetter, DeadPage};
pub use enqueue::{Admission, Intake};
pub use error::StoreError;
pub use events::{EventBatch, LoggedEvent, Turn};
pub use handlers::{HandlerStatus, Registration};
pub use hints::{Hint, Watch};
pub use jobs::{Cancellation, Found, Progress};
pub use lanes::{LaneChange, LaneStatus};
pub use lease::Renewal;
pub use new_job::{NewJob, Start};
pub use record::CorruptRecord;
pub use result::StoredResult;
pub use schedules::Schedule;
pub use settle::{Settlement, Verdict};
pub use ticket::{Kind, Ticket};
use topics::CatalogCache;
pub use topics::{
    Catalog, CatalogVersion, Creation, Deletion, Depth, Linking, LiveFeed, LiveMessage, Origin, PollTerms, Polled,
    Publication, PublishError, Publisher, Resource, Taken,
};
pub use usage::Usage;

use crate::{id::Partition, settings::Settings};
use hints::Hints;
use link::Link;

/// One Redis has one partition.
const PARTITION: Partition = Partition(0);

/// A handle on one namespace. Clones share their connections.
#[derive(Clone)]
pub struct Store {
    link: Arc<Link>,
    catalog: Arc<CatalogCache>,
}

impl Store {
    /// Connects, and keeps reconnecting in the background. A Redis that is away is no error; one that is unfit is.
    /// No call goes through before `handlers` are registered, so none of them misses an event of this process.
    pub async fn open(settings: &Settings, hints: &[Hint], handlers: Vec<Registration>) -> Result<Self, StoreError> {
        let prefix = format!("{}:{{{}}}:", settings.namespace, PARTITION.0);
        Ok(Self {
            link: Link::open(settings, Hints::new(&prefix, hints, &handlers), handlers, &prefix).await?,
            catalog: Arc::default(),
        })
    }

    /// The partition that new jobs go to.
    pub fn partition(&self) -> Partition {
        PARTITION
    }

    /// The hosts on which a Redis or sentinel of this deployment has this port.
    pub fn hosts_on(&self, port: u16) -> Vec<String> {
        self.link.hosts_on(port)
    }
}
