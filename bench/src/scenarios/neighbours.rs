//! One user's delay from request to target, while another user takes all that they can of one resource.

use std::{
    collections::BTreeMap,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::{runtime, sync::oneshot, task::JoinSet, time::sleep};

use crate::{
    deployment::Deployment,
    load::post,
    sink::{Sink, closed_socket},
    users::{NOISY, beside_quiet_user, shared_deployment},
    wire::Wire,
};

const DURATION: Duration = Duration::from_secs(10);
const NOISY_CONNECTIONS: usize = 8;
/// The listener's default `--max-connections`.
const ALL_CONNECTIONS: usize = 16_384;

#[derive(Clone, Copy)]
enum Noise {
    Nothing,
    HungLanes,
    HungChannels,
    DeadTarget,
    DelayedJobs,
    LargeResults,
    NewTopics,
    IdempotencyKeys,
    WideBatch,
    Waits,
}

/// Each noise has its name, and the size of its Redis.
const NOISES: &[(Noise, &str, &str)] = &[
    (Noise::Nothing, "nothing", "64mb"),
    (Noise::HungLanes, "a hung target, in 2,000 lanes", "64mb"),
    (Noise::HungChannels, "a hung target, in 600 push channels", "64mb"),
    (Noise::DeadTarget, "32 KiB jobs for a dead target", "64mb"),
    (Noise::DelayedJobs, "delayed jobs of 32 KiB", "64mb"),
    (Noise::LargeResults, "200 results of 1 MiB", "64mb"),
    (Noise::NewTopics, "a new topic for each event", "64mb"),
    (Noise::IdempotencyKeys, "a new idempotency key for each job", "64mb"),
    (Noise::WideBatch, "1,000 events to 100 push channels", "1gb"),
    (Noise::Waits, "a waiting call on every connection", "64mb"),
];

/// How often the noisy user got each status.
type Statuses = BTreeMap<u16, usize>;

pub async fn run() -> anyhow::Result<()> {
    for has_mongo in [false, true] {
        let with = if has_mongo { "with" } else { "without" };
        println!("\nA quiet user's p99 from request to target for {DURATION:?}, {with} MongoDB, beside");
        let mut quiet_p99 = None;
        for (noise, name, max_memory) in NOISES {
            let mut deployment = shared_deployment(max_memory, has_mongo).await?;
            beside_quiet_user(&deployment, pause(Duration::from_secs(2))).await?;
            let (statuses, targets) = start_noise(*noise, deployment.port);
            let work = async { tokio::try_join!(async { statuses.await? }, pause(DURATION)) };
            let ((statuses, ()), delays) = beside_quiet_user(&deployment, work).await?;
            let (p99, longest_call) = (delays.percentile(99), deployment.longest_redis_call()?);
            let ratio = p99 / *quiet_p99.get_or_insert(p99);
            println!(
                "  {name:<38}{p99:>6.1} ms, {ratio:>4.1} times; Redis's longest call {longest_call:>3} ms; {statuses:?}"
            );
            // A stopping consumer waits for its attempts, which end when their target goes.
            drop(targets);
            deployment.servers.clear();
        }
    }
    println!("  An idempotency key takes {:.0} bytes in Redis", bytes_of_key().await?);
    Ok(())
}

async fn pause(duration: Duration) -> anyhow::Result<()> {
    sleep(duration).await;
    Ok(())
}

fn relay(target_port: u16, headers: &str, body_bytes: usize) -> Vec<u8> {
    post("/", &format!("{NOISY}x-relayer-host: http://127.0.0.1:{target_port}/\r\n{headers}"), &"x".repeat(body_bytes))
}

fn json_call(path: &str, body: &Value) -> Vec<u8> {
    post(path, NOISY, &body.to_string())
}

fn event(topic: &str, data_bytes: usize) -> Value {
    json!({"topic": topic, "event": {"data": "x".repeat(data_bytes)}})
}

/// The noise has a thread of its own, or the quiet user would wait for this process and not for Relayer. The noise's
/// targets go on until the returned sender is dropped.
fn start_noise(noise: Noise, port: u16) -> (oneshot::Receiver<anyhow::Result<Statuses>>, oneshot::Sender<()>) {
    let ((report, statuses), (stop, stopped)) = (oneshot::channel(), oneshot::channel());
    let run = async move {
        let mut targets = JoinSet::new();
        let _ = report.send(make_noise(noise, port, &mut targets).await);
        let _ = stopped.await;
    };
    thread::spawn(|| runtime::Builder::new_current_thread().enable_all().build().map(|runtime| runtime.block_on(run)));
    (statuses, stop)
}

async fn make_noise(noise: Noise, port: u16, targets: &mut JoinSet<()>) -> anyhow::Result<Statuses> {
    const ENDLESS: usize = usize::MAX;
    let closed = closed_socket()?;
    let closed_port = closed.local_addr()?.port();
    match noise {
        Noise::Nothing => Ok(Statuses::new()),
        Noise::HungLanes => {
            let hung = add_target(targets, None)?;
            send(port, 6000, |number| relay(hung, &format!("x-relayer-lane: {}\r\n", number % 2000), 100)).await
        }
        Noise::HungChannels => {
            add_push_channels(port, 600, add_target(targets, None)?).await?;
            send(port, 10, |_| json_call("/pub", &event("orders", 100))).await
        }
        Noise::DeadTarget => {
            send(port, ENDLESS, |_| relay(closed_port, "x-relayer-retry: exponential\r\n", 32 * 1024)).await
        }
        Noise::DelayedJobs => send(port, ENDLESS, |_| relay(closed_port, "x-relayer-delay: 1h\r\n", 32 * 1024)).await,
        Noise::LargeResults => {
            let large = add_target(targets, Some(1 << 20))?;
            send(port, 200, |_| relay(large, "x-relayer-persistence: BODY\r\n", 0)).await
        }
        Noise::NewTopics => {
            send(port, ENDLESS, |number| json_call("/pub", &event(&format!("orders/{number}"), 4096))).await
        }
        Noise::IdempotencyKeys => {
            let healthy = add_target(targets, Some(0))?;
            send(port, ENDLESS, |number| with_key(healthy, number)).await
        }
        Noise::WideBatch => {
            add_push_channels(port, 100, add_target(targets, Some(0))?).await?;
            send(port, 1, |_| json_call("/pub", &vec![event("orders", 100); 1000].into())).await
        }
        Noise::Waits => hold_connections(port, closed_port).await,
    }
}

fn with_key(target_port: u16, number: usize) -> Vec<u8> {
    relay(target_port, &format!("x-relayer-idempotency-key: order-{number:032}\r\n"), 100)
}

/// Sends up to `count` requests within `DURATION`. Each goes as soon as the last on its connection is answered.
async fn send(port: u16, count: usize, request: impl Fn(usize) -> Vec<u8>) -> anyhow::Result<Statuses> {
    let start = Instant::now();
    let caller = async |first: usize| {
        let (mut wire, mut statuses) = (Wire::connect(port).await?, Vec::new());
        for number in (first..count).step_by(NOISY_CONNECTIONS).take_while(|_| start.elapsed() < DURATION) {
            statuses.push(wire.status_of(&request(number)).await?);
        }
        anyhow::Ok(statuses)
    };
    Ok(counted(try_join_all((0..NOISY_CONNECTIONS).map(caller)).await?.concat()))
}

fn counted(statuses: Vec<u16>) -> Statuses {
    let mut counts = Statuses::new();
    statuses.into_iter().for_each(|status| *counts.entry(status).or_default() += 1);
    counts
}

async fn add_push_channels(port: u16, count: usize, target_port: u16) -> anyhow::Result<()> {
    let (mut wire, webhook) = (Wire::connect(port).await?, format!("http://127.0.0.1:{target_port}/"));
    for number in 0..count {
        let channel = json!({"topic": "orders", "channel": number.to_string(), "type": "push", "webhook": webhook});
        wire.call(&json_call("/channels", &channel)).await?;
    }
    Ok(())
}

/// Waits for the result of a delayed job on as many connections as the listener has, and returns the refusals.
async fn hold_connections(port: u16, target_port: u16) -> anyhow::Result<Statuses> {
    let (start, job) =
        (Instant::now(), relay(target_port, "x-relayer-delay: 1h\r\nx-relayer-persistence: BODY\r\n", 0));
    let accepted: Value = serde_json::from_slice(Wire::connect(port).await?.call(&job).await?)?;
    let id = accepted["id"].as_str().unwrap_or_default();
    let (wait, mut calls) =
        (format!("GET /response/{id}?wait=5m HTTP/1.1\r\nhost: localhost\r\n{NOISY}\r\n"), JoinSet::new());
    for number in 0..ALL_CONNECTIONS {
        let (mut wire, wait) = (Wire::connect(port).await?, wait.clone());
        calls.spawn(async move { wire.status_of(wait.as_bytes()).await });
        if number % 8 == 0 {
            sleep(Duration::from_millis(1)).await;
        }
    }
    sleep(DURATION.saturating_sub(start.elapsed())).await;
    let statuses = std::iter::from_fn(|| calls.try_join_next()).map(|call| call?);
    Ok(counted(statuses.collect::<anyhow::Result<_>>()?))
}

/// Starts a target that answers with a body of this size, or never answers. Returns its port.
fn add_target(targets: &mut JoinSet<()>, body_bytes: Option<usize>) -> anyhow::Result<u16> {
    let socket = closed_socket()?.listen(4096)?;
    let answer =
        body_bytes.map(|bytes| format!("HTTP/1.1 200 OK\r\ncontent-length: {bytes}\r\n\r\n{}", "x".repeat(bytes)));
    let (port, answer): (_, &'static str) = (socket.local_addr()?.port(), answer.unwrap_or_default().leak());
    targets.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = socket.accept().await {
            connections.spawn(async move {
                stream.set_nodelay(true)?;
                let mut wire = Wire::new(stream);
                while wire.read().await.is_ok() {
                    wire.write(answer.as_bytes()).await?;
                }
                anyhow::Ok(())
            });
        }
    });
    Ok(port)
}

async fn bytes_of_key() -> anyhow::Result<f64> {
    const KEYS: usize = 200_000;
    let (deployment, sink) = (Deployment::relayer(&[]).await?, Sink::start(KEYS)?);
    let (empty, port) = (deployment.redis_bytes()?, deployment.port);
    let caller = async |first: usize| {
        let mut wire = Wire::connect(port).await?;
        for number in (first..KEYS).step_by(64) {
            let headers = format!(
                "x-relayer-host: http://127.0.0.1:{}/\r\nx-relayer-idempotency-key: order-{number:032}\r\n",
                sink.port
            );
            wire.call(&post("/", &headers, &format!("{number:010}"))).await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..64).map(caller)).await?;
    sink.has_all(1).await?;
    sleep(Duration::from_secs(3)).await;
    Ok((deployment.redis_bytes()? - empty) / KEYS as f64)
}
