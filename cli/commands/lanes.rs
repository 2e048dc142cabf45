//! `relayer lanes`: lists the lanes, and pauses, resumes or limits one.

use std::{num::NonZeroUsize, time::Duration};

use anyhow::ensure;
use http::Method;
use serde_json::{Value, json};

use crate::{
    client::{Client, given},
    config::ONE_CALL,
    terminal::{age, cell, error_cell, table},
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct Lanes {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only lanes whose name, or whose channel's topic or name, contains this
    #[arg(long, global = true, value_name = "TEXT")]
    search: Option<String>,
    /// Only the lanes of this user
    #[arg(long, global = true, value_name = "USER")]
    owner: Option<String>,
    /// Only lanes whose jobs are being retried
    #[arg(long, global = true)]
    failing: bool,
    /// name, or depth, retrying or rejected for the lanes with the most first
    #[arg(long, global = true, value_name = "FIELD")]
    sort: Option<String>,
    /// The most to list
    #[arg(long, default_value = "1000", value_name = "COUNT")]
    limit: NonZeroUsize,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, which is the default
    List,
    /// Start no more of a lane's jobs. Those in flight finish
    Pause { lane: String },
    /// End a pause
    Resume { lane: String },
    /// Limit a lane, whatever its callers ask for. An admin's limit also caps the owner's
    #[command(next_help_heading = ONE_CALL)]
    Limit {
        lane: String,
        /// Such as 10/s, or none
        #[arg(long, required_unless_present = "concurrency")]
        rate: Option<String>,
        /// The most in flight, or none
        #[arg(long, value_name = "COUNT")]
        concurrency: Option<String>,
    },
}

impl Lanes {
    pub async fn run(&self) -> anyhow::Result<()> {
        let client = &self.client;
        let answer = match &self.action {
            None | Some(Action::List) => {
                let mut query = given(&[("search", &self.search), ("owner", &self.owner), ("sort", &self.sort)]);
                query.extend(self.failing.then_some(("failing", "true")));
                let lanes = client.collect(&["lanes"], &query, "lanes", self.limit.get()).await?;
                client.print_list("lanes", lanes, "No lane has unfinished jobs, rejections or limits.", listing);
                return Ok(());
            }
            Some(Action::Pause { lane }) => client.call(Method::POST, &["lanes", lane, "pause"], &[]).await?,
            Some(Action::Resume { lane }) => client.call(Method::POST, &["lanes", lane, "resume"], &[]).await?,
            Some(Action::Limit { lane, rate, concurrency }) => {
                ensure!(
                    [rate, concurrency].into_iter().flatten().all(|value| !value.trim().is_empty()),
                    "a limit is blank; `none` removes one"
                );
                let limit = |(name, value): (&str, &str)| {
                    (name.to_owned(), json!((!value.trim().eq_ignore_ascii_case("none")).then_some(value)))
                };
                let limits: Value =
                    given(&[("rate", rate), ("concurrency", concurrency)]).into_iter().map(limit).collect();
                let request = client.request(Method::PUT, &["lanes", lane], &[]).await?;
                client.ask(request.body(limits.to_string()), Duration::ZERO).await?
            }
        };
        client.print(&answer, |answer| listing(std::slice::from_ref(&answer["lane"])));
        if answer["lane"]["depth"] == 0 && !client.json {
            eprintln!("It has no jobs now. If it should, compare its name with those in `relayer lanes`.");
        }
        Ok(())
    }
}

fn listing(lanes: &[Value]) -> String {
    let row = |lane: &Value| {
        let [name, state, depth, in_flight] = ["name", "state", "depth", "in_flight"].map(|field| cell(&lane[field]));
        let state = if state == "active" && lane["last_error"].is_string() { "failing".to_owned() } else { state };
        let name = match lane["channel"]["channel"].as_str() {
            Some(channel) => format!("{name} ({channel} on {})", cell(&lane["channel"]["topic"])),
            None => name,
        };
        [
            name,
            state,
            depth,
            in_flight,
            age(&lane["oldest_age_ms"]),
            limits(lane),
            limits(&lane["owner_limits"]),
            limits(&lane["limits"]),
            cell(&lane["retrying"]),
            cell(&lane["rejected"]),
            last_error(lane),
        ]
    };
    table(
        [
            "LANE",
            "STATE",
            "DEPTH",
            "IN FLIGHT",
            "OLDEST",
            "CALLERS ASK",
            "OWNER'S LIMIT",
            "ADMIN'S CAP",
            "RETRYING",
            "REJECTED",
            "LAST ERROR",
        ],
        lanes.iter().map(row),
    )
}

/// Why the lane is suspended, or else the later of its last failure and its last rejection.
fn last_error(lane: &Value) -> String {
    if let Some(reason) = lane["suspended"].as_str() {
        return reason.to_owned();
    }
    let is_rejection_later = lane["last_rejection_date"].as_str() > lane["last_error_date"].as_str();
    error_cell(&lane[if is_rejection_later { "last_rejection" } else { "last_error" }])
}

fn limits(of: &Value) -> String {
    let parts = [
        of["rate"].as_str().map(str::to_owned),
        of["concurrency"].as_u64().map(|count| format!("{count} at once")),
        (of["ordered"] == true).then(|| "ordered".to_owned()),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
