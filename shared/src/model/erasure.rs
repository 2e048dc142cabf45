//! What an erasure applies to, and what it has removed.

use serde::Serialize;

use super::{job::Job, pubsub::TopicFilter, view::NO_TOPIC};

#[derive(Clone)]
pub enum Scope {
    Owner(String),
    Topics(TopicFilter),
}

impl Scope {
    pub fn owner(&self) -> Option<&str> {
        if let Self::Owner(owner) = self { Some(owner) } else { None }
    }

    pub fn topics(&self) -> Option<&TopicFilter> {
        if let Self::Topics(filter) = self { Some(filter) } else { None }
    }

    pub fn has(&self, owner: &str, topic: Option<&str>) -> bool {
        match self {
            Self::Owner(name) => name == owner,
            Self::Topics(filter) => filter.matches(topic.unwrap_or(NO_TOPIC)),
        }
    }

    pub fn has_job(&self, job: &Job) -> bool {
        self.has(&job.owner, job.topic.as_deref())
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, utoipa::ToSchema)]
pub struct Removed {
    /// Jobs that were waiting or in flight.
    pub jobs: usize,
    pub schedules: usize,
    pub dead_letters: usize,
    pub results: usize,
    pub last_values: usize,
    /// The events of poll channels.
    pub buffered_events: usize,
    /// Jobs whose events had not reached every handler yet.
    pub jobs_in_event_log: usize,
    /// Documents in MongoDB.
    pub history: usize,
    pub channels: usize,
    pub inbound: usize,
    /// Queues, URL groups and signing keys.
    pub qstash_settings: usize,
}
