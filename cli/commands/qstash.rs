//! `relayer qstash env`: prints the variables that point QStash's SDKs at a listener.

use http::Method;
use serde_json::json;

use crate::{
    client::Client,
    terminal::{cell, quoted},
};

/// The SDKs need some token, and a listener in local mode takes any.
const LOCAL_TOKEN: &str = "local";

#[derive(clap::Args)]
pub struct Qstash {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print the four variables that an app needs, as lines for a .env file
    Env,
}

impl Qstash {
    pub async fn run(&self) -> anyhow::Result<()> {
        let (Action::Env, client) = (&self.action, &self.client);
        let keys = client.call(Method::GET, &["v2", "keys"], &[]).await?;
        let variables = [
            ("QSTASH_URL", client.base_url()?),
            ("QSTASH_TOKEN", client.token().unwrap_or(LOCAL_TOKEN).to_owned()),
            ("QSTASH_CURRENT_SIGNING_KEY", cell(&keys["current"])),
            ("QSTASH_NEXT_SIGNING_KEY", cell(&keys["next"])),
        ];
        let lines = variables.each_ref().map(|(name, value)| format!("{name}={}", quoted(value)));
        client.print(&variables.into_iter().map(|(name, value)| (name, json!(value))).collect(), |_| lines.join("\n"));
        Ok(())
    }
}
