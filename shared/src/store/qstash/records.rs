//! Reads and changes a user's named records.

use bytes::Bytes;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    codec::record,
    model::qstash::{Queue, signing::SigningKeys, url_group::UrlGroup},
    store::{
        Store, StoreError,
        redis::{
            records::{RecordRefusal, WriteResult},
            script::{Payload, Payloads, script},
        },
        usage::shares::{ByteLimits, OverShare},
    },
};

pub trait UserRecord: Clone + PartialEq + Serialize + DeserializeOwned {
    /// The part of the key's name that says what it holds.
    const KIND: &str;
    /// Whether the record needs room within the user's limits.
    const MAY_BE_REFUSED: bool = true;
}

impl UserRecord for Queue {
    const KIND: &str = "queues";
}

impl UserRecord for UrlGroup {
    const KIND: &str = "url_groups";
}

/// Jobs that were accepted need their keys, however full Redis is.
impl UserRecord for SigningKeys {
    const KIND: &str = "keys";
    const MAY_BE_REFUSED: bool = false;
}

#[derive(Serialize)]
struct Read<'a> {
    kind: &'a str,
    owner: &'a str,
    name: Option<&'a str>,
}

#[derive(Deserialize)]
struct ReadReply {
    records: Vec<NamedRecord>,
}

#[derive(Deserialize)]
struct NamedRecord {
    name: String,
    record: Payload,
}

script!("qstash/read.lua": Read<'_> => ReadReply);

#[derive(Serialize)]
struct Write<'a> {
    kind: &'a str,
    owner: &'a str,
    name: &'a str,
    expected: Option<Payload>,
    new: Option<Payload>,
    may_be_refused: bool,
    byte_limits: ByteLimits,
}

#[derive(Deserialize)]
struct WriteReply {
    result: WriteResult,
    over_share: Option<OverShare>,
}

script!("qstash/write.lua": Write<'_> => WriteReply, waits_for_replicas);

impl Store {
    /// All of the user's records of one kind, in the order of their names.
    pub async fn records<T: UserRecord>(&self, owner: &str) -> Result<Vec<(String, T)>, StoreError> {
        let mut stored = self.read_records(Read { kind: T::KIND, owner, name: None }).await?;
        stored.sort();
        stored.into_iter().map(|(name, stored)| Ok((name, record::decode(&stored)?))).collect()
    }

    pub async fn record<T: UserRecord>(&self, owner: &str, name: &str) -> Result<Option<T>, StoreError> {
        let stored = self.read_records(Read { kind: T::KIND, owner, name: Some(name) }).await?.pop();
        Ok(stored.map(|(_, stored)| record::decode(&stored)).transpose()?)
    }

    /// Replaces a record with what `change` makes of it, where `None` is no record. `change` is called again if someone
    /// else has changed the record meanwhile. Returns the record as it was, and as it is now.
    pub async fn change_record<T: UserRecord>(
        &self,
        (owner, name): (&str, &str),
        change: impl Fn(Option<T>) -> Result<Option<T>, String>,
    ) -> Result<[Option<T>; 2], RecordRefusal> {
        loop {
            let stored = self.read_records(Read { kind: T::KIND, owner, name: Some(name) }).await?.pop();
            let old: Option<T> = stored.as_ref().map(|(_, stored)| record::decode(stored)).transpose()?;
            let (new, mut payloads) = (change(old.clone()).map_err(RecordRefusal::Invalid)?, Payloads::default());
            if new == old {
                return Ok([old, new]);
            }
            let request = Write {
                kind: T::KIND,
                owner,
                name,
                expected: stored.map(|(_, stored)| payloads.add(stored)),
                new: new.as_ref().map(|new| payloads.add(record::encode(new))),
                may_be_refused: T::MAY_BE_REFUSED,
                byte_limits: self.byte_limits(self.partitions().home, vec![owner]).await,
            };
            let (WriteReply { result, over_share }, _) = self.home().run_with(&request, &payloads).await?;
            match result {
                WriteResult::Done => return Ok([old, new]),
                WriteResult::Changed => {}
                WriteResult::TooMany => return Err(over_share.map_or(RecordRefusal::TooMany, RecordRefusal::OverShare)),
                WriteResult::Full => return Err(self.home().full_error().await.into()),
            }
        }
    }

    async fn read_records(&self, request: Read<'_>) -> Result<Vec<(String, Bytes)>, StoreError> {
        let (reply, payloads) = self.home().run_with(&request, Payloads::NONE).await?;
        Ok(reply.records.into_iter().map(|found| (found.name, payloads.get(found.record))).collect())
    }
}
