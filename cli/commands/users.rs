//! `relayer users`: lists the users, and changes those that were made through the API.

use std::num::NonZeroUsize;

use http::Method;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    client::{Client, given},
    config::ONE_CALL,
    terminal::{cell, escaped, table},
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct Users {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only those whose name contains this
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// The most to list
    #[arg(long, default_value = "1000", value_name = "COUNT")]
    limit: NonZeroUsize,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show a user, and the ids of their tokens
    Show { name: String },
    /// Make a user, or replace all their settings
    Put(Box<Put>),
    /// Remove a user and their tokens
    Delete { name: String },
    /// Make a token for a user, and print it
    Token {
        name: String,
        /// How long it is valid, as in 90d. By default it does not expire
        #[arg(long, value_name = "DURATION", help_heading = ONE_CALL)]
        ttl: Option<String>,
    },
    /// Print a short-lived link that signs a user in to the customers' page
    Link {
        name: String,
        /// How long it works, up to 24h. The default is 1h
        #[arg(long, value_name = "DURATION", help_heading = ONE_CALL)]
        ttl: Option<String>,
    },
    /// Revoke one of a user's tokens, by the id that `show` gives
    Revoke { name: String, id: String },
}

#[derive(clap::Args, Serialize)]
#[command(next_help_heading = ONE_CALL)]
struct Put {
    name: String,
    /// They may do everything
    #[arg(long)]
    admin: bool,
    /// They may relay requests, and have push and webhook channels
    #[arg(long)]
    relay: bool,
    /// They may read /metrics
    #[arg(long)]
    metrics: bool,
    /// Topics that they may subscribe to. {name} stands for their name. May be repeated, as may the next three
    #[arg(long, value_name = "FILTER")]
    read: Vec<String>,
    /// Topics that they may publish to
    #[arg(long, value_name = "FILTER")]
    write: Vec<String>,
    /// Topics on which they may make channels and resources
    #[arg(long, value_name = "FILTER")]
    create: Vec<String>,
    /// Topics whose last values and resources they may delete
    #[arg(long, value_name = "FILTER")]
    delete: Vec<String>,
    /// The secret that signs their deliveries. By default they keep the one that they have
    #[arg(long, value_name = "SECRET")]
    #[serde(rename = "signing_secret")]
    secret: Option<String>,
    /// The most that they may store
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<String>,
    /// The most requests that they may send to each listener, as in 100/s
    #[arg(long, value_name = "RATE")]
    max_rate: Option<String>,
    /// The most deliveries that they may have in flight
    #[arg(long, value_name = "COUNT")]
    max_in_flight: Option<u32>,
    /// The most channels that they may have
    #[arg(long, value_name = "COUNT")]
    max_channels: Option<u32>,
}

impl Users {
    pub async fn run(&self) -> anyhow::Result<()> {
        let client = &self.client;
        match &self.action {
            None => {
                let users =
                    client.collect(&["users"], &given(&[("search", &self.search)]), "users", self.limit.get()).await?;
                client.print_list("users", users, "There are no users.", users_table);
            }
            Some(Action::Show { name }) => {
                client.print(&client.call(Method::GET, &["users", name], &[]).await?, details)
            }
            Some(Action::Put(put)) => {
                client.print(&client.call_with(Method::PUT, &["users", &put.name], &json!(put)).await?, details)
            }
            Some(Action::Delete { name }) => {
                let answer = client.call(Method::DELETE, &["users", name], &[]).await?;
                client.print(&answer, |_| format!("Removed user {}.", escaped(name)));
            }
            Some(Action::Token { name, ttl }) => {
                let answer = client.call_with(Method::POST, &["users", name, "tokens"], &json!({"ttl": ttl})).await?;
                client.print(&answer, |answer| cell(&answer["token"]));
            }
            Some(Action::Link { name, ttl }) => {
                let answer = client.call_with(Method::POST, &["users", name, "link"], &json!({"ttl": ttl})).await?;
                client.print(&answer, |answer| cell(&answer["url"]));
            }
            Some(Action::Revoke { name, id }) => {
                let answer = client.call(Method::DELETE, &["users", name, "tokens", id], &[]).await?;
                client.print(&answer, |_| "Revoked the token.".to_owned());
            }
        }
        Ok(())
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn users_table(users: &[Value]) -> String {
    let row = |user: &Value| {
        let flags = ["admin", "relay", "metrics"].into_iter().filter(|flag| user[flag] == true).map(str::to_owned);
        let topics = ["read", "write", "create", "delete"]
            .map(|kind| items(&user[kind]).map(move |filter| format!("{kind} {}", cell(filter))));
        let limits = ["max_bytes", "max_rate", "max_in_flight", "max_channels"]
            .into_iter()
            .filter(|limit| !user[limit].is_null());
        [
            cell(&user["name"]),
            cell(&user["source"]),
            flags.chain(topics.into_iter().flatten()).collect::<Vec<_>>().join(", "),
            limits.map(|limit| format!("{limit} {}", cell(&user[limit]))).collect::<Vec<_>>().join(", "),
        ]
    };
    table(["USER", "SOURCE", "MAY", "LIMITS"], users.iter().map(row))
}

fn details(user: &Value) -> String {
    let mut text = users_table(std::slice::from_ref(user));
    if items(&user["tokens"]).next().is_some() {
        let row = |token: &Value| ["id", "created", "expires"].map(|field| cell(&token[field]));
        text.extend(["\n\n", &table(["TOKEN ID", "CREATED", "EXPIRES"], items(&user["tokens"]).map(row))]);
    }
    text
}
