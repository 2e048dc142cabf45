//! Jobs and outcomes as users see them, in JSON and in history.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use super::{
    headers::Headers,
    id::Id,
    outcome::{Outcome, State},
};
use crate::runtime::budget::SMALL_BODY;

/// The topic that is shown for a job that has none.
pub const NO_TOPIC: &str = "undefined";

pub fn to_json(view: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(view).expect("views have only text for keys")
}

/// RFC 3339 in UTC, to the millisecond.
pub fn date(unix_millis: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(unix_millis).unwrap_or_default())
}

/// A job's state and outcome: the body of a callback, and of `GET /response/:id`.
#[derive(Default, Serialize, utoipa::ToSchema)]
#[schema(as = JobResult)]
pub struct Report<'a> {
    #[schema(format = Uuid)]
    id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    topic: Option<&'a str>,
    /// Present in a masked result.
    #[serde(skip_serializing_if = "Option::is_none")]
    owner: Option<&'a str>,
    #[serde(rename = "traceID", skip_serializing_if = "Option::is_none")]
    trace_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<State>,
    #[serde(skip_serializing_if = "Option::is_none")]
    attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(rename = "statusCode", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    status: Option<Status>,
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<HeaderObject<'a>>,
    #[serde(flatten)]
    #[schema(value_type = Body)]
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
    pub fn new(id: Id, topic: Option<&'a str>, state: State, attempts: u32) -> Self {
        Self { state: Some(state), attempts: Some(attempts), ..Self::about(id, topic) }
    }

    /// The report inside a job event. It omits the state and the attempt, because the event has its own fields for
    /// them.
    pub fn of_outcome(id: Id, topic: Option<&'a str>, outcome: &'a Outcome) -> Self {
        Self::about(id, topic).outcome(outcome)
    }

    fn about(id: Id, topic: Option<&'a str>) -> Self {
        Self { topic: Some(topic.unwrap_or(NO_TOPIC)), ..Self::only_id(id) }
    }

    pub fn only_id(id: Id) -> Self {
        Self { id: id.to_string(), ..Self::default() }
    }

    pub fn traced(self, trace_id: Option<&'a str>) -> Self {
        Self { trace_id, ..self }
    }

    pub fn owned_by(self, owner: Option<&'a str>) -> Self {
        Self { owner, ..self }
    }

    pub fn outcome(mut self, outcome: &'a Outcome) -> Self {
        self.error = outcome.error.as_deref();
        if let Some(response) = &outcome.response {
            self.status = Some(Status::Number(response.status));
            self.headers = response.headers.as_ref().map(HeaderObject::new);
            self.body = response.body.as_ref().map(|body| {
                if response.wants_base64 {
                    Body::base64(body, response.truncated)
                } else {
                    Body::new(body, response.truncated)
                }
            });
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
#[derive(Serialize, utoipa::ToSchema)]
pub struct Body<'a> {
    #[schema(required = false)]
    body: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    encoding: Option<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    truncated: bool,
}

impl<'a> Body<'a> {
    pub fn new(bytes: &'a [u8], truncated: bool) -> Self {
        match str::from_utf8(bytes) {
            Ok(text) if !has_many_escapes(bytes) => Self { body: text.into(), encoding: None, truncated },
            // If truncation split the last character, drop that character rather than treat the text as binary.
            Err(error) if truncated && error.error_len().is_none() => Self::new(&bytes[..error.valid_up_to()], true),
            _ => Self::base64(bytes, truncated),
        }
    }

    fn base64(bytes: &[u8], truncated: bool) -> Self {
        Self { body: BASE64_STANDARD.encode(bytes).into(), encoding: Some("base64"), truncated }
    }
}

/// Whether a large body has so many control characters that it should be shown as base64. JSON escapes each of them
/// with six bytes, so as text a large file of zeros would far exceed the memory that was reserved for it.
fn has_many_escapes(bytes: &[u8]) -> bool {
    let is_long_escape = |byte: &&u8| **byte < b' ' && !b"\t\n\r".contains(byte);
    bytes.len() > SMALL_BODY && bytes.iter().filter(is_long_escape).count() > bytes.len() / 10
}

/// Headers by name. Repeats are joined, but for `set-cookie`, whose values hold commas of their own.
#[derive(Serialize, utoipa::ToSchema)]
#[schema(as = Headers, value_type = BTreeMap<String, serde_json::Value>)]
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
}

#[cfg(test)]
mod tests {
    use serde_json::{json, to_value};

    use super::*;

    #[test]
    fn only_a_large_body_of_control_characters_is_taken_for_binary() {
        assert_eq!(Body::new(&[0; SMALL_BODY], false).encoding, None);
        assert_eq!(Body::new(&[b'\n'; SMALL_BODY + 1], false).encoding, None);
        assert_eq!(Body::new(&[0; SMALL_BODY + 1], false).encoding, Some("base64"));
    }

    #[test]
    fn only_a_cut_may_end_text_inside_a_character() {
        let cut = &"aé".as_bytes()[..2];
        assert_eq!(to_value(Body::new(cut, true)).unwrap(), json!({"body": "a", "truncated": true}));
        assert_eq!(to_value(Body::new(cut, false)).unwrap(), json!({"body": "YcM=", "encoding": "base64"}));
    }
}
