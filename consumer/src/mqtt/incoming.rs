//! From the broker to our topics. A message is acknowledged only once Redis has it.

use std::{convert::Infallible, time::Duration};

use anyhow::bail;
use relayer_shared::{
    id::Id,
    pubsub::{LARGEST_EVENT, Message, Record, Topic, TopicFilter},
    store::Origin,
};
use rumqttc::v5::{
    AsyncClient,
    mqttbytes::{
        QoS,
        v5::{Filter, Publish, RetainForwardRule, SubscribeProperties},
    },
};
use tokio::sync::{OwnedSemaphorePermit, mpsc::UnboundedReceiver};

use super::{Bridge, entry::MOST_UNACKNOWLEDGED, outgoing::MARK, payload};

/// While a channel is full, messages wait at the broker.
const PATIENCE: Duration = Duration::from_secs(3600);

pub async fn run(
    bridge: &Bridge,
    client: &AsyncClient,
    channel: Id,
    mut arrived: UnboundedReceiver<(Publish, Option<OwnedSemaphorePermit>)>,
) -> anyhow::Result<Infallible> {
    subscribe(client, &bridge.broker.subscribe).await?;
    let mut batch = Vec::new();
    while arrived.recv_many(&mut batch, MOST_UNACKNOWLEDGED.into()).await > 0 {
        let mut messages = Vec::new();
        for (publish, _) in &batch {
            match message(bridge, channel, publish) {
                Ok(message) => messages.extend(message.map(|message| vec![message])),
                Err(fault) => {
                    let (name, topic) = (&bridge.broker.name, publish.topic.escape_ascii().to_string());
                    bridge
                        .store
                        .report(format!("the MQTT bridge {name} refused a message on {topic:.200}: {fault}"))
                        .await;
                }
            }
        }
        bridge.publisher.publish_in_order(&messages, Origin::Caller, PATIENCE, &Default::default()).await?;
        for (publish, _place) in batch.drain(..) {
            client.ack(&publish).await?;
        }
    }
    bail!("the connection has ended")
}

/// A broker may send a copy for each filter that matches. Where that can happen the filters are numbered, and only
/// the copy for the first is taken.
async fn subscribe(client: &AsyncClient, filters: &[TopicFilter]) -> anyhow::Result<()> {
    for (index, filter) in filters.iter().enumerate() {
        let overlaps = filters.iter().filter(|other| other.intersection(filter).is_some()).count() > 1;
        let wanted = Filter {
            nolocal: true,
            retain_forward_rule: RetainForwardRule::OnNewSubscribe,
            ..Filter::new(filter.as_str(), QoS::AtLeastOnce)
        };
        let properties = SubscribeProperties { id: overlaps.then_some(index + 1), user_properties: Vec::new() };
        client.subscribe_many_with_properties([wanted], properties).await?;
    }
    Ok(())
}

/// `None` for a copy, for an echo, and for a filter that the session has and the config no longer does.
fn message(Bridge { broker, store, .. }: &Bridge, channel: Id, publish: &Publish) -> Result<Option<Message>, String> {
    let name = String::from_utf8_lossy(&publish.topic);
    let Some(first) = broker.subscribe.iter().position(|filter| filter.matches(&name)) else { return Ok(None) };
    if let Some(properties) = &publish.properties {
        let numbers = &properties.subscription_identifiers;
        let is_later_match = |number: &usize| {
            *number > first + 1 && broker.subscribe.get(number - 1).is_some_and(|filter| filter.matches(&name))
        };
        let is_ours = |(key, id): &(String, String)| {
            key == MARK && id.parse().is_ok_and(|id| store.catalog().by_id(id).is_some())
        };
        if !numbers.is_empty() && numbers.iter().all(is_later_match) || properties.user_properties.iter().any(is_ours) {
            return Ok(None);
        }
    }
    let topic: Topic = name.parse()?;
    // Trimmed, it would be a topic that the filter did not match.
    if topic.as_str() != name {
        return Err("its topic starts or ends with a space".to_owned());
    }
    if publish.payload.len() > LARGEST_EVENT.0 {
        return Err(format!("it is over {LARGEST_EVENT}"));
    }
    let record = Record::from_content(store.new_id(), topic, payload::to_content(&publish.payload, &broker.name));
    Ok(Some(Message { came_from: Some(channel), ..Message::of(record) }))
}
