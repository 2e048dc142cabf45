//! Compares this build with another, section by section.

use std::path::Path;

use futures_util::{FutureExt, TryFutureExt, future::LocalBoxFuture};

use super::{
    backlog, controls, frames, history, idle, large,
    relay::{self, BODY_BYTES, CONNECTIONS, TARGETS},
    scaling, topics, webhooks,
};
use crate::{
    Options, Scenario,
    deployment::{Deployment, use_build},
    figures::{Round, Samples},
    sink::Sink,
};

/// A piece of work, and how to measure what it costs. The unit is in its name, and less is better.
struct Workload {
    section: Scenario,
    name: &'static str,
    cost: fn(usize) -> Measuring,
}

/// Gives the cost, and the round if the workload is one that counts each process's CPU.
type Measuring = LocalBoxFuture<'static, anyhow::Result<(f64, Option<Round>)>>;

const PROCESSES: [&str; 4] = ["redis", "listener", "consumer", "mongod"];

fn micros_each(round: impl Future<Output = anyhow::Result<Round>> + 'static) -> Measuring {
    round.map_ok(|round| (1e6 / round.rate(), Some(round))).boxed_local()
}

/// For workloads that send on a schedule, in which a build's speed shows only in its CPU.
fn cpu_each(round: impl Future<Output = anyhow::Result<Round>> + 'static) -> Measuring {
    round.map_ok(|round| (round.cpu_each(|_| true), Some(round))).boxed_local()
}

async fn one_way(count: usize) -> anyhow::Result<Round> {
    relay::round(&Deployment::relayer(&[]).await?, &Sink::start(count)?, CONNECTIONS, BODY_BYTES).await
}

async fn beside_throttled_lanes(count: usize) -> anyhow::Result<Round> {
    let bystander = Sink::start(controls::LANES)?;
    let deployment = controls::with_throttled_lanes(&bystander, count).await?;
    relay::round(&deployment, &Sink::start(count)?, CONNECTIONS, BODY_BYTES).await
}

/// `crowd`, `websocket`, `overflow` and `neighbours` measure memory or fairness, and so have no workload here.
/// `fronts` and `customers` use features that 0.1.0 lacks, and `growth` and `search` take too long.
#[rustfmt::skip]
const WORKLOADS: &[Workload] = &[
    Workload { section: Scenario::Webhooks, name: "webhooks: µs a job, until written", cost: |count| micros_each(webhooks::until_written(count, TARGETS)) },
    Workload { section: Scenario::Webhooks, name: "webhooks: 1,000/s, µs of CPU a job", cost: |_| cpu_each(webhooks::at_moderate_rate()) },
    Workload { section: Scenario::Webhooks, name: "webhooks: HTTPS, µs of CPU a job", cost: |_| cpu_each(webhooks::to_quiet_https_targets()) },
    Workload { section: Scenario::Relay, name: "relay: one way, µs a job", cost: |count| micros_each(one_way(count)) },
    Workload { section: Scenario::Relay, name: "relay: 1,000 lanes, µs a job", cost: |count| micros_each(relay::over_lanes(count)) },
    Workload { section: Scenario::Relay, name: "relay: 1,000 targets, µs a job", cost: |count| micros_each(relay::over_targets(count, TARGETS)) },
    Workload { section: Scenario::Relay, name: "relay: with a callback, µs a job", cost: |count| micros_each(relay::with_result_and_callback(count / 2)) },
    Workload { section: Scenario::Idle, name: "idle: ms to the target", cost: |_| idle::median_delay().map_ok(|delay| (delay, None)).boxed_local() },
    Workload { section: Scenario::Large, name: "large: µs a job", cost: |_| micros_each(large::one_round()) },
    Workload { section: Scenario::History, name: "history: µs a job, until written", cost: |count| micros_each(history::until_written(count / 2)) },
    Workload { section: Scenario::Topics, name: "topics: single, µs an event", cost: |count| micros_each(topics::relayer(count, 1, 0)) },
    Workload { section: Scenario::Topics, name: "topics: batches, µs an event", cost: |count| micros_each(topics::relayer(4 * count, 100, 0)) },
    Workload { section: Scenario::Frames, name: "frames: µs of CPU a frame", cost: |_| cpu_each(frames::on_one_listener()) },
    Workload { section: Scenario::Controls, name: "controls: throttled lanes, µs a job", cost: |count| micros_each(beside_throttled_lanes(count)) },
    Workload { section: Scenario::Backlog, name: "backlog: draining, µs a job", cost: |count| micros_each(backlog::drain(count).map(|drained| Ok(drained?.0))) },
    Workload { section: Scenario::Scaling, name: "scaling: a slow target, µs a job", cost: |_| micros_each(scaling::drain(1)) },
    Workload { section: Scenario::Scaling, name: "scaling: a Cluster, µs a job", cost: |count| micros_each(scaling::on_cluster(count / 2)) },
];

/// The machine's speed drifts, so each round measures both builds one after the other, and the ratio is taken for each
/// round. They take turns at going first.
pub async fn run(options: &Options, sections: &[Scenario], baseline: &Path) -> anyhow::Result<()> {
    println!("\n{:<38}{:>10}{:>10}   this / baseline (less is better)", "Median cost", "baseline", "this");
    let is_chosen =
        |workload: &&Workload| sections.contains(&workload.section) && workload.name.contains(&options.only);
    for Workload { name, cost, .. } in WORKLOADS.iter().filter(is_chosen) {
        let mut rounds = Vec::new();
        for round in 0..options.rounds {
            let mut builds = [(0.0, None), (0.0, None)];
            for build in [round % 2, 1 - round % 2] {
                use_build((build == 0).then(|| baseline.to_owned()));
                builds[build] = cost(options.requests.next_multiple_of(1000)).await?;
            }
            rounds.push(builds);
        }
        print_costs(name, rounds.iter().map(|builds| builds.each_ref().map(|(cost, _)| *cost)).collect());
        for process in PROCESSES {
            let cpu = |(_, round): &(f64, Option<Round>)| {
                round.as_ref().map_or(0.0, |round| round.cpu_each(|name| name == process))
            };
            let costs: Vec<_> = rounds.iter().map(|builds| builds.each_ref().map(cpu)).collect();
            if costs.iter().flatten().all(|cost| *cost > 0.0) {
                print_costs(&format!("  {process}, µs of CPU"), costs);
            }
        }
    }
    Ok(())
}

/// `rounds` has the baseline's cost and this build's, for each round.
fn print_costs(name: &str, rounds: Vec<[f64; 2]>) {
    let [theirs, ours] = [0, 1].map(|build| rounds.iter().map(|costs| costs[build]).collect::<Samples>().median());
    let ratios: Samples = rounds.iter().map(|[theirs, ours]| ours / theirs).collect();
    let [least, median, most] = [0, 50, 100].map(|percent| ratios.percentile(percent));
    println!("  {name:<36}{theirs:>10.1}{ours:>10.1}   {median:.2}  ({least:.2} to {most:.2})");
}
