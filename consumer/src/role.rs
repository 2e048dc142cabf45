//! Work that only one consumer at a time may do, such as running an MQTT bridge.

use std::time::Duration;

use relayer_shared::{codec::units::Millis, model::id::random_token, store::Store};
use tokio::time::{sleep, timeout};

const RELEASE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Role<'a> {
    store: &'a Store,
    name: String,
    token: String,
    lease: Millis,
    /// How often to ask for the role, and to renew it.
    interval: Duration,
}

impl<'a> Role<'a> {
    pub fn new(store: &'a Store, name: String, lease: Millis, interval: Duration) -> Self {
        Self { store, name, token: random_token(), lease, interval }
    }

    /// Waits until this consumer has the role, and then runs `work` until it ends or the role is lost.
    pub async fn run_when_held(&self, work: impl Future) {
        while !self.hold().await {
            sleep(self.interval).await;
        }
        let keep_holding = async {
            while self.hold().await {
                sleep(self.interval).await;
            }
        };
        tokio::select! {
            () = keep_holding => {}
            _ = work => {}
        }
    }

    /// Lets another consumer take over at once, and not only when the lease runs out.
    pub async fn give_up(&self) {
        let _ = timeout(RELEASE_TIMEOUT, self.store.hold_role(&self.name, &self.token, Millis(0))).await;
    }

    async fn hold(&self) -> bool {
        self.store.hold_role(&self.name, &self.token, self.lease).await.unwrap_or(false)
    }
}
