//! `relayer inbound`: lists, makes and removes the addresses that receive webhooks.

use std::num::NonZeroUsize;

use http::Method;
use serde_json::Value;

use crate::{
    client::{Client, settings_object},
    config::ONE_CALL,
    terminal::{cell, table},
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct Inbound {
    #[command(subcommand)]
    action: Option<Action>,
    /// The most to list
    #[arg(long, default_value = "1000", value_name = "COUNT")]
    limit: NonZeroUsize,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make an address, or replace its settings
    Put {
        name: String,
        /// A JSON object with `verify`, and `target` or `topic`. Give - to read it from standard input
        settings: String,
    },
    /// Remove an address. Its waiting jobs stay
    Delete { name: String },
}

impl Inbound {
    pub async fn run(&self) -> anyhow::Result<()> {
        let (client, base_url) = (&self.client, self.client.base_url()?);
        let addresses_table = |addresses: &[Value]| {
            table(
                ["NAME", "OWNER", "SCHEME", "URL", "GOES TO"],
                addresses.iter().map(|address| row(address, &base_url)),
            )
        };
        match &self.action {
            None => {
                let addresses = client.collect(&["inbound"], &[], "inbound", self.limit.get()).await?;
                client.print_list("inbound", addresses, "There are no inbound addresses.", addresses_table);
            }
            Some(Action::Put { name, settings }) => {
                let address = client.call_with(Method::PUT, &["inbound", name], &settings_object(settings)?).await?;
                client.print(&address, |address| addresses_table(std::slice::from_ref(address)));
            }
            Some(Action::Delete { name }) => {
                client.print(&client.call(Method::DELETE, &["inbound", name], &[]).await?, |_| {
                    "Removed the address.".to_owned()
                });
            }
        }
        Ok(())
    }
}

fn row(address: &Value, base_url: &str) -> [String; 5] {
    let [name, owner, url, target, topic, suspended] =
        ["name", "owner", "url", "target", "topic", "suspended"].map(|field| cell(&address[field]));
    let url = if url.starts_with('/') { format!("{base_url}{url}") } else { url };
    let suspension = if suspended.is_empty() { suspended } else { format!(" (suspended: {suspended})") };
    [name, owner, cell(&address["verify"]["scheme"]), url, target + &topic + &suspension]
}
