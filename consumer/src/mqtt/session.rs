//! One connection to the broker. What was under way when it ends comes again from the broker or the channel.

use std::convert::Infallible;

use anyhow::bail;
use rumqttc::v5::{
    AsyncClient, Event,
    mqttbytes::v5::{Packet, SubscribeReasonCode},
};
use tokio::sync::mpsc;

use super::{Bridge, entry::MOST_UNACKNOWLEDGED, incoming, outgoing};

pub async fn run(bridge: &Bridge) -> anyhow::Result<Infallible> {
    let channel = outgoing::register(bridge).await?;
    let (client, mut events) = AsyncClient::new(bridge.broker.options.clone(), outgoing::BATCH);
    events.options.set_network_options(without_delay());
    let Event::Incoming(Packet::ConnAck(accepted)) = events.poll().await? else {
        bail!("the broker did not accept the connection")
    };
    tracing::info!(bridge = bridge.broker.name, "connected to the MQTT broker");
    let largest_packet = accepted.properties.and_then(|limits| limits.max_packet_size).unwrap_or(u32::MAX) as usize;

    // Both have room for all that may be unacknowledged, so this loop never waits on the two that wait on it.
    let (arrivals, arrived) = mpsc::channel(2 * usize::from(MOST_UNACKNOWLEDGED));
    let (confirmations, confirmed) = mpsc::channel(outgoing::BATCH);
    let drive = async {
        loop {
            match events.poll().await? {
                Event::Incoming(Packet::Publish(publish)) => arrivals.send(publish).await?,
                Event::Incoming(Packet::PubAck(answer)) => confirmations.send(answer.reason).await?,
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
