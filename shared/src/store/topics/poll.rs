use std::time::Duration;

use redis::Cmd;

use crate::{
    id::Id,
    store::{Store, StoreError, script},
    units::Millis,
};

#[derive(Clone, Copy)]
pub struct PollTerms {
    pub lease: Millis,
    pub most_events: usize,
    pub most_bytes: usize,
}

pub struct Polled {
    /// JSON, oldest first.
    pub events: Vec<Vec<u8>>,
    pub has_more: bool,
    /// When events may be there without any hint.
    pub ask_again_in: Option<Duration>,
}

impl Polled {
    pub fn ids(&self) -> Vec<Id> {
        const ID: std::ops::Range<usize> = r#"{"id":""#.len()..r#"{"id":""#.len() + 36;
        self.events.iter().filter_map(|event| str::from_utf8(event.get(ID)?).ok()?.parse().ok()).collect()
    }
}

type Reply = (Vec<Vec<u8>>, bool, i64);

impl Store {
    /// `None` if the channel has been deleted.
    pub async fn poll(&self, channel: Id, terms: PollTerms) -> Result<Option<Polled>, StoreError> {
        let arguments = |command: &mut Cmd| {
            command.arg(channel.to_string()).arg(terms.lease.0).arg(terms.most_events).arg(terms.most_bytes);
        };
        let reply: Option<Reply> = self.link.run(&script::POLL, arguments).await?;
        Ok(reply.map(|(events, has_more, wait_ms)| Polled {
            events,
            has_more,
            ask_again_in: u64::try_from(wait_ms).ok().map(Duration::from_millis),
        }))
    }

    /// Removes these events, and returns how many of them the channel had handed out, unless it has been deleted.
    pub async fn acknowledge(&self, channel: Id, events: &[Id]) -> Result<Option<usize>, StoreError> {
        self.end_leases(channel, "remove", events).await
    }

    /// Ends their lease early.
    pub async fn give_back(&self, channel: Id, events: &[Id]) -> Result<Option<usize>, StoreError> {
        self.end_leases(channel, "return", events).await
    }

    async fn end_leases(&self, channel: Id, fate: &str, events: &[Id]) -> Result<Option<usize>, StoreError> {
        let arguments = |command: &mut Cmd| {
            command.arg(channel.to_string()).arg(fate);
            events.iter().for_each(|id| _ = command.arg(id.to_string()));
        };
        self.link.run(&script::ACKNOWLEDGE, arguments).await
    }
}
