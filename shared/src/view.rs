//! Jobs and outcomes as users see them, in JSON and in history.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use crate::{
    headers::Headers,
    id::JobId,
    mask::Mask,
    outcome::{Outcome, State},
};

/// The topic of a job that has none.
pub const NO_TOPIC: &str = "undefined";

pub fn to_json(view: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(view).expect("views have only text for keys")
}

/// RFC 3339 in UTC, to the millisecond.
pub fn date(unix_millis: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(unix_millis).unwrap_or_default())
}

/// A job's state and outcome: the body of a callback, and of `GET /response/:id`.
#[derive(Serialize)]
pub struct Report<'a> {
    id: String,
    topic: &'a str,
    state: State,
    attempts: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(rename = "statusCode", skip_serializing_if = "Option::is_none")]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<HeaderObject<'a>>,
    #[serde(flatten)]
    body: Option<Body<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callback_status: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callback_err: Option<&'a str>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Status {
    Number(u16),
    Text(String),
}

impl<'a> Report<'a> {
    pub fn new(id: JobId, topic: Option<&'a str>, state: State, attempts: u32) -> Self {
        Self {
            id: id.to_string(),
            topic: topic.unwrap_or(NO_TOPIC),
            state,
            attempts,
            error: None,
            status: None,
            headers: None,
            body: None,
            callback_status: None,
            callback_err: None,
        }
    }

    pub fn outcome(mut self, outcome: &'a Outcome) -> Self {
        self.error = outcome.error.as_deref();
        if let Some(response) = &outcome.response {
            self.status = Some(Status::Number(response.status));
            self.headers = response.headers.as_ref().map(HeaderObject::new);
            self.body = response.body.as_ref().map(|body| Body::new(body, response.truncated));
        }
        self
    }

    /// The form of `GET /response/:id`: statuses are strings, and the latest callback attempt is shown.
    pub fn polled(mut self, callback: Option<&'a Outcome>) -> Self {
        if let Some(Status::Number(status)) = self.status {
            self.status = Some(Status::Text(status.to_string()));
        }
        match callback {
            Some(Outcome { response: Some(response), .. }) => self.callback_status = Some(response.status.to_string()),
            Some(Outcome { error, .. }) => self.callback_err = error.as_deref(),
            None => {}
        }
        self
    }
}

/// A body as text, or as base64 when it is not UTF-8.
#[derive(Serialize)]
pub struct Body<'a> {
    body: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
}

impl<'a> Body<'a> {
    pub fn new(bytes: &'a [u8], truncated: bool) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) => Self { body: text.into(), encoding: None, truncated },
            // A cut through a character must not turn text into base64.
            Err(fault) if truncated && fault.error_len().is_none() => Self::new(&bytes[..fault.valid_up_to()], true),
            Err(_) => Self { body: BASE64_STANDARD.encode(bytes).into(), encoding: Some("base64"), truncated },
        }
    }
}

/// Headers by name. Repeats are joined, but for `set-cookie`, whose values hold commas of their own.
#[derive(Serialize)]
pub struct HeaderObject<'a>(BTreeMap<&'a str, HeaderText<'a>>);

#[derive(Serialize)]
#[serde(untagged)]
enum HeaderText<'a> {
    Joined(Cow<'a, str>),
    List(Vec<Cow<'a, str>>),
}

impl<'a> HeaderObject<'a> {
    pub fn new(headers: &'a Headers) -> Self {
        let mut object = BTreeMap::new();
        for (name, value) in headers.iter() {
            let value = String::from_utf8_lossy(value);
            match object.get_mut(name) {
                Some(HeaderText::List(values)) => values.push(value),
                Some(HeaderText::Joined(joined)) => joined.to_mut().extend([", ", &value]),
                None if name == "set-cookie" => drop(object.insert(name, HeaderText::List(vec![value]))),
                None => drop(object.insert(name, HeaderText::Joined(value))),
            }
        }
        Self(object)
    }

    pub fn masked(mut self, mask: &Mask) -> Self {
        for (name, text) in &mut self.0 {
            let values = match text {
                HeaderText::Joined(value) => std::slice::from_mut(value),
                HeaderText::List(values) => values,
            };
            for value in values {
                if let Cow::Owned(masked) = mask.header(name, value) {
                    *value = masked.into();
                }
            }
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{json, to_value};

    use super::*;

    #[test]
    fn only_a_cut_may_end_text_inside_a_character() {
        let cut = &"aé".as_bytes()[..2];
        assert_eq!(to_value(Body::new(cut, true)).unwrap(), json!({"body": "a", "truncated": true}));
        assert_eq!(to_value(Body::new(cut, false)).unwrap(), json!({"body": "YcM=", "encoding": "base64"}));
    }
}
