//! The outcome of an attempt, the parts of it that are kept, and the states that a job can be in.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::LOCATION;
use serde::{Deserialize, Serialize};

use super::{headers::Headers, job::prefix, mask::Mask, policy::Persistence};

/// The outcome of an attempt: a response, an error, or both when the response's status counts as a failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    #[serde(rename = "1", default, skip_serializing_if = "Option::is_none")]
    pub response: Option<Response>,
    #[serde(rename = "2", default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Response {
    #[serde(rename = "1")]
    pub status: u16,
    #[serde(rename = "2")]
    pub headers: Option<Headers>,
    #[serde(rename = "3")]
    pub body: Option<Bytes>,
    #[serde(rename = "4")]
    pub truncated: bool,
    /// The caller wants the body in base64, whatever it holds.
    #[serde(rename = "5")]
    pub wants_base64: bool,
}

/// Rush's clients match on this exact text, which is followed by the status.
const NOT_RELAYED: &str = "Not relayed request ";
const TARGET_ANSWERED: &str = "the target answered ";

/// The error text that the API gives for a response that does not count as delivered.
pub fn status_error(status: u16) -> String {
    format!("{NOT_RELAYED}{status}")
}

/// Rewords a stored error for display, since Rush's "Not relayed request 500" is hard to understand.
pub fn readable_error(error: &str) -> Cow<'_, str> {
    error.strip_prefix(NOT_RELAYED).map_or(error.into(), |status| format!("{TARGET_ANSWERED}{status}").into())
}

/// The reverse of [`readable_error`], for a filter that someone has copied from a screen.
pub fn as_stored(error: &str) -> Cow<'_, str> {
    let lower = error.to_lowercase();
    let status = lower.strip_prefix(TARGET_ANSWERED).and_then(|status| status.trim().parse().ok());
    status.map_or(error.into(), |status| status_error(status).into())
}

impl Response {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// Where a redirect points.
    pub fn location(&self) -> Option<Cow<'_, str>> {
        let headers = self.headers.as_ref().filter(|_| (300..400).contains(&self.status))?;
        headers.get(LOCATION.as_str()).map(String::from_utf8_lossy)
    }
}

impl Outcome {
    pub fn failure(error: impl Into<String>) -> Self {
        Self { response: None, error: Some(error.into()) }
    }

    /// The target's response, if the job was rejected: the status is not a 2xx, and is not one that is retried. Such a
    /// job has no error, but was not delivered either.
    pub fn rejection(&self) -> Option<&Response> {
        self.response.as_ref().filter(|response| self.error.is_none() && !response.is_success())
    }

    /// Why the job was not delivered, whether it failed or was rejected.
    pub fn cause(&self) -> Option<String> {
        self.error.clone().or_else(|| self.rejection().map(|response| status_error(response.status)))
    }

    /// The part of this outcome that a persistence level keeps. Every level keeps a redirect's `Location`.
    pub fn kept(&self, persistence: Persistence) -> Self {
        let response = self.response.as_ref().map(|response| Response {
            status: response.status,
            headers: match persistence {
                Persistence::Status => response.location().map(|location| Headers::only(&LOCATION, &location)),
                Persistence::Header | Persistence::Body => response.headers.clone(),
            },
            body: response.body.clone().filter(|_| persistence == Persistence::Body),
            truncated: response.truncated && persistence == Persistence::Body,
            wants_base64: response.wants_base64,
        });
        Self { response, error: self.error.clone() }
    }

    /// This outcome with at most `limit` bytes of its body.
    pub fn cut(mut self, limit: usize) -> Self {
        if let Some(Response { body: Some(body), truncated, .. }) = &mut self.response {
            *truncated |= body.len() > limit;
            *body = prefix(body, limit);
        }
        self
    }

    /// This outcome with the secrets in its response masked, for showing and recording.
    pub fn masked(mut self, mask: &Mask) -> Self {
        if let Some(response) = &mut self.response {
            response.headers = response.headers.as_ref().map(|headers| mask.headers(headers));
            response.body = response.body.as_ref().map(|body| mask.body(response.headers.as_ref(), body));
        }
        self
    }

    pub fn byte_len(&self) -> usize {
        self.response.as_ref().map_or(0, |response| {
            response.headers.as_ref().map_or(0, Headers::byte_len) + response.body.as_ref().map_or(0, Bytes::len)
        })
    }

    pub fn final_state(&self) -> State {
        if self.error.is_some() { State::Error } else { State::Completed }
    }
}

/// Where a job stands. `docs/architecture.md` draws the transitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Pending,
    Processing,
    Retrying,
    Completed,
    Error,
    Cancelled,
}

impl State {
    pub fn is_final(self) -> bool {
        matches!(self, Self::Completed | Self::Error | Self::Cancelled)
    }
}
