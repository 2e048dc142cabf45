//! Work that every consumer does besides delivering: ticking schedules, running event handlers, moving backlogs to
//! MongoDB, cleaning up, auditing the store, recording activity and serving metrics. Each task is safe to run in several
//! consumers at once.

mod activity;
mod audit;
mod cleanup;
mod due_partitions;
mod event_reader;
pub mod handlers;
mod last_values;
pub mod metrics_server;
mod overflow;

use std::time::Duration;

use relayer_shared::{
    model::id::Partition,
    store::{AuditScan, Store},
};
use tokio::{task::JoinSet, time::sleep};

use crate::settings::Settings;

/// How often each task looks for something to do. The store logs its own outages, so after an error a task just waits.
const INTERVAL: Duration = Duration::from_millis(500);

/// Starts the tasks that run until the set is dropped.
pub fn start(store: &Store, settings: &Settings) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    tasks.spawn(cleanup::run(store.clone(), settings.clone(), INTERVAL));
    tasks.spawn(overflow::run(store.clone(), settings.clone(), INTERVAL));
    tasks.spawn(activity::run(store.clone()));
    tasks.spawn(follow_permissions(store.clone()));
    tasks.spawn(finish_abandoned_plans(store.clone()));
    tasks.extend(settings.last_value_ttl.map(|ttl| last_values::expire(store.clone(), ttl)));
    tasks.extend(AuditScan::ALL.map(|scan| audit::run(store.clone(), scan)));
    tasks.extend(store.partitions().all().map(|partition| tick_schedules(store.clone(), partition)));
    tasks
}

/// Follows changes to the users' permissions, and resumes lanes whose owner has a permission again.
async fn follow_permissions(store: Store) {
    let mut cursors = vec![0; store.partitions().all().len()];
    loop {
        let _ = store.refresh_directory().await;
        for partition in store.partitions().all().filter(|partition| !store.is_unavailable(*partition)) {
            let cursor = &mut cursors[partition.index()];
            *cursor = store.resume_permitted_lanes(partition, *cursor).await.unwrap_or(*cursor);
        }
        sleep(INTERVAL).await;
    }
}

async fn tick_schedules(store: Store, partition: Partition) {
    loop {
        let pause = store.tick_schedules(partition).await.ok().flatten();
        sleep(pause.unwrap_or(INTERVAL).min(INTERVAL)).await;
    }
}

/// Gives channels the rest of a large publication whose listener died.
async fn finish_abandoned_plans(store: Store) {
    loop {
        let _ = store.finish_abandoned_plans().await;
        sleep(INTERVAL).await;
    }
}
