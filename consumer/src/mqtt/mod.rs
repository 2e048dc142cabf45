//! A bridge to an MQTT 5 broker. One consumer at a time runs each, so every message crosses once.

mod entry;
mod incoming;
mod outgoing;
mod payload;
mod session;

use std::{sync::Arc, time::Duration};

pub use entry::{BridgeEntry, Broker};
use relayer_shared::{
    id::random_token,
    store::{Publisher, Store},
    units::Millis,
};
use tokio::time::{Instant, sleep};
use tokio_retry::strategy::ExponentialBackoff;
use tokio_util::sync::CancellationToken;

const LONGEST_BACKOFF: Duration = Duration::from_secs(2);
const LONGEST_RENEWAL_GAP: Duration = Duration::from_secs(1);

pub struct Bridge {
    pub broker: Broker,
    pub store: Store,
    pub publisher: Publisher,
    pub lease: Millis,
}

impl Bridge {
    /// Registers its channel, so that what is published from now on is kept. If Redis is away, connecting does it.
    pub async fn prepare(&self) {
        let _ = outgoing::register(self).await;
    }

    pub async fn run(self: Arc<Self>, stopping: CancellationToken) {
        let (role, token) = (format!("mqtt:{}", self.broker.name), random_token());
        let gap = (self.lease.duration() / 4).min(LONGEST_RENEWAL_GAP);
        let has_role = async || self.store.hold_role(&role, &token, self.lease).await.unwrap_or(false);
        let take_turns = async {
            loop {
                if has_role().await {
                    let keep_role = async {
                        while has_role().await {
                            sleep(gap).await;
                        }
                    };
                    tokio::select! {
                        () = keep_role => {}
                        () = self.stay_connected() => {}
                    }
                }
                sleep(gap).await;
            }
        };
        stopping.run_until_cancelled(take_turns).await;
        // Or else it ends with its lease.
        let _ = self.store.hold_role(&role, &token, Millis(0)).await;
    }

    async fn stay_connected(&self) {
        let backoff = ExponentialBackoff::from_millis(2).factor(50).max_delay(LONGEST_BACKOFF);
        let (mut waits, mut reported) = (backoff.clone(), String::new());
        loop {
            let began = Instant::now();
            let Err(error) = session::run(self).await;
            if began.elapsed() > 5 * LONGEST_BACKOFF {
                (waits, reported) = (backoff.clone(), String::new());
            }
            let text = format!("the MQTT bridge {} is down, and will try again: {error}", self.broker.name);
            if text != reported {
                self.store.report(text.clone()).await;
                reported = text;
            }
            sleep(waits.next().unwrap_or(LONGEST_BACKOFF)).await;
        }
    }
}
