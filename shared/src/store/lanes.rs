//! Lanes as an operator sees and limits them.

use std::collections::BTreeSet;

use redis::Cmd;

use super::{Store, StoreError, script};
use crate::{lane::Lane, policy::Wishes, rate::Rate, units::Millis};

/// A listing sorts no more names than this.
const MOST_LISTED: usize = 200_000;

pub struct LaneStatus {
    pub lane: Lane,
    /// All its unfinished jobs, delayed ones too.
    pub depth: u64,
    pub in_flight: u64,
    /// How long the first in line has waited.
    pub oldest_age: Millis,
    pub state: String,
    pub wishes: Wishes,
    pub admin_concurrency: Option<u32>,
    pub admin_rate: Option<Rate>,
}

/// What an admin sets. An inner `None` removes a limit.
#[derive(Default)]
pub struct LaneChange {
    pub concurrency: Option<Option<u32>>,
    pub rate: Option<Option<Rate>>,
    pub is_paused: Option<bool>,
}

type Row = (u64, u64, u64, String, u32, u64, bool, u32, u64);

impl Store {
    /// The lanes of `owner`, or of everyone, that have unfinished jobs or an admin's settings.
    pub async fn lane_names(&self, owner: Option<&str>) -> Result<BTreeSet<String>, StoreError> {
        let (pattern, mut names) = (owner.map_or("*".to_owned(), |owner| format!("{owner}/*")), BTreeSet::new());
        for source in ["admin", "jobs"] {
            let mut cursor = Some("0".to_owned());
            while let Some(from) = cursor.filter(|_| names.len() < MOST_LISTED) {
                let arguments = |command: &mut Cmd| _ = command.arg(source).arg(&pattern).arg(&from);
                let (next, found): (String, Vec<String>) = self.link.run(&script::LANES_SCAN, arguments).await?;
                names.extend(found);
                cursor = (next != "0").then_some(next);
            }
        }
        Ok(names)
    }

    pub async fn lanes(&self, lanes: Vec<Lane>) -> Result<Vec<LaneStatus>, StoreError> {
        let rows: Vec<Row> = self
            .link
            .run(&script::LANES_READ, |command| lanes.iter().for_each(|lane| _ = command.arg(lane.as_str())))
            .await?;
        let (count, rate) = (
            |count: u32| (count > 0).then_some(count),
            |interval_micros: u64| (interval_micros > 0).then_some(Rate { interval_micros }),
        );
        let status = |(
            lane,
            (depth, in_flight, age, state, limit, interval, is_ordered, admin_limit, admin_interval),
        ): (Lane, Row)| LaneStatus {
            lane,
            depth,
            in_flight,
            oldest_age: Millis::seconds(age),
            state,
            wishes: Wishes { concurrency: count(limit), rate: rate(interval), is_ordered: Some(is_ordered) },
            admin_concurrency: count(admin_limit),
            admin_rate: rate(admin_interval),
        };
        Ok(lanes.into_iter().zip(rows).map(status).collect())
    }

    pub async fn change_lane(&self, lane: &Lane, change: &LaneChange) -> Result<(), StoreError> {
        let fields = [
            ("admin_limit", change.concurrency.map(|limit| limit.map_or(0, u64::from))),
            ("admin_interval", change.rate.map(|rate| rate.map_or(0, |rate| rate.interval_micros))),
            ("is_paused", change.is_paused.map(u64::from)),
        ];
        let given: Vec<_> = fields.into_iter().filter_map(|(field, value)| Some((field, value?))).collect();
        self.link.run(&script::LANE_SET, |command| _ = command.arg(lane.as_str()).arg(&given)).await
    }

    /// Forgets what callers asked of lanes that have been idle for this long.
    pub async fn lapse_lanes(&self, idle: Millis) -> Result<(), StoreError> {
        while self.link.run(&script::LANES_LAPSE, |command| _ = command.arg(idle.0)).await? {}
        Ok(())
    }
}
