//! A deployment that two users share: `noisy`, who takes all that they can, and `quiet`, whose delays we measure.

use std::{
    fs,
    time::{Duration, Instant},
};

use serde_json::Value;
use tokio::{task::JoinSet, time::MissedTickBehavior};

use crate::{deployment::Deployment, figures::Samples, load::Request, sink::Sink, wire::Wire};

pub const ADMIN: &str = "x-relayer-token: token-of-admin\r\n";
pub const NOISY: &str = "x-relayer-token: token-of-noisy\r\n";
const QUIET: &str = "x-relayer-token: token-of-quiet\r\n";
const QUIET_INTERVAL: Duration = Duration::from_millis(10);
/// The quiet user stops after this many relays, if the other work has not ended by then.
const MAX_QUIET_RELAYS: usize = 60_000;

/// All settings but the users and the stores have their defaults.
pub async fn shared_deployment(max_memory: &str, has_mongo: bool) -> anyhow::Result<Deployment> {
    let mut deployment = Deployment::empty()?.with_redis_of(max_memory).await?;
    let mut config = "token = 'token-of-admin'\nallow_target = '127.0.0.1'\n".to_owned();
    if has_mongo {
        config += &format!("mongo_url = '{}'\n", deployment.add_mongo().await?);
    }
    for name in ["noisy", "quiet"] {
        config += &format!(
            "[[users]]\nname = '{name}'\ntoken = 'token-of-{name}'\nrelay = true\nread = '#'\nwrite = '#'\ncreate = '#'\n"
        );
    }
    let path = format!("{}/relayer.toml", deployment.folder()?);
    fs::write(&path, config)?;
    deployment.with_relayer(&["--config", &path]).await
}

pub async fn get_as_admin(deployment: &Deployment, path: &str) -> anyhow::Result<Value> {
    let request = format!("GET {path} HTTP/1.1\r\nhost: localhost\r\n{ADMIN}\r\n");
    Ok(serde_json::from_slice(Wire::connect(deployment.port).await?.call(request.as_bytes()).await?)?)
}

/// Runs `work` while the quiet user relays 100 times a second, each time on a new connection. Returns the milliseconds
/// from each of those requests to its target. It is an error if one is refused.
pub async fn beside_quiet_user<T>(
    deployment: &Deployment,
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<(T, Samples)> {
    let (sink, port) = (Sink::start(MAX_QUIET_RELAYS)?, deployment.port);
    let (request, mut sent, mut calls) = (Request::relay(sink.port, QUIET, 1024), Vec::new(), JoinSet::new());
    let mut ticks = tokio::time::interval(QUIET_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    tokio::pin!(work);
    let outcome = loop {
        tokio::select! {
            outcome = &mut work => break outcome?,
            _ = ticks.tick(), if sent.len() < MAX_QUIET_RELAYS => {
                let (mut request, number) = (request.clone(), sent.len());
                sent.push(Instant::now());
                calls.spawn(async move { Wire::connect(port).await?.call(request.numbered(number)?).await.map(drop) });
            }
        }
    };
    calls.join_all().await.into_iter().collect::<anyhow::Result<()>>()?;
    sink.arrivals().times.truncate(sent.len());
    sink.has_all(1).await?;
    let delay = |((arrived, _), sent): (&(Instant, Instant), Instant)| (*arrived - sent).as_secs_f64() * 1000.0;
    Ok((outcome, sink.arrivals().times.iter().flatten().zip(sent).map(delay).collect()))
}
