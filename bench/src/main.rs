//! Measures the release binaries beside their peers, on loopback and in one run. Linux only: it reads `/proc`.

mod deployment;
mod figures;
mod load;
mod nats;
mod scenarios;
mod servers;
mod sink;
mod users;
mod websocket;
mod wire;

use clap::{Parser, ValueEnum};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Parser)]
struct Options {
    /// What to measure. By default, everything
    scenarios: Vec<Scenario>,
    /// How often each contender runs
    #[arg(long, default_value = "3")]
    rounds: usize,
    /// Requests in one round
    #[arg(long, default_value = "100000")]
    requests: usize,
    /// A folder with the binaries of another build. Each section then compares the two builds, and leaves out the peers.
    /// The other build's MongoDB gets the flags of 0.1.0
    #[arg(long)]
    baseline: Option<std::path::PathBuf>,
    /// With --baseline: measure only the workloads whose name has this text
    #[arg(long, default_value = "")]
    only: String,
    /// Be the peer that `websocket` measures, on this port
    #[arg(long, hide = true)]
    serve_tungstenite: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Scenario {
    /// Signed webhooks to 1,000 targets with the history on, and the history's lag
    Webhooks,
    /// The rate of 1 KiB relays, beside nginx and BullMQ
    Relay,
    /// QStash's API beside a signed relay, and batches beside single relays
    Fronts,
    /// Webhooks to 10,000 customers while a tenth of their endpoints are dead
    Customers,
    /// A job's cost with ten times the backlog, targets, channels or users
    Growth,
    /// The delay from request to target, and how late a retry is, on an idle system
    Idle,
    /// Memory while 10 MiB bodies arrive as fast as they can
    Large,
    /// The rate with history in MongoDB beside that without
    History,
    /// Searches of the history of a million jobs
    Search,
    /// Events from publish to acknowledged read, beside NATS JetStream
    Topics,
    /// The delay of Beacon frames, beside NATS over WebSocket
    Frames,
    /// The rate of plain relays beside delayed jobs and throttled lanes
    Controls,
    /// Draining a million jobs beside a tenth of that, and Redis's memory for each
    Backlog,
    /// Four consumers beside one, and the balance of a Cluster
    Scaling,
    /// Memory while thousands of callers stall
    Crowd,
    /// The memory of an idle WebSocket after a large message, beside tokio-tungstenite
    Websocket,
    /// A backlog of 2 GiB for a dead target, on a Redis of 64 MiB
    Overflow,
    /// One user's delay from request to target, while another takes all that they can
    Neighbours,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    if let Some(port) = options.serve_tungstenite {
        return scenarios::websocket::serve_tungstenite(port).await;
    }
    println!("{}", figures::machine());
    let sections = if options.scenarios.is_empty() { Scenario::value_variants() } else { &options.scenarios };
    if let Some(baseline) = &options.baseline {
        return scenarios::baseline::run(&options, sections, baseline).await;
    }
    for scenario in sections {
        match scenario {
            Scenario::Webhooks => scenarios::webhooks::run(&options).await?,
            Scenario::Relay => scenarios::relay::run(&options).await?,
            Scenario::Fronts => scenarios::fronts::run(&options).await?,
            Scenario::Customers => scenarios::customers::run(&options).await?,
            Scenario::Growth => scenarios::growth::run(&options).await?,
            Scenario::Backlog => scenarios::backlog::run(&options).await?,
            Scenario::Scaling => scenarios::scaling::run(&options).await?,
            Scenario::Crowd => scenarios::crowd::run().await?,
            Scenario::Websocket => scenarios::websocket::run().await?,
            Scenario::Overflow => scenarios::overflow::run().await?,
            Scenario::Neighbours => scenarios::neighbours::run().await?,
            Scenario::Idle => scenarios::idle::run().await?,
            Scenario::Large => scenarios::large::run(&options).await?,
            Scenario::History => scenarios::history::run(&options).await?,
            Scenario::Search => scenarios::history::search().await?,
            Scenario::Topics => scenarios::topics::run(&options).await?,
            Scenario::Frames => scenarios::frames::run(&options).await?,
            Scenario::Controls => scenarios::controls::run(&options).await?,
        }
    }
    Ok(())
}
