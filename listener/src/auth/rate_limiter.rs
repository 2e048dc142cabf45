//! Holds requests to a rate.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use relayer_shared::model::rate::Rate;

/// A user who has been quiet may send this much of their rate at once.
const BURST: Duration = Duration::from_secs(1);

/// Counts one user's requests against a rate.
#[derive(Debug, Default)]
pub struct RateLimiter {
    /// When the requests that were allowed so far would be over, if they had come evenly.
    busy_until: Mutex<Option<Instant>>,
}

impl RateLimiter {
    /// Whether a new limiter would allow the same.
    pub fn is_idle(&self, now: Instant) -> bool {
        self.busy_until.lock().unwrap_or_else(PoisonError::into_inner).is_none_or(|time| time <= now)
    }

    /// Counts a request, or returns how long the user must wait before another is allowed.
    pub fn count(&self, rate: Rate, now: Instant) -> Result<(), Duration> {
        let mut busy_until = self.busy_until.lock().unwrap_or_else(PoisonError::into_inner);
        let (start, interval) =
            (busy_until.map_or(now, |time| time.max(now)), Duration::from_micros(rate.interval_micros));
        match (start - now).saturating_sub(BURST.saturating_sub(interval)) {
            Duration::ZERO => {
                *busy_until = Some(start + interval);
                Ok(())
            }
            wait => Err(wait),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_of_one_second_is_allowed_and_then_the_rate() {
        for (rate, burst, after_a_minute) in [("10/s", 10, 10), ("2/m", 1, 1)] {
            let (limiter, rate, now) = (RateLimiter::default(), rate.parse().unwrap(), Instant::now());
            let allowed = |at| (0..100).filter(|_| limiter.count(rate, at).is_ok()).count();
            assert_eq!((allowed(now), allowed(now + Duration::from_millis(50))), (burst, 0));
            assert_eq!(allowed(now + Duration::from_secs(60)), after_a_minute);
        }
    }
}
