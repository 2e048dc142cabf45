//! Every message as it is published. Redis sends them only while some listener has this feed open.

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use redis::aio::PubSubStream;
use tokio_util::sync::CancellationToken;

use crate::{
    pubsub::Record,
    store::{Store, StoreError},
};

pub struct LiveFeed {
    batches: PubSubStream,
    /// A connection that only listens would never notice that Redis has vanished.
    link_broken: CancellationToken,
}

/// With an empty record it is a signal; `lua/include/live.lua` says which.
#[derive(Debug)]
pub struct LiveMessage {
    pub record: Record,
    pub note: String,
}

impl Store {
    /// It has every message that is published from now on, until it ends.
    pub async fn live_feed(&self) -> Result<LiveFeed, StoreError> {
        let (batches, link_broken) = self.link.subscribe("live").await?;
        Ok(LiveFeed { batches, link_broken })
    }
}

impl LiveFeed {
    /// The next batch, without the topics that nobody wants.
    pub async fn next(&mut self, is_wanted: impl Fn(&str) -> bool) -> Option<Vec<LiveMessage>> {
        let batch = self.link_broken.run_until_cancelled(self.batches.next()).await??;
        let wanted = unpack(batch.get_payload_bytes()).filter(|(topic, ..)| is_wanted(topic));
        // A copy, so that a subscriber that is behind holds only its own messages.
        let message = |(topic, note, record): (&str, &str, &[u8])| {
            Some(LiveMessage {
                record: Record::stored(topic.parse().ok()?, Bytes::copy_from_slice(record)),
                note: note.to_owned(),
            })
        };
        Some(wanted.filter_map(message).collect())
    }
}

fn unpack(mut batch: &[u8]) -> impl Iterator<Item = (&str, &str, &[u8])> {
    std::iter::from_fn(move || {
        let (topic, note, record) = (batch.try_get_u16().ok()?, batch.try_get_u16().ok()?, batch.try_get_u32().ok()?);
        let mut text = |length: u16| str::from_utf8(batch.split_off(..length.into())?).ok();
        Some((text(topic)?, text(note)?, batch.split_off(..record as usize)?))
    })
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn a_batch_unpacks_and_a_cut_one_gives_only_whole_messages(
            messages in prop::collection::vec((".{0,9}", ".{0,9}", any::<Vec<u8>>()), 0..6),
            cut: prop::sample::Index,
        ) {
            let mut batch = Vec::new();
            for (topic, note, record) in &messages {
                batch.put_u16(topic.len() as u16);
                batch.put_u16(note.len() as u16);
                batch.put_u32(record.len() as u32);
                batch.extend([topic.as_bytes(), note.as_bytes(), record].concat());
            }
            let messages: Vec<_> = messages.iter().map(|(topic, note, record)| (&**topic, &**note, &**record)).collect();
            prop_assert!(messages.starts_with(&unpack(&batch[..cut.index(batch.len() + 1)]).collect::<Vec<_>>()));
            prop_assert_eq!(unpack(&batch).collect::<Vec<_>>(), messages);
        }
    }
}
