//! Hands a call's jobs to the store, and turns a refusal into an error.

use std::time::{Duration, Instant};

use relayer_shared::store::{Refusal, Submission};

use crate::{
    auth::user::User,
    http::{call::Call, error::ApiError},
    metrics::METRICS,
};

/// How long a call may wait for room that is being made, and the pauses between its tries meanwhile.
const MAX_WAIT_FOR_ROOM: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_millis(250);

/// A caller may send faster than backlogs move to MongoDB, or than the history is written. We then slow the caller down
/// rather than refuse the jobs.
pub async fn submit(call: &Call, user: &User, submission: &mut Submission) -> Result<(), Refusal> {
    let (began, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        let outcome = call.app.intake.submit(submission).await;
        let may_wait = matches!(&outcome, Err(Refusal::OverShare(refusal)) if refusal.may_fit_soon)
            && began.elapsed() < MAX_WAIT_FOR_ROOM
            && !call.app.stopping.is_cancelled();
        let Some(_permit) = may_wait.then(|| call.permit_to_wait(user, pause).ok()).flatten() else {
            if !matches!(outcome, Err(Refusal::Store(_))) {
                METRICS.note_accepting(began.elapsed());
            }
            return outcome;
        };
        tokio::time::sleep(pause).await;
        pause = MAX_PAUSE.min(2 * pause);
    }
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::KeyReused(_) => Self::key_reused(),
            Refusal::OverShare(refusal) => Self::Full(refusal.to_string()),
            Refusal::TooManySchedules => Self::Conflict("a user may have at most 10,000 schedules".to_owned()),
            Refusal::Store(error) => error.into(),
        }
    }
}
