//! Relayer's types and the rules about them, such as what a job is and when it is retried.
//! Nothing here does I/O.

pub mod callback;
pub mod cron;
pub mod decision;
pub mod erasure;
pub mod event;
pub mod headers;
pub mod id;
pub mod idempotency;
pub mod inbound;
pub mod job;
pub mod lane;
pub mod mask;
pub mod name;
pub mod new_job;
pub mod outcome;
pub mod policy;
pub mod pubsub;
pub mod qstash;
pub mod rate;
pub mod redaction;
pub mod retry;
pub mod search;
pub mod signing;
pub mod statuses;
pub mod target;
pub mod user;
pub mod view;
pub mod window;
