//! A published message: its content, and what Relayer tracks about it on its way through channels and links.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{EncodedMessage, Topic};
use crate::{codec::units::Size, model::id::Id};

pub const MAX_EVENT_SIZE: Size = Size::mib(1);
pub const MAX_DATA_DEPTH: usize = 64;

/// The content of an event, as its publisher gave it.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Content {
    #[serde(rename = "type")]
    pub kind: String,
    pub publisher: String,
    /// The publisher's JSON, whose text is never changed.
    #[schema(value_type = serde_json::Value)]
    pub data: Box<RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Encoding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub reply_to: Option<Topic>,
}

impl Content {
    pub fn new(kind: &str, publisher: &str, data: Box<RawValue>) -> Self {
        Self { kind: kind.to_owned(), publisher: publisher.to_owned(), data, encoding: None, reply_to: None }
    }

    /// The bytes that `data` stands for, if it has an encoding.
    pub fn bytes(&self) -> Option<Vec<u8>> {
        BASE64_STANDARD.decode(self.encoding.and_then(|_| serde_json::from_str::<String>(self.data.get()).ok())?).ok()
    }
}

/// Says that `data` is a string that stands for bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Base64,
}

/// The route that a message has taken so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    /// The forward and pipeline channels that the message has passed through.
    #[serde(rename = "1")]
    pub hops: Vec<Id>,
    /// The message began as a job event. The job events of its own deliveries are not published, as that would loop.
    #[serde(rename = "2")]
    pub began_as_event: bool,
    /// The id of the event that the message began as. It is set when the first channel takes the message.
    #[serde(rename = "3", default, skip_serializing_if = "Option::is_none")]
    pub first_event: Option<Id>,
}

impl Trail {
    pub const MAX_HOPS: usize = 16;
}

/// What is published on a topic. Users know it as an event.
#[derive(Clone, Debug)]
pub struct Message {
    pub encoded: Arc<EncodedMessage>,
    pub trail: Trail,
    /// A label that only live subscribers get. Consecutive messages with the same note were published together.
    pub note: Option<Arc<str>>,
    /// The channel of the bridge that brought the message in. That channel skips it, so that it is not sent back out.
    pub came_from: Option<Id>,
    /// The message was copied down a best-effort link. A full channel misses it, rather than holding up the writer of
    /// the link's source.
    pub is_best_effort: bool,
    /// The message becomes its topic's last value.
    pub is_retained: bool,
}

impl Message {
    pub fn of(encoded: EncodedMessage) -> Self {
        Self {
            encoded: Arc::new(encoded),
            trail: Trail::default(),
            note: None,
            came_from: None,
            is_best_effort: false,
            is_retained: true,
        }
    }

    pub fn new(id: Id, topic: Topic, content: Content, trail: Trail) -> Self {
        Self { trail, ..Self::of(EncodedMessage::from_content(id, topic, content)) }
    }
}

/// Refuses data that nests too deeply. Subscribers parse the data that we pass on, and many parsers recurse.
pub fn check_data(data: &RawValue) -> Result<(), String> {
    let (mut depth, mut is_in_string) = (0, false);
    let mut bytes = data.get().bytes();
    while let Some(byte) = bytes.next() {
        match (is_in_string, byte) {
            (_, b'"') => is_in_string = !is_in_string,
            (true, b'\\') => _ = bytes.next(),
            (false, b'[' | b'{') if depth == MAX_DATA_DEPTH => {
                return Err(format!("data nests deeper than {MAX_DATA_DEPTH} levels"));
            }
            (false, b'[' | b'{') => depth += 1,
            (false, b']' | b'}') => depth -= 1,
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn only_real_nesting_counts_as_depth(depth in 60..70usize, text in r#"[\[\]{}"\\a]{0,200}"#) {
            let string = serde_json::to_string(&text).unwrap();
            let data = format!("{}{string}{}", format!("[{string},").repeat(depth), "]".repeat(depth));
            prop_assert_eq!(check_data(&RawValue::from_string(data).unwrap()).is_ok(), depth <= MAX_DATA_DEPTH);
        }
    }
}
