//! Removes expired dead letters, idle lanes, and cancelled or replaced jobs. It also saves resources' values to disk, and warns about
//! handlers that are behind.

use std::time::Duration;

use relayer_shared::{
    codec::units::Millis,
    runtime::throttle::Throttle,
    store::{HandlerStatus, Store},
};

use crate::Settings;

const WORRYING_LAG: Millis = Millis::seconds(5);
const WARNING_INTERVAL: Duration = Duration::from_secs(30);

pub async fn run(store: Store, settings: Settings, interval: Duration) {
    let (lag_warnings, drop_reports) = (Throttle::new(WARNING_INTERVAL), Throttle::new(WARNING_INTERVAL));
    let mut dead_bytes = vec![0; store.partitions().all().len()];
    loop {
        let _ = store.save_values().await;
        let mut dropped = 0;
        for partition in store.partitions().all().filter(|partition| !store.is_unavailable(*partition)) {
            let Ok(count) =
                store.trim_dead_letters(partition, settings.dead_ttl, settings.max_dead, &mut dead_bytes).await
            else {
                continue;
            };
            dropped += count;
            let _ = store.forget_idle_lanes(partition, settings.lane_idle).await;
            let _ = store.sweep_cancelled(partition).await;
            let _ = store.confirm_names(partition).await;
        }
        if dropped > 0 {
            let text = format!("dead letters passed their byte budget (--max-dead); dropped the oldest {dropped}");
            // A report is itself an event, and delivering that event may make another dead letter. So we report only
            // now and then, and otherwise just log.
            if drop_reports.allows() {
                store.report(text).await;
            } else {
                tracing::warn!("{text}");
            }
        }
        let mut lagging = store.trim_and_list_handlers().await.unwrap_or_default();
        lagging.retain(|handler| handler.lag >= WORRYING_LAG);
        if !lagging.is_empty() && lag_warnings.allows() {
            lagging.iter().for_each(warn_of_backlog);
        }
        tokio::time::sleep(interval).await;
    }
}

fn warn_of_backlog(HandlerStatus { name, backlog, lag, consumers, .. }: &HandlerStatus) {
    let lag = Millis::seconds(lag.0 / 1000);
    match consumers {
        0 => {
            tracing::warn!(handler = name, backlog, %lag, "no consumer runs this handler; `relayer handlers remove {name}` retires it")
        }
        _ => tracing::warn!(handler = name, backlog, %lag, "a handler is behind, and its events wait in Redis"),
    }
}
