use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::Topic;
use crate::{id::Id, units::Size};

pub const LARGEST_EVENT: Size = Size::mib(1);
const DEEPEST_DATA: usize = 64;

/// What a publisher says.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Content {
    #[serde(rename = "type")]
    pub kind: String,
    pub publisher: String,
    /// Its text is never changed.
    pub data: Box<RawValue>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encoding: Option<Encoding>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reply_to: Option<Topic>,
}

impl Content {
    pub fn new(kind: &str, publisher: &str, data: Box<RawValue>) -> Self {
        Self { kind: kind.to_owned(), publisher: publisher.to_owned(), data, encoding: None, reply_to: None }
    }
}

/// Says that `data` is a string that stands for bytes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    Base64,
}

/// Where a message has been.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trail {
    /// How many forwards and pipeline stages it has passed.
    pub hops: u8,
    /// It began as a job's event, so the events of its own deliveries are not published.
    pub began_as_event: bool,
}

impl Trail {
    pub const MOST_HOPS: u8 = 16;
}

/// What is published on a topic. Users know it as an event.
#[derive(Clone, Debug)]
pub struct Message {
    pub id: Id,
    pub topic: Topic,
    pub content: Content,
    pub trail: Trail,
    /// As channels keep and deliver it. It starts with the id, which is where scripts look for that.
    pub json: Bytes,
}

#[derive(Serialize)]
struct Envelope<'a> {
    id: Id,
    topic: &'a Topic,
    created: &'a str,
    #[serde(flatten)]
    content: &'a Content,
}

impl Message {
    pub fn new(id: Id, topic: Topic, content: Content, trail: Trail) -> Self {
        let created = format!("{:.6}", jiff::Timestamp::now());
        let mut json = Vec::with_capacity(192 + topic.as_str().len() + content.data.get().len());
        serde_json::to_writer(&mut json, &Envelope { id, topic: &topic, created: &created, content: &content })
            .expect("an envelope has only text for keys");
        Self { id, topic, content, trail, json: json.into() }
    }
}

/// Receivers parse what we pass on, and many parsers recurse.
pub fn check_data(data: &RawValue) -> Result<(), String> {
    let (mut depth, mut is_in_string) = (0, false);
    let mut bytes = data.get().bytes();
    while let Some(byte) = bytes.next() {
        match (is_in_string, byte) {
            (_, b'"') => is_in_string = !is_in_string,
            (true, b'\\') => _ = bytes.next(),
            (false, b'[' | b'{') if depth == DEEPEST_DATA => {
                return Err(format!("data nests deeper than {DEEPEST_DATA} levels"));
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
            prop_assert_eq!(check_data(&RawValue::from_string(data).unwrap()).is_ok(), depth <= DEEPEST_DATA);
        }
    }
}
