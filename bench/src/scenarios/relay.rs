use std::time::Instant;

use crate::{
    Options,
    deployment::Deployment,
    figures::{Round, Samples, print_rounds},
    load::{Request, send_at_rate, send_mixed},
    sink::{Manner, Sink},
};

pub const CONNECTIONS: usize = 64;
pub const BODY_BYTES: usize = 1024;
const WARM_UP: usize = 5000;
const LANES: usize = 1000;
pub const TARGETS: usize = 1000;
const SECONDS_AT_HALF_RATE: f64 = 8.0;

pub async fn run(options: &Options) -> anyhow::Result<()> {
    let count = options.requests;
    println!(
        "\n{count} POSTs of 1 KiB on {CONNECTIONS} connections, accepted and delivered; a quarter as many for BullMQ"
    );
    let mut rounds: [Vec<Round>; 6] = Default::default();
    for _ in 0..options.rounds {
        let sink = Sink::start(count)?;
        rounds[0].push(round(&Deployment::nginx(sink.port).await?, &sink, CONNECTIONS, BODY_BYTES).await?);
        let bullmq = Deployment::bullmq().await?;
        // Its code is compiled as it runs.
        round(&bullmq, &Sink::start(WARM_UP)?, CONNECTIONS, BODY_BYTES).await?;
        rounds[1].push(round(&bullmq, &Sink::start(count / 4)?, CONNECTIONS, BODY_BYTES).await?);
        drop(bullmq);
        rounds[2].push(round(&Deployment::relayer(&[]).await?, &Sink::start(count)?, CONNECTIONS, BODY_BYTES).await?);
        rounds[3].push(over_lanes(count).await?);
        rounds[4].push(over_targets(count, TARGETS).await?);
        rounds[5].push(with_result_and_callback(count).await?);
    }
    let names =
        ["nginx proxy_pass", "BullMQ", "Relayer", "over 1,000 lanes", "over 1,000 targets", "with BODY and a callback"];
    let [nginx, bullmq, relayer, lanes, targets, kept] =
        std::array::from_fn(|index| print_rounds(names[index], &rounds[index]));
    println!("  Relayer / nginx: {:.2}; Relayer / BullMQ: {:.1}", relayer / nginx, relayer / bullmq);
    println!("  1,000 lanes / one: {:.2}; 1,000 targets / one: {:.2}", lanes / relayer, targets / relayer);
    println!("  with BODY and a callback / one way: {:.2}", kept / relayer);

    println!("\nTime to accept, each at half of its own rate above, whatever came of earlier requests");
    let (mut of_bullmq, mut of_relayer) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        of_bullmq.push(times_to_accept(Deployment::bullmq().await?, bullmq / 2.0).await?);
        of_relayer.push(times_to_accept(Deployment::relayer(&[]).await?, relayer / 2.0).await?);
    }
    for (name, rounds) in [("BullMQ", of_bullmq), ("Relayer", of_relayer)] {
        let [median, p99] =
            [50, 99].map(|percent| rounds.iter().map(|round| round.percentile(percent)).collect::<Samples>());
        let (least, most) = (p99.percentile(0), p99.percentile(100));
        println!("  {name:<32}median {:.1} ms, p99 {:.1} ms  ({least:.1} to {most:.1})", median.median(), p99.median());
    }
    Ok(())
}

pub async fn round(
    deployment: &Deployment,
    sink: &Sink,
    connections: usize,
    body_bytes: usize,
) -> anyhow::Result<Round> {
    mixed_round(deployment, sink, &[Request::relay(sink.port, "", body_bytes)], connections).await
}

/// From the first request until the sink has them all.
pub async fn mixed_round(
    deployment: &Deployment,
    sink: &Sink,
    requests: &[Request],
    connections: usize,
) -> anyhow::Result<Round> {
    let (count, before, start) = (sink.arrivals().times.len(), deployment.used()?, Instant::now());
    send_mixed(deployment.port, requests, connections, count).await?;
    sink.has_all(1).await?;
    Round::since(start, count, &before, deployment)
}

pub async fn over_lanes(count: usize) -> anyhow::Result<Round> {
    let sink = Sink::start(count)?;
    let in_lane = |lane| Request::relay(sink.port, &format!("x-relayer-lane: {lane}\r\n"), BODY_BYTES);
    mixed_round(&Deployment::relayer(&[]).await?, &sink, &Vec::from_iter((0..LANES).map(in_lane)), CONNECTIONS).await
}

pub async fn over_targets(count: usize, targets: usize) -> anyhow::Result<Round> {
    let mut sink = Sink::start(count)?;
    let requests = sink.add_targets(targets, "", BODY_BYTES)?;
    mixed_round(&Deployment::relayer(&[]).await?, &sink, &requests, CONNECTIONS).await
}

pub async fn with_result_and_callback(count: usize) -> anyhow::Result<Round> {
    let (sink, callbacks) =
        (Sink::start(count)?, Sink::with(count, Manner { before_number: br#""body":""#, ..Manner::PROMPT })?);
    let policies =
        format!("x-relayer-persistence: BODY\r\nx-relayer-httpcallback: http://127.0.0.1:{}/\r\n", callbacks.port);
    let deployment = Deployment::relayer(&[]).await?;
    let (before, start) = (deployment.used()?, Instant::now());
    mixed_round(&deployment, &sink, &[Request::relay(sink.port, &policies, BODY_BYTES)], CONNECTIONS).await?;
    callbacks.has_all(1).await?;
    Round::since(start, count, &before, &deployment)
}

/// A short run comes first, and only warms it up.
async fn times_to_accept(deployment: Deployment, rate: f64) -> anyhow::Result<Samples> {
    let mut delays = Vec::new();
    for seconds in [SECONDS_AT_HALF_RATE / 4.0, SECONDS_AT_HALF_RATE] {
        let count = (rate * seconds) as usize;
        let sink = Sink::start(count)?;
        delays = send_at_rate(deployment.port, &[Request::relay(sink.port, "", BODY_BYTES)], rate, count).await?;
        sink.has_all(1).await?;
    }
    Ok(delays.into_iter().collect())
}
