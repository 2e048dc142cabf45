//! Talks to Redis: connecting and reconnecting, finding the primary, running a script and waiting for replicas. A call
//! goes through `partition_client.rs` and then `runner.rs`, on a connection that `dialer.rs` made.

pub mod batches;
pub mod change_log;
pub mod checkup;
pub mod connector;
pub mod deployment;
pub mod dialer;
pub mod discovery;
pub mod expiry;
pub mod format;
pub mod info;
pub mod memory;
pub mod outage;
pub mod partition_client;
pub mod partitions;
pub mod probe;
pub mod records;
pub mod replicas;
pub mod requirements;
pub mod runner;
pub mod script;
pub mod subscription;
pub mod wakeups;
