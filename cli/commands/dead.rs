//! `relayer dead`: counts, lists, replays and purges dead letters.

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
    Replay(Choice),
    /// Delete them for good
    Purge(Choice),
}

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
struct Choice {
    /// One job's id or name
    #[arg(conflicts_with_all = ["all", "topic", "lane", "channel", "error", "since", "until"])]
    id: Option<String>,
    /// Every one, which needs saying when there is no filter
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
struct Filters {
    /// Only those with exactly this error
    #[arg(long)]
    error: Option<String>,
    /// Only those of this lane
    #[arg(long)]
    lane: Option<String>,
    /// Only those of this channel. --topic is then the channel's topic or filter
    #[arg(long, requires = "topic")]
    channel: Option<String>,
    /// Only those with this topic
    #[arg(long)]
    topic: Option<String>,
    /// From this time: RFC 3339, a date (in UTC), or 2h for two hours ago
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Up to this time
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
}

impl Filters {
    fn query(&self) -> Vec<(&str, &str)> {
        let Self { error, lane, channel, topic, since, until } = self;
        given(&[
            ("error", error),
            ("lane", lane),
            ("channel", channel),
            ("topic", topic),
            ("since", since),
            ("until", until),
        ])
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

    async fn apply(&self, Choice { id, all, filters }: &Choice, verb: &str, done: &str) -> anyhow::Result<()> {
        let (client, query) = (&self.client, filters.query());
        let (mut count, mut skipped) = (0, 0);
        if let Some(id) = id.as_deref() {
            let (method, path) = if verb == "purge" {
                (Method::DELETE, &["dead", id][..])
            } else {
                (Method::POST, &["dead", id, verb][..])
            };
            count = client.call(method, path, &[]).await.map(|_| 1)?;
        } else {
            // A blank filter usually comes from an unset shell variable, and must not end up matching every dead
            // letter.
            ensure!(query.iter().all(|(_, value)| !value.trim().is_empty()), "a filter is blank");
            ensure!(*all || !query.is_empty(), "name an id or a filter, or say --all");
            let (mut cursor, mut progress) = (Some(String::new()), Progress::start());
            while let Some(from) = &cursor {
                let step = [&query[..], &[("all", "true"), ("cursor", from)]].concat();
                let step = client
                    .call(Method::POST, &["dead", verb], &step)
                    .await
                    .with_context(|| format!("stopped with {count} {done}"))?;
                count += step[done].as_u64().unwrap_or(0);
                skipped += step["skipped"].as_u64().unwrap_or(0);
                cursor = step["cursor"].as_str().map(str::to_owned);
                progress.show_count(count, None, done);
            }
        }
        client.print(&json!({"ok": skipped == 0, done: count, "skipped": skipped}), |_| format!("{count} {done}."));
        ensure!(
            count + skipped > 0 || query.is_empty(),
            "none matches; filters are exact, as `relayer dead` shows them"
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
