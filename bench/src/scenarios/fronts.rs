//! What the other ways to queue a job cost beside a relay: QStash's API, and batches.

use std::time::Instant;

use super::{
    relay::{BODY_BYTES, CONNECTIONS, mixed_round},
    webhooks::{SIGNED_WITH_RETRIES, SIGNING_SECRET},
};
use crate::{
    Options,
    deployment::Deployment,
    figures::{Round, print_rounds},
    load::{Request, send_all},
    sink::Sink,
};

const BATCH_SIZE: usize = 100;
/// No job of the accepting rounds is delivered, so this port is never called.
const UNUSED_PORT: u16 = 1;

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let count = options.requests;
    println!("\n{count} signed POSTs of 1 KiB with three retries, accepted and delivered");
    let signed = |port| Request::relay(port, SIGNED_WITH_RETRIES, BODY_BYTES);
    let (mut relays, mut publishes) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        relays.push(delivered(count, signed).await?);
        publishes.push(delivered(count, |port| Request::qstash_publish(port, BODY_BYTES)).await?);
    }
    let (relay, publish) = (print_rounds("signed relay", &relays), print_rounds("/v2/publish", &publishes));
    println!("  /v2/publish / signed relay: {:.2}", publish / relay);

    println!("\n{count} POSTs of 1 KiB on {CONNECTIONS} connections, accepted with no consumer running");
    let item = format!(r#"{{"url":"http://127.0.0.1:{UNUSED_PORT}/","body":"{:#<BODY_BYTES$}"}}"#, "");
    let batch = Request::json("/batch", &format!("[{}]", vec![item; BATCH_SIZE].join(",")));
    let (mut singles, mut batches) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        singles.push(accepted(&Request::relay(UNUSED_PORT, "", BODY_BYTES), count, 1).await?);
        batches.push(accepted(&batch, count, BATCH_SIZE).await?);
    }
    let (single, batched) = (print_rounds("single relays", &singles), print_rounds("batches of 100", &batches));
    println!("  batches / single: {:.2}", batched / single);
    Ok(())
}

async fn delivered(count: usize, request: impl Fn(u16) -> Request) -> anyhow::Result<Round> {
    let (deployment, sink) = (Deployment::relayer(&["--signing-secret", SIGNING_SECRET]).await?, Sink::start(count)?);
    mixed_round(&deployment, &sink, &[request(sink.port)], CONNECTIONS).await
}

async fn accepted(request: &Request, jobs: usize, jobs_per_request: usize) -> anyhow::Result<Round> {
    let deployment = Deployment::empty()?.with_redis().await?.with_listener(&[]).await?;
    let (before, start) = (deployment.used()?, Instant::now());
    send_all(deployment.port, request, CONNECTIONS, jobs / jobs_per_request).await?;
    Round::since(start, jobs, &before, &deployment)
}
