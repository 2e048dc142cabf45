//! Black-box tests: the real binaries, real stores and sockets on loopback.
#![allow(clippy::unwrap_used)]

mod api;
mod auth;
mod browser;
mod cli;
mod client;
mod faults;
mod harness;
mod history;
mod live;
mod pubsub;
mod qstash;
mod relay;
mod sharing;
mod store;
mod webhooks;
