//! Chores that any consumer may do.

use std::time::Duration;

use relayer_shared::store::Store;

use crate::Settings;

const INTERVAL: Duration = Duration::from_millis(500);

pub async fn run(store: Store, settings: Settings) {
    loop {
        // The store logs its own outages, and the next round tries again.
        if let Ok(dropped @ 1..) = store.trim_dead_letters(settings.dead_ttl, settings.max_dead).await {
            tracing::warn!(dropped, "dead letters passed their byte budget (--max-dead); dropped the oldest");
        }
        tokio::time::sleep(INTERVAL).await;
    }
}
