//! Black-box tests: the real binaries, a Redis of their own and sockets on loopback.
#![allow(clippy::unwrap_used)]

mod harness;

mod accepting;
mod beacon;
mod beacon_access;
mod beacon_streams;
mod breaker;
mod callbacks;
mod cancelling;
mod channel_faults;
mod channel_permissions;
mod channels;
mod crashes;
mod crossing;
mod dead_letters;
mod delivery;
mod doctor;
mod echo;
mod failover;
mod fairness;
mod handlers;
mod history;
mod history_faults;
mod history_queries;
mod idempotency;
mod lanes;
mod limits;
mod manual;
mod mpss;
mod mqtt;
mod patterns;
mod publishing;
mod push_channels;
mod replaying;
mod results;
mod retries;
mod rush_headers;
mod scheduling;
mod security;
mod settings;
mod signing;
mod store_faults;
mod store_model;
mod up;
