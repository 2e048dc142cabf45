//! Builds callbacks: the jobs that POST another job's outcome to a URL that the caller gave.

use http::{HeaderName, HeaderValue, header::CONTENT_TYPE};

use super::{
    headers::Headers,
    id::Id,
    job::{Job, PREVIEW_BYTES, Parent, Source, prefix},
    lane::Lane,
    mask::Mask,
    new_job::NewJob,
    outcome::Outcome,
    policy::{Extras, Policy},
    retry::Retry,
    statuses::Statuses,
    view,
};
use crate::codec::units::Millis;

/// A callback is retried for about eight hours in all.
const RETRY: Retry = Retry::Doubling { first: Millis::seconds(1), cap: Millis::seconds(600), count: 56 };

/// The callbacks to send now that job `id` has its final `outcome`. A URL that is named twice is called once.
pub fn jobs_for(id: Id, job: &Job, outcome: &Outcome, attempts: u32, mask: &Mask) -> Vec<NewJob> {
    let Policy { callback, error_callback, .. } = &job.policy;
    let trace_id = &job.policy.extras().trace_id;
    let on_error = error_callback.as_ref().filter(|_| outcome.error.is_some() && error_callback != callback);
    let extras = job.policy.extras();
    let wanted = [(callback.as_ref(), &extras.callback_options), (on_error, &extras.error_callback_options)];
    let urls = wanted.into_iter().filter_map(|(url, options)| Some((url?, url?.parse().ok()?, options)));
    urls.map(|(url, origin, options)| {
        let report = view::Report::new(id, job.topic.as_deref(), outcome.final_state(), attempts)
            .traced(trace_id.as_deref())
            .outcome(outcome);
        let body = view::to_json(&report);
        let parent = Parent { id, job: job.clone().masked(mask), body: prefix(&job.body, PREVIEW_BYTES) };
        let lane = Lane::for_callback(&job.owner, &origin);
        let mut headers = vec![(CONTENT_TYPE, HeaderValue::from_static("application/json"))];
        headers.extend(trace_context(job));
        let headers: Headers = headers.iter().map(|(name, value)| (name, value)).collect();
        let job = Job {
            owner: job.owner.clone(),
            signer: job.signer,
            mode: job.mode,
            topic: job.topic.clone(),
            method: "POST".to_owned(),
            url: url.clone(),
            headers: options.as_ref().map_or(headers.clone(), |options| options.headers.with_defaults(&headers)),
            policy: Policy {
                retry: RETRY,
                retry_on: Statuses::temporary(),
                extras: trace_id.clone().map(|id| Box::new(Extras { trace_id: Some(id), ..Extras::default() })),
                ..Policy::default()
            },
            source: Source::Callback(Box::new(parent)),
            body_len: body.len(),
            body: body.into(),
        };
        NewJob::new(Id::new(id.partition()), lane, job)
    })
    .collect()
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
