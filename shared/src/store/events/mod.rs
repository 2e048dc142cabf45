//! The event log: each partition's list of its jobs' state changes, and the handlers that read it.
//! The script that changes a job's state logs the event in the same step, with `include/log.lua`.

pub mod add;
pub mod handlers;
mod records;
pub mod registration;
pub mod take;
