use std::time::Instant;

use crate::{
    Options,
    figures::{Round, print_rounds},
    load::{Request, send_all},
    servers::Deployment,
    sink::Sink,
};

pub const CONNECTIONS: usize = 64;
pub const BODY_BYTES: usize = 1024;

pub async fn run(options: &Options) -> anyhow::Result<()> {
    println!("\n{} POSTs of 1 KiB on {CONNECTIONS} connections, accepted and delivered", options.requests);
    let (mut nginx, mut relayer) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        let sink = Sink::start(options.requests, 200)?;
        nginx.push(round(&Deployment::nginx(sink.port).await?, &sink, CONNECTIONS, BODY_BYTES).await?);
        let sink = Sink::start(options.requests, 200)?;
        relayer.push(round(&Deployment::relayer(&[]).await?, &sink, CONNECTIONS, BODY_BYTES).await?);
    }
    let (nginx, relayer) = (print_rounds("nginx proxy_pass", &nginx), print_rounds("Relayer", &relayer));
    println!("  Relayer / nginx: {:.2}", relayer / nginx);
    Ok(())
}

/// From the first request until the sink has them all.
pub async fn round(
    deployment: &Deployment,
    sink: &Sink,
    connections: usize,
    body_bytes: usize,
) -> anyhow::Result<Round> {
    let (operations, request) = (sink.arrivals().times.len(), Request::relay(sink.port, "", body_bytes));
    let (before, start) = (deployment.used()?, Instant::now());
    send_all(deployment.port, &request, connections, operations).await?;
    sink.has_all(1).await?;
    Round::since(start, operations, &before, deployment)
}
