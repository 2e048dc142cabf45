//! `relayer channels`: lists the channels, and registers or controls one.

use std::num::NonZeroUsize;

use http::Method;
use serde_json::{Value, json};

use crate::{
    client::{Client, given, settings_object},
    config::ONE_CALL,
    terminal::{cell, error_cell, table},
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct Channels {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only those on exactly this topic or filter
    topic: Option<String>,
    /// Only those whose topic, name or webhook contains this
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only those of this user
    #[arg(long, value_name = "USER")]
    owner: Option<String>,
    /// Only those that are active, failing, paused, disabled or suspended
    #[arg(long)]
    state: Option<String>,
    /// The most to list
    #[arg(long, default_value = "1000", value_name = "COUNT")]
    limit: NonZeroUsize,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Register a channel, or replace all its settings
    Put(WithSettings),
    /// Change only the settings that are given
    Patch(WithSettings),
    /// Stop a channel's deliveries, and keep its events
    Pause(Name),
    /// Start a paused or disabled channel again
    Resume(Name),
    /// Send one event to a channel's webhook, and show the answer
    Test(Name),
    /// Print a new secret for a channel. The old one also signs for 24 hours
    Rotate(Name),
    /// Remove a channel and its backlog
    Delete(Name),
}

#[derive(clap::Args)]
struct Name {
    /// The channel's topic or filter
    topic: String,
    channel: String,
}

#[derive(clap::Args)]
struct WithSettings {
    #[command(flatten)]
    name: Name,
    /// A JSON object, as in {"type":"webhook","webhook":"https://example.com/hook"}, or - to read it from standard input
    settings: String,
}

impl Name {
    fn path<'a>(&'a self, action: Option<&'a str>) -> Vec<&'a str> {
        ["topics", &self.topic, "channels", &self.channel].into_iter().chain(action).collect()
    }
}

impl Channels {
    pub async fn run(&self) -> anyhow::Result<()> {
        let client = &self.client;
        let post = async |name: &Name, action| client.call(Method::POST, &name.path(Some(action)), &[]).await;
        let changed = match &self.action {
            None => return self.list().await,
            Some(Action::Test(name)) => return self.test(name).await,
            Some(Action::Delete(name)) => {
                client.print(&client.call(Method::DELETE, &name.path(None), &[]).await?, |_| {
                    "Removed the channel.".to_owned()
                });
                return Ok(());
            }
            Some(Action::Put(WithSettings { name, settings })) => {
                let mut settings = settings_object(settings)?;
                (settings["topic"], settings["channel"]) = (json!(name.topic), json!(name.channel));
                client.call_with(Method::POST, &["channels"], &settings).await?
            }
            Some(Action::Patch(WithSettings { name, settings })) => {
                client.call_with(Method::PATCH, &name.path(None), &settings_object(settings)?).await?
            }
            Some(Action::Pause(name)) => post(name, "pause").await?,
            Some(Action::Resume(name)) => post(name, "resume").await?,
            Some(Action::Rotate(name)) => post(name, "rotate").await?,
        };
        client.print(&changed, |answer| {
            let secret = answer["signing_secret"]
                .as_str()
                .map(|_| format!("\n\nSigning secret: {}", cell(&answer["signing_secret"])));
            channels_table(std::slice::from_ref(&answer["channel"])) + &secret.unwrap_or_default()
        });
        Ok(())
    }

    async fn list(&self) -> anyhow::Result<()> {
        let channels = self
            .client
            .collect(
                &["channels"],
                &given(&[
                    ("topic", &self.topic),
                    ("search", &self.search),
                    ("owner", &self.owner),
                    ("state", &self.state),
                ]),
                "channels",
                self.limit.get(),
            )
            .await?;
        self.client.print_list("channels", channels, "There are no channels.", channels_table);
        Ok(())
    }

    async fn test(&self, name: &Name) -> anyhow::Result<()> {
        let request = self.client.request(Method::POST, &name.path(Some("test")), &[]).await?;
        let result = self.client.ask(request, std::time::Duration::from_secs(60)).await?;
        anyhow::ensure!(result["delivered"] == true, "the test failed: {}", cell(&result["error"]));
        self.client.print(&result, |result| format!("The webhook answered {}.", cell(&result["status"])));
        Ok(())
    }
}

fn channels_table(channels: &[Value]) -> String {
    table(
        ["TOPIC", "CHANNEL", "TYPE", "STATE", "DEPTH", "LEASED", "DROPPED", "DEAD", "GOES TO"],
        channels.iter().map(row),
    )
}

fn row(channel: &Value) -> [String; 9] {
    let webhooks = channel["webhooks"].as_array().into_iter().flatten().map(cell).collect::<Vec<_>>().join(", ");
    let stops: Vec<_> = [webhooks, cell(&channel["to"])].into_iter().filter(|stop| !stop.is_empty()).collect();
    let [topic, name, kind, state, depth, leased, dropped, dead] =
        ["topic", "channel", "type", "state", "depth", "leased", "dropped", "dead_letters"]
            .map(|field| cell(&channel[field]));
    let cause = match state.as_str() {
        "suspended" | "disabled" => format!(" ({state}: {})", cell(&channel[&state])),
        "failing" => format!(" (last error: {})", error_cell(&channel["last_error"])),
        _ => String::new(),
    };
    [topic, name, kind, state, depth, leased, dropped, dead, stops.join(", then ") + &cause]
}
