//! A job: one stored HTTP request, with its owner, its policy and where it came from.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    headers::Headers,
    id::Id,
    mask::{MASKED, Mask},
    policy::Policy,
    pubsub::Delivery,
    signing::Signer,
};

/// How much of a body is shown where jobs are listed or recorded.
pub const PREVIEW_BYTES: usize = 64 * 1024;
/// A preview of this size has the whole of any body.
pub const WHOLE_BODY: usize = 1 << 30;

/// One HTTP request to deliver. A job never changes once it has been accepted.
///
/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    #[serde(rename = "1")]
    pub owner: String,
    #[serde(rename = "2")]
    pub signer: Signer,
    #[serde(rename = "3")]
    pub mode: Mode,
    #[serde(rename = "4", default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    #[serde(rename = "5")]
    pub method: String,
    #[serde(rename = "6")]
    pub url: String,
    #[serde(rename = "7")]
    pub headers: Headers,
    #[serde(rename = "8")]
    pub policy: Policy,
    #[serde(rename = "9")]
    pub source: Source,
    /// The length of the whole body, even when `body` holds only a preview.
    #[serde(rename = "10")]
    pub body_len: usize,
    /// Stored after the other fields, so that a preview need not read all of it.
    #[serde(skip)]
    pub body: Bytes,
}

/// The mode of the listener that accepted a job. The mode decides which addresses the job may reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Mode {
    Local,
    Shared,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Source {
    /// A caller's request, with the path and query that it was sent to.
    Relay {
        #[serde(rename = "1")]
        path: String,
        #[serde(rename = "2")]
        http_version: String,
    },
    /// A callback, which reports another job's outcome.
    Callback(Box<Parent>),
    /// A message that a channel pushes to a webhook or forwards to a topic.
    Channel(Box<Delivery>),
}

/// The job that a callback reports on. That job may be deleted before the callback runs, so the callback carries its
/// own masked copy, with a preview of the body.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    #[serde(rename = "1")]
    pub id: Id,
    #[serde(rename = "2")]
    pub job: Job,
    #[serde(rename = "3")]
    pub body: Bytes,
    /// The callback is in that job's lane, and not in a lane for callbacks.
    #[serde(rename = "4", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_same_lane: bool,
}

impl Job {
    /// The start of the job's body, with secrets masked so that it can be shown or recorded.
    pub fn shown_body(&self, mask: &Mask) -> Bytes {
        self.shown_body_up_to(PREVIEW_BYTES, mask)
    }

    pub fn shown_body_up_to(&self, limit: usize, mask: &Mask) -> Bytes {
        match self.policy.extras().redaction.as_ref().and_then(|redaction| redaction.shown_body.clone()) {
            Some(redacted) => redacted.into(),
            None => mask.body(Some(&self.headers), &prefix(&self.body, limit)),
        }
    }

    /// Masks the secrets in the job's URLs and headers. The result is only for showing and recording, and must not be
    /// delivered. The body is not masked here; use [`Self::shown_body`] for that.
    pub fn masked(mut self, mask: &Mask) -> Self {
        if let Source::Relay { path, .. } = &mut self.source
            && let Cow::Owned(masked) = mask.appended_path(path, &self.url)
        {
            *path = masked;
        }
        if let Cow::Owned(masked) = mask.url(&self.url) {
            self.url = masked;
        }
        self.policy.mask(mask);
        self.headers = mask.headers(&self.headers);
        let secret_headers = &self.policy.extras().secret_headers;
        if !secret_headers.is_empty() {
            let is_secret = |name: &str| secret_headers.iter().any(|secret| secret == name);
            self.headers =
                self.headers.map_values(|name, value| if is_secret(name) { MASKED } else { value }.to_owned());
        }
        if let Some(redaction) = self.policy.extras.as_mut().and_then(|extras| extras.redaction.as_mut()) {
            self.headers = redaction.apply_to(&self.headers);
        }
        self
    }

    pub fn parent(&self) -> Option<&Parent> {
        match &self.source {
            Source::Callback(parent) => Some(parent),
            _ => None,
        }
    }

    pub fn delivery(&self) -> Option<&Delivery> {
        match &self.source {
            Source::Channel(delivery) => Some(delivery),
            _ => None,
        }
    }
}

/// At most `limit` bytes of `body`.
pub fn prefix(body: &Bytes, limit: usize) -> Bytes {
    body.slice(..body.len().min(limit))
}
