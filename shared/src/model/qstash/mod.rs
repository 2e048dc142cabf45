//! What is particular to jobs that come through QStash's API: how they are shown, signed, reported and found.
//! Their retries, limits and callbacks are ordinary policies, which the listener's `http/qstash` sets.

pub mod callback;
pub mod filter;
pub mod signing;
pub mod summary;
pub mod url_group;

use serde::{Deserialize, Serialize};

use super::job::Job;

/// A queue or a flow-control key is the named lane that has its name after one of these.
pub const QUEUE_LANE: &str = "queue:";
pub const FLOW_LANE: &str = "flow:";

/// What QStash's API shows of a message, beyond what every job has.
///
/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MessageFields {
    /// The URL as the caller spelled it, if the job's differs. Receivers compare it with the one in the signature.
    #[serde(rename = "1", skip_serializing_if = "Option::is_none")]
    pub given_url: Option<String>,
    /// In Unix milliseconds, as is `not_before`.
    #[serde(rename = "2")]
    pub created_at: i64,
    #[serde(rename = "3")]
    pub not_before: i64,
    #[serde(rename = "4", skip_serializing_if = "Option::is_none")]
    pub caller_ip: Option<String>,
    #[serde(rename = "5", skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    #[serde(rename = "6", skip_serializing_if = "Option::is_none")]
    pub url_group: Option<String>,
    #[serde(rename = "7", skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    #[serde(rename = "8", skip_serializing_if = "Option::is_none")]
    pub schedule_id: Option<String>,
    /// The expression that the job's waits were worked out from.
    #[serde(rename = "9", skip_serializing_if = "Option::is_none")]
    pub retry_delay: Option<String>,
}

impl MessageFields {
    pub fn of(job: &Job) -> Option<&Self> {
        job.policy.extras().qstash.as_deref()
    }

    /// `url` is where the job with these fields is delivered.
    pub fn spelling_of<'a>(&'a self, url: &'a str) -> &'a str {
        self.given_url.as_deref().unwrap_or(url)
    }
}

/// A queue's parallelism and pause belong to its lane. This record makes the queue exist while that lane is empty.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Queue {
    #[serde(rename = "1")]
    pub created_at: i64,
    #[serde(rename = "2")]
    pub updated_at: i64,
}
