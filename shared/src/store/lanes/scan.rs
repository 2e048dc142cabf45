//! Lists lanes, with the few counts that they can be sorted by.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::store::{Store, StoreError, redis::script::script};

/// A listing stops collecting names once it has this many, which bounds the work of sorting them.
const MAX_LISTED: usize = 200_000;

/// A key that lists lanes, by its name in `keys.lua`.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Index {
    Administered,
    LaneCounts,
    Failing,
    Rejections,
    Retrying,
}

#[derive(Clone, Copy, Default)]
pub struct LaneCounts {
    pub depth: u64,
    pub retrying: u64,
    pub rejected: u64,
    /// The lane has a last error.
    pub is_failing: bool,
}

#[derive(Serialize)]
struct Scan<'a> {
    index: Index,
    pattern: &'a str,
    cursor: String,
}

#[derive(Deserialize)]
struct ScanReply {
    /// `"0"` once the scan is over.
    cursor: String,
    lanes: Vec<String>,
    numbers: Vec<u64>,
}

script!("lanes/scan.lua": Scan<'_> => ScanReply);

impl Store {
    /// The lanes of `owner`, or of everyone, that have unfinished jobs, recent rejections or settings.
    pub async fn lane_names(&self, owner: Option<&str>, only_failing: bool) -> Result<BTreeSet<String>, StoreError> {
        let indexes: &[Index] =
            if only_failing { &[Index::Failing] } else { &[Index::Administered, Index::LaneCounts, Index::Rejections] };
        Ok(self.scan_lanes(owner, indexes).await?.into_keys().collect())
    }

    /// The same lanes as [`Self::lane_names`] gives, with their counts.
    pub async fn lane_counts(&self, owner: Option<&str>) -> Result<BTreeMap<String, LaneCounts>, StoreError> {
        self.scan_lanes(
            owner,
            &[Index::Failing, Index::Retrying, Index::Rejections, Index::LaneCounts, Index::Administered],
        )
        .await
    }

    async fn scan_lanes(
        &self,
        owner: Option<&str>,
        indexes: &[Index],
    ) -> Result<BTreeMap<String, LaneCounts>, StoreError> {
        let pattern = &owner.map_or("*".to_owned(), |owner| format!("{owner}/*"));
        let mut all = BTreeMap::<String, LaneCounts>::new();
        for client in &self.0.clients {
            for &index in indexes {
                // A scan may give a lane twice, which the map keeps from being counted twice.
                let (mut next, mut found) = (Some("0".to_owned()), BTreeMap::new());
                while let Some(cursor) = next.filter(|_| found.len() < MAX_LISTED && all.len() < MAX_LISTED) {
                    let ScanReply { cursor, lanes, numbers } = client.run(&Scan { index, pattern, cursor }).await?;
                    found.extend(lanes.into_iter().zip(numbers));
                    next = (cursor != "0").then_some(cursor);
                }
                for (lane, number) in found {
                    let counts = all.entry(lane).or_default();
                    match index {
                        Index::Administered => {}
                        Index::LaneCounts => counts.depth += number,
                        Index::Failing => counts.is_failing = true,
                        Index::Rejections => counts.rejected += number,
                        Index::Retrying => counts.retrying += number,
                    }
                }
            }
        }
        Ok(all)
    }
}
