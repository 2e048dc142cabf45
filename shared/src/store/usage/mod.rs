//! How much the store holds: the memory in use, the totals that `GET /status` shows, and their last day.

pub mod activity;
pub mod memory;
pub mod report;
pub mod shares;
pub mod status;
