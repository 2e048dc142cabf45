//! Relays from end to end: accepting, delivering, retrying, results, callbacks, lanes and schedules.

mod accepting;
mod batches;
mod breaker;
mod callbacks;
mod cancelling;
mod dead_letters;
mod delivery;
mod fairness;
mod idempotency;
mod lanes;
mod limits;
mod names;
mod operating;
mod replaying;
mod results;
mod retries;
mod rush_headers;
mod scheduling;
mod signing;
mod statuses;
