//! A bridge to an MQTT broker, with `incoming.rs` and `outgoing.rs` for its two directions. Only one consumer at a time
//! runs each bridge, so that messages are not copied once for every consumer.

mod batch;
mod client;
mod entry;
mod handshake;
mod incoming;
mod outgoing;
mod packets;
mod payload;
mod reason;
mod session;
mod subscriptions;
mod version;

use std::{sync::Arc, time::Duration};

pub use entry::{BridgeEntry, Broker};
use relayer_shared::{
    codec::units::Millis,
    store::{Publisher, Store},
};
use tokio::time::{Instant, sleep};
use tokio_retry::strategy::ExponentialBackoff;
use tokio_util::sync::CancellationToken;

use crate::role::Role;

const MAX_BACKOFF: Duration = Duration::from_secs(2);
const MAX_RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

pub struct Bridge {
    pub broker: Broker,
    pub store: Store,
    pub publisher: Publisher,
    pub lease: Millis,
}

impl Bridge {
    /// Registers the bridge's channel, so that events are kept for the broker from now on. If Redis is unavailable, the
    /// channel is registered when the bridge connects.
    pub async fn prepare(&self) {
        let _ = outgoing::register(self).await;
    }

    pub async fn run(self: Arc<Self>, stopping: CancellationToken) {
        let interval = (self.lease.duration() / 4).min(MAX_RENEWAL_INTERVAL);
        let role = Role::new(&self.store, format!("mqtt:{}", self.broker.name), self.lease, interval);
        let bridging = async {
            loop {
                role.run_when_held(self.stay_connected()).await;
                sleep(interval).await;
            }
        };
        stopping.run_until_cancelled(bridging).await;
        role.give_up().await;
    }

    async fn report(&self, predicate: String) {
        self.store.report(format!("the MQTT bridge {} {predicate}", self.broker.name)).await;
    }

    async fn stay_connected(&self) {
        let backoff = ExponentialBackoff::from_millis(2).factor(50).max_delay(MAX_BACKOFF);
        let (mut waits, mut reported) = (backoff.clone(), String::new());
        let mut history = session::History::default();
        loop {
            let began = Instant::now();
            let Err(error) = session::run(self, &mut history).await;
            // Finding a message that makes the broker hang up takes several connections, so we do not back off as long
            // as messages are being settled.
            if std::mem::take(&mut history.retries.has_progressed) {
                waits = backoff.clone();
            }
            if began.elapsed() > 5 * MAX_BACKOFF {
                (waits, reported) = (backoff.clone(), String::new());
            }
            let text = format!("is down, and will try again: {error}");
            if text != reported {
                self.report(text.clone()).await;
                reported = text;
            }
            sleep(waits.next().unwrap_or(MAX_BACKOFF)).await;
        }
    }
}
