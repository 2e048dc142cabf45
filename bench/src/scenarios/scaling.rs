use std::time::Duration;

use super::relay::{BODY_BYTES, CONNECTIONS, mixed_round};
use crate::{
    Options,
    deployment::Deployment,
    figures::{Round, Samples, print_rounds},
    load::{Request, send_all},
    sink::{Manner, Sink},
};

const JOBS_PER_CONSUMER: usize = 15_000;
const TARGETS: usize = 200;

pub async fn run(options: &Options) -> anyhow::Result<()> {
    println!("\nA backlog of {JOBS_PER_CONSUMER} jobs for each consumer, and a target that takes 100 ms");
    let (mut one, mut four, mut cluster) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        one.push(drain(1).await?);
        four.push(drain(4).await?);
    }
    let (one, four) = (print_rounds("one consumer", &one), print_rounds("four consumers", &four));
    println!("  four / one: {:.2}", four / one);

    println!("\n{} POSTs of 1 KiB for {TARGETS} targets, on a Cluster of three primaries", options.requests);
    for _ in 0..options.rounds {
        cluster.push(on_cluster(options.requests).await?);
    }
    print_rounds("Relayer", &cluster);
    let busiest: Samples = cluster.iter().map(busiest_share).collect();
    println!("  CPU of the busiest primary / an equal share: {:.2} at most", busiest.percentile(100));
    Ok(())
}

pub async fn drain(consumers: usize) -> anyhow::Result<Round> {
    let jobs = consumers * JOBS_PER_CONSUMER;
    let sink = Sink::with(jobs, Manner { delay: Duration::from_millis(100), ..Manner::PROMPT })?;
    let mut deployment = Deployment::empty()?.with_redis().await?.with_listener(&[]).await?;
    send_all(deployment.port, &Request::relay(sink.port, "", BODY_BYTES), CONNECTIONS, jobs).await?;
    (0..consumers).try_for_each(|_| deployment.add_consumer(&[]))?;
    let before = deployment.used()?;
    sink.has_all(1).await?;
    let start = sink.first_arrival()?;
    Round::since(start, jobs, &before, &deployment)
}

fn busiest_share(round: &Round) -> f64 {
    let primaries = || round.used.iter().filter(|(name, _)| *name == "redis").map(|(_, used)| used.cpu_seconds);
    primaries().fold(0.0, f64::max) * primaries().count() as f64 / primaries().sum::<f64>()
}

pub async fn on_cluster(count: usize) -> anyhow::Result<Round> {
    let mut sink = Sink::start(count)?;
    let requests = sink.add_targets(TARGETS, "", BODY_BYTES)?;
    let deployment = Deployment::empty()?.with_cluster().await?.with_relayer(&[]).await?;
    mixed_round(&deployment, &sink, &requests, CONNECTIONS).await
}
