//! `relayer history`: shows one job's timeline, or the latest events of all jobs.

use anyhow::ensure;
use serde_json::Value;

use super::result::is_rejection;
use crate::{
    client::Client,
    config::ONE_CALL,
    job_filters::JobFilters,
    terminal::{cell, error_cell, escaped, table},
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct History {
    /// A job's id or name, for its timeline. Without it, the latest events of all jobs are listed
    #[arg(conflicts_with_all = ["latest", "limit"])]
    id: Option<String>,
    /// Only the deliveries of the event with this id, which `pub` printed
    #[arg(long, value_name = "ID")]
    event: Option<String>,
    /// Only these states, such as error or retrying,error
    #[arg(long)]
    state: Option<String>,
    /// Only each job's present state
    #[arg(long)]
    latest: bool,
    /// The most events to list
    #[arg(long, default_value = "50", value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=100_000))]
    limit: u32,
    #[command(flatten)]
    filters: JobFilters,
    #[command(flatten)]
    client: Client,
}

impl History {
    pub async fn run(&self) -> anyhow::Result<()> {
        let path: Vec<&str> = ["history"].into_iter().chain(self.id.as_deref()).collect();
        let mut query = self.filters.query(&[("event", &self.event), ("state", &self.state)]);
        ensure!(self.id.is_none() || query.is_empty(), "name a job or a filter, but not both");
        query.extend(self.latest.then_some(("latest", "true")));
        let limit = if self.id.is_some() { usize::MAX } else { self.limit as usize };
        let events = self.client.collect(&path, &query, "events", limit).await?;
        self.client.print_list(
            "events",
            events,
            "No events match.",
            if self.id.is_some() { timeline } else { listing },
        );
        Ok(())
    }
}

fn timeline(events: &[Value]) -> String {
    let first = events.first().unwrap_or(&Value::Null);
    let [method, target, topic, owner] =
        [&first["task"]["method"], &first["task"]["target"], &first["topic"], &first["owner"]].map(cell);
    let rows = events
        .iter()
        .map(|event| [cell(&event["date"]), cell(&event["state"]), cell(&event["attempt"]), detail(event)]);
    let title = escaped(&format!("{method} {target}  (topic {topic}, user {owner})"));
    format!("{title}\n\n{}", table(["TIME", "STATE", "ATTEMPT", "DETAIL"], rows))
}

fn listing(events: &[Value]) -> String {
    let row = |event: &Value| {
        [
            cell(&event["date"]),
            cell(&event["id"]),
            cell(&event["topic"]),
            cell(&event["state"]),
            detail(event),
            cell(&event["task"]["target"]),
        ]
    };
    table(["TIME", "ID", "TOPIC", "STATE", "DETAIL", "URL"], events.iter().map(row))
}

fn detail(event: &Value) -> String {
    let result = &event["result"];
    let facts = [&event["err"]["error"], &result["statusCode"], &result["callback_status"], &result["error"]];
    match (event["state"].as_str(), facts.into_iter().find(|fact| !fact.is_null()), event["nextAttempt"].as_str()) {
        (Some("pending"), ..) => format!("{} {}", cell(&event["task"]["method"]), cell(&event["task"]["target"])),
        (Some("completed"), ..) if is_rejection(result) => format!("rejected with {}", result["statusCode"]),
        (_, Some(fact), Some(next)) => format!("{}; next attempt at {next}", error_cell(fact)),
        (_, Some(fact), None) => error_cell(fact),
        (_, None, _) => format!("on {}", cell(&event["idConsumer"])),
    }
}
