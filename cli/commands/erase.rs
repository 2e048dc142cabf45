//! `relayer erase`: removes everything that is stored for an owner or for some topics.

use std::time::Duration;

use http::Method;
use serde_json::json;

use crate::{
    client::Client,
    config::ONE_CALL,
    terminal::{cell, table},
};

/// An erasure reads all of Redis at least twice.
const MAX_WAIT: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL, group = clap::ArgGroup::new("scope").required(true))]
pub struct Erase {
    /// The jobs, events and history of the topics that match this filter
    #[arg(long, value_name = "FILTER", group = "scope")]
    topic: Option<String>,
    /// All that this user owns, including their channels
    #[arg(long, value_name = "NAME", group = "scope")]
    owner: Option<String>,
    #[command(flatten)]
    client: Client,
}

impl Erase {
    pub async fn run(&self) -> anyhow::Result<()> {
        let scope = self.topic.as_ref().map_or_else(|| json!({"owner": self.owner}), |topic| json!({"topic": topic}));
        let request = self.client.request(Method::POST, &["erase"], &[]).await?.body(scope.to_string());
        self.client.print(&self.client.ask(request, MAX_WAIT).await?, |answer| {
            let counts = answer["removed"].as_object().into_iter().flatten().filter(|(_, count)| **count != 0);
            let rows: Vec<_> = counts.map(|(kind, count)| [kind.replace('_', " "), cell(count)]).collect();
            if rows.is_empty() {
                "Nothing matched. Letter case counts, and the only wildcards are + and #, as in 'customers/acme/#'."
                    .to_owned()
            } else {
                table(["REMOVED", "COUNT"], rows.into_iter())
            }
        });
        Ok(())
    }
}
