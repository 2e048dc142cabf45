//! Every message as it is published. Redis sends them only while some listener has this feed open.

use bytes::{Buf, Bytes};
use futures_util::StreamExt;
use redis::aio::PubSubStream;
use tokio_util::sync::CancellationToken;

use crate::store::{Store, StoreError};

pub struct LiveFeed {
    batches: PubSubStream,
    /// A connection that only listens would never notice that Redis has vanished.
    link_broken: CancellationToken,
}

#[derive(Debug, PartialEq)]
pub struct LiveMessage {
    pub topic: String,
    pub record: Bytes,
}

impl Store {
    /// It has every message that is published from now on, until it ends.
    pub async fn live_feed(&self) -> Result<LiveFeed, StoreError> {
        let (batches, link_broken) = self.link.subscribe("live").await?;
        Ok(LiveFeed { batches, link_broken })
    }
}

impl LiveFeed {
    pub async fn next(&mut self) -> Option<Vec<LiveMessage>> {
        let batch = self.link_broken.run_until_cancelled(self.batches.next()).await??;
        Some(unpack(batch.get_payload_bytes()))
    }
}

/// Each message is the lengths of its topic (2 bytes) and record (4), then both.
fn unpack(mut batch: &[u8]) -> Vec<LiveMessage> {
    let next = || {
        let (topic_len, record_len) = (batch.try_get_u16().ok()?, batch.try_get_u32().ok()?);
        let topic = str::from_utf8(batch.split_off(..topic_len.into())?).ok()?.to_owned();
        // A copy, so that a subscriber that is behind holds only its own messages.
        Some(LiveMessage { topic, record: Bytes::copy_from_slice(batch.split_off(..record_len as usize)?) })
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use bytes::BufMut;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn a_batch_unpacks_and_a_cut_one_gives_only_whole_messages(messages: Vec<(String, Vec<u8>)>, cut: prop::sample::Index) {
            let mut batch = Vec::new();
            for (topic, record) in &messages {
                batch.put_u16(topic.len() as u16);
                batch.put_u32(record.len() as u32);
                batch.extend([topic.as_bytes(), record].concat());
            }
            let messages: Vec<_> = messages.into_iter().map(|(topic, record)| LiveMessage { topic, record: record.into() }).collect();
            prop_assert!(messages.starts_with(&unpack(&batch[..cut.index(batch.len() + 1)])));
            prop_assert_eq!(unpack(&batch), messages);
        }
    }
}
