//! Tells the operator when something needs attention. One consumer at a time does this: `watch.rs` notices and describes
//! the changes, `alert.rs` has an alert's JSON, and `send.rs` publishes and posts them.

mod alert;
mod disk;
mod send;
mod watch;

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use tokio::time::sleep;

pub use self::disk::DiskGauge;
use self::watch::Watcher;
use crate::{Settings, delivery::Worker, role::Role};

const ROLE: &str = "alerts";
const INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(worker: Arc<Worker>, settings: Settings, mut disk: DiskGauge, url: Option<String>) {
    let (store, interval) = (&worker.store, INTERVAL.min(settings.lease.duration() / 3));
    let role = Role::new(store, ROLE.to_owned(), settings.lease, interval);
    let alerting = async {
        loop {
            sleep(interval).await;
            let work = async {
                let watching = Watcher::new(store, &settings, &mut disk).run(url.is_some());
                let posting = OptionFuture::from(url.as_deref().map(|url| send::post_all(&worker, url)));
                tokio::join!(watching, send::publish_all(&worker), posting)
            };
            role.run_when_held(work).await;
        }
    };
    worker.stopping.run_until_cancelled(alerting).await;
    role.give_up().await;
}
