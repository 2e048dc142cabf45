//! Publishes to more channels than one call to Redis may serve without holding up other work.
//!
//! `publish.lua` accepts such a publication in one step, and stores a plan that has each message once. The channels then
//! get their copies in short steps. The publisher takes those steps before it answers, and a consumer finishes a plan
//! whose publisher has died.

use std::{collections::HashMap, sync::Arc, time::Duration};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::{
    fan_out::{FanOut, MAX_CALL_BYTES, MAX_CALL_COST, cost_of_copy},
    publish::{ChannelCopy, CopyRecords},
};
use crate::{
    codec::record,
    model::{
        id::Id,
        pubsub::{Channel, Trail},
    },
    store::{
        Store, StoreError,
        redis::script::{Payload, PayloadRange, Payloads, is_false, script},
        usage::shares::ByteLimits,
    },
};

/// About how much larger a channel's job is than its event.
const JOB_FIELDS_BYTES: usize = 300;
/// A step that seems to take longer than this has been waiting for Redis, and not keeping it busy.
const MAX_PAUSE: Duration = Duration::from_millis(50);

/// Lets the plans of one process take turns, and pauses after each step for as long as the step took. However many plans
/// there are, other calls then have half of Redis's time.
#[derive(Default)]
pub struct StepPacer {
    next_step_at: Mutex<Option<Instant>>,
}

impl StepPacer {
    async fn run<T>(&self, step: impl Future<Output = T>) -> T {
        let mut next_step_at = self.next_step_at.lock().await;
        if let Some(time) = *next_step_at {
            sleep_until(time).await;
        }
        let start = Instant::now();
        let outcome = step.await;
        *next_step_at = Some(Instant::now() + start.elapsed().min(MAX_PAUSE));
        outcome
    }
}

/// This type is stored in Redis; `codec/record.rs` says how to change it.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    #[serde(rename = "1")]
    messages: Vec<PlannedMessage>,
    #[serde(rename = "2")]
    channels: Vec<PlannedChannel>,
}

#[derive(Serialize, Deserialize)]
struct PlannedMessage {
    #[serde(rename = "1")]
    topic: String,
    #[serde(rename = "2")]
    json: Bytes,
    #[serde(rename = "3")]
    trail: Trail,
    #[serde(rename = "4")]
    is_best_effort: bool,
}

#[derive(Serialize, Deserialize)]
struct PlannedChannel {
    #[serde(rename = "1")]
    id: Id,
    /// Indexes into the plan's messages.
    #[serde(rename = "2")]
    messages: Vec<usize>,
    #[serde(rename = "3")]
    is_poll: bool,
    /// The channel may not block publishers, so all its copies are best-effort.
    #[serde(rename = "4")]
    is_best_effort: bool,
}

/// A plan as `publish.lua` gets it.
#[derive(Serialize)]
pub struct PlanFields {
    id: Id,
    record: Payload,
    bytes: usize,
    needs: Vec<Need>,
}

#[derive(Serialize)]
struct Need {
    channel: Id,
    count: usize,
    bytes: usize,
    #[serde(skip_serializing_if = "is_false")]
    is_poll: bool,
}

#[derive(Serialize)]
struct Step {
    id: Id,
    /// The index of the step's first channel, and that of the next step's unless this is the last.
    first: usize,
    next: Option<usize>,
    bytes: usize,
    copies: Vec<StepCopy>,
    byte_limits: ByteLimits,
    records: CopyRecords,
}

#[derive(Serialize)]
struct StepCopy {
    copy: ChannelCopy,
    /// The messages of a poll channel's copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    messages: Option<PayloadRange>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct StepReply {
    /// Absent once every channel has its copies.
    next: Option<usize>,
}

script!("topics/fan_out_step.lua": Step => StepReply);

#[derive(Serialize)]
struct ReadAbandoned {}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ReadAbandonedReply {
    abandoned: Option<Abandoned>,
}

#[derive(Deserialize)]
struct Abandoned {
    id: Id,
    record: Payload,
    next: usize,
}

script!("topics/fan_out_abandoned.lua": ReadAbandoned => ReadAbandonedReply);

impl Plan {
    pub fn new(fan_out: &FanOut) -> Self {
        let (mut plan, mut indexes) = (Self { messages: Vec::new(), channels: Vec::new() }, HashMap::new());
        for each in fan_out.messages.iter().filter(|each| !each.channels.is_empty()) {
            for channel in &each.channels {
                let index = *indexes.entry(channel.id).or_insert(plan.channels.len());
                if index == plan.channels.len() {
                    plan.channels.push(PlannedChannel {
                        id: channel.id,
                        messages: Vec::new(),
                        is_poll: channel.outlet.is_poll(),
                        is_best_effort: fan_out.non_blocking.contains(&channel.id),
                    });
                }
                plan.channels[index].messages.push(plan.messages.len());
            }
            let message = &each.message;
            plan.messages.push(PlannedMessage {
                topic: message.encoded.topic.to_string(),
                json: message.encoded.json().clone(),
                trail: message.trail.clone(),
                is_best_effort: message.is_best_effort,
            });
        }
        plan
    }

    pub fn fields(&self, id: Id, payloads: &mut Payloads) -> PlanFields {
        let needs: Vec<_> = self.channels.iter().map(|channel| self.need_of(channel)).collect();
        let bytes = needs.iter().map(|need| need.bytes).sum();
        PlanFields { id, record: payloads.add(record::encode(self)), bytes, needs }
    }

    fn messages_of<'a>(&'a self, channel: &'a PlannedChannel) -> impl Iterator<Item = &'a PlannedMessage> {
        channel.messages.iter().filter_map(|index| self.messages.get(*index))
    }

    /// Best-effort copies need no room, since a full channel misses them.
    fn need_of(&self, channel: &PlannedChannel) -> Need {
        let needed = || self.messages_of(channel).filter(|message| !message.is_best_effort && !channel.is_best_effort);
        let (count, json_bytes) = (needed().count(), needed().map(|message| message.json.len()).sum::<usize>());
        let bytes = json_bytes + if channel.is_poll { 0 } else { count * JOB_FIELDS_BYTES };
        Need { channel: channel.id, count, bytes, is_poll: channel.is_poll }
    }

    /// Where the step that starts at the channel `first` ends. A channel gets all its copies in one step, so that no
    /// other publication comes between them.
    fn end_of_step(&self, first: usize) -> usize {
        let (mut end, mut cost, mut bytes) = (first, 0, 0);
        while let Some(channel) = self.channels.get(end).filter(|_| cost < MAX_CALL_COST && bytes < MAX_CALL_BYTES) {
            cost += cost_of_copy(false) + channel.messages.len() * cost_of_copy(channel.is_poll);
            bytes += self.messages_of(channel).map(|message| message.json.len()).sum::<usize>();
            end += 1;
        }
        end
    }

    fn copies_for(&self, planned: &PlannedChannel, channel: &Channel, payloads: &mut Payloads) -> Vec<StepCopy> {
        let messages: Vec<_> = self.messages_of(planned).collect();
        let groups = messages.chunk_by(|one, next| planned.is_poll && one.is_best_effort == next.is_best_effort);
        let copy = |group: &[&PlannedMessage]| {
            let PlannedMessage { topic, json, trail, is_best_effort } = group[0];
            let is_best_effort = *is_best_effort || planned.is_best_effort;
            StepCopy {
                copy: ChannelCopy::new(channel, (topic, json, trail), is_best_effort, payloads),
                messages: planned.is_poll.then(|| payloads.add_all(group.iter().map(|message| message.json.clone()))),
            }
        };
        groups.map(copy).collect()
    }
}

impl Store {
    /// Makes the copies of a stored plan, from its channel `first` on.
    pub(super) async fn carry_out(&self, id: Id, plan: &Plan, first: usize) -> Result<(), StoreError> {
        let mut next = Some(first);
        while let Some(first) = next {
            next = self.0.plan_steps.run(self.take_step(id, plan, first)).await?;
        }
        Ok(())
    }

    /// Returns the first channel of the next step, if there is one.
    async fn take_step(&self, id: Id, plan: &Plan, first: usize) -> Result<Option<usize>, StoreError> {
        let end = plan.end_of_step(first);
        let planned = plan.channels.get(first..end).unwrap_or_default();
        // A channel that has been deleted meanwhile gets nothing.
        let channels: Vec<(_, Arc<Channel>)> =
            planned.iter().filter_map(|each| Some((each, self.catalog().by_id(each.id)?))).collect();
        let owners = channels.iter().map(|(_, channel)| &*channel.owner).collect();
        let byte_limits = self.byte_limits(self.partitions().home, owners).await;
        let mut payloads = Payloads::default();
        let step = Step {
            id,
            first,
            next: (end < plan.channels.len()).then_some(end),
            bytes: planned.iter().map(|channel| plan.need_of(channel).bytes).sum(),
            copies: channels.iter().flat_map(|(each, channel)| plan.copies_for(each, channel, &mut payloads)).collect(),
            byte_limits,
            records: CopyRecords::new(&mut payloads),
        };
        Ok(self.home().run_with(&step, &payloads).await?.0.next)
    }

    /// Finishes the plans whose publisher has stopped working on them.
    pub async fn finish_abandoned_plans(&self) -> Result<(), StoreError> {
        loop {
            let (reply, payloads) = self.home().run_with(&ReadAbandoned {}, Payloads::NONE).await?;
            let Some(Abandoned { id, record, next }) = reply.abandoned else { return Ok(()) };
            self.refresh_catalog().await?;
            self.carry_out(id, &record::decode(&payloads.get(record))?, next).await?;
        }
    }
}
