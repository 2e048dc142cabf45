//! Inbound addresses, at which Relayer receives other services' webhooks.

pub mod scheme;
pub mod verify;

use serde::{Deserialize, Serialize};

use self::verify::Verifier;
use super::{headers::Headers, job::Mode, pubsub::Topic, rate::Rate};

/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Inbound {
    #[serde(rename = "1")]
    pub owner: String,
    #[serde(rename = "2")]
    pub mode: Mode,
    #[serde(rename = "3")]
    pub verifier: Verifier,
    #[serde(rename = "4")]
    pub destination: Destination,
    /// Absent if only the listener's `--max-body` applies.
    #[serde(rename = "5")]
    pub max_body: Option<usize>,
    #[serde(rename = "6")]
    pub max_rate: Rate,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Destination {
    /// The headers of the relay that each webhook becomes: the target, the policies, and any headers to add.
    Target(Headers),
    Topic(Topic),
}
