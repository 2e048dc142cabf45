//! Acts on all the jobs or dead letters that match some filters. The listener does that in steps, each with a cursor.

use anyhow::{Context, ensure};
use http::Method;
use serde_json::Value;

use crate::{
    client::{Client, Query},
    job_filters::Choice,
    terminal::Progress,
};

pub struct BulkAction<'a> {
    client: &'a Client,
    /// The list and the action, as in `["dead", "replay"]`.
    path: [&'a str; 2],
    filters: &'a Query<'a>,
    is_dry_run: bool,
}

impl<'a> BulkAction<'a> {
    /// Refuses an action that was probably not meant for all that it would match.
    pub fn new(
        client: &'a Client,
        path: [&'a str; 2],
        filters: &'a Query<'a>,
        choice: &Choice,
    ) -> anyhow::Result<Self> {
        // A blank filter usually comes from an unset shell variable.
        ensure!(filters.iter().all(|(_, value)| !value.trim().is_empty()), "a filter is blank");
        ensure!(choice.all || !filters.is_empty(), "name an id or a filter, or say --all");
        Ok(Self { client, path, filters, is_dry_run: choice.dry_run })
    }

    pub async fn step(&self, cursor: Option<&str>) -> anyhow::Result<Value> {
        let dry_run = self.is_dry_run.to_string();
        let mut query = [self.filters, &[("all", "true"), ("dry_run", &dry_run)]].concat();
        query.extend(cursor.map(|cursor| ("cursor", cursor)));
        self.client.call(Method::POST, &self.path, &query).await
    }

    /// Takes every step, and returns the sums of two counts in their answers. The first is shown as progress.
    pub async fn run(&self, [done, other]: [&str; 2], total: Option<u64>) -> anyhow::Result<[u64; 2]> {
        let (mut sums, mut cursor, mut progress) = ([0, 0], None::<String>, Progress::start());
        loop {
            let step =
                self.step(cursor.as_deref()).await.with_context(|| format!("stopped with {} {done}", sums[0]))?;
            sums[0] += step[done].as_u64().unwrap_or(0);
            sums[1] += step[other].as_u64().unwrap_or(0);
            progress.show_count(sums[0], total, if self.is_dry_run { "found" } else { done });
            cursor = step["cursor"].as_str().map(str::to_owned);
            if cursor.is_none() {
                return Ok(sums);
            }
        }
    }

    /// Fails if filters were given and matched nothing, since one of them is then likely to be mistyped.
    pub fn check_matched(&self, count: u64) -> anyhow::Result<()> {
        let list = self.path[0];
        ensure!(
            count > 0 || self.filters.is_empty(),
            "none matches; check the filters against what `relayer {list}` shows"
        );
        Ok(())
    }
}
