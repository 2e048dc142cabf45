//! Webhook traffic as it is usually run: signed, with retries, to many targets, and with the history on.

use std::{
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use rustls::{ServerConfig, crypto::aws_lc_rs, pki_types::PrivateKeyDer};
use tokio::time::sleep;

use super::{
    history::{EVENTS_PER_JOB, WithHistory},
    relay::{BODY_BYTES, CONNECTIONS, TARGETS, mixed_round},
};
use crate::{
    Options,
    deployment::Deployment,
    figures::{Round, Samples, print_rounds},
    load::{Request, TIME_TO_CONNECT, send_at_rate},
    sink::{Manner, Sink},
};

pub const SIGNING_SECRET: &str = "whsec_YmVuY2htYXJrcy1vbmx5LXNlY3JldC0zMmJ5dGVz";
pub const SIGNED_WITH_RETRIES: &str = "x-relayer-sign: true\r\nx-relayer-retry: 12s,2m,30m\r\n";
/// The share of the full rate at which the history's lag is measured, and for how many seconds.
const STEADY_SHARE: f64 = 0.8;
const STEADY_SECONDS: f64 = 30.0;
const MODERATE_RATE: f64 = 1000.0;
const MODERATE_SECONDS: f64 = 8.0;
const HTTPS_TARGETS: usize = 200;
const SECONDS_BETWEEN_JOBS: f64 = 2.0;
const JOBS_PER_HTTPS_TARGET: usize = 5;

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let count = options.requests;
    println!(
        "\n{count} signed POSTs of 1 KiB of JSON with retries, for {TARGETS} targets, until MongoDB has their history"
    );
    let mut rounds = Vec::new();
    for _ in 0..options.rounds {
        rounds.push(until_written(count, TARGETS).await?);
    }
    let rate = STEADY_SHARE * print_rounds("webhooks", &rounds);
    let (round, lags) = lags_at(rate, STEADY_SECONDS).await?;
    print_rounds("at 80% of that rate", &[round]);
    println!("    the history is behind by {:.2} s, and by {:.2} s at most", lags.median(), lags.percentile(100));
    print_rounds("at a moderate rate", &[at_moderate_rate().await?]);

    println!("\n{HTTPS_TARGETS} HTTPS targets that each get a job every two seconds");
    print_rounds("Relayer", &[to_quiet_https_targets().await?]);
    Ok(())
}

/// Returns the targets, and a request for each.
fn webhooks(jobs: usize, targets: usize) -> anyhow::Result<(Sink, Vec<Request>)> {
    let mut sink = Sink::with(jobs, Manner { before_number: br#""number":""#, ..Manner::PROMPT })?;
    let requests = (0..targets).map(|_| Ok(Request::webhook(sink.add_port()?, SIGNED_WITH_RETRIES)));
    let requests = requests.collect::<anyhow::Result<_>>()?;
    Ok((sink, requests))
}

/// From the first request until MongoDB has every event.
pub async fn until_written(jobs: usize, targets: usize) -> anyhow::Result<Round> {
    let (sink, requests) = webhooks(jobs, targets)?;
    let system = WithHistory::start(&["--signing-secret", SIGNING_SECRET]).await?;
    let (before, start) = (system.relayer.used()?, Instant::now());
    mixed_round(&system.relayer, &sink, &requests, CONNECTIONS).await?;
    system.written(jobs).await?;
    Round::since(start, jobs, &before, &system.relayer)
}

/// At such a rate batches are small, so their fixed costs count.
pub async fn at_moderate_rate() -> anyhow::Result<Round> {
    Ok(lags_at(MODERATE_RATE, MODERATE_SECONDS).await?.0)
}

/// Sends jobs on a schedule, and samples how many seconds behind that schedule the history is.
async fn lags_at(rate: f64, seconds: f64) -> anyhow::Result<(Round, Samples)> {
    let jobs = (rate * seconds) as usize;
    let (sink, requests) = webhooks(jobs, TARGETS)?;
    let system = WithHistory::start(&["--signing-secret", SIGNING_SECRET]).await?;
    let (before, start) = (system.relayer.used()?, Instant::now() + TIME_TO_CONNECT);
    let sample = async {
        let (mut lags, mut written) = (Vec::new(), 0);
        while written < jobs {
            sleep(Duration::from_millis(100)).await;
            written = system.count_events().await? / EVENTS_PER_JOB;
            lags.push(start.elapsed().as_secs_f64() - written as f64 / rate);
        }
        anyhow::Ok(lags)
    };
    let (_, (), lags) =
        tokio::try_join!(send_at_rate(system.relayer.port, &requests, rate, jobs), sink.has_all(1), sample)?;
    Ok((Round::since(start, jobs, &before, &system.relayer)?, lags.into_iter().collect()))
}

/// Each target's first job is left out, since that one needs a new connection in any build.
pub async fn to_quiet_https_targets() -> anyhow::Result<Round> {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let tls = ServerConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key)?;
    let jobs = HTTPS_TARGETS * JOBS_PER_HTTPS_TARGET;
    let mut sink = Sink::start(HTTPS_TARGETS + jobs)?;
    sink.tls = Some(Arc::new(tls).into());
    let requests = sink.add_targets(HTTPS_TARGETS, "", BODY_BYTES)?;

    let mut deployment = Deployment::empty()?.with_redis().await?;
    let ca_file = format!("{}/ca.pem", deployment.folder()?);
    fs::write(&ca_file, identity.cert.pem())?;
    deployment.add_consumer(&["--ca-file", &ca_file])?;
    let deployment = deployment.with_listener(&[]).await?;
    let measure = async {
        sleep(TIME_TO_CONNECT + Duration::from_secs_f64(SECONDS_BETWEEN_JOBS)).await;
        let (before, start) = (deployment.used()?, Instant::now());
        sink.has_all(1).await?;
        Round::since(start, jobs, &before, &deployment)
    };
    let rate = HTTPS_TARGETS as f64 / SECONDS_BETWEEN_JOBS;
    Ok(tokio::try_join!(send_at_rate(deployment.port, &requests, rate, HTTPS_TARGETS + jobs), measure)?.1)
}
