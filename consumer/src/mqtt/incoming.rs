//! Publishes the broker's messages to our topics. A message is acknowledged only once Redis has it.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::bail;
use relayer_shared::{
    codec::units::Size,
    model::{
        id::Id,
        pubsub::{EncodedMessage, MAX_EVENT_SIZE, Message, Topic},
    },
    store::Origin,
};
use rmqtt_codec::{types::Publish, v5::UserProperty};
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{self, UnboundedReceiver, UnboundedSender},
};

use super::{Bridge, batch::MARK, client::Client, packets::MAX_UNACKNOWLEDGED, payload, subscriptions};

/// While a channel is full, messages wait at the broker. After this long the bridge reports it and reconnects.
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(3600);
const MAX_WAITING: Size = Size::mib(32);
const MESSAGE_OVERHEAD_BYTES: usize = 256;

type Arrival = (Publish, OwnedSemaphorePermit);

/// The messages that have been read and are not yet in Redis.
pub struct Inbox {
    arrivals: UnboundedSender<Arrival>,
    bytes: Arc<Semaphore>,
    /// Permits, one for each message, that QoS 1 messages use once `bytes` is used up.
    reserve: Arc<Semaphore>,
    has_dropped: bool,
}

impl Inbox {
    pub fn new() -> (Self, UnboundedReceiver<Arrival>) {
        let (arrivals, arrived) = mpsc::unbounded_channel();
        let [bytes, reserve] = [MAX_WAITING.0, MAX_UNACKNOWLEDGED.into()].map(|size| Arc::new(Semaphore::new(size)));
        (Self { arrivals, bytes, reserve, has_dropped: false }, arrived)
    }

    /// Queues a message for Redis. Waiting here stops the reader, and so also holds up the acknowledgements of outgoing
    /// messages. With MQTT 5 it never waits, since we tell the broker to send no more than fits in `reserve`.
    pub async fn add(&mut self, bridge: &Bridge, publish: Publish) -> anyhow::Result<()> {
        let size = publish.payload.len() + publish.topic.len() + MESSAGE_OVERHEAD_BYTES;
        let permit = match self.bytes.clone().try_acquire_many_owned(size as u32) {
            Ok(permit) => permit,
            Err(_) if publish.packet_id.is_some() => self.reserve.clone().acquire_owned().await?,
            Err(_) => {
                if !std::mem::replace(&mut self.has_dropped, true) {
                    bridge.report(format!("has {MAX_WAITING} waiting, and drops what comes at QoS 0")).await;
                }
                return Ok(());
            }
        };
        Ok(self.arrivals.send((publish, permit))?)
    }
}

pub async fn run(
    bridge: &Bridge,
    client: &Client,
    channel: Id,
    mut arrived: UnboundedReceiver<Arrival>,
) -> anyhow::Result<Infallible> {
    let mut batch = Vec::new();
    while arrived.recv_many(&mut batch, MAX_UNACKNOWLEDGED.into()).await > 0 {
        let mut messages = Vec::new();
        for (publish, _) in &batch {
            match message(bridge, channel, publish) {
                Ok(message) => messages.extend(message.map(|message| vec![message])),
                Err(error) => {
                    let topic = publish.topic.escape_debug().to_string();
                    bridge.report(format!("refused a message on {topic:.200}: {error}")).await;
                }
            }
        }
        bridge
            .publisher
            .publish_in_order(&messages, (Origin::Bridge, super::outgoing::OWNER), PUBLISH_TIMEOUT, &Default::default())
            .await?;
        for packet_id in batch.drain(..).filter_map(|(publish, _)| publish.packet_id) {
            client.send(client.version.publish_ack(packet_id)?);
        }
    }
    bail!("the connection has ended")
}

/// Converts an MQTT message. Returns `None` for a duplicate, for an echo of our own message, and for a message from a
/// subscription that the broker's session still has but the config no longer does.
fn message(Bridge { broker, store, .. }: &Bridge, channel: Id, publish: &Publish) -> Result<Option<Message>, String> {
    let name: &str = &publish.topic;
    let is_our_mark =
        |(key, id): &UserProperty| &**key == MARK && id.parse().is_ok_and(|id| store.catalog().by_id(id).is_some());
    let is_repeat = publish.properties.as_ref().is_some_and(|properties| {
        subscriptions::is_copy(&broker.subscribe, name, &properties.subscription_ids)
            || properties.user_properties.iter().any(is_our_mark)
    });
    if is_repeat || !broker.subscribe.iter().any(|filter| filter.matches(name)) {
        return Ok(None);
    }
    let topic: Topic = name.parse()?;
    // Parsing trims spaces, and the trimmed topic is not the one that the filter matched.
    if topic.as_str() != name {
        return Err("its topic starts or ends with a space".to_owned());
    }
    if publish.payload.len() > MAX_EVENT_SIZE.0 {
        return Err(format!("it is over {MAX_EVENT_SIZE}"));
    }
    let encoded =
        EncodedMessage::from_content(store.new_id(), topic, payload::to_content(&publish.payload, &broker.name));
    Ok(Some(Message { came_from: Some(channel), ..Message::of(encoded) }))
}
