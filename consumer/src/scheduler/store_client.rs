//! Makes one call to a partition: it settles the jobs that have finished there, and may claim more.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use relayer_shared::{
    codec::units::Millis,
    model::{
        decision::Next,
        id::{Partition, random_token},
        mask::Mask,
        outcome::readable_error,
    },
    runtime::{settings::Settings, throttle::Throttle},
    store::{BatchId, Capacity, Claim, Claimant, Lease, SettleReply, Settlement, Store, StoreError},
};

use crate::metrics::METRICS;

const ERROR_REPORT_INTERVAL: Duration = Duration::from_secs(10);

pub struct SettleAndClaim {
    pub partition: Partition,
    pub batch: Vec<Settlement>,
    /// The number stays the same when a batch is sent again, so that Redis can recognise the repeat.
    pub batch_number: u64,
    pub claim: Option<(Arc<Lease>, Capacity)>,
    /// Asks which of these users have room in Redis for a large response.
    pub checks_memory_for: Option<Vec<String>>,
}

pub struct CallResult {
    pub partition: Partition,
    /// The batch if settling failed, and otherwise empty.
    pub unsettled: Vec<Settlement>,
    pub claim: Option<Claim>,
    /// The lease of a claim that got no answer. Redis may still have put jobs under it.
    pub unanswered: Option<Arc<Lease>>,
    pub users_with_room: Vec<String>,
    pub error: Option<StoreError>,
}

pub struct StoreClient {
    pub store: Store,
    pub claimant: Claimant,
    mask: Mask,
    result_ttl: Millis,
    session: String,
    error_reports: Throttle,
}

impl StoreClient {
    pub fn new(store: Store, lease: Millis, shared: &Settings) -> Self {
        let name = format!("{}:{}", rustix::system::uname().nodename().to_string_lossy(), std::process::id());
        Self {
            store,
            claimant: Claimant { name: name.into(), lease },
            mask: shared.mask(),
            result_ttl: shared.result_ttl,
            session: random_token(),
            error_reports: Throttle::new(ERROR_REPORT_INTERVAL),
        }
    }

    /// Sends the settle and claim scripts together, so that Redis needs only one fsync for both.
    pub async fn settle_and_claim(self: Arc<Self>, call: SettleAndClaim) -> CallResult {
        let SettleAndClaim { partition, batch, batch_number, claim, checks_memory_for } = call;
        let claiming = claim.as_ref().map(|(lease, capacity)| self.store.claim(lease, &self.claimant, capacity));
        let (settled, claimed, room) = tokio::join!(
            biased;
            self.settle(partition, batch_number, &batch),
            OptionFuture::from(claiming),
            OptionFuture::from(checks_memory_for.as_ref().map(|users| self.store.users_with_room(partition, users)))
        );
        let (claimed, room) = (claimed.transpose(), room.transpose());
        CallResult {
            partition,
            error: settled.as_ref().err().or(claimed.as_ref().err()).or(room.as_ref().err()).cloned(),
            unsettled: if settled.is_ok() { Vec::new() } else { batch },
            unanswered: claim.filter(|_| claimed.is_err()).map(|(lease, _)| lease),
            claim: claimed.ok().flatten(),
            users_with_room: room.ok().flatten().unwrap_or_default(),
        }
    }

    async fn settle(&self, partition: Partition, number: u64, batch: &[Settlement]) -> Result<(), StoreError> {
        if batch.is_empty() {
            return Ok(());
        }
        let id = BatchId { session: &self.session, number };
        let SettleReply { stale, unsettled, error } =
            self.store.settle((partition, id), batch, &self.claimant, &self.mask, self.result_ttl).await?;
        if let Some(error) = error.filter(|_| self.error_reports.allows()) {
            let effect = match unsettled {
                0 => "the outcomes were recorded, but counts or events may be wrong".to_owned(),
                // These jobs run again because their lease is no longer renewed once its other jobs have ended.
                _ => format!("{unsettled} outcomes were not recorded, and their jobs run again after --lease"),
            };
            self.store.report(format!("Redis refused a write while jobs were settled ({error}); {effect}")).await;
        }
        if stale > 0 {
            self.store
                .report(format!("{stale} outcomes came after their lease had ended, and were not recorded"))
                .await;
        }
        batch.iter().for_each(|settlement| log_and_count(settlement, &self.mask));
        Ok(())
    }
}

fn log_and_count(settlement: &Settlement, mask: &Mask) {
    let (ticket, job, decision) = (&settlement.claimed.ticket, settlement.job(), &settlement.decision);
    let (id, attempts, lane) = (ticket.id, ticket.attempts + 1, ticket.lane.as_str());
    let rejection = settlement.rejection(mask);
    let error = decision.outcome.error.as_deref().map(readable_error);
    let error = error.as_deref().or(rejection.as_deref());
    macro_rules! log {
        ($level:ident, $($rest:tt)*) => {
            tracing::$level!(
                %id,
                traceID = job.and_then(|job| job.policy.extras().trace_id.as_deref()),
                traceparent = job.and_then(|job| job.headers.traceparent()),
                lane,
                $($rest)*
            )
        };
    }
    let counted_as = match decision.next {
        Next::Retry(wait) => {
            log!(debug, attempts, error, %wait, "will retry");
            "retrying"
        }
        Next::Postpone(wait) => return log!(debug, %wait, "postponed"),
        Next::Suspend => return log!(info, reason = error, "suspended its lane"),
        Next::Cancel => {
            log!(debug, error, "cancelled");
            "cancelled"
        }
        Next::End if rejection.is_some() => {
            if settlement.is_dead_letter() {
                log!(warn, attempts, error, "rejected; kept as a dead letter");
            } else {
                log!(debug, attempts, error, "rejected");
            }
            "rejected"
        }
        Next::End if error.is_some() => {
            if settlement.is_dead_letter() {
                log!(warn, attempts, error, "failed for good; kept as a dead letter");
            } else {
                log!(debug, attempts, error, "a channel's test failed");
            }
            "failed"
        }
        Next::End => {
            log!(debug, attempts, "delivered");
            "delivered"
        }
    };
    METRICS.note_outcome(ticket.kind, counted_as);
}
