//! Calls a listener's API, for the commands that people run.

use std::{error::Error, time::Duration};

use anyhow::{Context, anyhow, bail};
use http::Method;
use relayer_shared::{mask::Mask, secret::Secret, tls::Trust};
use serde_json::Value;
use url::Url;

use crate::{config::ONE_CALL, terminal};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Listener")]
pub struct Client {
    /// The listener to ask
    #[arg(long, global = true, default_value = "http://127.0.0.1:3001")]
    url: Secret,

    /// Your token, in shared mode
    #[arg(long, global = true)]
    token: Option<Secret>,

    /// Print JSON, for scripts
    #[arg(long, global = true, help_heading = ONE_CALL)]
    json: bool,
}

impl Client {
    pub async fn call(&self, method: Method, path: &[&str], query: &[(&str, &str)]) -> anyhow::Result<Value> {
        let mut request = http_client()?.request(method, self.url(path, query)?);
        if let Some(token) = &self.token {
            request = request.header("x-relayer-token", token.expose());
        }
        let listener = Mask::default().url(self.url.expose());
        let unreachable = |error: reqwest::Error| {
            let error = error.without_url();
            let cause = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source())
                .last()
                .map(ToString::to_string);
            anyhow!(
                "cannot reach the listener at {listener} ({}); is it running, and is --url right?",
                cause.unwrap_or_default()
            )
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let answer: Value = serde_json::from_slice(&response.bytes().await.map_err(unreachable)?)
            .map_err(|_| anyhow!("{listener} answered {status} and no JSON; is it a Relayer listener?"))?;
        if !status.is_success() {
            let errors: Vec<_> = answer["errors"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
            let advice = if status == 401 { "; pass --token or set RELAYER_TOKEN" } else { "" };
            bail!("{} ({status}){advice}", terminal::escaped(&errors.join("; ")));
        }
        Ok(answer)
    }

    /// Prints `answer` as it is with `--json`, and else what `for_people` makes of it.
    pub fn print(&self, answer: &Value, for_people: impl FnOnce(&Value) -> String) {
        terminal::print(&if self.json { terminal::json(answer) } else { for_people(answer) });
    }

    fn url(&self, path: &[&str], query: &[(&str, &str)]) -> anyhow::Result<Url> {
        let given = self.url.expose();
        let mut url: Url = if given.contains("://") { given.parse() } else { format!("http://{given}").parse() }
            .context("invalid --url")?;
        url.path_segments_mut().map_err(|()| anyhow!("invalid --url"))?.pop_if_empty().extend(path);
        url.query_pairs_mut().extend_pairs(query);
        Ok(url)
    }
}

fn http_client() -> anyhow::Result<reqwest::Client> {
    // A redirect or a proxy would be handed the token.
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
    Ok(client.tls_backend_preconfigured(Trust::new(None)?.client_config(None)?).timeout(TIMEOUT).build()?)
}
