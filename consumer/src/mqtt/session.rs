//! One connection to the broker. What was under way when it ends comes again from the broker or the channel.

use std::{convert::Infallible, sync::Arc};

use anyhow::bail;
use relayer_shared::units::Size;
use rumqttc::v5::{
    AsyncClient, Event,
    mqttbytes::{
        QoS,
        v5::{Packet, SubscribeReasonCode},
    },
};
use tokio::sync::{Semaphore, mpsc};

use super::{Bridge, incoming, outgoing};

const MOST_WAITING: Size = Size::mib(32);
const MESSAGE_OVERHEAD: usize = 256;

pub async fn run(bridge: &Bridge) -> anyhow::Result<Infallible> {
    let channel = outgoing::register(bridge).await?;
    let (client, mut events) = AsyncClient::new(bridge.broker.options.clone(), outgoing::BATCH);
    events.options.set_network_options(without_delay());
    let Event::Incoming(Packet::ConnAck(accepted)) = events.poll().await? else {
        bail!("the broker did not accept the connection")
    };
    tracing::info!(bridge = bridge.broker.name, "connected to the MQTT broker");
    let largest_packet = accepted.properties.and_then(|limits| limits.max_packet_size).unwrap_or(u32::MAX) as usize;

    // The other two wait on this loop, so it must never wait on them. The broker bounds what awaits an
    // acknowledgement; nothing but `room` bounds what comes at QoS 0.
    let ((arrivals, arrived), (confirmations, confirmed)) = (mpsc::unbounded_channel(), mpsc::channel(outgoing::BATCH));
    let (room, mut has_dropped) = (Arc::new(Semaphore::new(MOST_WAITING.0)), false);
    let drive = async {
        loop {
            match events.poll().await? {
                Event::Incoming(Packet::Publish(publish)) => {
                    let place = room
                        .clone()
                        .try_acquire_many_owned((publish.payload.len() + publish.topic.len() + MESSAGE_OVERHEAD) as u32)
                        .ok();
                    if place.is_some() || publish.qos != QoS::AtMostOnce {
                        arrivals.send((publish, place))?;
                    } else if !std::mem::replace(&mut has_dropped, true) {
                        let name = &bridge.broker.name;
                        bridge
                            .store
                            .report(format!(
                                "the MQTT bridge {name} has {MOST_WAITING} waiting, and drops what comes at QoS 0"
                            ))
                            .await;
                    }
                }
                Event::Incoming(Packet::PubAck(answer)) => confirmations.try_send(answer.reason)?,
                Event::Incoming(Packet::SubAck(answer)) => {
                    if let Some(refusal) =
                        answer.return_codes.iter().find(|code| !matches!(code, SubscribeReasonCode::Success(_)))
                    {
                        bridge
                            .store
                            .report(format!(
                                "the broker refused a subscription of bridge {}: {refusal:?}",
                                bridge.broker.name
                            ))
                            .await;
                    }
                }
                _ => {}
            }
        }
    };
    tokio::select! {
        ended = drive => ended,
        ended = incoming::run(bridge, &client, channel, arrived) => ended,
        ended = outgoing::run(bridge, &client, channel, confirmed, largest_packet) => ended,
    }
}

fn without_delay() -> rumqttc::NetworkOptions {
    let mut options = rumqttc::NetworkOptions::new();
    options.set_tcp_nodelay(true);
    options
}
