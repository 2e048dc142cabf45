//! Tells the operator when something needs attention. One consumer at a time does this: `watch.rs` notices and describes
//! the changes, `alert.rs` has an alert's JSON, and `send.rs` publishes and posts them.

mod alert;
mod disk;
mod send;
mod watch;

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use relayer_shared::{codec::units::Millis, model::id::random_token};
use tokio::time::{sleep, timeout};

pub use self::disk::DiskGauge;
use self::watch::Watcher;
use crate::{Settings, delivery::Worker};

const ROLE: &str = "alerts";
const INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(worker: Arc<Worker>, settings: Settings, mut disk: DiskGauge, url: Option<String>) {
    let (store, token, interval) = (&worker.store, random_token(), INTERVAL.min(settings.lease.duration() / 3));
    let hold = async || store.hold_role(ROLE, &token, settings.lease).await.unwrap_or(false);
    let keep_holding = async || {
        while hold().await {
            sleep(interval).await;
        }
    };
    let alerting = async {
        loop {
            sleep(interval).await;
            if hold().await {
                let watching = Watcher::new(store, &settings, &mut disk).run(url.is_some());
                let posting = OptionFuture::from(url.as_deref().map(|url| send::post_all(&worker, url)));
                tokio::select! {
                    () = keep_holding() => {}
                    _ = async { tokio::join!(watching, send::publish_all(&worker), posting) } => {}
                }
            }
        }
    };
    worker.stopping.run_until_cancelled(alerting).await;
    // Giving the role up lets another consumer take over at once.
    let _ = timeout(INTERVAL, store.hold_role(ROLE, &token, Millis(0))).await;
}
