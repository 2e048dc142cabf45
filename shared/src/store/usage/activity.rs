//! Keeps a day of the deployment's totals and attempts by the minute, for the dashboard's charts.

use serde::{Deserialize, Serialize};

use super::status::Status;
use crate::store::{
    Store, StoreError,
    redis::script::{Done, script},
};

const MINUTE_MS: i64 = 60_000;

/// Some requests to targets, and how long they took.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Attempts {
    pub count: u64,
    /// Those that got no 2xx.
    pub failed: u64,
    pub total_us: u64,
    pub max_us: u64,
}

impl Attempts {
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.failed += other.failed;
        self.total_us += other.total_us;
        self.max_us = self.max_us.max(other.max_us);
    }
}

/// Counts of jobs. Stored ones count from the namespace's start.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct JobCounts {
    pub accepted: u64,
    pub delivered: u64,
    pub rejected: u64,
    pub failed: u64,
}

impl JobCounts {
    fn since(self, earlier: Self) -> Self {
        Self {
            accepted: self.accepted.saturating_sub(earlier.accepted),
            delivered: self.delivered.saturating_sub(earlier.delivered),
            rejected: self.rejected.saturating_sub(earlier.rejected),
            failed: self.failed.saturating_sub(earlier.failed),
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Minute {
    totals: JobCounts,
    backlog: u64,
    attempts: Attempts,
    /// A baseline is stored only if nothing else is, and as the previous minute. It keeps all that a deployment has ever done
    /// from showing as the work of its first recorded minute.
    is_baseline: bool,
}

impl Minute {
    pub fn new(status: &Status, attempts: Attempts) -> Self {
        let &Status { accepted, delivered, rejected, failed, backlog, .. } = status;
        Self { totals: JobCounts { accepted, delivered, rejected, failed }, backlog, attempts, is_baseline: false }
    }

    pub fn as_baseline(self) -> Self {
        Self { is_baseline: true, ..self }
    }
}

/// What happened in some minutes.
pub struct Period {
    /// In Unix milliseconds.
    pub start: i64,
    pub jobs: JobCounts,
    /// The backlog at the period's end.
    pub backlog: u64,
    pub attempts: Attempts,
}

#[derive(Serialize)]
struct Note {
    minute: Minute,
}

script!("usage/activity_note.lua": Note => Done);

#[derive(Serialize)]
struct Read {}

#[derive(Deserialize)]
struct ReadReply {
    /// The number of the present minute.
    now: i64,
    minutes: Vec<Numbered>,
}

#[derive(Deserialize)]
struct Numbered {
    number: i64,
    minute: Minute,
}

script!("usage/activity_read.lua": Read => ReadReply);

impl Store {
    pub async fn note_activity(&self, minute: Minute) -> Result<(), StoreError> {
        self.home().run(&Note { minute }).await.map(drop)
    }

    /// The last `count` periods of `length` minutes, oldest first. The last is still going on.
    pub async fn activity(&self, count: i64, length: i64) -> Result<Vec<Period>, StoreError> {
        let ReadReply { now, mut minutes } = self.home().run(&Read {}).await?;
        minutes.sort_by_key(|stored| stored.number);
        minutes.push(Numbered { number: now, minute: Minute::new(&self.status().await?, Attempts::default()) });
        Ok(periods(&minutes, now / length - count + 1..=now / length, length))
    }
}

fn periods(minutes: &[Numbered], numbers: impl Iterator<Item = i64>, length: i64) -> Vec<Period> {
    let at_first = minutes.first().map(|first| first.minute).filter(|first| first.is_baseline).unwrap_or_default();
    let period = |number: i64| {
        let [from, to] =
            [number, number + 1].map(|edge| minutes.partition_point(|stored| stored.number < edge * length));
        let [before, after] = [from, to].map(|index| minutes[..index].last().map_or(at_first, |stored| stored.minute));
        let mut attempts = Attempts::default();
        minutes[from..to].iter().for_each(|stored| attempts.add(stored.minute.attempts));
        let backlog = if to == 0 { 0 } else { after.backlog };
        Period { start: number * length * MINUTE_MS, jobs: after.totals.since(before.totals), backlog, attempts }
    };
    numbers.map(period).collect()
}
