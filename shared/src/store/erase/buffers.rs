//! Erases the events of some topics from poll channels, and leaves their other events in order.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::{
    model::{id::Id, pubsub::TopicFilter},
    store::{
        Store, StoreError,
        redis::script::{Payload, Payloads, script},
    },
};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Position {
    /// How many entries at the end of the queue have been searched.
    Queue(usize),
    /// A cursor in the hash of leased events.
    Leased(String),
}

#[derive(Serialize)]
struct EraseEvents {
    channel: Id,
    position: Position,
    /// Whether to erase each topic, which is written as in JSON.
    verdicts: HashMap<String, bool>,
}

#[derive(Deserialize)]
struct EraseEventsReply {
    erased: usize,
    unknown_topics: Vec<String>,
    /// References to the pages of moved events that the step passed.
    pages: Vec<Payload>,
    next: Option<Position>,
}

script!("erase/buffer.lua": EraseEvents => EraseEventsReply, waits_for_replicas);

#[derive(Deserialize)]
struct Event {
    topic: String,
}

impl Store {
    pub(super) async fn erase_buffered_events(&self, filter: &TopicFilter) -> Result<usize, StoreError> {
        let channels: Vec<_> = (self.catalog().channels())
            .filter(|channel| channel.outlet.is_poll() && channel.key.topic.intersection(filter).is_some())
            .map(|channel| channel.id)
            .collect();
        let mut erased = 0;
        for channel in channels {
            erased += self.erase_from_channel(channel, filter).await?;
        }
        Ok(erased)
    }

    async fn erase_from_channel(&self, channel: Id, filter: &TopicFilter) -> Result<usize, StoreError> {
        let is_erased =
            |event: &[u8]| serde_json::from_slice(event).is_ok_and(|Event { topic }| filter.matches(&topic));
        let (mut request, mut erased) =
            (EraseEvents { channel, position: Position::Queue(0), verdicts: HashMap::new() }, 0);
        loop {
            let (reply, payloads) = self.home().run_with(&request, Payloads::NONE).await?;
            erased += reply.erased;
            if !reply.unknown_topics.is_empty() {
                let verdict =
                    |json: &str| serde_json::from_str::<String>(json).is_ok_and(|topic| filter.matches(&topic));
                request.verdicts.extend(reply.unknown_topics.into_iter().map(|json| (json.clone(), verdict(&json))));
                continue;
            }
            let Some(mut next) = reply.next else { return Ok(erased) };
            for page in reply.pages {
                let (count, is_left) = self.remove_from_page((channel, payloads.get(page)), is_erased).await?;
                erased += count;
                if let (Position::Queue(searched), false) = (&mut next, is_left) {
                    *searched -= 1;
                }
            }
            (request.position, request.verdicts) = (next, HashMap::new());
        }
    }
}
