//! Seeded faults under mixed load, and then a check that nothing accepted was lost. `make chaos` runs it for longer.

mod faults;
mod ledger;
mod operator;
mod overflow;
mod targets;
mod work;

use std::time::{Duration, Instant};

use faults::{Fault, Part, Stage, Topology};
use ledger::Report;
use work::Work;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name)
        .map_or(default, |text| text.trim().parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// The faults in a random order, again and again.
fn shuffled(faults: Vec<Fault>, mut random: fastrand::Rng) -> impl Iterator<Item = Fault> {
    std::iter::repeat(faults).flat_map(move |mut faults| {
        random.shuffle(&mut faults);
        faults
    })
}

async fn run(topology: Topology, faults: &[Fault], duration: Duration) -> Report {
    let seed = setting("CHAOS_SEED", 1);
    let (mut random, mut stage) = (fastrand::Rng::with_seed(seed), Stage::start(topology).await);
    let work = Work::start(&stage.apis, setting("CHAOS_RATE", 150)).await;
    work.recovers().await;
    let baseline_kib = stage.resident_kib();

    let (start, mut recoveries, mut faults) = (Instant::now(), Vec::new(), shuffled(faults.to_vec(), random.fork()));
    while recoveries.is_empty() || start.elapsed() < duration {
        let fault = faults.next().unwrap();
        stage.inflict(fault, &mut random).await;
        let healed = Instant::now();
        work.recovers().await;
        recoveries.push((healed.elapsed(), fault));
        // A second fault on top of a replica that is still copying is not promised to be harmless.
        stage.redis.is_whole().await;
        tokio::time::sleep(Duration::from_millis(1200)).await;
    }

    let report = ledger::check(&stage, work.stop().await, baseline_kib).await;
    let (longest, fault) = recoveries.iter().max_by_key(|(time, _)| *time).unwrap();
    println!(
        "{topology:?}, seed {seed}: {} faults, {report}, longest recovery {longest:.1?} ({fault:?})",
        recoveries.len()
    );
    if topology != Topology::Forgetful && (report.lost > 0 || !report.breaches.is_empty()) {
        println!("{topology:?}'s logs are in {}", stage.save_logs().display());
    }
    report
}

async fn keeps_its_promise(topology: Topology) {
    let report = run(topology, &topology.faults(), Duration::from_secs(setting("CHAOS_SECONDS", 10))).await;
    assert!(
        report.accepted > 0 && report.lost == 0 && report.breaches.is_empty(),
        "{report}: {:#?}",
        &report.breaches[..report.breaches.len().min(10)]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn on_one_redis() {
    keeps_its_promise(Topology::Single).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn under_sentinel() {
    keeps_its_promise(Topology::Sentinel).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_cluster() {
    keeps_its_promise(Topology::Cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_ledger_reports_loss_when_redis_keeps_nothing_on_disk() {
    assert!(run(Topology::Forgetful, &[Fault::Kill(Part::Redis)], Duration::ZERO).await.lost > 0);
}
