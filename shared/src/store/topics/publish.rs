//! Builds the request to `publish.lua`, and describes its reply.

use std::sync::LazyLock;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    catalog::CatalogVersion,
    fan_out::{Addressed, FanOut},
    plan::PlanFields,
    publication::Origin,
};
use crate::{
    codec::{record, units::Millis},
    model::{
        event::{Change, EventKind},
        id::Id,
        idempotency::IdempotencyKey,
        outcome::Outcome,
        pubsub::{Channel, EncodedMessage, Message, Overflow, Topic, Trail},
    },
    store::{
        events::add::PENDING,
        queue::new_job::JobFields,
        redis::{
            batches::BatchId,
            script::{Payload, PayloadRange, Payloads, is_false, script},
        },
        usage::shares::{ByteLimits, OverShare},
    },
};

/// What scripts record about the jobs that they make for channels.
#[derive(Serialize)]
pub struct CopyRecords {
    pending_event: Payload,
    /// For a job that a full channel has dropped.
    dropped_event: Payload,
    /// For a job that a full channel has made a dead letter.
    no_room_event: Payload,
    no_room_outcome: Payload,
    no_room_error: &'static str,
}

impl CopyRecords {
    pub fn new(payloads: &mut Payloads) -> Self {
        const NO_ROOM: &str = "the channel had no room for this event";
        static RECORDS: LazyLock<[Bytes; 3]> = LazyLock::new(|| {
            let event = |kind, error| record::encode(&Change { outcome: Outcome::failure(error), ..Change::new(kind) });
            let dropped = event(EventKind::Cancelled, "dropped from a full channel");
            [dropped, event(EventKind::Error, NO_ROOM), record::encode(&Outcome::failure(NO_ROOM))].map(Bytes::from)
        });
        let [dropped_event, no_room_event, no_room_outcome] = RECORDS.clone().map(|record| payloads.add(record));
        let pending_event = payloads.add(PENDING.clone());
        Self { pending_event, dropped_event, no_room_event, no_room_outcome, no_room_error: NO_ROOM }
    }
}

#[derive(Serialize)]
pub struct Publish<'a> {
    batch: BatchId<'a>,
    /// The version of the catalog by which the channels were chosen. Without it, the script publishes nothing, and only
    /// repeats its reply to this batch if it has given one.
    catalog: Option<CatalogVersion>,
    records: CopyRecords,
    byte_limits: ByteLimits,
    items: Vec<Item<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Item<'a> {
    /// Several publications that each only write a resource with no channel or link. They are the most frequent kind,
    /// so they travel together.
    ResourceWrites {
        topics: Vec<&'a Topic>,
        /// Each write's user, or one user for all.
        owners: Vec<&'a str>,
        values: PayloadRange,
    },
    Publication(PublicationFields<'a>),
}

/// From `idempotency_key` on, each field is set only for certain kinds of [`Origin`].
#[derive(Default, Serialize)]
struct PublicationFields<'a> {
    owner: &'a str,
    groups: Vec<MessageGroup<'a>>,
    /// Each message of the only group is a publication of its own. They are alike, and so are usually decided together.
    #[serde(skip_serializing_if = "is_false")]
    is_series: bool,
    /// If this is present, the groups have no copies.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan: Option<PlanFields>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    replies: Vec<ReplyFields>,
    #[serde(skip_serializing_if = "Option::is_none")]
    idempotency_key: Option<&'a IdempotencyKey>,
    /// The ids to answer with if a request repeats the idempotency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    ids: Option<&'a str>,
    #[serde(skip_serializing_if = "is_false")]
    needs_resource: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    awaited_reply: Option<AwaitedReply>,
    #[serde(skip_serializing_if = "is_false")]
    is_internal: bool,
    #[serde(skip_serializing_if = "is_false")]
    may_skip_last_values: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    leased_job: Option<LeasedJob<'a>>,
}

/// Consecutive messages that have the same topic and go to the same poll channels, or else a single message.
#[derive(Serialize)]
struct MessageGroup<'a> {
    topic: &'a Topic,
    messages: PayloadRange,
    /// The form that channels keep, if the message is not JSON already.
    #[serde(skip_serializing_if = "Option::is_none")]
    json: Option<PayloadRange>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'a str>,
    #[serde(skip_serializing_if = "is_false")]
    skips_last_value: bool,
    copies: Vec<ChannelCopy>,
}

#[derive(Serialize)]
pub struct ChannelCopy {
    channel: Id,
    /// The job to queue, for a push or forward channel. A poll channel stores the messages themselves.
    #[serde(skip_serializing_if = "Option::is_none")]
    job: Option<JobFields>,
    /// If the channel is full, it misses these messages, and the publication goes ahead.
    #[serde(skip_serializing_if = "is_false")]
    is_best_effort: bool,
    /// The message's topic, if a message that the channel misses is to become a dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    letter_topic: Option<String>,
}

#[derive(Serialize)]
struct ReplyFields {
    request_id: Id,
    message: Payload,
}

#[derive(Serialize)]
struct AwaitedReply {
    request_id: Id,
    lifetime_ms: Millis,
}

#[derive(Serialize)]
struct LeasedJob<'a> {
    token: &'a str,
    id: Id,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PublishReply {
    /// The catalog has changed, and nothing was published.
    pub is_catalog_stale: bool,
    pub refusals: Vec<Refusal>,
    /// Some last values are only in Redis's memory.
    pub has_unsaved_values: bool,
}

#[derive(Deserialize)]
pub struct Refusal {
    /// The publication's index in the batch, from 0.
    pub index: usize,
    pub reason: RefusalReason,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum RefusalReason {
    ChannelFull { channel: String },
    Repeat { first_use: String },
    OverShare { share: OverShare, channel: Option<String> },
    NeverFits { bytes: usize, room: usize },
    NoMemory,
    NoResource,
}

script!("topics/publish.lua": Publish<'_> => PublishReply, waits_for_replicas);

impl<'a> Publish<'a> {
    pub fn new(
        batch: BatchId<'a>,
        catalog: Option<CatalogVersion>,
        fan_outs: &'a [FanOut],
        byte_limits: ByteLimits,
    ) -> (Self, Payloads) {
        let mut payloads = Payloads::default();
        let records = CopyRecords::new(&mut payloads);
        let item = |group: &'a [FanOut]| {
            let writes: Vec<_> = group.iter().filter_map(plain_write).collect();
            match group {
                [only] if writes.is_empty() => return Item::Publication(publication_fields(only, &mut payloads)),
                series if writes.is_empty() => return Item::Publication(series_fields(series, &mut payloads)),
                _ => {}
            }
            let values = payloads.add_all(writes.iter().map(|write| write.bytes.clone()));
            let mut owners: Vec<_> = group.iter().map(|each| &*each.publication.owner).collect();
            if owners.iter().all(|owner| *owner == owners[0]) {
                owners.truncate(1);
            }
            Item::ResourceWrites { topics: writes.iter().map(|write| &write.topic).collect(), owners, values }
        };
        let groups = fan_outs.chunk_by(|one, next| {
            plain_write(one).is_some() && plain_write(next).is_some() || make_a_series(one, next)
        });
        let items = groups.map(item).collect();
        (Self { batch, catalog, records, byte_limits, items }, payloads)
    }
}

/// Returns the publication's message, if all it does is write to a resource that has no channel or link.
fn plain_write(fan_out: &FanOut) -> Option<&EncodedMessage> {
    match (&fan_out.publication.origin, &fan_out.messages[..]) {
        (Origin::Resource, [only]) if fan_out.copies == 0 => Some(&only.message.encoded),
        _ => None,
    }
}

/// Whether two publications each have one message for the same topic and poll channels, and ask for nothing else. A
/// channel that drops events refuses none, and so would not show that only a part of a series fits.
fn make_a_series(one: &FanOut, next: &FanOut) -> bool {
    let is_plain = |each: &FanOut| {
        matches!((&each.publication.origin, &each.messages[..]), (Origin::Caller, [only]) if !only.message.is_best_effort)
            && each.messages[0].channels.iter().all(|channel| channel.overflow == Overflow::Block)
            && each.plan.is_none()
            && each.non_blocking.is_empty()
            && !each.is_too_large()
    };
    is_plain(one)
        && is_plain(next)
        && one.publication.owner == next.publication.owner
        && share_a_group(&one.messages[0], &next.messages[0])
}

fn series_fields<'a>(series: &'a [FanOut], payloads: &mut Payloads) -> PublicationFields<'a> {
    let (first, later) = (&series[0], series[1..].iter().map(|each| &each.messages[0]));
    let groups = vec![message_group(&first.messages[0], later, first, payloads)];
    PublicationFields { owner: &first.publication.owner, groups, is_series: true, ..Default::default() }
}

fn publication_fields<'a>(fan_out: &'a FanOut, payloads: &mut Payloads) -> PublicationFields<'a> {
    let mut fields = PublicationFields { owner: &fan_out.publication.owner, ..Default::default() };
    // A publication that is too large is sent empty. It is refused only once the script has confirmed that the catalog
    // is current, since with a newer catalog it might fit.
    if fan_out.is_too_large() {
        return fields;
    }
    match &fan_out.publication.origin {
        Origin::Caller => {}
        Origin::Keyed(key, ids) => (fields.idempotency_key, fields.ids) = (Some(key), Some(&**ids)),
        Origin::Resource => fields.needs_resource = true,
        Origin::Requester(id, wait) => {
            fields.awaited_reply = Some(AwaitedReply { request_id: *id, lifetime_ms: *wait })
        }
        Origin::Bridge => fields.may_skip_last_values = true,
        Origin::Internal => fields.is_internal = true,
        Origin::Job { token, id } => {
            (fields.is_internal, fields.leased_job) = (true, Some(LeasedJob { token, id: *id }))
        }
    }
    fields.may_skip_last_values |= fields.is_internal;
    fields.plan = fan_out.plan.as_ref().map(|(id, plan)| plan.fields(*id, payloads));
    for group in fan_out.messages.chunk_by(share_a_group) {
        let encoded = &group[0].message.encoded;
        match encoded.topic.replies_to() {
            Some(request_id) => {
                fields.replies.push(ReplyFields { request_id, message: payloads.add(encoded.json().clone()) })
            }
            None => fields.groups.push(message_group(&group[0], group[1..].iter(), fan_out, payloads)),
        }
    }
    fields
}

fn share_a_group(one: &Addressed, next: &Addressed) -> bool {
    let is_plain = |message: &Message| {
        message.note.is_none() && !message.encoded.is_packed() && message.encoded.topic.replies_to().is_none()
    };
    let is_same_queue = |ours: &Channel, theirs: &Channel| ours.id == theirs.id && ours.outlet.is_poll();
    one.message.encoded.topic == next.message.encoded.topic
        && one.message.is_best_effort == next.message.is_best_effort
        && one.message.is_retained == next.message.is_retained
        && is_plain(&one.message)
        && is_plain(&next.message)
        && one.channels.len() == next.channels.len()
        && one.channels.iter().zip(&next.channels).all(|(ours, theirs)| is_same_queue(ours, theirs))
}

fn message_group<'a>(
    first: &'a Addressed,
    later: impl Iterator<Item = &'a Addressed>,
    fan_out: &FanOut,
    payloads: &mut Payloads,
) -> MessageGroup<'a> {
    let Addressed { message: Message { encoded, trail, note, is_best_effort, is_retained, .. }, channels } = first;
    let channels = if fan_out.plan.is_some() { &[] } else { &channels[..] };
    let messages = payloads.add_all([first].into_iter().chain(later).map(|each| each.message.encoded.bytes.clone()));
    let json = (!channels.is_empty() && encoded.is_packed()).then(|| payloads.add_all([encoded.json().clone()]));
    let mut copy = |channel: &Channel| {
        let is_best_effort = *is_best_effort || fan_out.non_blocking.contains(&channel.id);
        ChannelCopy::new(channel, (encoded.topic.as_str(), encoded.json(), trail), is_best_effort, payloads)
    };
    let copies = channels.iter().map(|channel| copy(channel)).collect();
    MessageGroup {
        topic: &encoded.topic,
        messages,
        json,
        note: note.as_deref(),
        skips_last_value: !is_retained,
        copies,
    }
}

impl ChannelCopy {
    pub fn new(
        channel: &Channel,
        (topic, json, trail): (&str, &Bytes, &Trail),
        is_best_effort: bool,
        payloads: &mut Payloads,
    ) -> Self {
        let is_poll = channel.outlet.is_poll();
        let job = (!is_poll).then(|| JobFields::new(&channel.job(topic, json.clone(), trail.clone(), None), payloads));
        let letter_topic = (channel.overflow == Overflow::DeadLetter).then(|| topic.to_owned());
        Self { channel: channel.id, job, is_best_effort, letter_topic }
    }
}
