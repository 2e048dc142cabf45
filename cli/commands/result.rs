//! `relayer result`: shows a job's state and the response that was kept.

use anyhow::{bail, ensure};
use http::Method;
use relayer_shared::codec::units::Millis;
use serde_json::Value;

use crate::{
    client::{Client, Refusal, given},
    config::ONE_CALL,
    terminal::{cell, error_cell, escaped, escaped_lines},
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct ResultOf {
    /// The job's id or name
    id: String,
    /// Wait this long for the job to end
    #[arg(long, value_name = "DURATION")]
    wait: Option<Millis>,
    #[command(flatten)]
    client: Client,
}

impl ResultOf {
    pub async fn run(&self) -> anyhow::Result<()> {
        show(&self.client, &read(&self.client, &self.id, self.wait).await?, self.wait.is_some())
    }
}

/// Reads a job's result. If it keeps none, we fall back to `/jobs`, which has the job while it is unfinished or dead.
pub async fn read(client: &Client, id: &str, wait: Option<Millis>) -> anyhow::Result<Value> {
    let text = wait.map(|wait| wait.to_string());
    let request = client.request(Method::GET, &["response", id], &given(&[("wait", &text)])).await?;
    match client.ask(request, wait.unwrap_or_default().duration()).await {
        Err(error) if error.downcast_ref::<Refusal>().is_some_and(|refusal| refusal.status == 404) => {
            let job = client.call(Method::GET, &["jobs", id], &[]).await.or(Err(error))?;
            ensure!(
                wait.is_none() || job["error"].is_string(),
                "this job keeps no result, so there is none to wait for"
            );
            Ok(job)
        }
        // Unlike the result, `/jobs` has the last error and the time of the next attempt.
        Ok(result) if result["state"] == "retrying" => {
            client.call(Method::GET, &["jobs", id], &[]).await.or(Ok(result))
        }
        result => result,
    }
}

pub fn show(client: &Client, result: &Value, must_have_ended: bool) -> anyhow::Result<()> {
    client.print(result, as_text);
    match result["state"].as_str().unwrap_or_default() {
        "completed" => {}
        "error" => bail!("the job failed"),
        "cancelled" => bail!("the job was cancelled"),
        _ => ensure!(!must_have_ended, "the job has not ended yet"),
    }
    Ok(())
}

/// Whether a completed job's outcome has a status other than 2xx.
pub fn is_rejection(outcome: &Value) -> bool {
    !outcome["statusCode"].is_null() && !cell(&outcome["statusCode"]).starts_with('2')
}

fn as_text(result: &Value) -> String {
    let facts = [
        ("id", "id"),
        ("state", "state"),
        ("attempts", "attempts"),
        ("next_attempt", "next attempt"),
        ("suspended", "suspended"),
        ("last_error", "last error"),
        ("error", "error"),
        ("statusCode", "status"),
        ("location", "location"),
        ("callback_status", "callback"),
        ("callback_err", "callback"),
        ("encoding", "body in"),
        ("truncated", "body is cut"),
    ];
    let known = facts.into_iter().filter(|(field, _)| !result[field].is_null());
    let text = |field| match field {
        "state" if result[field] == "completed" && is_rejection(result) => "completed, but rejected".to_owned(),
        _ => error_cell(&result[field]),
    };
    let facts: Vec<_> = known.map(|(field, title)| format!("{title:<14}{}", escaped(&text(field)))).collect();
    let headers = result["headers"].as_object().into_iter().flatten();
    let headers: Vec<_> = headers.map(|(name, value)| escaped(&format!("{name}: {}", cell(value)))).collect();
    let parts = [facts.join("\n"), headers.join("\n"), escaped_lines(&cell(&result["body"]))];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}
