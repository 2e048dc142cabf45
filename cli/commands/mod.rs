//! The commands, one module each: its clap arguments, and a `run` method that carries it out. `listener` and `consumer`
//! are the two separate binaries, and the rest are subcommands of `relayer`.

pub mod activity;
pub mod channels;
pub mod consumer;
pub mod dead;
pub mod doctor;
pub mod echo;
pub mod erase;
pub mod handlers;
pub mod history;
pub mod inbound;
pub mod jobs;
pub mod lanes;
pub mod listener;
pub mod publish;
pub mod qstash;
pub mod result;
pub mod schedules;
pub mod send;
mod send_file;
pub mod status;
pub mod tail;
pub mod up;
pub mod usage;
pub mod users;
