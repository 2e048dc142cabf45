//! A job's policy: the retries, timeout, persistence and other handling that its caller asked for.

use std::{borrow::Cow, str::FromStr, sync::LazyLock};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    cron::Cron, headers::Headers, id::Id, mask::Mask, qstash, rate::Rate, redaction::Redaction, retry::Retry,
    statuses::Statuses, window::Window,
};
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
    pub callback_options: Option<Box<CallbackOptions>>,
    #[serde(rename = "12", default, skip_serializing_if = "Option::is_none")]
    pub error_callback_options: Option<Box<CallbackOptions>>,
    /// The callback is sent after every attempt, and not only after the last.
    #[serde(rename = "13", default, skip_serializing_if = "std::ops::Not::not")]
    pub calls_back_each_attempt: bool,
    /// The job's last callbacks go to the front of its own lane, so that an ordered lane waits for them.
    #[serde(rename = "14", default, skip_serializing_if = "std::ops::Not::not")]
    pub calls_back_in_lane: bool,
    /// A wait that the target asks for replaces the planned one, and the target can refuse further attempts.
    #[serde(rename = "15", default, skip_serializing_if = "std::ops::Not::not")]
    pub target_steers_retries: bool,
    /// The job's dead letter keeps the headers and the start of the body of the last response.
    #[serde(rename = "16", default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_failed_response: bool,
    #[serde(rename = "17", default, skip_serializing_if = "Option::is_none")]
    pub redaction: Option<Redaction>,
    /// For a schedule: the delay of each job that it makes.
    #[serde(rename = "18", default, skip_serializing_if = "Option::is_none")]
    pub run_delay: Option<Millis>,
    /// Present if the job came through QStash's API. Its deliveries and callbacks then have QStash's form.
    #[serde(rename = "19", default, skip_serializing_if = "Option::is_none")]
    pub qstash: Option<Box<qstash::MessageFields>>,
    /// The inbound address whose secret signs each attempt afresh.
    #[serde(rename = "20", default, skip_serializing_if = "Option::is_none")]
    pub signed_by_inbound: Option<String>,
    /// The headers that are masked wherever the job is shown, beyond those that look like credentials.
    #[serde(rename = "21", default, skip_serializing_if = "Vec::is_empty")]
    pub secret_headers: Vec<String>,
}

/// How a callback is sent, where that differs from the usual way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallbackOptions {
    #[serde(rename = "1")]
    pub headers: Headers,
    #[serde(rename = "2", default, skip_serializing_if = "Option::is_none")]
    pub method: Option<String>,
    #[serde(rename = "3", default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Policy>,
    #[serde(rename = "4", default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<Millis>,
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

    /// The callback's URL and options, and then the error callback's.
    pub fn callbacks(&self) -> [Option<(&str, Option<&CallbackOptions>)>; 2] {
        let extras = self.extras();
        [(&self.callback, &extras.callback_options), (&self.error_callback, &extras.error_callback_options)]
            .map(|(url, options)| Some((url.as_deref()?, options.as_deref())))
    }

    /// Masks the secrets in every URL and header that the policy has.
    pub(super) fn mask(&mut self, mask: &Mask) {
        let mut urls = vec![&mut self.callback, &mut self.error_callback];
        if let Some(extras) = self.extras.as_deref_mut() {
            urls.push(&mut extras.proxy);
            urls.extend(extras.qstash.as_mut().map(|fields| &mut fields.given_url));
            for options in extras.callback_options.iter_mut().chain(&mut extras.error_callback_options) {
                options.headers = mask.headers(&options.headers);
                options.policy.iter_mut().for_each(|policy| policy.mask(mask));
            }
        }
        for url in urls.into_iter().flatten() {
            if let Cow::Owned(masked) = mask.url(url) {
                *url = masked;
            }
        }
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
