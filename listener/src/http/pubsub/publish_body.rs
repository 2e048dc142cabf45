//! Parses the body of `POST /pub`, which is one event or a list of events.

use relayer_shared::model::{
    id::Id,
    pubsub::{Content, Encoding, MAX_EVENT_SIZE, Message, Topic, Trail, check_data},
};
use serde_json::value::RawValue;

use crate::json_fields::{self, Fields, parsed, scalar};

const MAX_BATCH_SIZE: usize = 1000;
const MAX_ERRORS: usize = 100;

#[derive(utoipa::ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "`read` parses the body, so that it can name every error, and this only describes it")]
pub enum OneOrMany {
    One(Publish),
    Many(Vec<Publish>),
}

#[derive(utoipa::ToSchema)]
#[expect(dead_code, reason = "it only describes the body")]
pub struct Publish {
    topic: String,
    event: NewEvent,
    /// Whether the event becomes the topic's last value. The default is true.
    retain: Option<bool>,
}

#[derive(utoipa::ToSchema)]
#[expect(dead_code, reason = "it only describes the body")]
struct NewEvent {
    #[schema(rename = "type")]
    kind: Option<String>,
    publisher: Option<String>,
    /// Any JSON.
    #[schema(required = false)]
    data: serde_json::Value,
    encoding: Option<Encoding>,
}

pub struct PublishBody {
    pub events: Vec<GivenEvent>,
    pub is_batch: bool,
}

pub struct GivenEvent {
    pub topic: Topic,
    pub content: Content,
    is_retained: bool,
}

impl GivenEvent {
    pub fn into_message(self, id: Id) -> Message {
        Message { is_retained: self.is_retained, ..Message::new(id, self.topic, self.content, Trail::default()) }
    }
}

pub fn read(body: &[u8]) -> Result<PublishBody, Vec<String>> {
    let document = json_fields::document(body).map_err(|error| vec![error])?;
    if !document.get().starts_with('[') {
        return Ok(PublishBody { events: vec![publish(document)?], is_batch: false });
    }
    let items = json_fields::list(document, MAX_BATCH_SIZE, Ok)
        .map_err(|error| vec![format!("the batch is too large: {error}")])?;
    let (mut events, mut errors) = (Vec::with_capacity(items.len()), Vec::new());
    for (index, item) in items.into_iter().enumerate() {
        match publish(item) {
            Ok(event) => events.push(event),
            Err(found) => errors.extend(found.into_iter().map(|error| format!("item {index}: {error}"))),
        }
    }
    errors.truncate(MAX_ERRORS);
    if errors.is_empty() { Ok(PublishBody { events, is_batch: true }) } else { Err(errors) }
}

fn publish(object: &RawValue) -> Result<GivenEvent, Vec<String>> {
    let mut fields = Fields::of(object, "").map_err(|error| vec![error])?;
    let topic = fields.required("topic", parsed);
    let event = fields.required("event", |event| match event.get().len() {
        size if size > MAX_EVENT_SIZE.0 => {
            Err(format!("it has {size} bytes, and the limit is {MAX_EVENT_SIZE} ({})", MAX_EVENT_SIZE.0))
        }
        _ => Fields::of(event, "event."),
    });
    let is_retained = fields.optional("retain", json_fields::boolean).unwrap_or(true);
    let mut errors = fields.finish();
    let content = event.map(|mut event| (content(&mut event), errors.extend(event.finish())).0);
    let given = topic.zip(content).map(|(topic, content)| GivenEvent { topic, content, is_retained });
    given.filter(|_| errors.is_empty()).ok_or(errors)
}

fn content(event: &mut Fields<'_>) -> Content {
    let data = event.raw("data").unwrap_or(RawValue::NULL);
    event.errors.extend(check_data(data).err());
    let reply_to = |value| {
        let topic = parsed::<Topic>(value).ok().filter(|topic| topic.replies_to().is_some());
        topic.ok_or_else(|| "it can only be one that POST /request made".to_owned())
    };
    let encoding = |value| {
        scalar(value)?
            .trim()
            .eq_ignore_ascii_case("base64")
            .then_some(Encoding::Base64)
            .ok_or("expected base64".to_owned())
    };
    let content = Content {
        kind: event.optional("type", scalar).unwrap_or_default(),
        publisher: event.optional("publisher", scalar).unwrap_or_default(),
        data: data.to_owned(),
        encoding: event.optional("encoding", encoding),
        reply_to: event.optional("reply_to", reply_to),
    };
    if content.encoding.is_some() && content.bytes().is_none() {
        event.errors.push("with that encoding, data must be a string in base64".to_owned());
    }
    // These fields are ignored and set afresh, so that a received event can be published again unchanged.
    for ours in ["id", "topic", "created"] {
        event.raw(ours);
    }
    content
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(relayer_shared::seeded!())]

        #[test]
        fn data_keeps_its_text_whatever_surrounds_it(
            data in r#"-?[1-9][0-9]{0,30}(\.0{1,3})?(E\+9{1,3})?|\[ ?(1\.10,\n){0,3}null\]|"(\\u00e9|é|\\/| ){0,4}"|\{"b":1, "a":2,"b":3\}"#,
            gap in "[ \t\r\n]{0,2}",
            name in "[dD][aA]ta",
        ) {
            let body = format!(r#"{gap}{{"event":{{{gap}"{name}"{gap}:{gap}{data}{gap}}},"Topic":" t "}}{gap}"#);
            let GivenEvent { topic, content, .. } = read(body.as_bytes()).unwrap().events.remove(0);
            prop_assert_eq!((topic.as_str(), content.data.get()), ("t", data.as_str()));
        }

        #[test]
        fn any_refusal_has_a_reason(body in r#"(\{|\}|\[|\]|,|:|"topic"|"event"|"data"|"t"|1|null){0,14}"#) {
            prop_assert!(read(body.as_bytes()).err().is_none_or(|errors| !errors.is_empty()));
        }
    }
}
