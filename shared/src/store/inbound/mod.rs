//! Stores inbound addresses.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    RecordRefusal, Store, StoreError,
    redis::{
        records::WriteResult,
        script::{Payload, Payloads, script},
    },
};
use crate::{codec::record, model::inbound::Inbound};

/// How long a process goes on using an address as it last read it.
const MAX_CACHE_AGE: Duration = Duration::from_millis(500);

type Cached = HashMap<String, (Instant, Arc<Inbound>)>;

#[derive(Default)]
pub(super) struct InboundCache(Mutex<Cached>);

#[derive(Serialize)]
struct Read<'a> {
    name: &'a str,
}

#[derive(Deserialize)]
struct ReadReply {
    record: Option<Payload>,
}

script!("inbound/read.lua": Read<'_> => ReadReply);

#[derive(Serialize)]
struct List<'a> {
    owner: Option<&'a str>,
    after: &'a str,
    count: usize,
}

#[derive(Deserialize)]
struct ListReply {
    addresses: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    record: Payload,
}

script!("inbound/list.lua": List<'_> => ListReply);

#[derive(Serialize)]
struct Write<'a> {
    name: &'a str,
    owner: &'a str,
    expected: Option<Payload>,
    new: Option<Payload>,
    max_of_owner: usize,
}

#[derive(Deserialize)]
struct WriteReply {
    result: WriteResult,
}

script!("inbound/write.lua": Write<'_> => WriteReply, waits_for_replicas);

impl Store {
    fn cached_inbound(&self) -> MutexGuard<'_, Cached> {
        self.0.inbound.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the address existed when this process last looked.
    pub fn has_seen_inbound(&self, name: &str) -> bool {
        self.cached_inbound().contains_key(name)
    }

    /// The address as it was at most half a second ago.
    pub async fn recent_inbound(&self, name: &str) -> Result<Option<Arc<Inbound>>, StoreError> {
        let recent = self.cached_inbound().get(name).filter(|(read_at, _)| read_at.elapsed() < MAX_CACHE_AGE).cloned();
        if let Some((_, inbound)) = recent {
            return Ok(Some(inbound));
        }
        let (asked, found) = (Instant::now(), self.inbound(name).await?.map(Arc::new));
        match &found {
            Some(inbound) => self.cached_inbound().insert(name.to_owned(), (asked, inbound.clone())),
            None => self.cached_inbound().remove(name),
        };
        Ok(found)
    }

    pub async fn inbound(&self, name: &str) -> Result<Option<Inbound>, StoreError> {
        Ok(self.inbound_record(name).await?.map(|stored| record::decode(&stored)).transpose()?)
    }

    async fn inbound_record(&self, name: &str) -> Result<Option<Bytes>, StoreError> {
        let (reply, payloads) = self.home().run_with(&Read { name }, Payloads::NONE).await?;
        Ok(reply.record.map(|record| payloads.get(record)))
    }

    /// Up to `count` addresses, by owner and then by name. `after` is `<owner> <name>`, or empty for the first page.
    pub async fn list_inbound(
        &self,
        owner: Option<&str>,
        after: &str,
        count: usize,
    ) -> Result<Vec<(String, Inbound)>, StoreError> {
        let (reply, payloads) = self.home().run_with(&List { owner, after, count }, Payloads::NONE).await?;
        reply
            .addresses
            .into_iter()
            .map(|listed| Ok((listed.name, record::decode(&payloads.get(listed.record))?)))
            .collect()
    }

    /// Replaces an address with what `change` makes of it, where `None` is no address. `change` must keep the owner, and
    /// is called again if someone else has changed the address meanwhile. Returns it as it was, and as it is now.
    pub async fn change_inbound<E>(
        &self,
        (name, max_of_owner): (&str, usize),
        change: impl Fn(Option<&Inbound>) -> Result<Option<Inbound>, E>,
    ) -> Result<Result<[Option<Inbound>; 2], E>, RecordRefusal> {
        loop {
            let stored = self.inbound_record(name).await?;
            let old: Option<Inbound> = stored.as_deref().map(record::decode).transpose()?;
            let (new, mut payloads) = match change(old.as_ref()) {
                Ok(new) => (new, Payloads::default()),
                Err(error) => return Ok(Err(error)),
            };
            let request = Write {
                name,
                owner: new.as_ref().or(old.as_ref()).map_or("", |inbound| &inbound.owner),
                expected: stored.map(|stored| payloads.add(stored)),
                new: new.as_ref().map(|new| payloads.add(record::encode(new))),
                max_of_owner,
            };
            match self.home().run_with(&request, &payloads).await?.0.result {
                WriteResult::Done => {
                    self.cached_inbound().remove(name);
                    return Ok(Ok([old, new]));
                }
                WriteResult::Changed => {}
                WriteResult::TooMany => return Err(RecordRefusal::TooMany),
                WriteResult::Full => return Err(self.home().full_error().await.into()),
            }
        }
    }
}
