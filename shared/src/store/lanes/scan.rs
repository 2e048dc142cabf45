//! Lists the names of lanes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::store::{Store, StoreError, redis::script::script};

/// A listing stops collecting names once it has this many, which bounds the work of sorting them.
const MAX_LISTED: usize = 200_000;

/// A key that lists lanes, by its name in `keys.lua`.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Index {
    Administered,
    Depths,
    Failing,
    Rejections,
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
}

script!("lanes/scan.lua": Scan<'_> => ScanReply);

impl Store {
    /// The lanes of `owner`, or of everyone, that have unfinished jobs, recent rejections or settings.
    pub async fn lane_names(&self, owner: Option<&str>, only_failing: bool) -> Result<BTreeSet<String>, StoreError> {
        let indexes: &[Index] =
            if only_failing { &[Index::Failing] } else { &[Index::Administered, Index::Depths, Index::Rejections] };
        let (pattern, mut names) = (&owner.map_or("*".to_owned(), |owner| format!("{owner}/*")), BTreeSet::new());
        for client in &self.0.clients {
            for &index in indexes {
                let mut next = Some("0".to_owned());
                while let Some(cursor) = next.filter(|_| names.len() < MAX_LISTED) {
                    let ScanReply { cursor, lanes } = client.run(&Scan { index, pattern, cursor }).await?;
                    names.extend(lanes);
                    next = (cursor != "0").then_some(cursor);
                }
            }
        }
        Ok(names)
    }
}
