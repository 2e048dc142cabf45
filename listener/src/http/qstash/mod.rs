//! QStash's API, under `/v2`, so that its SDKs work against Relayer. This is a thin front: `options.rs` turns
//! `Upstash-*` headers into ordinary policies, and the other modules each serve one resource from the same jobs, lanes,
//! dead letters and history as the rest of the API. `docs/reference/qstash.md` lists what differs from QStash.
//!
//! A user sees only their own messages here, even if they are an admin.

mod destination;
mod dlq;
mod flow_control;
mod keys;
mod logs;
mod message_view;
mod messages;
mod new_message;
mod options;
mod publish;
mod query;
mod queues;
mod retry_delay;
mod routes;
mod schedules;
mod url_groups;
mod values;

pub use self::routes::{answer, serves};
