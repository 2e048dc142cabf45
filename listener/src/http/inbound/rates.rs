//! Holds each inbound address to its rate, on this listener.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::Instant,
};

use relayer_shared::model::rate::Rate;

use crate::{
    auth::rate_limiter::RateLimiter,
    http::{error::ApiError, reply::Answer},
};

/// Anyone can make us ask Redis about a name that we have not seen, so that happens at most 1,000 times a second.
const LOOKUP_RATE: Rate = Rate { interval_micros: 1000 };

#[derive(Default)]
pub struct InboundRates {
    by_name: Mutex<HashMap<String, RateLimiter>>,
    lookups: RateLimiter,
}

impl InboundRates {
    pub(super) fn count_lookup(&self) -> Answer<()> {
        let refusal = |wait| ApiError::TooFast("too many requests are for unknown inbound addresses".to_owned(), wait);
        self.lookups.count(LOOKUP_RATE, Instant::now()).map_err(refusal)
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
