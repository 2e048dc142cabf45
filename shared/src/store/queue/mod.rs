//! A job's life in Redis: it is enqueued, claimed under a lease and settled, or else cancelled.
//! The audit checks that no job is left with nothing due to move it.

pub mod audit;
pub mod cancel;
pub mod capacity;
pub mod claim;
pub mod enqueue;
pub mod idempotency;
pub mod intake;
pub mod jobs;
pub mod lease;
pub mod new_job;
pub mod positions;
pub mod result;
pub mod role;
pub mod run_now;
pub mod settle;
pub mod settlement;
pub mod submission;
pub mod ticket;
pub mod walk;
