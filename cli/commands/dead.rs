//! `relayer dead`: counts, lists, replays and purges dead letters.

use std::num::NonZeroUsize;

use anyhow::{Context, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::{
    client::{Client, given},
    config::ONE_CALL,
    job_filters::{Choice, JobFilters, check_bulk},
    terminal::{Progress, cell, error_cell, table},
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

    async fn apply(
        &self,
        Letters { choice: Choice { id, all, dry_run }, filters }: &Letters,
        verb: &str,
        done: &str,
    ) -> anyhow::Result<()> {
        let (client, query) = (&self.client, filters.query());
        let (mut count, mut skipped) = (0, 0);
        if let Some(id) = id.as_deref() {
            let whose = given(&[("owner", &filters.common.owner)]);
            ensure!(query == whose, "name a job or a filter, but not both; only --owner goes with a name");
            let (method, path) = if verb == "purge" {
                (Method::DELETE, &["dead", id][..])
            } else {
                (Method::POST, &["dead", id, verb][..])
            };
            count = client.call(method, path, &whose).await.map(|_| 1)?;
        } else {
            check_bulk(&query, *all)?;
            let dry_run_text = dry_run.to_string();
            let (mut cursor, mut progress) = (Some(String::new()), Progress::start());
            while let Some(from) = &cursor {
                let step = [&query[..], &[("all", "true"), ("dry_run", &dry_run_text), ("cursor", from)]].concat();
                let step = client
                    .call(Method::POST, &["dead", verb], &step)
                    .await
                    .with_context(|| format!("stopped with {count} {done}"))?;
                count += step[done].as_u64().unwrap_or(0);
                skipped += step["skipped"].as_u64().unwrap_or(0);
                cursor = step["cursor"].as_str().map(str::to_owned);
                progress.show_count(count, None, if *dry_run { "found" } else { done });
            }
        }
        let text = |_: &Value| format!("{count} {}{done}.", if *dry_run { "would be " } else { "" });
        client.print(&json!({"ok": skipped == 0, done: count, "skipped": skipped}), text);
        ensure!(
            count + skipped > 0 || query.is_empty(),
            "none matches; check the filters against what `relayer dead` shows"
        );
        ensure!(skipped == 0, "{skipped} cannot be sent again, since their channel is deleted or their record corrupt");
        Ok(())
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
