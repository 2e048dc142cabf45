//! Calls a listener's API, for the commands that people run.

use std::{error::Error, path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, ensure};
use http::{Method, StatusCode, header::X_CONTENT_TYPE_OPTIONS};
use relayer_shared::{
    model::mask::Mask,
    runtime::{secret::Secret, tls::Trust},
};
use reqwest::{RequestBuilder, Response};
use serde_json::Value;
use tokio::sync::OnceCell;
use url::Url;

use crate::{config::ONE_CALL, terminal};

/// The timeout for a call. It is longer than any of the listener's own waits, and a call that asks the listener to wait
/// gets that time in addition.
const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_PAGE_SIZE: usize = 1000;

#[derive(clap::Args)]
#[command(next_help_heading = "Listener")]
pub struct Client {
    /// The listener to ask
    #[arg(long, global = true, default_value = "http://127.0.0.1:3001")]
    url: Secret,

    /// Your token, in shared mode
    #[arg(long, global = true)]
    token: Option<Secret>,

    /// A PEM file of certificates to trust beside the system's
    #[arg(long, global = true, value_name = "PATH")]
    ca_file: Option<PathBuf>,

    /// Print JSON, for scripts
    #[arg(long, global = true, help_heading = ONE_CALL)]
    pub json: bool,

    #[arg(skip)]
    http: OnceCell<reqwest::Client>,
}

/// The listener's answer to a call that it did not carry out.
#[derive(Debug, thiserror::Error)]
pub struct Refusal {
    pub status: StatusCode,
    pub answer: Value,
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let errors: Vec<_> = self.answer["errors"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let advice = if self.status == 401 { "; pass --token or set RELAYER_TOKEN" } else { "" };
        write!(formatter, "{} ({}){advice}", terminal::escaped(&errors.join("; ")), self.status)
    }
}

pub type Query<'a> = [(&'a str, &'a str)];

/// Returns the parameters that have a value.
pub fn given<'a>(parameters: &[(&'a str, &'a Option<String>)]) -> Vec<(&'a str, &'a str)> {
    parameters.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?))).collect()
}

/// Parses an argument that is a JSON object, or `-` for one on standard input, which keeps secrets out of the process list.
pub fn settings_object(argument: &str) -> anyhow::Result<Value> {
    let text = if argument == "-" { std::io::read_to_string(std::io::stdin())? } else { argument.to_owned() };
    let object = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| anyhow!("the settings are not JSON: {error}"))?;
    Some(object).filter(Value::is_object).ok_or_else(|| anyhow!("the settings must be a JSON object"))
}

impl Client {
    pub async fn request(&self, method: Method, path: &[&str], query: &Query<'_>) -> anyhow::Result<RequestBuilder> {
        let build = async || {
            // Redirects and proxies are turned off, because either would pass the token to another server.
            let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy();
            let trust = Trust::new(self.ca_file.as_deref())?.client_config(None)?;
            anyhow::Ok(client.tls_backend_preconfigured(trust).connect_timeout(TIMEOUT / 6).build()?)
        };
        let request = self.http.get_or_try_init(build).await?.request(method, self.url(path, query)?);
        Ok(self.token.iter().fold(request, |request, token| request.header("x-relayer-token", token.expose())))
    }

    pub async fn call(&self, method: Method, path: &[&str], query: &Query<'_>) -> anyhow::Result<Value> {
        self.ask(self.request(method, path, query).await?, Duration::ZERO).await
    }

    pub async fn call_with(&self, method: Method, path: &[&str], body: &Value) -> anyhow::Result<Value> {
        let request = self.request(method, path, &[]).await?.header("content-type", "application/json");
        self.ask(request.body(body.to_string()), Duration::ZERO).await
    }

    /// Sends a request and reads its JSON answer. `wait` is how long the request asks the listener to wait, and is
    /// added to the timeout.
    pub async fn ask(&self, request: RequestBuilder, wait: Duration) -> anyhow::Result<Value> {
        self.read(self.open(request.timeout(TIMEOUT + wait)).await?).await
    }

    /// Sends a request, and returns the response with its body unread. A status other than 2xx becomes a [`Refusal`].
    pub async fn open(&self, request: RequestBuilder) -> anyhow::Result<Response> {
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        let status = response.status();
        // A listener always sends this header. Without the check, another server's 200 could pass for an empty list.
        ensure!(
            response.headers().contains_key(X_CONTENT_TYPE_OPTIONS) || !status.is_success(),
            "{} is no Relayer listener",
            self.shown_url()
        );
        if status.is_success() {
            return Ok(response);
        }
        Err(Refusal { status, answer: self.read(response).await? }.into())
    }

    async fn read(&self, response: Response) -> anyhow::Result<Value> {
        let status = response.status();
        serde_json::from_slice(&response.bytes().await.map_err(|error| self.unreachable(error))?)
            .map_err(|_| anyhow!("{} answered {status} and no JSON; is it a Relayer listener?", self.shown_url()))
    }

    /// Fetches page after page, and gathers up to `limit` items from the field `list`. Also returns whether more
    /// follow.
    pub async fn collect(
        &self,
        path: &[&str],
        query: &Query<'_>,
        list: &str,
        limit: usize,
    ) -> anyhow::Result<(Vec<Value>, bool)> {
        let (mut items, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor.as_deref().filter(|_| items.len() < limit) {
            let size = (limit - items.len()).min(MAX_PAGE_SIZE).to_string();
            let mut page =
                self.call(Method::GET, path, &[query, &[("limit", &size), ("cursor", from)]].concat()).await?;
            items.extend(page[list].as_array_mut().map(std::mem::take).unwrap_or_default());
            cursor = page["cursor"].as_str().map(str::to_owned);
        }
        Ok((items, cursor.is_some()))
    }

    /// Prints `answer` as JSON if `--json` is set, and otherwise as `as_text` formats it.
    pub fn print(&self, answer: &Value, as_text: impl FnOnce(&Value) -> String) {
        terminal::print(&if self.json { terminal::json(&answer.to_string()) } else { as_text(answer) });
    }

    /// Prints what [`Self::collect`] gave. `none` is the text for an empty list.
    pub fn print_list(
        &self,
        list: &str,
        (items, has_more): (Vec<Value>, bool),
        none: &str,
        as_text: impl FnOnce(&[Value]) -> String,
    ) {
        let more = if has_more { "\nThere are more; raise --limit to see them." } else { "" };
        let text = |_: &Value| if items.is_empty() { none.to_owned() } else { as_text(&items) + more };
        self.print(&serde_json::json!({list: items, "more": has_more}), text);
    }

    pub fn unreachable(&self, error: reqwest::Error) -> anyhow::Error {
        let error = error.without_url();
        let cause =
            std::iter::successors(Some(&error as &dyn Error), |error| (*error).source()).last().unwrap_or(&error);
        if error.is_builder() {
            return anyhow!("cannot make this request: {cause}");
        }
        let advice = if cause.to_string().contains("certificate") {
            "name its certificate with --ca-file"
        } else {
            "is it running, and is --url right?"
        };
        anyhow!("cannot reach the listener at {} ({cause}); {advice}", self.shown_url())
    }

    /// The listener's URL, with no slash at its end.
    pub fn base_url(&self) -> anyhow::Result<String> {
        Ok(self.url(&[], &[])?.as_str().trim_end_matches('/').to_owned())
    }

    pub fn token(&self) -> Option<&str> {
        self.token.as_ref().map(Secret::expose)
    }

    fn shown_url(&self) -> String {
        Mask::default().url(self.url.expose()).into_owned()
    }

    fn url(&self, path: &[&str], query: &Query<'_>) -> anyhow::Result<Url> {
        let given = self.url.expose();
        let mut url: Url = if given.contains("://") { given.parse() } else { format!("http://{given}").parse() }
            .context("invalid --url")?;
        ensure!(path.iter().all(|name| !["", ".", ".."].contains(&name.trim())), "a name is blank, or only dots");
        url.path_segments_mut().map_err(|()| anyhow!("invalid --url"))?.pop_if_empty().extend(path);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        Ok(url)
    }
}
