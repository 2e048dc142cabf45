//! Delivers one claimed job, and decides what follows. `request.rs` builds the HTTP request, `attempt.rs` sends it, and
//! `decide.rs` turns the answer into a [`Decision`]. `channels.rs` handles the jobs of channels, and `inbound.rs`,
//! `qstash.rs` and `steering.rs` add what only some jobs ask for.

mod alert;
mod attempt;
mod channels;
mod decide;
mod inbound;
mod qstash;
mod request;
mod response_body;
mod steering;

use std::time::Duration;

use relayer_shared::{
    codec::{record::RecordError, units::Millis},
    model::{
        decision::{Decision, Next},
        job::{Job, Mode, PREVIEW_BYTES},
        outcome::Outcome,
        policy::Persistence,
        signing::Keyring,
        user::directory::{Directory, Reason},
    },
    runtime::throttle::Throttle,
    store::{ClaimedJob, Publisher, Store, Ticket},
};
use tokio_util::sync::CancellationToken;

pub use self::response_body::BodyReader;
use self::{attempt::Wanted, channels::ClaimContext};
use crate::client::HttpClient;

/// How long a job that needs a newer consumer waits before any consumer may claim it again.
const WAIT_FOR_NEWER_CONSUMER: Millis = Millis::seconds(2);
/// A problem that holds up many jobs is reported only this often, and not once for each job.
const REPORT_INTERVAL: Duration = Duration::from_secs(10);
static NEWER_JOB_REPORTS: Throttle = Throttle::new(REPORT_INTERVAL);

/// The state that all of a consumer's deliveries share.
pub struct Worker {
    pub client: HttpClient,
    pub bodies: BodyReader,
    pub keyring: Keyring,
    pub store: Store,
    pub publisher: Publisher,
    pub stopping: CancellationToken,
}

impl Worker {
    pub async fn deliver(&self, claimed: &mut ClaimedJob) -> Decision {
        // Claims take no further moved jobs until MongoDB answers again, and `background/overflow.rs` reports the cause.
        if claimed.fetch_record().await.is_err() {
            return Decision::postponed();
        }
        let ClaimedJob { ticket, job, lease, has_handlers, catalog, .. } = claimed;
        match job {
            Err(RecordError::NeedsNewerVersion) => {
                if NEWER_JOB_REPORTS.allows() {
                    self.store.report("jobs wait for a consumer of a newer version; upgrade Relayer".to_owned()).await;
                }
                Decision::new(Outcome::default(), Next::Postpone(WAIT_FOR_NEWER_CONSUMER))
            }
            Err(corrupt) => Decision::failed(corrupt.to_string()),
            Ok(_) if ticket.crashes >= Ticket::FATAL_CRASHES => {
                Decision::failed(format!("{} consumers in a row crashed while they held this job", ticket.crashes))
            }
            Ok(job) if job.delivery().is_some() => {
                let context = ClaimContext { ticket, lease, has_handlers: *has_handlers, catalog: *catalog };
                // This large future is boxed, so that it does not add to the size of every relay's task.
                Box::pin(self.deliver_for_channel(context, job)).await
            }
            Ok(job) => self.relay(ticket, job, *has_handlers).await,
        }
    }

    /// Delivers a relay or a callback.
    async fn relay(&self, ticket: &Ticket, job: &mut Job, has_handlers: bool) -> Decision {
        if let Some(decision) = self.check_permission(job.mode, |users| users.check_relay(&job.owner, job.mode)).await {
            return decision;
        }
        if job.policy.extras().signed_by_inbound.is_some() && Box::pin(self.sign_afresh(job)).await.is_err() {
            return Decision::postponed();
        }
        let level = if job.policy.calls_back() { Some(Persistence::Body) } else { job.policy.persistence };
        let extras = job.policy.extras();
        let wanted = match level {
            Some(Persistence::Body) => Wanted { headers: true, body: Some(usize::MAX) },
            _ if has_handlers && job.parent().is_none() => Wanted::PREVIEW,
            _ if extras.keeps_failed_response || extras.target_steers_retries => Wanted::PREVIEW,
            _ => Wanted { headers: level == Some(Persistence::Header), body: None },
        };
        let answer = self.attempt(ticket, job, &[], wanted).await;
        let mut decision = decide::after_relay(&job.policy, ticket.attempts + 1, answer);
        // We may have read the whole body only in case an error callback needed it. With no error, a preview is enough.
        let needs_whole_body = job.policy.callback.is_some() || job.policy.persistence == Some(Persistence::Body);
        if decision.outcome.error.is_none() && !needs_whole_body {
            decision.outcome = decision.outcome.cut(PREVIEW_BYTES);
        }
        decision
    }

    /// Checks the owner's permissions. Returns `None` if the job may be delivered. Otherwise the decision suspends the
    /// job's lane, or postpones the job if Redis could not be asked.
    async fn check_permission(&self, mode: Mode, check: impl Fn(&Directory) -> Result<(), Reason>) -> Option<Decision> {
        if mode == Mode::Local {
            return None;
        }
        match self.store.suspension_reason(check).await {
            Ok(reason) => reason.map(|reason| Decision::new(Outcome::failure(reason), Next::Suspend)),
            Err(_) => Some(Decision::postponed()),
        }
    }
}
