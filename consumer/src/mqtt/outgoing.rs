//! Sends our topics' events to the broker. The events pass through a poll channel, where they wait while the broker is
//! unavailable.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use anyhow::Context;
use relayer_shared::{
    codec::units::Millis,
    model::{
        id::Id,
        job::Mode,
        pubsub::{Channel, ChannelKey, Content, DEFAULT_MAX_BYTES, Outlet, Overflow},
    },
    store::{PollLimits, Wakeup},
};
use tokio::{sync::mpsc::UnboundedReceiver, time::timeout};

use super::{
    Bridge,
    batch::{BrokerReply, Publication, Sender},
    client::Client,
    payload,
    reason::Verdict,
};

const MAX_BATCH_EVENTS: usize = 100;
const MAX_BATCH_BYTES: usize = 1 << 20;
/// How many times a message is sent if the broker keeps refusing it without a clear reason.
const MAX_ATTEMPTS: u32 = 3;
/// How often to poll the channel, in case a wake-up message is lost.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The owner and the topic of a bridge's channel. No real user can have this name.
pub const OWNER: &str = "$mqtt";

pub async fn register(Bridge { broker, store, .. }: &Bridge) -> anyhow::Result<Channel> {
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
            return Ok(channel);
        }
    }
}

#[derive(serde::Deserialize)]
struct Addressed {
    id: Id,
    topic: String,
}

#[derive(Default)]
pub struct Retries {
    /// Set when a connection ends during a batch. The next batch then goes one message at a time, to find out whether a
    /// message was the cause.
    sends_singly: bool,
    attempts: HashMap<Id, u32>,
    /// Whether a message has been settled since this was last cleared.
    pub has_progressed: bool,
}

impl Retries {
    /// Counts a refusal, and returns whether the event should become a dead letter.
    fn gives_up(&mut self, event: Id, verdict: Verdict) -> bool {
        if verdict != Verdict::Unexplained {
            return verdict == Verdict::Permanent;
        }
        let attempts = self.attempts.entry(event).or_default();
        *attempts += 1;
        *attempts >= MAX_ATTEMPTS
    }

    fn forget(&mut self, event: Id) {
        self.attempts.remove(&event);
        self.has_progressed = true;
    }
}

pub async fn run(
    bridge: &Bridge,
    client: &Client,
    channel: &Channel,
    answers: UnboundedReceiver<BrokerReply>,
    retries: &mut Retries,
) -> anyhow::Result<Infallible> {
    let store = &bridge.store;
    let limits = [client.limits.max_packet_size.map(|bytes| bytes as usize), bridge.broker.max_packet_bytes];
    let max_packet_bytes = limits.into_iter().flatten().min().unwrap_or(usize::MAX);
    let mut sender = Sender { client, answers, mark: channel.id.to_string(), max_packet_bytes };
    // The events' lease is shorter than the lease on the bridge's role. After a crash, the events are therefore back in
    // the channel before another consumer takes over.
    let terms =
        PollLimits { lease: Millis(bridge.lease.0 / 2), max_events: MAX_BATCH_EVENTS, max_bytes: MAX_BATCH_BYTES };
    let (mut wakeups, mut has_reported) = (store.watch(Wakeup::ChannelEvents, Some(channel.id)), false);
    loop {
        let (polled, taken) = store.poll(channel.id, terms).await?.context("its channel was deleted")?;
        if polled.events.is_empty() {
            tokio::select! {
                closed = sender.closed() => return Err(closed.error),
                _ = timeout(polled.ask_again_in.unwrap_or(POLL_INTERVAL).min(POLL_INTERVAL), wakeups.woken()) => continue,
            }
        }
        let (ids, batch): (Vec<_>, Vec<_>) =
            polled.events.iter().map(|event| publication(event)).collect::<Result<_, _>>()?;
        let mut outcomes = Vec::new();
        let sent = if retries.sends_singly {
            sender.send_singly(&batch, &mut outcomes).await
        } else {
            sender.send_together(&batch, &mut outcomes).await
        };
        retries.sends_singly = sent.is_err();

        // Redis can acknowledge a whole batch in one cheap step if the ids are in their original order.
        outcomes.sort_unstable_by_key(|(index, ..)| *index);
        let (accepted, refused): (Vec<_>, Vec<_>) =
            outcomes.into_iter().partition(|(_, verdict, _)| *verdict == Verdict::Accepted);
        let accepted: Vec<_> = accepted.into_iter().map(|(index, ..)| ids[index]).collect();
        store.acknowledge(channel.id, &accepted).await?;
        accepted.iter().for_each(|id| retries.forget(*id));
        for (index, verdict, error) in refused {
            let (id, topic) = (ids[index], &batch[index].topic);
            if retries.gives_up(id, verdict) {
                store.dead_letter_event(channel, id, topic, &polled.events[index], &error).await?;
                retries.forget(id);
            } else if sent.is_ok() && !std::mem::replace(&mut has_reported, true) {
                bridge.report(format!("will send a message on {topic} again later ({error})")).await;
            }
        }
        // After an error, dropping `taken` returns the unanswered events at once.
        sent.map_err(|closed| closed.error)?;
        // Events that were refused only temporarily stay leased. They are sent again when the lease runs out, and
        // meanwhile do not hold up other events.
        taken.keep();
    }
}

fn publication(event: &[u8]) -> serde_json::Result<(Id, Publication)> {
    let (Addressed { id, topic }, content): (_, Content) =
        (serde_json::from_slice(event)?, serde_json::from_slice(event)?);
    Ok((id, Publication { topic, payload: payload::from_content(&content).into() }))
}
