//! From our topics to the broker, by way of a poll channel in which messages wait while the broker is away.

use std::{convert::Infallible, time::Duration};

use anyhow::Context;
use relayer_shared::{
    id::Id,
    job::Mode,
    pubsub::{Channel, ChannelKey, Content, DEFAULT_MAX_BYTES, Outlet, Overflow},
    store::{Hint, PollTerms},
    units::Millis,
};
use rumqttc::v5::{
    AsyncClient,
    mqttbytes::{
        QoS,
        v5::{PubAckReason, PublishProperties},
    },
};
use tokio::{sync::mpsc::Receiver, time::timeout};

use super::{Bridge, payload};

pub const BATCH: usize = 100;
/// A user property that names the sending channel, so that another of our bridges does not bring the message back.
pub const MARK: &str = "relayer";
/// No user can have this name.
const OWNER: &str = "$mqtt";
const PACKET_OVERHEAD: usize = 64;
const POLL: Duration = Duration::from_secs(1);

/// Returns the channel's id.
pub async fn register(Bridge { broker, store, .. }: &Bridge) -> anyhow::Result<Id> {
    let key = ChannelKey { topic: OWNER.parse().map_err(anyhow::Error::msg)?, name: broker.name.clone() };
    loop {
        store.refresh_catalog().await?;
        let old = store.catalog().get(&key);
        let channel = Channel {
            id: old.as_ref().map_or_else(|| store.new_id(), |old| old.id),
            key: key.clone(),
            owner: OWNER.to_owned(),
            signer: Default::default(),
            rate: None,
            mode: Mode::Shared,
            filters: broker.publish.clone(),
            conditions: Default::default(),
            capacity: broker.capacity,
            max_bytes: DEFAULT_MAX_BYTES.0 as u64,
            overflow: Overflow::Block,
            outlet: Outlet::Poll { is_ordered: false },
        };
        if store.set_channel(old.as_ref(), Some(&channel)).await? {
            return Ok(channel.id);
        }
    }
}

#[derive(serde::Deserialize)]
struct Addressed {
    id: Id,
    topic: String,
}

pub async fn run(
    bridge: &Bridge,
    client: &AsyncClient,
    channel: Id,
    mut confirmed: Receiver<PubAckReason>,
    largest_packet: usize,
) -> anyhow::Result<Infallible> {
    let store = &bridge.store;
    // Shorter than the role's, so that after a crash these are back before the next consumer starts.
    let terms = PollTerms { lease: Millis(bridge.lease.0 / 2), most_events: BATCH, most_bytes: 1 << 20 };
    let (mut news, mut has_reported) = (store.watch(Hint::News, Some(channel)), false);
    loop {
        let (polled, taken) = store.poll(channel, terms).await?.context("its channel was deleted")?;
        if polled.events.is_empty() {
            let _ = timeout(polled.ask_again_in.unwrap_or(POLL).min(POLL), news.hinted()).await;
            continue;
        }
        let (mut sent, mut refusal) = (Vec::new(), None);
        for event in &polled.events {
            let (Addressed { id, topic }, content): (_, Content) =
                (serde_json::from_slice(event)?, serde_json::from_slice(event)?);
            let payload = payload::from_content(&content);
            if payload.len() + topic.len() + PACKET_OVERHEAD > largest_packet {
                refusal = Some((topic, PubAckReason::QuotaExceeded));
                continue;
            }
            let properties = PublishProperties {
                user_properties: vec![(MARK.to_owned(), channel.to_string())],
                ..Default::default()
            };
            client.publish_with_properties(&topic, QoS::AtLeastOnce, false, payload, properties).await?;
            sent.push((id, topic));
        }
        // A broker answers in order.
        let mut accepted = Vec::new();
        for (id, topic) in sent {
            match confirmed.recv().await.context("the connection has ended")? {
                PubAckReason::Success | PubAckReason::NoMatchingSubscribers => accepted.push(id),
                reason => refusal = Some((topic, reason)),
            }
        }
        store.acknowledge(channel, &accepted).await?;
        // What was refused comes again when its lease runs out, and holds up nothing else.
        taken.keep();
        if let Some((topic, reason)) = refusal.filter(|_| !has_reported) {
            has_reported = true;
            store
                .report(format!(
                    "the broker of bridge {} refuses a message on {topic} ({reason:?}); it stays in the channel",
                    bridge.broker.name
                ))
                .await;
        }
    }
}
