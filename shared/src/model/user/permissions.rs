//! What a user may do with topics.

use serde::{Deserialize, Serialize};

use crate::model::pubsub::{Topic, TopicFilter};

/// The topics that one permission applies to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Scope {
    /// Every topic, including Relayer's own `$` topics.
    Everything,
    Filters(Vec<TopicFilter>),
}

/// Parses a topic filter of a user's permission, in which `{name}` stands for the user's name.
pub fn parse_pattern(pattern: &str, user: &str) -> Result<TopicFilter, String> {
    match pattern.replace("{name}", user).parse::<TopicFilter>() {
        Ok(filter) if filter.as_str().starts_with('$') => {
            Err(format!("{pattern:?}: topics that start with $ are for admins"))
        }
        parsed => parsed.map_err(|error| format!("{pattern:?}: {error}")),
    }
}

impl Scope {
    pub fn has(&self, topic: &str) -> bool {
        match self {
            Self::Everything => true,
            Self::Filters(filters) => filters.iter().any(|filter| filter.matches(topic)),
        }
    }

    pub fn covers(&self, wanted: &TopicFilter) -> bool {
        matches!(self, Self::Everything) || self.narrow(wanted).contains(wanted)
    }

    /// The parts of `wanted` that are in this scope.
    pub fn narrow(&self, wanted: &TopicFilter) -> Vec<TopicFilter> {
        match self {
            Self::Everything => vec![wanted.clone()],
            Self::Filters(filters) if filters.iter().any(|filter| filter.covers(wanted)) => vec![wanted.clone()],
            Self::Filters(filters) => filters.iter().filter_map(|filter| filter.intersection(wanted)).collect(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Permissions {
    pub read: Scope,
    pub write: Scope,
    pub create: Scope,
    pub delete: Scope,
}

impl Permissions {
    /// Anyone who knows a reply topic may answer on it. Only Relayer may publish to the other `$` topics.
    pub fn check_publish(&self, topic: &Topic) -> Result<(), String> {
        match topic.as_str() {
            _ if topic.replies_to().is_some() => Ok(()),
            name if name.starts_with('$') => Err(format!("{name} starts with $, and only Relayer publishes there")),
            name if self.write.has(name) => Ok(()),
            name => Err(lacking("write", name)),
        }
    }

    /// The parts of `wanted` that the user may read. A subscription is refused only if there are none.
    pub fn readable(&self, wanted: &TopicFilter) -> Result<Vec<TopicFilter>, String> {
        Some(self.read.narrow(wanted)).filter(|parts| !parts.is_empty()).ok_or_else(|| lacking("read", wanted.as_str()))
    }
}

pub fn lacking(permission: &str, topic: &str) -> String {
    format!("you lack the permission `{permission}` on {topic}")
}
