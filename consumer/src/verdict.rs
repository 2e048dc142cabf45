//! What follows from an attempt.

use std::sync::Arc;

use relayer_shared::{
    callback,
    event::{Change, EventKind},
    job::{Job, PREVIEW_BYTES},
    mask::Mask,
    outcome::Outcome,
    policy::{Persistence, Policy},
    store::{Claimant, Claimed, Kind, Settlement, Ticket, Verdict},
    units::Millis,
};

use crate::{
    attempt::{Answer, Courier, Wanted},
    failure::Failure,
    leases::Lease,
};

/// An attempt that is over and not yet settled.
pub struct Finished {
    pub lease: Arc<Lease>,
    pub ticket: Ticket,
    job: Option<Job>,
    outcome: Outcome,
    retry_in: Option<Millis>,
    is_recorded: bool,
}

pub async fn work(
    courier: Arc<Courier>,
    lease: Arc<Lease>,
    Claimed { ticket, job }: Claimed,
    is_recorded: bool,
) -> Finished {
    let (outcome, retry_in) = match &job {
        Err(corrupt) => (Outcome::failure(corrupt.to_string()), None),
        Ok(_) if ticket.crashes >= Ticket::FATAL_CRASHES => {
            (Outcome::failure(format!("{} consumers in a row crashed while they held this job", ticket.crashes)), None)
        }
        Ok(job) => {
            decide(&job.policy, ticket.attempts + 1, courier.attempt(&ticket, job, wanted(job, is_recorded)).await)
        }
    };
    // Only an error callback wanted the whole body, and there was no error.
    let is_unread = |job: &Job| {
        outcome.error.is_none() && job.policy.callback.is_none() && job.policy.persistence != Some(Persistence::Body)
    };
    let outcome = if job.as_ref().is_ok_and(is_unread) { outcome.cut(PREVIEW_BYTES) } else { outcome };
    Finished { lease, ticket, job: job.ok(), outcome, retry_in, is_recorded }
}

fn wanted(job: &Job, is_recorded: bool) -> Wanted {
    let level = if job.policy.calls_back() { Some(Persistence::Body) } else { job.policy.persistence };
    match level {
        Some(Persistence::Body) => Wanted { headers: true, body: Some(usize::MAX) },
        _ if is_recorded && job.parent().is_none() => Wanted { headers: true, body: Some(PREVIEW_BYTES) },
        _ => Wanted { headers: level == Some(Persistence::Header), body: None },
    }
}

/// The outcome of attempt number `attempt`, and the wait before the next if there is one.
fn decide(policy: &Policy, attempt: u32, answer: Result<Answer, Failure>) -> (Outcome, Option<Millis>) {
    match answer {
        Ok(Answer { response, retry_after }) if policy.retry_on.contains(response.status) => {
            let error = Some(format!("Not relayed request {}", response.status));
            let retry_in = policy.retry.wait_after(attempt, retry_after);
            (Outcome { response: Some(response), error }, retry_in)
        }
        Ok(Answer { response, .. }) => (Outcome { response: Some(response), error: None }, None),
        Err(Failure::Transport(error)) => (Outcome::failure(error), policy.retry.wait_after(attempt, None)),
        Err(Failure::Final(error)) => (Outcome::failure(error), None),
    }
}

impl Finished {
    /// Roughly what settling adds to Redis.
    pub fn stored_bytes(&self) -> usize {
        if self.retry_in.is_some() && !self.is_recorded { 0 } else { self.outcome.byte_len() }
    }

    fn events(&self, claimant: &Claimant, result: Option<&Outcome>) -> Vec<Change> {
        let change =
            |kind, outcome: &Outcome| Change { outcome: outcome.clone().cut(PREVIEW_BYTES), ..claimant.change(kind) };
        let state = match (self.ticket.kind, self.retry_in, &self.outcome.error) {
            (Kind::Callback, ..) => EventKind::CallbackState,
            (_, Some(_), _) => EventKind::Retrying,
            (_, None, Some(_)) => EventKind::Error,
            (_, None, None) => EventKind::Completed,
        };
        let failed = self.outcome.error.as_ref().map(|error| change(EventKind::AttemptError, &Outcome::failure(error)));
        // With no handler at the claim, this is only for one that has registered since.
        let shown = if self.is_recorded { self.outcome.clone() } else { self.outcome.kept(Persistence::Status) };
        let stored = result
            .map(|result| if self.is_recorded { result } else { &shown })
            .map(|result| change(EventKind::PersistenceState, result));
        failed.into_iter().chain([Change { retry_in: self.retry_in, ..change(state, &shown) }]).chain(stored).collect()
    }

    pub fn log(&self) {
        let (id, attempts, lane) = (self.ticket.id, self.ticket.attempts + 1, self.ticket.lane.as_str());
        match (self.retry_in, self.outcome.error.as_deref()) {
            (Some(wait), error) => tracing::debug!(%id, lane, attempts, error, %wait, "will retry"),
            (None, Some(error)) => tracing::warn!(%id, lane, attempts, error, "failed for good; kept as a dead letter"),
            (None, None) => tracing::debug!(%id, lane, attempts, "delivered"),
        }
    }

    pub fn settlement(&self, claimant: &Claimant, mask: &Mask) -> Settlement {
        let Self { ticket, job, outcome, .. } = self;
        let (id, attempts) = (ticket.id, ticket.attempts + 1);
        let brief = || outcome.kept(Persistence::Status);
        let verdict = match self.retry_in {
            Some(wait) => Verdict::Retry(wait),
            None if outcome.error.is_some() => Verdict::Dead(brief()),
            None => Verdict::Done,
        };
        let has_ended = self.retry_in.is_none();
        let persistence = job.as_ref().and_then(|job| job.policy.persistence).unwrap_or(Persistence::Status);
        let result = (has_ended && ticket.kind == Kind::Kept).then(|| outcome.kept(persistence));
        Settlement {
            token: self.lease.token.clone(),
            id,
            verdict,
            events: self.events(claimant, result.as_ref()),
            result,
            callbacks: job
                .iter()
                .filter(|_| has_ended)
                .flat_map(|job| callback::owed(id, job, outcome, attempts, mask))
                .collect(),
            parent: job.as_ref().and_then(Job::parent).map(|parent| (parent.id, brief())),
        }
    }
}

#[cfg(test)]
mod tests {
    use relayer_shared::{outcome::Response, retry::Retry};

    use super::*;

    fn decided(attempt: u32, answer: Result<u16, Failure>) -> (Option<String>, Option<Millis>) {
        let policy =
            Policy { retry: Retry::Waits(vec![Millis(7)]), retry_on: "503".parse().unwrap(), ..Policy::default() };
        let response = |status| Response { status, headers: None, body: None, truncated: false };
        let answer = answer.map(|status| Answer { response: response(status), retry_after: None });
        let (outcome, retry_in) = decide(&policy, attempt, answer);
        (outcome.error, retry_in)
    }

    #[test]
    fn only_transport_failures_and_listed_statuses_are_retried() {
        let error = |text: &str| Some(text.to_owned());
        assert_eq!(decided(1, Ok(500)), (None, None));
        assert_eq!(decided(1, Ok(503)), (error("Not relayed request 503"), Some(Millis(7))));
        assert_eq!(decided(2, Ok(503)), (error("Not relayed request 503"), None));
        assert_eq!(decided(1, Err(Failure::timeout("read"))), (error("ETIMEDOUT(read)"), Some(Millis(7))));
        assert_eq!(decided(1, Err(Failure::Final("no".to_owned()))), (error("no"), None));
    }
}
