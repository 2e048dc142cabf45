//! Reads the ledger, which says what takes the room in Redis and in the overflow.

use std::{collections::BTreeMap, ops::AddAssign};

use serde::{Deserialize, Serialize};

use crate::{
    model::lane::Lane,
    store::{Store, StoreError, overflow::mover::SHORT_SHARE, redis::script::script},
};

/// A report stops collecting lanes once it has this many, which bounds the work of sorting them.
const MAX_LANES: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = UsageKind)]
pub enum Kind {
    Jobs,
    Callbacks,
    Channels,
    Schedules,
    Results,
    DeadLetters,
    /// The responses that dead letters keep.
    FailedResponses,
    LastValues,
    IdempotencyKeys,
    Names,
    /// Queues, URL groups and signing keys.
    QstashSettings,
    /// Finished jobs and their events, which a handler has yet to read.
    Events,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Held {
    /// The bytes in Redis.
    pub bytes: u64,
    /// The bytes that have moved to MongoDB.
    pub overflow_bytes: u64,
}

impl Held {
    fn new(bytes: u64, is_moved: bool) -> Self {
        if is_moved { Self { bytes: 0, overflow_bytes: bytes } } else { Self { bytes, overflow_bytes: 0 } }
    }
}

impl AddAssign for Held {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.overflow_bytes += other.overflow_bytes;
    }
}

#[derive(Default)]
pub struct UsageReport {
    pub users: BTreeMap<String, BTreeMap<Kind, Held>>,
    /// A poll channel's events are under `<the channel's lane>/events`.
    pub lanes: BTreeMap<Lane, Held>,
}

/// The whole deployment's use of its two stores.
pub struct MemoryTotals {
    /// The use and the limit of the fullest primary.
    pub redis_bytes: usize,
    pub redis_limit: usize,
    /// That primary is full enough for backlogs to move.
    pub is_short: bool,
    pub overflow_bytes: usize,
    /// The `--max-overflow` of the consumer that moves backlogs, if one does.
    pub overflow_limit: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Index {
    Users,
    Redis,
    Overflow,
}

#[derive(Serialize)]
struct ReadPage<'a> {
    index: Index,
    pattern: &'a str,
    cursor: String,
}

#[derive(Deserialize)]
struct ReadPageReply {
    /// `"0"` once the scan is over.
    cursor: String,
    users: Vec<UserCount>,
    lanes: Vec<LaneCount>,
}

#[derive(Deserialize)]
struct UserCount {
    name: String,
    kind: Kind,
    bytes: u64,
    is_moved: bool,
}

#[derive(Deserialize)]
struct LaneCount {
    name: Lane,
    bytes: u64,
}

script!("usage/report.lua": ReadPage<'_> => ReadPageReply);

impl Store {
    /// What `owner` holds, or what everyone does.
    pub async fn usage_report(&self, owner: Option<&str>) -> Result<UsageReport, StoreError> {
        let mut report = UsageReport::default();
        let (user_pattern, lane_pattern) =
            (owner.unwrap_or("*"), owner.map_or("*".to_owned(), |owner| format!("{owner}/*")));
        for client in &self.0.clients {
            for (index, pattern) in
                [(Index::Users, user_pattern), (Index::Redis, &lane_pattern), (Index::Overflow, &lane_pattern)]
            {
                // A scan may give an entry twice, so each is first kept under its name.
                let (mut users, mut lanes, mut next) = (BTreeMap::new(), BTreeMap::new(), Some("0".to_owned()));
                while let Some(cursor) = next.filter(|_| lanes.len() < MAX_LANES) {
                    let page = client.run(&ReadPage { index, pattern, cursor }).await?;
                    users
                        .extend(page.users.into_iter().map(|user| ((user.name, user.kind, user.is_moved), user.bytes)));
                    lanes.extend(page.lanes.into_iter().map(|lane| (lane.name, lane.bytes)));
                    next = (page.cursor != "0").then_some(page.cursor);
                }
                for ((user, kind, is_moved), bytes) in users {
                    *report.users.entry(user).or_default().entry(kind).or_default() += Held::new(bytes, is_moved);
                }
                for (lane, bytes) in lanes {
                    *report.lanes.entry(lane).or_default() += Held::new(bytes, index == Index::Overflow);
                }
            }
        }
        Ok(report)
    }

    pub async fn memory_totals(&self) -> Result<MemoryTotals, StoreError> {
        let parts = self.on_each(|client| client.usage()).await?;
        let share = |used: usize, limit: usize| used as f64 / limit as f64;
        let fullest = parts.iter().max_by(|a, b| share(a.used, a.limit).total_cmp(&share(b.used, b.limit)));
        let (redis_bytes, redis_limit) = fullest.map_or((0, 1), |part| (part.used, part.limit));
        Ok(MemoryTotals {
            redis_bytes,
            redis_limit,
            is_short: share(redis_bytes, redis_limit) > SHORT_SHARE,
            overflow_bytes: parts.iter().map(|part| part.overflow).sum(),
            overflow_limit: parts.iter().filter_map(|part| part.overflow_limit).max(),
        })
    }
}
