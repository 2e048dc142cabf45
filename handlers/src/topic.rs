//! The `topic` handler, which publishes each job event on the topic `$events/<state>`.

use std::time::Duration;

use relayer_shared::{
    model::{
        id::Id,
        pubsub::{Content, Message, Trail},
    },
    store::{Origin, Publisher, Store},
};
use serde_json::value::to_raw_value;

use crate::{Event, Handler, Setup, async_trait};

/// A timeout that never expires in practice. We wait for a full channel instead of failing, since the report of that
/// failure would be one more event for the same channel.
const NO_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 86_400);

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
        let messages = events.iter().filter(|event| !is_our_echo(event)).map(|event| message(store.new_id(), event));
        let groups: Vec<_> = messages.map(|message| Ok(vec![message?])).collect::<anyhow::Result<_>>()?;
        publisher.publish_in_order(&groups, (Origin::Internal, "$events"), NO_TIMEOUT, &Default::default()).await?;
        Ok(())
    }
}

fn message(id: Id, event: &Event) -> anyhow::Result<Message> {
    let topic = format!("$events/{}", event.state).parse().map_err(anyhow::Error::msg)?;
    let content = Content::new(event.state.name(), "relayer", to_raw_value(event)?);
    Ok(Message::new(id, topic, content, Trail { began_as_event: true, ..Trail::default() }))
}
