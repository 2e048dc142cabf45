//! Counts dead letters by what went wrong and in which lane.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
};

use serde::{Deserialize, Serialize};

use crate::store::{DeadFilter, Store, StoreError, redis::script::script};

/// Limits the script calls for one count. Each call examines up to 2,000 dead letters.
const MAX_CALLS: usize = 128;
const MAX_CAUSES: usize = 1000;

#[derive(Deserialize)]
pub struct Cause {
    pub error: String,
    pub lane: String,
    pub count: u64,
    /// The latest time of death, in Unix microseconds.
    pub latest: i64,
}

#[derive(Serialize)]
struct CountCauses<'a> {
    owner: Option<&'a str>,
    before_us: i64,
}

#[derive(Deserialize)]
struct CountCausesReply {
    causes: Vec<Cause>,
    /// The time of death of the last letter that was examined, if there may be more letters.
    reached_us: Option<i64>,
}

script!("dead/causes.lua": CountCauses<'_> => CountCausesReply);

impl Store {
    /// Returns the causes, most common first, and whether a limit left out some letters or causes.
    pub async fn causes_of_death(&self, owner: Option<&str>) -> Result<(Vec<Cause>, bool), StoreError> {
        let mut sums = HashMap::<_, Cause>::new();
        let mut unread: VecDeque<_> = self.0.clients.iter().map(|client| (client, DeadFilter::END_OF_TIME)).collect();
        for _ in 0..MAX_CALLS + self.0.clients.len() {
            let Some((client, before_us)) = unread.pop_front() else { break };
            let reply = client.run(&CountCauses { owner, before_us }).await?;
            for cause in reply.causes {
                let (count, latest) = (cause.count, cause.latest);
                sums.entry((cause.error.clone(), cause.lane.clone()))
                    .and_modify(|sum| (sum.count, sum.latest) = (sum.count + count, sum.latest.max(latest)))
                    .or_insert(cause);
            }
            unread.extend(reply.reached_us.map(|reached| (client, reached)));
        }
        let mut causes: Vec<_> = sums.into_values().collect();
        causes.sort_by_key(|cause| Reverse((cause.count, cause.latest)));
        let has_more = !unread.is_empty() || causes.len() > MAX_CAUSES;
        causes.truncate(MAX_CAUSES);
        Ok((causes, has_more))
    }
}
