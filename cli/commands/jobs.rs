//! `relayer jobs`: lists unfinished jobs, cancels them, and starts them early.

use std::num::NonZeroUsize;

use anyhow::ensure;
use http::Method;
use serde_json::{Value, json};

use crate::{
    bulk::BulkAction,
    client::{Client, given},
    config::ONE_CALL,
    job_filters::{Choice, JobFilters},
    terminal::{cell, error_cell, table},
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct Jobs {
    #[command(subcommand)]
    action: Option<Action>,
    /// The most to list
    #[arg(long, default_value = "50", value_name = "COUNT")]
    limit: NonZeroUsize,
    /// Only those that are pending, processing or retrying
    #[arg(long, global = true)]
    state: Option<String>,
    #[command(flatten)]
    filters: JobFilters,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Cancel them. Those that wait are not delivered, and those in flight get no retry
    Cancel(Choice),
    /// Show one job
    Show {
        /// The job's id or name
        id: String,
    },
    /// Start those that are delayed or retrying now
    Run(Choice),
}

impl Jobs {
    pub async fn run(&self) -> anyhow::Result<()> {
        let (client, query) = (&self.client, self.filters.query(&[("state", &self.state)]));
        let whose = given(&[("owner", &self.filters.owner)]);
        let is_for_one = matches!(
            self.action,
            Some(
                Action::Cancel(Choice { id: Some(_), .. })
                    | Action::Run(Choice { id: Some(_), .. })
                    | Action::Show { .. }
            )
        );
        ensure!(!is_for_one || query == whose, "name a job or a filter, but not both; only --owner goes with a name");
        match &self.action {
            None => {
                let jobs = client.collect(&["jobs"], &query, "jobs", self.limit.get()).await?;
                client.print_list("jobs", jobs, "No unfinished job matches.", listing);
            }
            Some(Action::Cancel(Choice { id: Some(id), .. })) => {
                let is_in_flight = client.call(Method::DELETE, &["jobs", id], &whose).await?["state"] == "processing";
                self.print_counts(u64::from(!is_in_flight), u64::from(is_in_flight));
            }
            Some(Action::Show { id }) => {
                client.print(&client.call(Method::GET, &["jobs", id], &whose).await?, |job| {
                    listing(std::slice::from_ref(job))
                });
            }
            Some(Action::Run(Choice { id: Some(id), .. })) => {
                client.print(&client.call(Method::POST, &["jobs", id, "run"], &whose).await?, |_| {
                    "It is due now.".to_owned()
                });
            }
            Some(Action::Cancel(choice)) => self.cancel_matching(&query, choice).await?,
            Some(Action::Run(choice)) => self.run_matching(&query, choice).await?,
        }
        Ok(())
    }

    async fn cancel_matching(&self, query: &[(&str, &str)], choice: &Choice) -> anyhow::Result<()> {
        let action = BulkAction::new(&self.client, ["jobs", "cancel"], query, choice)?;
        let [cancelled, in_flight] = action.run(["cancelled", "in_flight"], self.lane_depth(query).await).await?;
        if choice.dry_run {
            let text = |_: &Value| format!("{cancelled} would be cancelled.");
            self.client.print(&json!({"ok": true, "cancelled": cancelled}), text);
        } else {
            self.print_counts(cancelled, in_flight);
        }
        action.check_matched(cancelled + in_flight)
    }

    /// This takes one step only, since a job that fails again at once would match again in the next.
    async fn run_matching(&self, query: &[(&str, &str)], choice: &Choice) -> anyhow::Result<()> {
        let action = BulkAction::new(&self.client, ["jobs", "run"], query, choice)?;
        let answer = action.step(None).await?;
        let (started, has_more) = (answer["started"].as_u64().unwrap_or(0), answer["more"] == true);
        let verb = if choice.dry_run { "would be started" } else { "started" };
        let more = if has_more { " Further jobs may match." } else { "" };
        self.client.print(&answer, |_| format!("{started} {verb}.{more}"));
        if has_more { Ok(()) } else { action.check_matched(started) }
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
