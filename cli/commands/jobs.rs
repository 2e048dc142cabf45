//! `relayer jobs`: lists unfinished jobs, cancels them, and starts one early.

use std::num::NonZeroUsize;

use anyhow::{Context, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::{
    client::{Client, given},
    config::ONE_CALL,
    terminal::{Progress, cell, error_cell, table},
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct Jobs {
    #[command(subcommand)]
    action: Option<Action>,
    /// The most to list
    #[arg(long, default_value = "50", value_name = "COUNT")]
    limit: NonZeroUsize,
    #[command(flatten)]
    filters: Filters,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Cancel them. Those that wait are not delivered, and those in flight get no retry
    #[command(next_help_heading = ONE_CALL)]
    Cancel {
        /// One job's id or name
        #[arg(conflicts_with = "all")]
        id: Option<String>,
        /// Every one, which needs saying when there is no filter
        #[arg(long)]
        all: bool,
    },
    /// Show one job
    Show {
        /// The job's id or name
        id: String,
    },
    /// Start a delayed or retrying job now
    Run {
        /// The job's id or name
        id: String,
    },
}

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
struct Filters {
    /// Only those that are pending, processing or retrying
    #[arg(long, global = true)]
    state: Option<String>,
    /// Only those of this lane
    #[arg(long, global = true)]
    lane: Option<String>,
    /// Only those with this topic
    #[arg(long, global = true)]
    topic: Option<String>,
    /// Only those of this user. With a name, the user whose name it is
    #[arg(long, global = true, value_name = "USER")]
    owner: Option<String>,
}

impl Jobs {
    pub async fn run(&self) -> anyhow::Result<()> {
        let (client, Filters { state, lane, topic, owner }) = (&self.client, &self.filters);
        let query = given(&[("state", state), ("lane", lane), ("topic", topic), ("owner", owner)]);
        let whose = given(&[("owner", owner)]);
        let is_for_one =
            matches!(self.action, Some(Action::Cancel { id: Some(_), .. } | Action::Show { .. } | Action::Run { .. }));
        ensure!(!is_for_one || query == whose, "name a job or a filter, but not both; only --owner goes with a name");
        match &self.action {
            None => {
                let jobs = client.collect(&["jobs"], &query, "jobs", self.limit.get()).await?;
                client.print_list("jobs", jobs, "No unfinished job matches.", listing);
            }
            Some(Action::Cancel { id: Some(id), .. }) => {
                let is_in_flight = client.call(Method::DELETE, &["jobs", id], &whose).await?["state"] == "processing";
                self.print_counts(u64::from(!is_in_flight), u64::from(is_in_flight));
            }
            Some(Action::Show { id }) => {
                client.print(&client.call(Method::GET, &["jobs", id], &whose).await?, |job| {
                    listing(std::slice::from_ref(job))
                });
            }
            Some(Action::Run { id }) => {
                client.print(&client.call(Method::POST, &["jobs", id, "run"], &whose).await?, |_| {
                    "It is due now.".to_owned()
                });
            }
            Some(Action::Cancel { id: None, all }) => {
                // A blank filter usually comes from an unset shell variable, and must not end up matching every job.
                ensure!(query.iter().all(|(_, value)| !value.trim().is_empty()), "a filter is blank");
                ensure!(*all || !query.is_empty(), "name an id or a filter, or say --all");
                self.cancel_matching(&query).await?;
            }
        }
        Ok(())
    }

    async fn cancel_matching(&self, query: &[(&str, &str)]) -> anyhow::Result<()> {
        let (client, total) = (&self.client, self.lane_depth(query).await);
        let (mut cancelled, mut in_flight, mut cursor, mut progress) = (0, 0, Some(String::new()), Progress::start());
        while let Some(from) = &cursor {
            let step = client
                .call(Method::POST, &["jobs", "cancel"], &[query, &[("all", "true"), ("cursor", from)]].concat())
                .await;
            let step = step.with_context(|| format!("stopped with {cancelled} cancelled"))?;
            cancelled += step["cancelled"].as_u64().unwrap_or(0);
            in_flight += step["in_flight"].as_u64().unwrap_or(0);
            cursor = step["cursor"].as_str().map(str::to_owned);
            progress.show_count(cancelled, total, "cancelled");
        }
        drop(progress);
        self.print_counts(cancelled, in_flight);
        ensure!(
            cancelled > 0 || in_flight > 0 || query.is_empty(),
            "none matches; filters are exact, as `relayer jobs` shows them"
        );
        Ok(())
    }

    fn print_counts(&self, cancelled: u64, in_flight: u64) {
        self.client.print(&json!({"ok": true, "cancelled": cancelled, "in_flight": in_flight}), |_| match in_flight {
            0 => format!("{cancelled} cancelled."),
            _ => format!("{cancelled} cancelled. {in_flight} in flight will finish the attempt, and get no retry."),
        });
    }

    /// How many jobs there are to cancel, which is known only when a whole lane is emptied.
    async fn lane_depth(&self, query: &[(&str, &str)]) -> Option<u64> {
        let [("lane", lane)] = query else { return None };
        self.client.call(Method::GET, &["lanes", lane], &[]).await.ok()?["depth"].as_u64()
    }
}

fn listing(jobs: &[Value]) -> String {
    let row = |job: &Value| {
        let [id, name, state, attempts, next, lane] =
            ["id", "name", "state", "attempts", "next_attempt", "lane"].map(|field| cell(&job[field]));
        let request = format!("{} {}", cell(&job["request"]["method"]), cell(&job["request"]["url"]));
        [id, name, state, attempts, next, lane, request, error_cell(job.get("error").unwrap_or(&job["last_error"]))]
    };
    table(["ID", "NAME", "STATE", "ATTEMPTS", "NEXT", "LANE", "REQUEST", "LAST ERROR"], jobs.iter().map(row))
}
