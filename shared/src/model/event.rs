//! A job's changes of state, as the store logs them for handlers.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use super::outcome::Outcome;
use crate::codec::units::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "&str", try_from = "String")]
pub enum EventKind {
    Pending,
    Processing,
    Retrying,
    Completed,
    Error,
    Cancelled,
    PersistenceState,
    CallbackState,
    /// An attempt failed, whether or not another follows.
    AttemptError,
    SystemError,
}

impl EventKind {
    /// The kinds that make up a job's history. The rest are the error log.
    pub const STATES: &[Self] = &[
        Self::Pending,
        Self::Processing,
        Self::Retrying,
        Self::Completed,
        Self::Error,
        Self::Cancelled,
        Self::PersistenceState,
        Self::CallbackState,
    ];
    const ERRORS: &[Self] = &[Self::AttemptError, Self::SystemError];

    pub fn is_state(self) -> bool {
        Self::STATES.contains(&self)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Processing => "processing",
            Self::Retrying => "retrying",
            Self::Completed => "completed",
            Self::Error => "error",
            Self::Cancelled => "cancelled",
            Self::PersistenceState => "persistence_state",
            Self::CallbackState => "callback_state",
            Self::AttemptError => "attempt_error",
            Self::SystemError => "system_error",
        }
    }

    /// Parses `text` as one of `kinds`, ignoring case.
    pub fn among(text: &str, kinds: impl Iterator<Item = &'static Self> + Clone) -> Result<Self, String> {
        let wanted = text.trim().to_ascii_lowercase().replace(['-', ' '], "_");
        kinds.clone().find(|kind| kind.name() == wanted).copied().ok_or_else(|| {
            format!("a state is one of {}", kinds.map(|kind| kind.name()).collect::<Vec<_>>().join(", "))
        })
    }
}

impl FromStr for EventKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::among(text, Self::STATES.iter().chain(Self::ERRORS))
    }
}

impl TryFrom<String> for EventKind {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<EventKind> for &str {
    fn from(kind: EventKind) -> Self {
        kind.name()
    }
}

impl fmt::Display for EventKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// What happened to a job. The script that logs the change adds the time and the job's id.
///
/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    #[serde(rename = "1")]
    pub kind: EventKind,
    #[serde(rename = "2", default, skip_serializing_if = "Option::is_none")]
    pub consumer: Option<Arc<str>>,
    #[serde(rename = "3")]
    pub outcome: Outcome,
    #[serde(rename = "4", default, skip_serializing_if = "Option::is_none")]
    pub retry_in: Option<Millis>,
    /// The webhook that a channel's attempt went to. It may differ from the one in the job's record, which the channel had
    /// when the event was published.
    #[serde(rename = "5", default, skip_serializing_if = "Option::is_none")]
    pub webhook: Option<String>,
}

impl Change {
    pub fn new(kind: EventKind) -> Self {
        Self { kind, consumer: None, outcome: Outcome::default(), retry_in: None, webhook: None }
    }

    pub fn system_error(error: impl Into<String>) -> Self {
        Self { outcome: Outcome::failure(error), ..Self::new(EventKind::SystemError) }
    }
}
