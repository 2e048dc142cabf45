//! An operator who pauses, limits, cancels and replays at random.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{task::JoinHandle, time::sleep};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::targets::LANES;
use crate::harness::*;

/// What callers and the operator were told.
#[derive(Default)]
pub struct Ledger {
    pub accepted: Vec<String>,
    pub cancelled: HashSet<String>,
    /// Jobs whose cancelling got no clear answer, or that were cancelled in flight.
    pub in_doubt: HashSet<String>,
    pub replayed: u64,
    pub actions: usize,
}

pub struct Operator {
    stop: DropGuard,
    working: JoinHandle<()>,
}

pub fn start(api: Api, ledger: Arc<Mutex<Ledger>>, mut random: fastrand::Rng) -> Operator {
    let stop = CancellationToken::new();
    let stopped = stop.clone();
    let working = tokio::spawn(async move {
        while !stopped.is_cancelled() {
            act(&api, &ledger, &mut random).await;
            sleep(Duration::from_millis(20)).await;
        }
    });
    Operator { stop: stop.drop_guard(), working }
}

impl Operator {
    /// It leaves no lane paused or limited.
    pub async fn stop(self, api: &Api) {
        drop(self.stop);
        self.working.await.unwrap();
        let no_limits = json!({"paused": false, "rate": null, "concurrency": null});
        for path in LANES.map(|lane| format!("/lanes/{lane}")) {
            until("the lane is free", async || api.post(&path, no_limits.clone()).await.status == 200).await;
        }
    }
}

async fn act(api: &Api, ledger: &Mutex<Ledger>, random: &mut fastrand::Rng) {
    let lane = format!("/lanes/{}", LANES[random.usize(..LANES.len())]);
    ledger.lock().unwrap().actions += 1;
    let change = match random.u8(..20) {
        0 => json!({"paused": true}),
        1..5 => json!({"paused": false}),
        5 => json!({"rate": format!("{}/s", random.u32(50..5000))}),
        6 => json!({"concurrency": random.u32(1..100)}),
        7..9 => json!({"rate": null, "concurrency": null}),
        9 => return replay_all(api, ledger).await,
        _ => return cancel_one(api, ledger, random).await,
    };
    api.post(&lane, change).await;
}

async fn cancel_one(api: &Api, ledger: &Mutex<Ledger>, random: &mut fastrand::Rng) {
    let Some(id) = recent_job(&ledger.lock().unwrap().accepted, random) else { return };
    let reply = api.delete(&format!("/jobs/{id}")).await;
    let ledger = &mut *ledger.lock().unwrap();
    match reply.status {
        200 if reply.json["state"] == "cancelled" => _ = ledger.cancelled.insert(id),
        404 | 409 => {}
        _ => _ = ledger.in_doubt.insert(id),
    }
}

fn recent_job(accepted: &[String], random: &mut fastrand::Rng) -> Option<String> {
    accepted.iter().rev().nth(random.usize(..=accepted.len() / 4)).cloned()
}

/// One step of at most 1,000.
pub async fn replay_all(api: &Api, ledger: &Mutex<Ledger>) {
    let replayed = api.post("/dead/replay", json!({})).await.json["replayed"].as_u64();
    ledger.lock().unwrap().replayed += replayed.unwrap_or(0);
}
