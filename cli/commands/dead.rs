//! `relayer dead`: counts, lists, replays and purges dead letters.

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
pub struct Dead {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, newest first
    #[command(next_help_heading = ONE_CALL)]
    List {
        /// The most to list
        #[arg(long, default_value = "50", value_name = "COUNT")]
        limit: NonZeroUsize,
        #[command(flatten)]
        filters: Filters,
    },
    /// Send them again, each under its own id and with all its retries
    Replay(Letters),
    /// Delete them for good
    Purge(Letters),
}

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
struct Letters {
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
struct Filters {
    /// Only those with exactly this error
    #[arg(long)]
    error: Option<String>,
    /// Only those that failed (error), or that were rejected (completed)
    #[arg(long)]
    state: Option<String>,
    #[command(flatten)]
    common: JobFilters,
}

impl Filters {
    fn query(&self) -> Vec<(&str, &str)> {
        self.common.query(&[("error", &self.error), ("state", &self.state)])
    }
}

impl Dead {
    pub async fn run(&self) -> anyhow::Result<()> {
        let client = &self.client;
        match &self.action {
            None => client.print(&client.call(Method::GET, &["dead", "causes"], &[]).await?, causes),
            Some(Action::List { limit, filters }) => {
                let letters = client.collect(&["dead"], &filters.query(), "jobs", limit.get()).await?;
                client.print_list("jobs", letters, "No dead letter matches.", listing);
            }
            Some(Action::Replay(choice)) => self.apply(choice, "replay", "replayed").await?,
            Some(Action::Purge(choice)) => self.apply(choice, "purge", "purged").await?,
        }
        Ok(())
    }

    async fn apply(&self, Letters { choice, filters }: &Letters, verb: &str, done: &str) -> anyhow::Result<()> {
        let (client, query) = (&self.client, filters.query());
        let print = |count: u64, skipped: u64| {
            let text = |_: &Value| format!("{count} {}{done}.", if choice.dry_run { "would be " } else { "" });
            client.print(&json!({"ok": skipped == 0, done: count, "skipped": skipped}), text);
        };
        if let Some(id) = choice.id.as_deref() {
            let whose = given(&[("owner", &filters.common.owner)]);
            ensure!(query == whose, "name a job or a filter, but not both; only --owner goes with a name");
            match verb {
                "purge" => client.call(Method::DELETE, &["dead", id], &whose).await?,
                _ => client.call(Method::POST, &["dead", id, verb], &whose).await?,
            };
            print(1, 0);
            return Ok(());
        }
        let action = BulkAction::new(client, ["dead", verb], &query, choice)?;
        let [count, skipped] = action.run([done, "skipped"], None).await?;
        print(count, skipped);
        ensure!(skipped == 0, "{skipped} cannot be sent again, since their channel is deleted or their record corrupt");
        action.check_matched(count)
    }
}

fn causes(answer: &Value) -> String {
    let Some(causes) = answer["causes"].as_array().filter(|causes| !causes.is_empty()) else {
        return "There are no dead letters. `relayer lanes` shows the errors of jobs that are still being retried."
            .to_owned();
    };
    let rows = causes.iter().map(|cause| {
        [cell(&cause["count"]), error_cell(&cause["error"]), cell(&cause["lane"]), cell(&cause["latest"])]
    });
    let more = if answer["more"] == true { "\nThere are too many to count them all." } else { "" };
    let advice = "Send them again with `relayer dead replay`, and --all, --error or --lane.";
    format!("{}{more}\n\n{advice}", table(["COUNT", "ERROR", "LANE", "LATEST"], rows))
}

fn listing(letters: &[Value]) -> String {
    let row = |letter: &Value| {
        let [date, id, topic] = ["date", "id", "topic"].map(|field| cell(&letter[field]));
        let location = letter["location"].as_str().map(|location| format!(", with Location {location}"));
        let error = error_cell(&letter["error"]) + &location.unwrap_or_default();
        [date, id, topic, error, format!("{} {}", cell(&letter["request"]["method"]), cell(&letter["request"]["url"]))]
    };
    table(["TIME", "ID", "TOPIC", "ERROR", "REQUEST"], letters.iter().map(row))
}
