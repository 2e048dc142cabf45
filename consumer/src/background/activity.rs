//! Records the totals and this consumer's attempts for the dashboard's charts. An idle deployment writes nothing.

use std::time::Duration;

use relayer_shared::store::{Attempts, Minute, Store, StoreError};
use tokio::time::sleep;

use crate::metrics::METRICS;

const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);

pub async fn run(store: Store) {
    let mut noted = None;
    loop {
        // The store logs its own outages. The attempts of a call that failed are left out, so that none counts twice.
        let _ = note(&store, &mut noted).await;
        sleep(SAMPLE_INTERVAL).await;
    }
}

async fn note(store: &Store, noted: &mut Option<Minute>) -> Result<(), StoreError> {
    let status = store.status().await?;
    let totals = Minute::new(&status, Attempts::default());
    if noted.is_none() && status.accepted > status.backlog {
        store.note_activity(totals.as_baseline()).await?;
    }
    let minute = Minute::new(&status, METRICS.take_recent_attempts());
    if minute != noted.unwrap_or_default() {
        store.note_activity(minute).await?;
    }
    *noted = Some(totals);
    Ok(())
}
