//! The targets' side of chaos: long outages, flapping and storms of refusals, while an operator works on the lanes.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use tokio::time::sleep;

use super::{
    faults::{Fault, Part, Stage, Topology},
    ledger,
    operator::{self, Ledger},
    setting,
};
use crate::harness::*;

/// Most jobs go to the first, so that one lane has most of the backlog.
pub const LANES: [&str; 3] = ["big", "limited", "ordered"];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Health {
    #[default]
    Up,
    Down,
    /// Refuses most requests with this status.
    Storm(u16),
}

#[derive(Clone, Copy, Debug)]
enum Incident {
    Outage,
    Flapping,
    Storm(u16),
}

#[derive(Default)]
struct Shop {
    health: Health,
    /// The jobs that it has answered with 200.
    taken: HashSet<String>,
    repeats: usize,
}

impl Shop {
    fn answer(&mut self, request: &Received) -> Act {
        match self.health {
            Health::Down => Act::HangUp,
            Health::Storm(status) if fastrand::u8(..10) > 0 => Act::Answer(
                status,
                Vec::from_iter(fastrand::bool().then(|| ("retry-after", "1".to_owned()))),
                "".into(),
            ),
            // A few are rejected at first, and get through when the operator replays them.
            _ if request.id().starts_with("00") && request.attempt == 1 => Act::status(404),
            Health::Up | Health::Storm(_) => {
                self.repeats += usize::from(!self.taken.insert(request.id().to_owned()));
                Act::status(200)
            }
        }
    }
}

/// Relays until `count` are accepted. Some have too few retries to outlast the incident.
async fn send(stage: &Stage, url: &str, count: usize, ledger: &Mutex<Ledger>) {
    let relay = async |number: usize| {
        let (lane, limit) = match number % 200 {
            0 => (LANES[2], ("x-relayer-ordered", "true")),
            1..20 => (LANES[1], ("x-relayer-concurrency", "16")),
            _ => (LANES[0], ("x-relayer-topic", "orders")),
        };
        let retry = if number % 50 == 7 { "10" } else { "exponential,count=30,base=100ms,cap=2s" };
        let headers = [("x-relayer-host", url), ("x-relayer-lane", lane), limit, ("x-relayer-retry", retry)];
        let accepted = async || {
            let reply = stage.apis[number % 2].try_send("POST", "/", &headers, "order").await.ok()?;
            (reply.status == 200).then(|| reply.id())
        };
        let id = eventually("a relay is accepted", accepted).await;
        ledger.lock().unwrap().accepted.push(id);
    };
    stream::iter(0..count).for_each_concurrent(64, relay).await;
}

async fn rides_out_its_targets(topology: Topology) {
    let (seed, backlog) = (setting("CHAOS_SEED", 1), setting("CHAOS_BACKLOG", 1500) as usize);
    let (mut random, mut stage) = (fastrand::Rng::with_seed(seed), Stage::start(topology).await);
    let (shop, ledger): (Arc<Mutex<Shop>>, Arc<Mutex<Ledger>>) = Default::default();
    let target = Target::scripted({
        let shop = shop.clone();
        move |request| shop.lock().unwrap().answer(request)
    })
    .await;
    let (api, set_health) = (stage.apis[0].clone(), |health| shop.lock().unwrap().health = health);

    let mut incidents = [Incident::Outage, Incident::Flapping, Incident::Storm(429), Incident::Storm(503)];
    random.shuffle(&mut incidents);
    let mut longest_drain = Duration::ZERO;
    for incident in incidents {
        let operator = operator::start(stage.apis[1].clone(), ledger.clone(), random.fork());
        match incident {
            Incident::Outage => {
                set_health(Health::Down);
                send(&stage, &target.url, backlog, &ledger).await;
                stage.inflict(Fault::Kill(Part::Consumer), &mut random).await;
            }
            Incident::Flapping => {
                for _ in 0..6 {
                    for health in [Health::Down, Health::Up] {
                        set_health(health);
                        let pause = sleep(Duration::from_millis(random.u64(50..800)));
                        tokio::join!(send(&stage, &target.url, backlog / 40, &ledger), pause);
                    }
                }
            }
            Incident::Storm(status) => {
                set_health(Health::Storm(status));
                tokio::join!(send(&stage, &target.url, backlog / 5, &ledger), sleep(Duration::from_secs(2)));
            }
        }
        set_health(Health::Up);
        sleep(Duration::from_secs(1)).await;
        operator.stop(&api).await;
        let began = Instant::now();
        ledger::wait_for_jobs(&api).await;
        longest_drain = longest_drain.max(began.elapsed());
    }
    while api.get("/dead?limit=1").await.ok()["total"] != 0 {
        operator::replay_all(&api, &ledger).await;
        ledger::wait_for_jobs(&api).await;
    }

    ledger::wait_for_history(&api).await;
    let mut breaches = ledger::check_at_rest(&stage).await;
    let (shop, ledger) = (shop.lock().unwrap(), ledger.lock().unwrap());
    let is_settled =
        |id: &&String| shop.taken.contains(*id) || ledger.cancelled.contains(*id) || ledger.in_doubt.contains(*id);
    breaches.extend(ledger.accepted.iter().filter(|id| !is_settled(id)).map(|id| format!("{id} was lost")));
    // A consumer that is killed may have delivered a job that then waits again, and is cancelled. That is rare.
    let taken_anyway = ledger.cancelled.intersection(&shop.taken).count();
    breaches.extend(
        (taken_anyway > ledger.cancelled.len() / 10).then(|| format!("{taken_anyway} cancelled jobs were delivered")),
    );
    let Ledger { accepted, cancelled, actions, replayed, .. } = &*ledger;
    println!(
        "{topology:?}'s targets, seed {seed}: {} accepted, {} cancelled, {replayed} replayed, {actions} operator's actions, \
         {} duplicates, {} breaches, longest drain {longest_drain:.1?}",
        accepted.len(),
        cancelled.len(),
        shop.repeats,
        breaches.len()
    );
    assert!(breaches.is_empty(), "{:#?}", &breaches[..breaches.len().min(10)]);
    assert!(!cancelled.is_empty() && *replayed > 0, "the operator did too little");
}

#[tokio::test(flavor = "multi_thread")]
async fn on_one_redis() {
    rides_out_its_targets(Topology::Single).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_cluster() {
    rides_out_its_targets(Topology::Cluster).await;
}
