//! Channels, which are durable subscriptions, and the jobs that push or forward their events.

use bytes::Bytes;
use http::{HeaderValue, header::CONTENT_TYPE};
use serde::{Deserialize, Serialize};

use super::{Match, Push, Topic, TopicFilter, Trail, id_of_event};
use crate::{
    codec::units::Size,
    model::{
        headers::Headers,
        id::Id,
        job::{Job, Mode, Source},
        lane::Lane,
        new_job::NewJob,
        policy::{Persistence, Policy},
        rate::Rate,
        signing::Signer,
    },
};

pub const DEFAULT_CAPACITY: u64 = 100_000;
pub const DEFAULT_MAX_BYTES: Size = Size::mib(128);

/// The topic filter and the name by which users identify a channel.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChannelKey {
    #[serde(rename = "1")]
    pub topic: TopicFilter,
    #[serde(rename = "2")]
    pub name: String,
}

/// A durable subscription.
///
/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Channel {
    /// The channel's events are stored under this id, so a channel that is deleted and registered again starts empty.
    #[serde(rename = "1")]
    pub id: Id,
    #[serde(rename = "2")]
    pub key: ChannelKey,
    #[serde(rename = "3")]
    pub owner: String,
    #[serde(rename = "4")]
    pub signer: Signer,
    #[serde(rename = "5")]
    pub mode: Mode,
    /// The parts of `key.topic` that the owner was allowed to read when registering the channel.
    #[serde(rename = "6")]
    pub filters: Vec<TopicFilter>,
    #[serde(rename = "7")]
    pub conditions: Match,
    #[serde(rename = "8")]
    pub capacity: u64,
    #[serde(rename = "9")]
    pub max_bytes: u64,
    #[serde(rename = "10")]
    pub overflow: Overflow,
    #[serde(rename = "11")]
    pub outlet: Outlet,
    /// The rate limit of a push or forward channel.
    #[serde(rename = "12")]
    pub rate: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overflow {
    Block,
    DropOldest,
    /// Only for a webhook channel.
    DeadLetter,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Outlet {
    /// Subscribers poll for events. An ordered channel hands out no more events while any are under a lease.
    Poll {
        #[serde(rename = "1")]
        is_ordered: bool,
    },
    Push(Push),
    Forward {
        #[serde(rename = "1")]
        to: Topic,
        #[serde(rename = "2")]
        concurrency: u32,
    },
}

/// Ties a job to the channel that made it. The job follows the settings that the channel has when the job runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    #[serde(rename = "1")]
    pub channel: Id,
    #[serde(rename = "2")]
    pub key: ChannelKey,
    #[serde(rename = "3")]
    pub trail: Trail,
    /// The job publishes its event to a topic, rather than sending it to a webhook.
    #[serde(rename = "4")]
    pub is_forward: bool,
    /// Set if the job publishes a webhook's answer, to this topic. A forward channel's own jobs leave it unset.
    #[serde(rename = "5")]
    pub answer_to: Option<Topic>,
    /// The job is a webhook channel's, so other events go on while it waits for a retry.
    #[serde(rename = "6", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_of_webhook: bool,
    /// The job tests the channel's settings. It runs outside the channel's lane, has one attempt, and keeps a result.
    #[serde(rename = "7", default, skip_serializing_if = "std::ops::Not::not")]
    pub is_test: bool,
}

impl Outlet {
    pub fn is_poll(&self) -> bool {
        matches!(self, Self::Poll { .. })
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Poll { .. } => "poll",
            Self::Push(push) if push.is_webhook => "webhook",
            Self::Push(_) => "push",
            Self::Forward { .. } => "forward",
        }
    }

    pub fn push(&self) -> Option<&Push> {
        if let Self::Push(push) = self { Some(push) } else { None }
    }

    pub fn is_webhook(&self) -> bool {
        self.push().is_some_and(|push| push.is_webhook)
    }

    /// How many of the channel's jobs may run at once. A poll channel has no jobs.
    pub fn concurrency(&self) -> Option<u32> {
        match self {
            Self::Poll { .. } => None,
            Self::Push(Push { concurrency, .. }) | Self::Forward { concurrency, .. } => Some(*concurrency),
        }
    }

    pub fn is_ordered(&self) -> bool {
        matches!(self, Self::Poll { is_ordered: true }) || self.concurrency() == Some(1) && !self.is_webhook()
    }

    pub fn to(&self) -> Option<&Topic> {
        match self {
            Self::Poll { .. } => None,
            Self::Push(push) => push.to.as_ref(),
            Self::Forward { to, .. } => Some(to),
        }
    }
}

impl Channel {
    pub fn lane(&self) -> Lane {
        Lane::for_channel(&self.owner, self.id, false)
    }

    /// The lane in which webhooks' answers wait to be published. Publishing is a job of its own, so that a full channel
    /// downstream does not make us call the webhook again.
    pub fn answer_lane(&self) -> Lane {
        Lane::for_channel(&self.owner, self.id, true)
    }

    /// Makes the job that pushes or forwards `event`. With `answer_to`, the job instead publishes `event`, which is
    /// then a webhook's answer, to that topic.
    pub fn job(&self, topic: &str, event: Bytes, mut trail: Trail, answer_to: Option<Topic>) -> NewJob {
        let webhook = match &self.outlet {
            Outlet::Push(push) if answer_to.is_none() => push.webhooks.first(),
            _ => None,
        };
        let (method, url, headers) = match webhook {
            Some(url) => (
                "POST",
                url.clone(),
                [(&CONTENT_TYPE, &HeaderValue::from_static("application/json"))].into_iter().collect(),
            ),
            None => (
                "PUBLISH",
                answer_to.as_ref().or(self.outlet.to()).map(Topic::to_string).unwrap_or_default(),
                Headers::default(),
            ),
        };
        let lane = if answer_to.is_some() { self.answer_lane() } else { self.lane() };
        trail.first_event = trail.first_event.or_else(|| id_of_event(&event));
        let delivery = Delivery {
            channel: self.id,
            key: self.key.clone(),
            trail,
            is_forward: webhook.is_none(),
            answer_to,
            is_of_webhook: self.outlet.is_webhook(),
            is_test: false,
        };
        let job = Job {
            owner: self.owner.clone(),
            signer: self.signer,
            mode: self.mode,
            topic: Some(topic.to_owned()),
            method: method.to_owned(),
            url,
            headers,
            policy: Policy::default(),
            source: Source::Channel(Box::new(delivery)),
            body_len: event.len(),
            body: event,
        };
        NewJob::new(Id::new(self.id.partition()), lane, job)
    }

    /// Makes a job that sends `event` to a push channel's webhook at once, even while the channel is paused.
    pub fn test_job(&self, topic: &str, event: Bytes) -> Job {
        let mut job = self.job(topic, event, Trail::default(), None).job;
        job.policy.persistence = Some(Persistence::Status);
        if let Source::Channel(delivery) = &mut job.source {
            delivery.is_test = true;
        }
        job
    }
}

impl std::fmt::Display for ChannelKey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "channel {} of topic {}", self.name, self.topic)
    }
}
