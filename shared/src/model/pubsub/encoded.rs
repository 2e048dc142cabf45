//! The encoded form of a message, which is stored as a topic's last value and sent to live subscribers. A message stays
//! in the format that it was published in, and is converted only once, when another format is first needed.

use std::sync::OnceLock;

use bytes::{Buf, BufMut, Bytes};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Content, Encoding, Topic};
use crate::{codec::msgpack, model::id::Id};

/// The first byte of a message in the packed form. (The JSON form starts with `{`.) It is followed by the id (16
/// bytes), the time in microseconds (8 bytes), the publisher's length (1 byte), the publisher, and a MessagePack value.
const PACKED: u8 = 1;

#[derive(Debug)]
pub struct EncodedMessage {
    pub topic: Topic,
    pub bytes: Bytes,
    content: OnceLock<Content>,
    json: OnceLock<Bytes>,
    msgpack: OnceLock<Vec<u8>>,
}

/// The id of an event in JSON. It is the first field of an [`Envelope`], so the rest need not be parsed.
pub fn id_of_event(json: &[u8]) -> Option<Id> {
    str::from_utf8(json.strip_prefix(br#"{"id":""#)?.get(..36)?).ok()?.parse().ok()
}

/// An event as users receive it.
#[derive(Serialize, utoipa::ToSchema)]
#[schema(as = Event)]
pub struct Envelope<'a> {
    id: Id,
    #[schema(value_type = String)]
    topic: &'a Topic,
    created: &'a str,
    #[serde(flatten)]
    content: &'a Content,
}

struct Packed<'a> {
    id: Id,
    created: Timestamp,
    publisher: &'a str,
    value: &'a [u8],
}

impl EncodedMessage {
    pub fn stored(topic: Topic, bytes: Bytes) -> Self {
        Self { topic, bytes, content: OnceLock::new(), json: OnceLock::new(), msgpack: OnceLock::new() }
    }

    pub fn from_content(id: Id, topic: Topic, content: Content) -> Self {
        let json = envelope(id, &topic, Timestamp::now(), &content);
        Self { content: content.into(), ..Self::stored(topic, json) }
    }

    /// `value` must have been scanned within the depth limit.
    pub fn from_msgpack(id: Id, topic: Topic, publisher: &str, value: &[u8]) -> Self {
        let mut bytes = Vec::with_capacity(26 + publisher.len() + value.len());
        bytes.put_u8(PACKED);
        bytes.put_u128(id.into());
        bytes.put_i64(Timestamp::now().as_microsecond());
        bytes.put_u8(publisher.len() as u8);
        bytes.extend_from_slice(publisher.as_bytes());
        bytes.extend_from_slice(value);
        Self::stored(topic, bytes.into())
    }

    /// The same value as a new message on another topic.
    pub fn copied_to(&self, id: Id, topic: Topic) -> Self {
        match self.packed() {
            Some(Packed { publisher, value, .. }) => Self::from_msgpack(id, topic, publisher, value),
            None => Self::from_content(id, topic, self.content().clone()),
        }
    }

    pub fn is_packed(&self) -> bool {
        self.bytes.first() == Some(&PACKED)
    }

    fn packed(&self) -> Option<Packed<'_>> {
        let mut rest = self.bytes.strip_prefix(&[PACKED])?;
        let (id, created) =
            (rest.try_get_u128().ok()?.into(), Timestamp::from_microsecond(rest.try_get_i64().ok()?).ok()?);
        let length = rest.try_get_u8().ok()?.into();
        Some(Packed { id, created, publisher: str::from_utf8(rest.split_off(..length)?).ok()?, value: rest })
    }

    pub fn content(&self) -> &Content {
        self.content.get_or_init(|| match self.packed() {
            Some(Packed { publisher, value, .. }) => {
                let (data, is_base64) = msgpack::to_json(value);
                Content { encoding: is_base64.then_some(Encoding::Base64), ..Content::new("", publisher, data) }
            }
            None => serde_json::from_slice(&self.bytes).unwrap_or_else(|_| Content::new("", "", Default::default())),
        })
    }

    /// The event as channels store and deliver it. The id must be the first field, because scripts read it at a fixed
    /// offset.
    pub fn json(&self) -> &Bytes {
        match self.packed() {
            Some(Packed { id, created, .. }) => {
                self.json.get_or_init(|| envelope(id, &self.topic, created, self.content()))
            }
            None => &self.bytes,
        }
    }

    /// The message's `data` field alone, as MessagePack.
    pub fn msgpack(&self) -> &[u8] {
        self.packed().map(|packed| packed.value).unwrap_or_else(|| {
            let Content { data, encoding, .. } = self.content();
            self.msgpack.get_or_init(|| msgpack::from_json(data, encoding.is_some()))
        })
    }

    pub fn created(&self) -> Timestamp {
        #[derive(Deserialize)]
        struct Dated<'a> {
            created: &'a str,
        }
        let from_json = || serde_json::from_slice::<Dated>(&self.bytes).ok()?.created.parse().ok();
        self.packed().map(|packed| packed.created).or_else(from_json).unwrap_or_default()
    }
}

fn envelope(id: Id, topic: &Topic, created: Timestamp, content: &Content) -> Bytes {
    let mut json = Vec::with_capacity(192 + topic.as_str().len() + content.data.get().len());
    serde_json::to_writer(&mut json, &Envelope { id, topic, created: &format!("{created:.6}"), content })
        .expect("an envelope has only text for keys");
    json.into()
}
