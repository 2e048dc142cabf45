//! Holds each inbound address to its rate on this listener, and paces the look-ups of names that it has not seen.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::Instant,
};

use relayer_shared::model::rate::Rate;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    auth::rate_limiter::RateLimiter,
    http::{error::ApiError, reply::Answer},
};

/// Anyone can make us ask Redis about a name that we have not seen, so only this many such calls run at once. The others
/// wait and are not refused, because one of them may be for a real address whose provider would not send it again.
const MAX_LOOKUPS: usize = 4;

pub struct InboundRates {
    by_name: Mutex<HashMap<String, RateLimiter>>,
    lookups: Semaphore,
}

impl Default for InboundRates {
    fn default() -> Self {
        Self { by_name: Mutex::default(), lookups: Semaphore::new(MAX_LOOKUPS) }
    }
}

impl InboundRates {
    pub(super) async fn permit_to_look_up(&self) -> Option<SemaphorePermit<'_>> {
        self.lookups.acquire().await.ok()
    }

    pub(super) fn count_webhook(&self, name: &str, rate: Rate) -> Answer<()> {
        let (mut by_name, now) = (self.by_name.lock().unwrap_or_else(PoisonError::into_inner), Instant::now());
        // Idle limiters are dropped whenever the map would grow, so that deleted addresses leave nothing behind.
        if by_name.len() == by_name.capacity() {
            by_name.retain(|_, limiter| !limiter.is_idle(now));
        }
        let refusal = |wait| ApiError::TooFast(format!("this address is over its limit of {rate} (max_rate)"), wait);
        by_name.entry(name.to_owned()).or_default().count(rate, now).map_err(refusal)
    }
}
