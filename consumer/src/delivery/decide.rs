//! Decides what follows from an attempt. These are pure functions.

use relayer_shared::{
    codec::units::Millis,
    model::{
        decision::{Decision, Next},
        outcome::{Outcome, Response, status_error},
        policy::Policy,
        retry::{MAX_RETRY_AFTER, Retry},
        statuses::Statuses,
    },
    store::Ticket,
};

use super::{attempt::AttemptResponse, steering};
use crate::client::failure::Failure;

/// The waits between the three attempts of a push that its webhook refused. A channel's `retry` may shorten them.
const AFTER_REFUSALS: [Millis; 2] = [Millis::seconds(1), Millis::seconds(2)];

pub fn after_relay(policy: &Policy, attempt: u32, answer: Result<AttemptResponse, Failure>) -> Decision {
    let decide = |answer| after_attempt(&policy.retry, attempt, answer, |status| policy.retry_on.contains(status));
    if policy.extras().target_steers_retries {
        // The wait that the target asks for then holds only for this job, and not for its lane.
        return steering::follow(decide(answer.map(|answer| AttemptResponse { retry_after: None, ..answer })));
    }
    decide(answer)
}

pub fn after_push(retry: &Retry, ticket: &Ticket, answer: Result<AttemptResponse, Failure>) -> Decision {
    let is_temporary = |status| Statuses::temporary().contains(status);
    match answer {
        Ok(AttemptResponse { response, .. }) if !response.is_success() && !is_temporary(response.status) => {
            refused(retry, ticket, not_relayed(response))
        }
        answer => after_attempt(retry, ticket.attempts + 1, answer, is_temporary),
    }
}

/// A 410 disables the channel. Its event waits even if it has no retry left, since a disabled channel keeps its backlog.
/// A `Retry-After` holds only for its own event, which must not hold up the channel's others.
pub fn after_webhook(retry: &Retry, ticket: &Ticket, answer: Result<AttemptResponse, Failure>) -> Decision {
    let is_gone = answer.as_ref().is_ok_and(|answer| answer.response.status == 410);
    let decision = after_attempt(retry, ticket.attempts + 1, answer, |status| !(200..300).contains(&status));
    Decision {
        is_gone,
        retry_after: None,
        next: if is_gone { Next::Retry(Millis(0)) } else { decision.next },
        ..decision
    }
}

/// For a request that is not retried, and that fails on any status but 2xx.
pub fn after_only_attempt(answer: Result<AttemptResponse, Failure>) -> Decision {
    after_attempt(&Retry::Waits(Vec::new()), 1, answer, |status| !(200..300).contains(&status))
}

/// Decides what follows when a webhook refuses a push. Refusals are counted separately from attempts, so that a refusal
/// after a long outage still gets its few quick retries.
pub fn refused(retry: &Retry, ticket: &Ticket, outcome: Outcome) -> Decision {
    let own = retry.wait_after(ticket.refusals + 1, None);
    let wait = AFTER_REFUSALS.get(ticket.refusals as usize).map(|wait| own.map_or(*wait, |own| own.min(*wait)));
    Decision { is_refused: true, ..Decision::new(outcome, wait.map_or(Next::End, Next::Retry)) }
}

/// `attempt` counts from 1.
fn after_attempt(
    retry: &Retry,
    attempt: u32,
    answer: Result<AttemptResponse, Failure>,
    is_failure: impl Fn(u16) -> bool,
) -> Decision {
    let after_failure = |retry_after| retry.wait_after(attempt, retry_after).map_or(Next::End, Next::Retry);
    let asks_to_slow_down = answer.as_ref().ok().filter(|answer| [429, 503].contains(&answer.response.status));
    let retry_after = asks_to_slow_down.and_then(|answer| answer.retry_after).map(|wait| wait.min(MAX_RETRY_AFTER));
    let decision = match answer {
        Ok(AttemptResponse { response, retry_after }) if is_failure(response.status) => {
            Decision::new(not_relayed(response), after_failure(retry_after))
        }
        Ok(AttemptResponse { response, .. }) => {
            Decision::new(Outcome { response: Some(response), error: None }, Next::End)
        }
        Err(Failure::Transport(error)) => {
            Decision { is_transport_failure: true, ..Decision::new(Outcome::failure(error), after_failure(None)) }
        }
        Err(Failure::Shortage(_)) => Decision::postponed(),
        Err(Failure::Final(error)) => Decision::failed(error),
    };
    Decision { retry_after, ..decision }
}

fn not_relayed(response: Response) -> Outcome {
    Outcome { error: Some(status_error(response.status)), response: Some(response) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer(status: u16) -> Result<AttemptResponse, Failure> {
        Ok(AttemptResponse {
            response: Response { status, headers: None, body: None, truncated: false, wants_base64: false },
            retry_after: None,
        })
    }

    #[test]
    fn a_relay_retries_only_transport_failures_and_listed_statuses() {
        let policy =
            Policy { retry: Retry::Waits(vec![Millis(7)]), retry_on: "503".parse().unwrap(), ..Policy::default() };
        let decided = |attempt, answer| {
            let decision = after_relay(&policy, attempt, answer);
            (decision.outcome.error, decision.next)
        };
        let error = |text: &str| Some(text.to_owned());
        assert_eq!(decided(1, answer(500)), (None, Next::End));
        assert_eq!(decided(1, answer(503)), (error("Not relayed request 503"), Next::Retry(Millis(7))));
        assert_eq!(decided(2, answer(503)), (error("Not relayed request 503"), Next::End));
        assert_eq!(decided(1, Err(Failure::timeout("read"))), (error("ETIMEDOUT(read)"), Next::Retry(Millis(7))));
        assert_eq!(decided(1, Err(Failure::Final("no".to_owned()))), (error("no"), Next::End));
    }

    #[test]
    fn a_refused_push_gets_three_quick_tries_whatever_came_before() {
        let retry = Retry::Doubling { first: Millis(1), cap: Millis(1000), count: 20 };
        let next = |attempts, refusals, status| {
            let ticket =
                format!("f2de35b0-2742-11e2-8b17-ab24de2ec400 1 {attempts} 0 {refusals} 1 0 p lane").parse().unwrap();
            after_push(&retry, &ticket, answer(status)).next
        };
        assert_eq!([408, 429, 503].map(|status| next(5, 0, status)), [Next::Retry(Millis(32)); 3]);
        assert_eq!(
            [0, 1, 2].map(|refusals| next(5, refusals, 404)),
            [Next::Retry(Millis(1)), Next::Retry(Millis(2)), Next::End]
        );
        assert_eq!((next(0, 0, 302), next(0, 0, 204)), (Next::Retry(Millis(1)), Next::End));
    }
}
