//! `relayer send`: relays a request, and prints its id or waits for its result. `send_file.rs` carries out `--file`.

use std::io::Read;

use anyhow::{Context, anyhow};
use http::{HeaderName, HeaderValue, Method};
use relayer_shared::codec::units::Millis;

use super::{result, send_file};
use crate::{
    client::{Client, given},
    config::ONE_CALL,
    terminal::cell,
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct Send {
    /// Where to deliver it
    #[arg(required_unless_present = "file")]
    target: Option<String>,
    /// Send a request for each line of this JSON Lines file, or of standard input with -. A line is like
    /// {"url":"http://shop/orders","body":{"id":1}}, and the other flags apply to the lines that do not set them
    #[arg(long, value_name = "PATH", conflicts_with_all = ["target", "data", "wait", "name"])]
    file: Option<String>,
    /// By default POST with --data, and else GET
    #[arg(short = 'X', long)]
    method: Option<String>,
    /// A header such as 'Content-Type: application/json', or any X-Relayer-* policy. Repeat it for more
    #[arg(short = 'H', long)]
    header: Vec<String>,
    /// The body. @FILE reads a file, and @- standard input
    #[arg(short, long, allow_hyphen_values = true)]
    data: Option<String>,
    /// How much of the response is kept: status, header, body or none. The default is body, and none with --file
    #[arg(long, value_name = "LEVEL")]
    persistence: Option<String>,
    /// The waits between attempts, such as 1s,10s,1m, or exponential
    #[arg(long, value_name = "WAITS")]
    retry: Option<String>,
    /// The statuses that count as failures, or none. By default the listener's: 5xx,408,429
    #[arg(long, value_name = "STATUSES")]
    retry_on: Option<String>,
    /// Start no earlier than this
    #[arg(long, value_name = "DURATION")]
    delay: Option<String>,
    /// A name, which replaces your waiting job of that name
    #[arg(long)]
    name: Option<String>,
    /// A label to find it by
    #[arg(long)]
    topic: Option<String>,
    /// Where to POST the outcome
    #[arg(long, value_name = "URL")]
    callback: Option<String>,
    /// Wait this long for the result and print that, in place of the id
    #[arg(long, value_name = "DURATION")]
    wait: Option<Millis>,
    #[command(flatten)]
    client: Client,
}

impl Send {
    pub async fn run(&self) -> anyhow::Result<()> {
        let mut headers = self.header.iter().map(|line| header(line)).collect::<anyhow::Result<Vec<_>>>()?;
        headers.extend(self.policies(&headers)?);
        if let Some(path) = &self.file {
            return send_file::send(&self.client, &read_data(&format!("@{path}"))?, self.method.as_deref(), &headers)
                .await;
        }
        let body = self.data.as_deref().map(read_data).transpose()?;
        let method = self.method.as_deref().unwrap_or(if body.is_some() { "POST" } else { "GET" });
        let method: Method = method.trim().to_uppercase().parse().context("invalid --method")?;
        anyhow::ensure!(method != Method::HEAD, "the answer to a HEAD has no body, and so no id; send it with curl -I");
        let request = self.client.request(method, &[], &[]).await?.body(body.unwrap_or_default());
        let request = headers.into_iter().fold(request, |request, (name, value)| request.header(name, value));

        let mut answer = self.client.ask(request, self.wait.unwrap_or_default().duration()).await?;
        if self.wait.is_none() {
            self.client.print(&answer, |answer| cell(&answer["id"]));
            return Ok(());
        }
        if answer["state"].is_null() {
            answer = result::read(&self.client, &cell(&answer["id"]), None).await?;
        }
        result::show(&self.client, &answer, true)
    }

    /// The flags as `X-Relayer-*` headers. `headers` has those of `--header`.
    fn policies(&self, headers: &[(HeaderName, HeaderValue)]) -> anyhow::Result<Vec<(HeaderName, HeaderValue)>> {
        let is_settled = |name: &HeaderName| name == "x-relayer-persistence" || name == "x-relayer-cron";
        let keeps_body = self.file.is_none() && headers.iter().all(|(name, _)| !is_settled(name));
        let persistence = self.persistence.clone().or(keeps_body.then(|| "body".to_owned()));
        let persistence = persistence.filter(|level| !level.trim().eq_ignore_ascii_case("none"));
        let wait = self.wait.map(|wait| wait.to_string());
        let policies = given(&[
            ("host", &self.target),
            ("persistence", &persistence),
            ("retry", &self.retry),
            ("retry-on", &self.retry_on),
            ("delay", &self.delay),
            ("name", &self.name),
            ("topic", &self.topic),
            ("httpcallback", &self.callback),
            ("wait", &wait),
        ]);
        let as_header = |(name, value)| {
            header(&format!("x-relayer-{name}:{value}"))
                .map_err(|_| anyhow!("the {name} has a line break or a control character"))
        };
        policies.into_iter().map(as_header).collect()
    }
}

fn read_data(data: &str) -> anyhow::Result<Vec<u8>> {
    match data.strip_prefix('@') {
        Some("-") => {
            let mut bytes = Vec::new();
            std::io::stdin().read_to_end(&mut bytes)?;
            Ok(bytes)
        }
        Some(path) => std::fs::read(path).with_context(|| format!("cannot read {path}")),
        None => Ok(data.into()),
    }
}

/// Parses a `--header`. The error does not quote the line, which may hold a secret.
fn header(line: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let parse =
        |(name, value): (&str, &str)| Some((name.trim().parse().ok()?, value.trim().as_bytes().try_into().ok()?));
    line.split_once(':').and_then(parse).ok_or_else(|| anyhow!("a --header reads 'Name: value', on one line"))
}
