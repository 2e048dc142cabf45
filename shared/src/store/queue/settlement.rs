//! Works out what settling a job must store: its result, its dead letter, its callbacks and its events.

use super::{
    claim::{Claimant, ClaimedJob},
    ticket::JobKind,
};
use crate::model::{
    callback::{self, Attempt},
    decision::{Decision, Next},
    event::{Change, EventKind},
    job::{Job, PREVIEW_BYTES},
    mask::Mask,
    new_job::NewJob,
    outcome::{Outcome, readable_error, status_error},
    policy::Persistence,
};

/// A claimed job, and what the consumer decided about it.
pub struct Settlement {
    pub claimed: ClaimedJob,
    pub decision: Decision,
}

impl Settlement {
    /// Returns `None` if the job's record could not be read.
    pub fn job(&self) -> Option<&Job> {
        self.claimed.job.as_ref().ok()
    }

    /// Estimates how many bytes settling this job adds to Redis.
    pub fn stored_bytes(&self) -> usize {
        let Decision { outcome, next, follow_up, .. } = &self.decision;
        // A callback that is sent after each attempt also repeats the request's body.
        let reported = self.job().filter(|job| job.policy.calls_back() && job.policy.extras().calls_back_each_attempt);
        let stores_outcome = *next == Next::End || self.claimed.has_handlers || reported.is_some();
        let bodies = follow_up.as_ref().map(|new| &new.job).into_iter().chain(reported).map(|job| job.body_len);
        bodies.sum::<usize>() + if stores_outcome { outcome.byte_len() } else { 0 }
    }

    /// A failed job becomes a dead letter, unless it was a test. A rejected job does only if no result or callback would report it.
    pub fn is_dead_letter(&self) -> bool {
        let Decision { outcome, next, .. } = &self.decision;
        let is_told = |job: &Job| job.policy.persistence.is_some() || job.policy.callback.is_some();
        let is_unheard_rejection = outcome.rejection().is_some() && !self.job().is_some_and(is_told);
        let is_test = self.job().and_then(Job::delivery).is_some_and(|delivery| delivery.is_test);
        *next == Next::End && !is_test && (outcome.error.is_some() || is_unheard_rejection)
    }

    /// The text for the job's lane and for the log, if the target rejected the job.
    pub fn rejection(&self, mask: &Mask) -> Option<String> {
        const MAX_LOCATION_CHARS: usize = 500;
        let response = self.decision.outcome.rejection()?;
        let answer = readable_error(&status_error(response.status)).into_owned();
        Some(match response.location() {
            Some(location) => format!("{answer}, with Location {:.MAX_LOCATION_CHARS$}", mask.url(&location)),
            None => answer,
        })
    }

    /// The last response, if the job's dead letter is to keep more of it than the status.
    pub(super) fn failed_response(&self) -> Option<Outcome> {
        const MAX_FAILED_BODY_BYTES: usize = 16 * 1024;
        let outcome = &self.decision.outcome;
        let is_kept =
            outcome.response.is_some() && self.job().is_some_and(|job| job.policy.extras().keeps_failed_response);
        is_kept.then(|| outcome.clone().cut(MAX_FAILED_BODY_BYTES))
    }

    /// What `GET /response` will show, if the job has ended and keeps a result.
    pub(super) fn result(&self) -> Option<Outcome> {
        let persistence = self.job().and_then(|job| job.policy.persistence).unwrap_or(Persistence::Status);
        let has_result = self.decision.next == Next::End && self.claimed.ticket.kind == JobKind::WithResult;
        has_result.then(|| self.decision.outcome.kept(persistence))
    }

    /// The jobs to queue when this job is settled: its callbacks, and the job that publishes a webhook's answer.
    pub(super) fn follow_ups(&self, mask: &Mask) -> Vec<NewJob> {
        let (ticket, Decision { outcome, next, follow_up, .. }) = (&self.claimed.ticket, &self.decision);
        let tried = self.job().filter(|job| matches!(next, Next::End | Next::Retry(_)) && job.policy.calls_back());
        let attempt =
            |job| Attempt { id: ticket.id, job, outcome, number: ticket.attempts + 1, is_last: *next == Next::End };
        let mut jobs = tried.map_or(Vec::new(), |job| callback::jobs_for(&attempt(job), mask));
        jobs.extend(follow_up.clone());
        jobs
    }

    pub(super) fn events(&self, claimant: &Claimant, result: Option<&Outcome>) -> Vec<Change> {
        let Decision { outcome, next, .. } = &self.decision;
        let (state, retry_in) = match (self.claimed.ticket.kind, *next, &outcome.error) {
            (_, Next::Postpone(_) | Next::Suspend, _)
            | (JobKind::Forward, Next::Cancel, _)
            | (JobKind::Forward, _, None) => {
                return Vec::new();
            }
            (_, Next::Cancel, _) => (EventKind::Cancelled, None),
            (JobKind::Callback, Next::Retry(wait), _) => (EventKind::CallbackState, Some(wait)),
            (JobKind::Callback, Next::End, _) => (EventKind::CallbackState, None),
            (_, Next::Retry(wait), _) => (EventKind::Retrying, Some(wait)),
            (_, Next::End, Some(_)) => (EventKind::Error, None),
            (_, Next::End, None) => (EventKind::Completed, None),
        };
        let level = self.level_in_events();
        let change = |kind, outcome: &Outcome| Change {
            webhook: self.webhook().map(str::to_owned),
            outcome: outcome.kept(level).cut(PREVIEW_BYTES),
            ..claimant.change(kind)
        };
        let error = outcome.error.as_ref().filter(|_| *next != Next::Cancel);
        let failed = error.map(|error| change(EventKind::AttemptError, &Outcome::failure(error)));
        let stored = result.map(|result| change(EventKind::PersistenceState, result));
        failed.into_iter().chain([Change { retry_in, ..change(state, outcome) }]).chain(stored).collect()
    }

    /// The URL that a channel's job was sent to.
    pub(super) fn webhook(&self) -> Option<&str> {
        let is_pushed = matches!(self.claimed.ticket.kind, JobKind::Push | JobKind::Webhook);
        self.job().filter(|_| is_pushed).map(|job| job.url.as_str())
    }

    /// How much of the response the job's events include.
    fn level_in_events(&self) -> Persistence {
        let asks_for_body =
            |job: &Job| job.policy.persistence == Some(Persistence::Body) || job.policy.callback.is_some();
        if !self.claimed.has_handlers {
            // Only a handler that has registered since the claim will read these events.
            Persistence::Status
        } else if self.decision.outcome.cause().is_some() || self.job().is_some_and(asks_for_body) {
            Persistence::Body
        } else {
            // The body of a 2xx is left out, because it may hold anything and is not needed to explain a failure.
            Persistence::Header
        }
    }
}
