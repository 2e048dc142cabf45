//! Lets a target decide when a job is retried, and whether, for jobs whose policy allows that.

use relayer_shared::{
    codec::units::{Millis, parse_bool},
    model::{
        decision::{Decision, Next},
        outcome::Response,
    },
};

use super::attempt::retry_after;

/// The first of these that a response has says how long to wait.
const WAIT_HEADERS: [&str; 4] =
    ["retry-after", "x-ratelimit-reset", "x-ratelimit-reset-requests", "x-ratelimit-reset-tokens"];
/// A longer wait is ignored. It is more likely a Unix time than a number of seconds.
const MAX_WAIT: Millis = Millis::hours(24);

pub fn follow(decision: Decision) -> Decision {
    let next = match (decision.next, &decision.outcome.response) {
        (Next::Retry(_), Some(response)) if refuses_retries(response) => Next::End,
        (Next::Retry(planned), Some(response)) => Next::Retry(asked_wait(response).unwrap_or(planned)),
        (next, _) => next,
    };
    Decision { next, ..decision }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    str::from_utf8(response.headers.as_ref()?.get(name)?).ok()
}

fn refuses_retries(response: &Response) -> bool {
    response.status == 489 && header(response, "upstash-nonretryable-error").and_then(parse_bool) == Some(true)
}

fn asked_wait(response: &Response) -> Option<Millis> {
    let read = |name| header(response, name).and_then(|text| retry_after(text).or_else(|| text.parse().ok()));
    WAIT_HEADERS.into_iter().find_map(read).filter(|wait| *wait <= MAX_WAIT)
}
