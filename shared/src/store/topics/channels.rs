//! Registers, changes and deletes channels, and reads their state.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::catalog::name_of;
use crate::{
    codec::record,
    model::{
        id::Id,
        lane::Lane,
        pubsub::{Channel, Overflow},
    },
    store::{
        Store, StoreError,
        redis::script::{Payload, Payloads, script},
    },
};

#[derive(Serialize)]
struct SetChannel {
    name: String,
    id: Id,
    lane: Lane,
    /// The record that the caller read, if the channel existed.
    expected: Option<Payload>,
    /// Absent to delete the channel.
    new: Option<ChannelFields>,
    /// The lanes of the channel's events and of its webhook's answers. A poll channel has neither.
    lanes: Vec<Lane>,
}

/// What scripts must know of a channel, since they do not decode its record.
#[derive(Serialize)]
struct ChannelFields {
    record: Payload,
    capacity: u64,
    max_bytes: u64,
    drops_oldest: bool,
    is_ordered: bool,
    is_webhook: bool,
    /// The failures so far were those of another endpoint.
    has_new_url: bool,
    concurrency: u32,
    interval_us: u64,
}

#[derive(Deserialize)]
struct SetChannelReply {
    result: SetResult,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum SetResult {
    Done,
    /// Someone else has changed the channel since the caller read it.
    Changed,
    Full,
}

script!("topics/channel_set.lua": SetChannel => SetChannelReply, waits_for_replicas);

#[derive(Serialize)]
struct RetryNow<'a> {
    lane: &'a Lane,
    is_webhook: bool,
    cursor: String,
}

#[derive(Deserialize)]
struct RetryNowReply {
    /// `"0"` once the scan is over.
    cursor: String,
}

script!("topics/channel_retry_now.lua": RetryNow<'_> => RetryNowReply);

#[derive(Serialize)]
struct ReadStatuses {
    channels: Vec<Id>,
}

#[derive(Deserialize)]
struct ReadStatusesReply {
    statuses: Vec<ChannelStatus>,
}

/// Times are in Unix milliseconds.
#[derive(Deserialize)]
pub struct ChannelStatus {
    /// All the events that the channel holds, including those that are leased or in flight.
    pub depth: u64,
    pub bytes: u64,
    pub leased: u64,
    pub dropped: u64,
    pub dead_letters: u64,
    pub is_paused_by_admin: bool,
    pub is_paused_by_owner: bool,
    /// Why the channel was disabled, if it is.
    pub disabled: Option<String>,
    /// No attempt has succeeded since the last one that failed.
    pub is_failing: bool,
    pub last_error: Option<String>,
    pub last_error_ms: Option<i64>,
    pub last_success_ms: Option<i64>,
}

script!("topics/channel_statuses.lua": ReadStatuses => ReadStatusesReply);

impl Store {
    /// Replaces `old`, as the catalog gave it, with `new`. Either may be absent. Returns false if the channel has
    /// changed meanwhile; then refresh the catalog and decide again.
    pub async fn set_channel(&self, old: Option<&Arc<Channel>>, new: Option<&Channel>) -> Result<bool, StoreError> {
        let Some(channel) = new.or(old.map(Arc::as_ref)) else { return Ok(true) };
        let expected = old.and_then(|old| self.catalog().record_of(old));
        if old.is_some() && expected.is_none() {
            return Ok(false);
        }
        // An early retry uses up one of each event's attempts. An app that registers its customers' endpoints again and
        // again would so cut their three days short.
        let is_same_endpoint = channel.outlet.is_webhook() && expected == new.map(|new| record::encode(new).into());
        let (mut payloads, concurrency) = (Payloads::default(), channel.outlet.concurrency());
        let request = SetChannel {
            name: name_of(&channel.key),
            id: channel.id,
            lane: channel.lane(),
            expected: expected.map(|record| payloads.add(record)),
            new: new.map(|new| ChannelFields {
                record: payloads.add(record::encode(new)),
                capacity: new.capacity,
                max_bytes: new.max_bytes,
                drops_oldest: new.overflow == Overflow::DropOldest,
                is_ordered: new.outlet.is_ordered(),
                is_webhook: new.outlet.is_webhook(),
                has_new_url: old.and_then(|old| old.outlet.push()).map(|push| &push.webhooks)
                    != new.outlet.push().map(|push| &push.webhooks),
                concurrency: concurrency.unwrap_or(0),
                interval_us: new.rate.map_or(0, |rate| rate.interval_micros),
            }),
            lanes: concurrency.map_or(Vec::new(), |_| vec![channel.lane(), channel.answer_lane()]),
        };
        match self.home().run_with(&request, &payloads).await?.0.result {
            SetResult::Done if old.is_some() && !is_same_endpoint => self.retry_now(channel).await.map(|()| true),
            SetResult::Done => Ok(true),
            SetResult::Changed => Ok(false),
            SetResult::Full => Err(self.home().full_error().await),
        }
    }

    /// Makes a channel's jobs that are waiting for a retry due now. New settings may have fixed the cause of their
    /// failures, and the jobs of a deleted channel only need to be cancelled.
    pub async fn retry_now(&self, channel: &Channel) -> Result<(), StoreError> {
        let (lane, mut cursor) = (&channel.lane(), "0".to_owned());
        loop {
            cursor = self.home().run(&RetryNow { lane, is_webhook: channel.outlet.is_webhook(), cursor }).await?.cursor;
            if cursor == "0" {
                return Ok(());
            }
        }
    }

    pub async fn channel_statuses(&self, channels: &[Arc<Channel>]) -> Result<Vec<ChannelStatus>, StoreError> {
        let request = ReadStatuses { channels: channels.iter().map(|channel| channel.id).collect() };
        Ok(self.home().run(&request).await?.statuses)
    }
}
