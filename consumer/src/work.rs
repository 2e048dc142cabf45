//! Running one claimed job.

use std::sync::Arc;

use relayer_shared::{
    job::{Job, PREVIEW_BYTES},
    outcome::Outcome,
    policy::Persistence,
    store::{CatalogVersion, Claimed, Publisher, Store, Ticket},
};
use tokio_util::sync::CancellationToken;

use crate::{
    attempt::{Courier, Wanted},
    finished::Finished,
    leases::Lease,
    verdict::{self, Decision},
};

/// What all of a consumer's jobs use.
pub struct Worker {
    pub courier: Courier,
    pub store: Store,
    pub publisher: Publisher,
    pub stopping: CancellationToken,
}

/// What the jobs of one claim have in common.
pub struct Terms {
    pub lease: Arc<Lease>,
    pub is_recorded: bool,
    pub catalog: CatalogVersion,
}

impl Worker {
    pub async fn run(self: Arc<Self>, terms: Arc<Terms>, Claimed { ticket, mut job }: Claimed) -> Finished {
        let decision = match &mut job {
            Err(corrupt) => Decision::failed(corrupt.to_string()),
            Ok(_) if ticket.crashes >= Ticket::FATAL_CRASHES => {
                Decision::failed(format!("{} consumers in a row crashed while they held this job", ticket.crashes))
            }
            // Boxed, so that a relay's task does not carry its size.
            Ok(job) if job.delivery().is_some() => Box::pin(self.serve_channel(&terms, &ticket, job)).await,
            Ok(job) => self.relay(&terms, &ticket, job).await,
        };
        Finished { terms, ticket, job: job.ok(), decision }
    }

    async fn relay(&self, terms: &Terms, ticket: &Ticket, job: &Job) -> Decision {
        let policy = &job.policy;
        let level = if policy.calls_back() { Some(Persistence::Body) } else { policy.persistence };
        let wanted = match level {
            Some(Persistence::Body) => Wanted { headers: true, body: Some(usize::MAX) },
            _ if terms.is_recorded && job.parent().is_none() => Wanted::PREVIEW,
            _ => Wanted { headers: level == Some(Persistence::Header), body: None },
        };
        let mut decision =
            verdict::of_relay(policy, ticket.attempts + 1, self.courier.attempt(ticket, job, wanted).await);
        // Only an error callback wanted the whole body, and there was no error.
        if decision.outcome.error.is_none()
            && policy.callback.is_none()
            && policy.persistence != Some(Persistence::Body)
        {
            decision.outcome = Outcome::cut(decision.outcome, PREVIEW_BYTES);
        }
        decision
    }
}
