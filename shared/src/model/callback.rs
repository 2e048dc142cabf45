//! Builds callbacks: the jobs that POST another job's outcome to a URL that the caller gave.

use http::{HeaderName, HeaderValue, header::CONTENT_TYPE};

use super::{
    headers::Headers,
    id::Id,
    job::{Job, PREVIEW_BYTES, Parent, Source, prefix},
    lane::Lane,
    mask::Mask,
    new_job::{NewJob, Start},
    outcome::Outcome,
    policy::{CallbackOptions, Extras, Policy},
    qstash,
    retry::Retry,
    statuses::Statuses,
    view,
};
use crate::codec::units::Millis;

/// A callback is retried for about eight hours in all.
const RETRY: Retry = Retry::Doubling { first: Millis::seconds(1), cap: Millis::seconds(600), count: 56 };

/// An attempt that has ended.
#[derive(Clone, Copy)]
pub struct Attempt<'a> {
    pub id: Id,
    pub job: &'a Job,
    pub outcome: &'a Outcome,
    /// Counts from 1.
    pub number: u32,
    pub is_last: bool,
}

/// The callbacks to send after an attempt. A URL that is named twice is called once, if both calls would be the same.
pub fn jobs_for(attempt: &Attempt<'_>, mask: &Mask) -> Vec<NewJob> {
    let Attempt { job: Job { policy, .. }, outcome, is_last, .. } = attempt;
    let [always, on_error] = policy.callbacks();
    let always = always.filter(|_| *is_last || policy.extras().calls_back_each_attempt);
    let is_twin = on_error == always && policy.extras().qstash.is_none();
    let on_error = on_error.filter(|_| *is_last && outcome.error.is_some() && !is_twin);
    let make = |(callback, is_for_error): (Option<(&str, _)>, bool)| job_for(attempt, callback?, is_for_error, mask);
    [(always, false), (on_error, true)].into_iter().filter_map(make).collect()
}

fn job_for(
    attempt: &Attempt<'_>,
    (url, options): (&str, Option<&CallbackOptions>),
    is_for_error: bool,
    mask: &Mask,
) -> Option<NewJob> {
    let (Attempt { id, job, outcome, .. }, usual) = (*attempt, CallbackOptions::default());
    let (options, trace_id) = (options.unwrap_or(&usual), &job.policy.extras().trace_id);
    let body = qstash::callback::body(attempt, is_for_error).unwrap_or_else(|| {
        let report = view::Report::new(id, job.topic.as_deref(), outcome.final_state(), attempt.number);
        view::to_json(&report.traced(trace_id.as_deref()).outcome(outcome))
    });
    let policy = options.policy.clone().unwrap_or_else(|| Policy {
        retry: RETRY,
        retry_on: Statuses::temporary(),
        extras: trace_id.clone().map(|id| Box::new(Extras { trace_id: Some(id), ..Extras::default() })),
        ..Policy::default()
    });
    let may_wait_elsewhere = !attempt.is_last || options.delay.is_some() || policy.extras().lane.is_some();
    let has_same_lane = job.policy.extras().calls_back_in_lane && !may_wait_elsewhere;
    // A callback of a callback is recorded in the history of the job that began the chain.
    let parent = job.parent().cloned().unwrap_or_else(|| Parent {
        id,
        job: job.clone().masked(mask),
        body: prefix(&job.body, PREVIEW_BYTES),
        has_same_lane,
    });
    let mut headers = vec![(CONTENT_TYPE, HeaderValue::from_static("application/json"))];
    headers.extend(trace_context(job));
    let job = Job {
        owner: job.owner.clone(),
        signer: job.signer,
        mode: job.mode,
        topic: job.topic.clone(),
        method: options.method.as_deref().unwrap_or("POST").to_owned(),
        url: url.to_owned(),
        headers: options.headers.with_defaults(&Headers::from_iter(headers.iter().map(|(name, value)| (name, value)))),
        policy,
        source: Source::Callback(Box::new(Parent { has_same_lane, ..parent })),
        body_len: body.len(),
        body: body.into(),
    };
    let start = if has_same_lane { Start::First } else { options.delay.map_or(Start::Now, Start::After) };
    Some(NewJob::new(Id::new(id.partition()), Lane::of(&job)?, job).starting(start))
}

/// The W3C trace headers of a job. `tracestate` means nothing without `traceparent`.
fn trace_context(job: &Job) -> Vec<(HeaderName, HeaderValue)> {
    let Some(parent) = job.headers.traceparent() else { return Vec::new() };
    let states = job.headers.iter().filter(|(name, _)| *name == "tracestate");
    let header = |(name, value): (&str, &[u8])| Some((name.parse().ok()?, value.try_into().ok()?));
    [("traceparent", parent.as_bytes())].into_iter().chain(states).filter_map(header).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn callbacks_are_retried_for_about_eight_hours() {
        let total: u64 = (1..).map_while(|attempt| RETRY.wait_after(attempt, None)).map(|wait| wait.0).sum();
        assert_eq!((total as f64 / 3_600_000.0).round(), 8.0);
    }
}
