//! Publishes each event on `$events/<state>`.

use std::{sync::Arc, time::Duration};

use relayer_shared::{
    id::Id,
    pubsub::{Content, Message, Trail},
    store::{Origin, Publication, PublishError, Publisher, Store},
};
use serde_json::value::to_raw_value;
use tokio::time::Instant;

use crate::{Event, Handler, Setup, async_trait};

const MESSAGES_A_PUBLISH: usize = 100;
/// A full channel is waited for and not reported, since the report would be one more event for that channel.
const ENDLESS: Duration = Duration::from_secs(10 * 365 * 86_400);

struct ToTopic(Option<(Store, Publisher)>);

pub fn build(setup: &Setup) -> anyhow::Result<Box<dyn Handler>> {
    setup.no_options()?;
    Ok(Box::new(ToTopic(setup.store.map(|store| (store.clone(), Publisher::start(store.clone()))))))
}

#[async_trait]
impl Handler for ToTopic {
    async fn handle(&mut self, events: &[Event]) -> anyhow::Result<()> {
        let Some((store, publisher)) = &self.0 else { return Ok(()) };
        let is_our_echo = |event: &&Event| event.task.as_ref().is_some_and(|task| task.began_as_event);
        let messages =
            events.iter().filter(|event| !is_our_echo(event)).map(|event| message(Id::new(store.partition()), event));
        let never = Default::default();
        let publish = |messages: &[Message], patience| {
            publisher.publish(
                Arc::new(Publication { messages: messages.to_vec(), origin: Origin::Internal }),
                Instant::now() + patience,
                &never,
            )
        };
        for chunk in messages.collect::<anyhow::Result<Vec<_>>>()?.chunks(MESSAGES_A_PUBLISH) {
            match publish(chunk, Duration::ZERO).await {
                // The channel may be smaller than the chunk.
                Err(PublishError::Full(_) | PublishError::TooManyCopies) => {
                    for single in chunk.chunks(1) {
                        publish(single, ENDLESS).await?;
                    }
                }
                published => published?,
            }
        }
        Ok(())
    }
}

fn message(id: Id, event: &Event) -> anyhow::Result<Message> {
    let topic = format!("$events/{}", event.state).parse().map_err(anyhow::Error::msg)?;
    let content = Content::new(event.state.name(), "relayer", to_raw_value(event)?);
    Ok(Message::new(id, topic, content, Trail { hops: 0, began_as_event: true }))
}
