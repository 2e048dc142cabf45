//! A URL group: a named list of endpoints, each of which gets its own copy of a message.

use serde::{Deserialize, Serialize};

use super::MessageFields;
use crate::{
    codec::units::Size,
    model::{headers::Headers, job::Job},
};

/// The most bytes that the copies of messages may take in one call or one tick.
pub const MAX_FAN_OUT: Size = Size::mib(32);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct UrlGroup {
    #[serde(rename = "1")]
    pub created_at: i64,
    #[serde(rename = "2")]
    pub updated_at: i64,
    #[serde(rename = "3")]
    pub endpoints: Vec<Endpoint>,
    /// Headers that count as sent with every call that publishes to the group.
    #[serde(rename = "4")]
    pub headers: Headers,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    #[serde(rename = "1")]
    pub name: Option<String>,
    #[serde(rename = "2")]
    pub url: String,
    /// The URL as the caller spelled it.
    #[serde(rename = "3")]
    pub given_url: String,
}

/// The group that a schedule is for, or that a message is for before it has been copied for each endpoint.
pub fn addressed_by(job: &Job) -> Option<&str> {
    MessageFields::of(job)?.url_group.as_deref().filter(|_| !job.url.starts_with("http"))
}

/// What such a job has in place of a URL.
pub fn address_of(name: &str) -> String {
    format!("group:{name}")
}

/// Estimates the size of one copy's record. The policy counts too, since callbacks' headers may make it large.
pub fn bytes_of_copy(job: &Job) -> usize {
    job.body_len + job.headers.byte_len() + rmp_serde::to_vec(&job.policy).map_or(0, |policy| policy.len())
}

impl UrlGroup {
    /// Copies a job for each endpoint. The error says why there can be no copies.
    pub fn copies_of(&self, job: &Job) -> Result<Vec<Job>, String> {
        let (name, count) = (addressed_by(job).unwrap_or_default(), self.endpoints.len());
        if count == 0 {
            return Err(format!("the URL group {name} has no endpoints"));
        }
        if count * bytes_of_copy(job) > MAX_FAN_OUT.0 {
            return Err(format!("a copy for each of the {count} endpoints of {name} would take over {MAX_FAN_OUT}"));
        }
        let copy = |endpoint: &Endpoint| {
            let mut job = Job { url: endpoint.url.clone(), ..job.clone() };
            let fields = job.policy.extras_mut().qstash.get_or_insert_default();
            (fields.endpoint, fields.given_url) = (endpoint.name.clone(), Some(endpoint.given_url.clone()));
            job
        };
        Ok(self.endpoints.iter().map(copy).collect())
    }
}
