//! Bounds the deliveries in flight.
//!
//! A thousand customers' endpoints may hang at once, each for its whole timeout, and would take every slot. So a webhook
//! channel's delivery that is slow moves to a spare slot, and leaves its ordinary one to other jobs.

use std::{future::pending, time::Duration};

use relayer_shared::store::JobKind;
use tokio::{sync::Semaphore, time::sleep};

/// How long a webhook channel's delivery keeps its ordinary slot.
const SLOW_WEBHOOK: Duration = Duration::from_millis(250);

pub struct Slots {
    /// Enforces `--concurrency` even when a slow claim returns more jobs than there is now room for.
    ordinary: Semaphore,
    spare: Semaphore,
    /// The number of ordinary and spare slots together.
    all: usize,
}

impl Slots {
    pub fn new(ordinary: usize, spare: usize) -> Self {
        Self { ordinary: Semaphore::new(ordinary), spare: Semaphore::new(spare), all: ordinary + spare }
    }

    /// How many jobs the consumer may hold now: one for each ordinary slot, and one for each spare slot in use.
    pub fn total(&self) -> usize {
        self.all - self.spare.available_permits()
    }

    /// Waits for a slot, and runs the delivery in it.
    pub async fn run<T>(&self, kind: JobKind, delivery: impl Future<Output = T>) -> T {
        let slot = self.ordinary.acquire().await;
        let hold_a_slot = async {
            if kind == JobKind::Webhook {
                sleep(SLOW_WEBHOOK).await;
                let _spare = self.spare.acquire().await;
                drop(slot);
                return pending().await;
            }
            pending().await
        };
        tokio::select! {
            biased;
            decision = delivery => decision,
            never = hold_a_slot => never,
        }
    }
}
