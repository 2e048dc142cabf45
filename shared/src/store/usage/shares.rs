//! The refusal of work that is over a share of Redis's memory, and the hard limits that scripts check with the shares.
//! `include/shares.lua` makes the decisions.

use std::{
    collections::HashMap,
    fmt,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::{
    codec::units::Size,
    model::{id::Partition, pubsub::ChannelKey},
    store::{Store, StoreError, redis::script::script},
};

/// How long we rely on what a user with a limit held in other partitions.
const MAX_TOTALS_AGE: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct OverShare {
    pub party: Party,
    /// The name of the lane or the user.
    name: String,
    held: usize,
    /// The bytes that were refused.
    #[serde(default)]
    wanted: usize,
    /// Bytes are moving to MongoDB, or handlers are catching up, so there may be room in a moment.
    #[serde(default)]
    pub may_fit_soon: bool,
    /// The channel that the work was for.
    #[serde(skip)]
    pub(in crate::store) channel: Option<ChannelKey>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Party {
    User,
    /// The user, who has reached their `max_bytes`.
    Limit,
    Lane,
    Responses,
    IdempotencyKeys,
    LastValues,
    /// The user's finished jobs, which are kept until the handlers have read their events.
    Events,
}

impl fmt::Display for OverShare {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHARE: &str = "share of Redis's memory";
        let (name, held) = (&self.name, Size(self.held));
        if let Some(channel) = &self.channel {
            write!(formatter, "{channel} has no room: ")?;
        }
        match self.party {
            Party::User if self.held < self.wanted => write!(
                formatter,
                "this needs {}, which is more than the {SHARE} that user {name} has now",
                Size(self.wanted)
            ),
            Party::User => {
                write!(formatter, "user {name} holds {held}, and is over their {SHARE}; GET /usage shows what takes it")
            }
            Party::Limit => write!(
                formatter,
                "user {name} holds {held}, and is at their limit (max_bytes); GET /usage shows what takes it"
            ),
            Party::Lane if self.channel.is_some() => write!(formatter, "it holds {held}, and is over its {SHARE}"),
            Party::Lane => write!(
                formatter,
                "lane {name} holds {held}, and is over its {SHARE}; wait for its jobs, or cancel them with POST /jobs/cancel"
            ),
            Party::Responses => write!(
                formatter,
                "the results and callbacks of user {name} take {held}, and are over their {SHARE}; delete results with \
                 DELETE /response/<id>, ask for less with X-Relayer-Persistence, or lower --result-ttl"
            ),
            Party::Events => write!(
                formatter,
                "finished jobs of user {name} wait for an event handler, take {held}, and are over the user's {SHARE}; \
                 GET /handlers shows which handler is behind"
            ),
            Party::IdempotencyKeys => write!(
                formatter,
                "the idempotency keys of user {name} take {held}, and are over their {SHARE}; lower --idempotency-window"
            ),
            Party::LastValues => write!(
                formatter,
                "the last values of user {name} take {held}, and are over their {SHARE}, so no new topic gets one; \
                 publish with \"retain\":false, set --last-value-ttl, or delete topics"
            ),
        }
    }
}

/// How many bytes each user who has a `max_bytes` may hold in one partition.
pub type ByteLimits = HashMap<String, usize>;

/// What each user with a limit held in each partition, and when that was read.
#[derive(Default)]
pub struct TotalsCache(Mutex<HashMap<String, (Instant, Vec<usize>)>>);

#[derive(Serialize)]
struct ReadTotal<'a> {
    user: &'a str,
}

#[derive(Deserialize)]
struct ReadTotalReply {
    bytes: usize,
}

script!("usage/user_total.lua": ReadTotal<'_> => ReadTotalReply);

#[derive(Serialize)]
struct CheckResponseRoom<'a> {
    users: &'a [String],
    byte_limits: ByteLimits,
}

#[derive(Deserialize)]
struct CheckResponseRoomReply {
    users: Vec<String>,
}

script!("usage/response_room.lua": CheckResponseRoom<'_> => CheckResponseRoomReply);

impl Store {
    /// Returns those of `users` for whom this partition has room to store a large response.
    pub async fn users_with_room(&self, partition: Partition, users: &[String]) -> Result<Vec<String>, StoreError> {
        let byte_limits = self.byte_limits(partition, users.iter().map(String::as_str).collect()).await;
        Ok(self.client(partition).run(&CheckResponseRoom { users, byte_limits }).await?.users)
    }

    /// A limit covers all partitions, so what a user holds in the others is subtracted from it.
    pub(in crate::store) async fn byte_limits(&self, partition: Partition, users: Vec<&str>) -> ByteLimits {
        let (directory, mut limits) = (self.directory(), ByteLimits::new());
        for user in users {
            if let Some(limit) = directory.max_bytes(user).filter(|_| !limits.contains_key(user)) {
                let totals = if self.partitions().count > 1 { self.totals_of(user).await } else { vec![0] };
                let elsewhere = totals.iter().sum::<usize>() - totals[partition.index()];
                limits.insert(user.to_owned(), limit.saturating_sub(elsewhere));
            }
        }
        limits
    }

    /// A partition that does not answer counts as empty, so that it holds up no work in the others.
    async fn totals_of(&self, user: &str) -> Vec<usize> {
        let cache = || self.0.user_totals.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, totals)) = cache().get(user).filter(|(read_at, _)| read_at.elapsed() < MAX_TOTALS_AGE) {
            return totals.clone();
        }
        let read = async |partition| match self.is_unavailable(partition) {
            true => 0,
            false => self.client(partition).run(&ReadTotal { user }).await.map_or(0, |reply| reply.bytes),
        };
        let totals = join_all(self.partitions().all().map(read)).await;
        cache().insert(user.to_owned(), (Instant::now(), totals.clone()));
        totals
    }
}
