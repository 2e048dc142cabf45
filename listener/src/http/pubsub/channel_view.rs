//! A channel as the API shows it: its settings, in a form that can be registered again, and its state.

use std::{collections::BTreeMap, sync::Arc};

use relayer_shared::{
    codec::units::Millis,
    model::{
        mask::{MASKED, Mask},
        outcome::readable_error,
        pubsub::{Channel, Match, Outlet, Overflow},
        retry::Retry,
        view,
    },
    store::ChannelStatus,
};
use serde::Serialize;
use utoipa::ToSchema;

use crate::{app::App, http::reply::Answer};

/// The fields of a [`ChannelView`] that are not settings.
pub const STATUS_FIELDS: [&str; 11] = [
    "state",
    "suspended",
    "disabled",
    "depth",
    "bytes",
    "leased",
    "dropped",
    "dead_letters",
    "last_error",
    "last_error_date",
    "last_success_date",
];

#[derive(Serialize, ToSchema)]
#[schema(as = Channel)]
pub struct ChannelView {
    #[serde(flatten)]
    pub settings: ChannelSettings,
    /// `active`, `failing`, `paused`, `disabled` or `suspended`.
    pub state: &'static str,
    /// If the channel is suspended, the permission that its owner has lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    suspended: Option<String>,
    /// If the channel is disabled, the reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    disabled: Option<String>,
    /// How many events the channel holds, including those that are leased or in flight.
    depth: u64,
    bytes: u64,
    leased: u64,
    dropped: u64,
    dead_letters: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_error_date: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_success_date: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ChannelSettings {
    topic: String,
    channel: String,
    /// `poll`, `push`, `webhook` or `forward`.
    #[serde(rename = "type")]
    kind: &'static str,
    owner: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    ordered: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhooks: Option<Vec<String>>,
    /// Every value is `***`.
    #[serde(skip_serializing_if = "Option::is_none")]
    headers: Option<BTreeMap<String, &'static str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    retry: Option<RetryText>,
    /// `***` if the channel has a secret of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    signing_secret: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    rate: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    concurrency: Option<u32>,
    #[serde(rename = "match", skip_serializing_if = "Match::is_empty")]
    #[schema(value_type = Option<std::collections::HashMap<String, serde_json::Value>>)]
    conditions: Match,
    capacity: u64,
    max_bytes: u64,
    overflow: Overflow,
}

/// A list of waits, or `exponential` with its options.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum RetryText {
    Waits(Vec<String>),
    Exponential(String),
}

impl ChannelSettings {
    pub fn new(channel: &Channel, mask: &Mask) -> Self {
        let Channel { key, outlet, .. } = channel;
        let push = outlet.push();
        let retry = push.and_then(|push| match push.retry.as_ref()? {
            Retry::Waits(waits) => Some(RetryText::Waits(waits.iter().map(Millis::to_string).collect())),
            Retry::Jittered { first, cap, count } => {
                Some(RetryText::Exponential(format!("exponential,count={count},base={first},cap={cap}")))
            }
            Retry::Doubling { .. } => None,
        });
        Self {
            topic: key.topic.to_string(),
            channel: key.name.clone(),
            kind: outlet.name(),
            owner: channel.owner.clone(),
            ordered: if let Outlet::Poll { is_ordered } = outlet { Some(*is_ordered) } else { None },
            webhooks: push.map(|push| push.webhooks.iter().map(|url| mask.url(url).into_owned()).collect()),
            headers: push
                .map(|push| push.headers.iter().map(|(name, _)| (name.to_owned(), MASKED)).collect::<BTreeMap<_, _>>())
                .filter(|headers| !headers.is_empty()),
            retry,
            signing_secret: push.filter(|push| !push.keys.is_empty()).map(|_| MASKED),
            timeout: push.map(|push| push.timeout.to_string()),
            rate: channel.rate.map(|rate| rate.to_string()),
            to: outlet.to().map(ToString::to_string),
            concurrency: outlet.concurrency(),
            conditions: channel.conditions.clone(),
            capacity: channel.capacity,
            max_bytes: channel.max_bytes,
            overflow: channel.overflow,
        }
    }
}

impl ChannelView {
    fn new(app: &App, channel: &Channel, status: ChannelStatus) -> Self {
        let suspended = app.store.directory().check_channel(channel).err();
        let states = [
            ("suspended", suspended.is_some()),
            ("disabled", status.disabled.is_some()),
            ("paused", status.is_paused_by_admin || status.is_paused_by_owner),
            ("failing", status.is_failing),
        ];
        Self {
            settings: ChannelSettings::new(channel, &app.mask),
            state: states.into_iter().find(|(_, holds)| *holds).map_or("active", |(state, _)| state),
            suspended,
            disabled: status.disabled,
            depth: status.depth,
            bytes: status.bytes,
            leased: status.leased,
            dropped: status.dropped,
            dead_letters: status.dead_letters,
            last_error: status.last_error.map(|error| readable_error(&error).into_owned()),
            last_error_date: status.last_error_ms.map(view::date),
            last_success_date: status.last_success_ms.map(view::date),
        }
    }

    pub async fn of(app: &App, channel: Arc<Channel>) -> Answer<Self> {
        Ok(Self::of_all(app, &[channel]).await?.remove(0))
    }

    pub async fn of_all(app: &App, channels: &[Arc<Channel>]) -> Answer<Vec<Self>> {
        let statuses = app.store.channel_statuses(channels).await?;
        Ok(channels.iter().zip(statuses).map(|(channel, status)| Self::new(app, channel, status)).collect())
    }
}
