//! A job's policy: the retries, timeout, persistence and other handling that its caller asked for.

use std::{str::FromStr, sync::LazyLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{cron::Cron, headers::Headers, id::Id, rate::Rate, retry::Retry, statuses::Statuses, window::Window};
use crate::codec::units::Millis;

/// How the caller asked for a job to be handled.
///
/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    #[serde(rename = "1", default, skip_serializing_if = "Option::is_none")]
    pub persistence: Option<Persistence>,
    #[serde(rename = "2")]
    pub retry: Retry,
    #[serde(rename = "3")]
    pub retry_on: Statuses,
    #[serde(rename = "4")]
    pub timeout: Millis,
    #[serde(rename = "5", default, skip_serializing_if = "Option::is_none")]
    pub callback: Option<String>,
    #[serde(rename = "6", default, skip_serializing_if = "Option::is_none")]
    pub error_callback: Option<String>,
    /// Absent when all the extras have their default values.
    #[serde(rename = "7", default, skip_serializing_if = "Option::is_none")]
    pub extras: Option<Box<Extras>>,
}

/// The policies that few jobs use. They are kept apart so that they take up no room in the records of other jobs.
///
/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extras {
    #[serde(rename = "1")]
    pub lane: Option<String>,
    #[serde(rename = "2")]
    pub lane_limits: LaneLimits,
    #[serde(rename = "3")]
    pub cron: Option<Cron>,
    #[serde(rename = "4")]
    pub is_signed: bool,
    #[serde(rename = "5")]
    pub trace_id: Option<String>,
    #[serde(rename = "6")]
    pub wants_base64: bool,
    #[serde(rename = "7")]
    pub proxy: Option<String>,
    /// A certificate to trust for the target, in PEM.
    #[serde(rename = "8")]
    pub server_cert: Option<Bytes>,
    /// The schedule that made this job.
    #[serde(rename = "9", default, skip_serializing_if = "Option::is_none")]
    pub schedule: Option<Id>,
    #[serde(rename = "10", default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(rename = "11", default, skip_serializing_if = "Option::is_none")]
    pub callback_options: Option<CallbackOptions>,
    #[serde(rename = "12", default, skip_serializing_if = "Option::is_none")]
    pub error_callback_options: Option<CallbackOptions>,
}

/// How a callback is sent, where that differs from the usual way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallbackOptions {
    #[serde(rename = "1")]
    pub headers: Headers,
}

/// The limits that a caller asks for on the job's lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LaneLimits {
    #[serde(rename = "1")]
    pub concurrency: Option<u32>,
    #[serde(rename = "2")]
    pub rate: Option<Rate>,
    #[serde(rename = "3")]
    pub is_ordered: Option<bool>,
    #[serde(rename = "4", default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    /// The lane loses its concurrency limit or its window if that is not given here.
    #[serde(rename = "5", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_complete: bool,
}

impl Policy {
    pub const DEFAULT_TIMEOUT: Millis = Millis::seconds(30);

    pub fn extras(&self) -> &Extras {
        static NONE: LazyLock<Extras> = LazyLock::new(Extras::default);
        self.extras.as_deref().unwrap_or(&NONE)
    }

    pub fn extras_mut(&mut self) -> &mut Extras {
        self.extras.get_or_insert_default()
    }

    pub fn calls_back(&self) -> bool {
        self.callback.is_some() || self.error_callback.is_some()
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            persistence: None,
            retry: Retry::Waits(Vec::new()),
            retry_on: Statuses::default(),
            timeout: Self::DEFAULT_TIMEOUT,
            callback: None,
            error_callback: None,
            extras: None,
        }
    }
}

/// How much of a response is kept. Each level includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Persistence {
    Status,
    Header,
    Body,
}

impl FromStr for Persistence {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_uppercase().as_str() {
            "STATUS" => Ok(Self::Status),
            "HEADER" => Ok(Self::Header),
            "BODY" => Ok(Self::Body),
            _ => Err(format!("invalid persistence type: {text}")),
        }
    }
}
