use std::{path::PathBuf, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use percent_encoding::percent_decode_str;
use relayer_shared::{
    pubsub::{DEFAULT_CAPACITY, TopicFilter},
    secret::Secret,
    settings,
    tls::Trust,
    units::one_or_many,
};
use rumqttc::{Transport, v5::MqttOptions};
use serde::Deserialize;
use url::Url;

/// How many messages the broker may send before we have acknowledged any.
pub const MOST_UNACKNOWLEDGED: u16 = 64;
/// Above the limit on an event, since a broker discards without a word what is larger than this.
const LARGEST_PACKET: u32 = 4 << 20;

/// One `[[mqtt]]` table of the config file.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BridgeEntry {
    name: Option<String>,
    url: Secret,
    username: Option<String>,
    password: Option<Secret>,
    client_id: Option<String>,
    ca_file: Option<PathBuf>,
    cert_file: Option<PathBuf>,
    key_file: Option<PathBuf>,
    #[serde(default, deserialize_with = "one_or_many")]
    subscribe: Vec<TopicFilter>,
    #[serde(default, deserialize_with = "one_or_many")]
    publish: Vec<TopicFilter>,
    capacity: Option<std::num::NonZeroU64>,
}

pub struct Broker {
    pub name: String,
    pub options: MqttOptions,
    pub subscribe: Vec<TopicFilter>,
    pub publish: Vec<TopicFilter>,
    pub capacity: u64,
}

impl Broker {
    pub fn all(entries: Vec<BridgeEntry>, namespace: &str) -> anyhow::Result<Vec<Self>> {
        let mut brokers: Vec<Self> = Vec::new();
        for (index, entry) in entries.into_iter().enumerate() {
            let broker = Self::new(entry, namespace).with_context(|| format!("[[mqtt]] number {}", index + 1))?;
            ensure!(
                brokers.iter().all(|other| other.name != broker.name),
                "two MQTT bridges are named {}; give each its own `name`",
                broker.name
            );
            brokers.push(broker);
        }
        Ok(brokers)
    }

    fn new(entry: BridgeEntry, namespace: &str) -> anyhow::Result<Self> {
        let name = settings::name(entry.name.as_deref().unwrap_or("mqtt"))
            .map_err(|fault| anyhow!("invalid name: {fault}"))?;
        ensure!(!(entry.subscribe.is_empty() && entry.publish.is_empty()), "it needs `subscribe` or `publish` filters");
        ensure!(
            entry.subscribe.iter().all(|filter| !filter.as_str().starts_with('$')),
            "topics that start with $ cannot come in"
        );

        let forms = "url must read mqtt://host[:port] or mqtts://host[:port]";
        let url: Url = entry.url.expose().parse().ok().context(forms)?;
        let is_secure = match url.scheme() {
            "mqtt" | "tcp" => false,
            "mqtts" | "ssl" => true,
            _ => bail!(forms),
        };
        let client_id = entry.client_id.unwrap_or_else(|| format!("{namespace}-{name}"));
        let mut options = MqttOptions::new(
            client_id,
            url.host_str().context(forms)?,
            url.port().unwrap_or(if is_secure { 8883 } else { 1883 }),
        );
        options
            .set_clean_start(false)
            .set_session_expiry_interval(Some(u32::MAX))
            .set_manual_acks(true)
            .set_keep_alive(Duration::from_secs(15));
        options.set_receive_maximum(Some(MOST_UNACKNOWLEDGED)).set_max_packet_size(Some(LARGEST_PACKET));

        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let username = entry.username.unwrap_or_else(|| decoded(url.username()));
        let password = entry.password.map(|password| password.expose().to_owned()).or(url.password().map(decoded));
        if !username.is_empty() || password.is_some() {
            options.set_credentials(username, password.unwrap_or_default());
        }

        ensure!(entry.cert_file.is_some() == entry.key_file.is_some(), "cert_file and key_file go together");
        let identity = entry.cert_file.as_deref().zip(entry.key_file.as_deref());
        if is_secure {
            options.set_transport(Transport::tls_with_config(
                Trust::new(entry.ca_file.as_deref())?.client_config(identity)?.into(),
            ));
        } else {
            ensure!(entry.ca_file.is_none() && identity.is_none(), "certificates need a url that starts with mqtts://");
        }
        let capacity = entry.capacity.map_or(DEFAULT_CAPACITY, Into::into);
        Ok(Self { name, options, subscribe: entry.subscribe, publish: entry.publish, capacity })
    }
}
