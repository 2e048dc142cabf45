//! `relayer activity`: shows what the deployment has done in the last hour or day.

use http::Method;
use serde_json::Value;

use crate::{
    client::Client,
    config::ONE_CALL,
    terminal::{cell, table},
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct Activity {
    /// hour, by the minute, or day, by the quarter of an hour
    #[arg(default_value = "hour")]
    last: String,
    #[command(flatten)]
    client: Client,
}

impl Activity {
    pub async fn run(&self) -> anyhow::Result<()> {
        self.client.print(&self.client.call(Method::GET, &["activity"], &[("last", &self.last)]).await?, listing);
        Ok(())
    }
}

fn listing(answer: &Value) -> String {
    let is_busy = |period: &&Value| period["accepted"] != 0 || period["attempts"] != 0 || period["backlog"] != 0;
    let fields =
        ["start", "accepted", "delivered", "rejected", "failed", "backlog", "failed_attempts", "mean_ms", "max_ms"];
    let rows: Vec<_> = answer["periods"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(is_busy)
        .map(|period| fields.map(|field| cell(&period[field])))
        .collect();
    if rows.is_empty() {
        return "Nothing has happened in this time.".to_owned();
    }
    table(
        ["FROM", "ACCEPTED", "DELIVERED", "REJECTED", "FAILED", "BACKLOG", "FAILED ATTEMPTS", "MEAN MS", "MAX MS"],
        rows.into_iter(),
    )
}
