use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use mongodb::{
    Client, Database,
    bson::{Document, doc},
};

use super::relay::{BODY_BYTES, CONNECTIONS, round};
use crate::{
    Options,
    deployment::Deployment,
    figures::{Round, Samples, print_rounds},
    load::{Request, post, send_all, send_each},
    sink::Sink,
    wire::Wire,
};

pub const EVENTS_PER_JOB: usize = 3;
const JOBS_TO_SEARCH: usize = 1_000_000;
const JOBS_AT_ONCE: usize = 100_000;

pub struct WithHistory {
    pub relayer: Deployment,
    database: Database,
}

impl WithHistory {
    pub async fn start(flags: &[&str]) -> anyhow::Result<Self> {
        let mut stores = Deployment::empty()?.with_redis().await?;
        let url = stores.add_mongo().await?;
        let relayer = stores.with_relayer(&[flags, &["--mongo-url", &url]].concat()).await?;
        Ok(Self { relayer, database: Client::with_uri_str(url).await?.database("relayer") })
    }

    pub async fn count_events(&self) -> anyhow::Result<usize> {
        Ok(self.database.collection::<Document>("states").estimated_document_count().await? as usize)
    }

    pub async fn written(&self, jobs: usize) -> anyhow::Result<()> {
        let asked = Instant::now();
        while self.count_events().await? < jobs * EVENTS_PER_JOB {
            ensure!(asked.elapsed() < Duration::from_secs(600), "the history is not whole");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }
}

pub async fn run(options: &Options) -> anyhow::Result<()> {
    println!("\n{} POSTs of 1 KiB on {CONNECTIONS} connections, with and without history", options.requests);
    let (mut off, mut on, mut drains) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..options.rounds {
        let sink = Sink::start(options.requests)?;
        off.push(round(&Deployment::relayer(&[]).await?, &sink, CONNECTIONS, BODY_BYTES).await?);

        let (sink, system) = (Sink::start(options.requests)?, WithHistory::start(&[]).await?);
        let before = system.relayer.used()?;
        let mut relayed = round(&system.relayer, &sink, CONNECTIONS, BODY_BYTES).await?;
        let delivered_at = Instant::now();
        system.written(options.requests).await?;
        drains.push((delivered_at.elapsed().as_secs_f64(), relayed.seconds));
        relayed.used = Round::since(delivered_at, 0, &before, &system.relayer)?.used;
        on.push(relayed);
    }
    let (off, on) = (print_rounds("history off", &off), print_rounds("history on", &on));
    let drain: Samples = drains.iter().map(|(drain, _)| *drain).collect();
    let sustained: Samples =
        drains.iter().map(|(drain, relaying)| options.requests as f64 / (drain + relaying)).collect();
    println!(
        "  on / off: {:.2}. The backlog then drained in {:.1} s; counting that, {:.2}",
        on / off,
        drain.median(),
        sustained.median() / off
    );
    Ok(())
}

/// From the first request until MongoDB has every event.
pub async fn until_written(jobs: usize) -> anyhow::Result<Round> {
    let (sink, system) = (Sink::start(jobs)?, WithHistory::start(&[]).await?);
    let (before, start) = (system.relayer.used()?, Instant::now());
    round(&system.relayer, &sink, CONNECTIONS, BODY_BYTES).await?;
    system.written(jobs).await?;
    Round::since(start, jobs, &before, &system.relayer)
}

/// The job that is searched for is the oldest, so a scan must pass all others.
pub async fn search() -> anyhow::Result<()> {
    let (system, sink) = (WithHistory::start(&[]).await?, Sink::start(JOBS_TO_SEARCH)?);
    let labels = "x-relayer-host: http://127.0.0.1:1\r\nx-relayer-lane: old\r\nx-relayer-name: order\r\nx-relayer-traceid: t1\r\nx-relayer-topic: old\r\n";
    send_each(system.relayer.port, [post("/orders/4711", labels, "")].into_iter()).await?;
    system.written(1).await?;
    for sent in (JOBS_AT_ONCE..=JOBS_TO_SEARCH).step_by(JOBS_AT_ONCE) {
        send_all(system.relayer.port, &Request::relay(sink.port, "", BODY_BYTES), CONNECTIONS, JOBS_AT_ONCE).await?;
        system.written(1 + sent).await?;
    }

    println!("\nA page of up to 100 events, among {JOBS_TO_SEARCH} jobs");
    let oldest = system
        .database
        .collection::<Document>("states")
        .find_one(doc! {"topic": "old"})
        .await?
        .context("no document")?;
    let (id, mut wire) = (oldest.get_str("id")?, Wire::connect(system.relayer.port).await?);
    for query in [
        "",
        "?topic=old",
        "?state=error",
        "?until=1h",
        "?owner=admin",
        "?traceID=t1",
        "?name=order",
        &format!("?id={}", &id[..4]),
        &format!("/{id}"),
        "?url=127.0",
        "?url=orders/4711",
        "?url=orders/4711&owner=admin",
        "?url=orders/4711&state=completed,error,cancelled&latest=true",
        "?status=5xx",
        "?status=201",
        "?lane=old",
    ] {
        let (mut times, mut events) = (Vec::new(), 0);
        for _ in 0..3 {
            let asked = Instant::now();
            let page = wire.call(format!("GET /history{query} HTTP/1.1\r\nhost: localhost\r\n\r\n").as_bytes()).await?;
            times.push(asked.elapsed().as_secs_f64() * 1000.0);
            events = serde_json::from_slice::<serde_json::Value>(page)?["events"].as_array().map_or(0, Vec::len);
        }
        println!("  {:>6.0} ms, {events:>3} events: /history{query}", Samples::from_iter(times).median());
    }
    Ok(())
}
