use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{headers::Headers, job::prefix, policy::Persistence};

/// What an attempt came to: a response, an error, or both when the status counts as a failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub response: Option<Response>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Response {
    pub status: u16,
    pub headers: Option<Headers>,
    pub body: Option<Bytes>,
    pub truncated: bool,
    /// The caller wants the body in base64, whatever it holds.
    pub wants_base64: bool,
}

impl Outcome {
    pub fn failure(error: impl Into<String>) -> Self {
        Self { response: None, error: Some(error.into()) }
    }

    /// The part of this outcome that a persistence level keeps.
    pub fn kept(&self, persistence: Persistence) -> Self {
        let response = self.response.as_ref().map(|response| Response {
            status: response.status,
            headers: response.headers.clone().filter(|_| persistence >= Persistence::Header),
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
