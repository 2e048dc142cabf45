//! The steps that move one batch of values, and that delete the documents which nothing refers to any longer.
//!
//! A move names its documents in Redis, writes them to MongoDB, and only then replaces the values with references. So a
//! crash at any point loses no value, and leaves no document that Redis does not know of.

use bytes::Bytes;
use serde::{Deserialize, Serialize, Serializer};

use super::{documents::new_name, reading::EVENT_SEPARATOR, reference::Reference};
use crate::{
    codec::record::{self, RecordError},
    model::{id::Partition, idempotency::IdempotencyKey, lane::Lane},
    store::{
        Store, StoreError,
        queue::positions::{ListPosition, SetPosition},
        redis::script::{Payload, PayloadRange, Payloads, script},
    },
};

/// Where values to move are looked for, and how far the search has got.
#[derive(Clone, Serialize, Deserialize)]
pub struct Source {
    pub kind: SourceKind,
    pub lane: Option<Lane>,
    pub in_list: Option<ListPosition>,
    pub in_set: Option<SetPosition>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceKind {
    Lane,
    HeldBack,
    Events,
    Timers,
    DeadLetters,
    Results,
}

#[derive(Serialize)]
struct Choose<'a> {
    #[serde(rename = "name_prefix", serialize_with = "new_name_prefix")]
    database_id: String,
    max_bytes: usize,
    sources: &'a [Source],
}

/// A call whose reply is lost is encoded and sent again, and may then choose other values. Each try needs names of its own.
/// The first try's entries stay on the list of unreferenced documents, and would delete any later document of the same name.
fn new_name_prefix<S: Serializer>(database_id: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&new_name(database_id))
}

#[derive(Deserialize)]
struct ChooseReply {
    chosen: Vec<Chosen>,
    sources: Vec<Source>,
    /// How many of the sources were searched to their end.
    finished: usize,
}

#[derive(Serialize, Deserialize)]
struct Chosen {
    kind: ValueKind,
    /// The document's name, and the value's size.
    document: String,
    /// The id of the job, or of the page's channel.
    id: String,
    lane: Option<Lane>,
    /// A result's deadline.
    deadline: Option<String>,
    /// Where a page starts in its channel's queue.
    index: Option<usize>,
    #[serde(skip_serializing)]
    parts: PayloadRange,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ValueKind {
    Job,
    Result,
    Page,
}

script!("overflow/choose.lua": Choose<'_> => ChooseReply);

#[derive(Serialize)]
struct Replace<'a> {
    values: Vec<Replacement<'a>>,
}

#[derive(Serialize)]
struct Replacement<'a> {
    #[serde(flatten)]
    chosen: &'a Chosen,
    /// A job's reference keeps its idempotency key, so that cancelling a whole lane needs no MongoDB.
    idempotency_key: Option<String>,
    /// A page's number of events, and those at its ends.
    count: usize,
    first_event: Option<Payload>,
    last_event: Option<Payload>,
}

#[derive(Deserialize)]
struct ReplaceReply {
    moved_bytes: usize,
}

script!("overflow/replace.lua": Replace<'_> => ReplaceReply);

#[derive(Serialize)]
struct TakeUnreferenced {
    deleted: Vec<String>,
    /// The documents that are in another database, which a consumer with the right `--mongo-url` must delete.
    postponed: Vec<String>,
}

#[derive(Deserialize)]
struct TakeUnreferencedReply {
    documents: Vec<String>,
}

script!("overflow/unreferenced.lua": TakeUnreferenced => TakeUnreferencedReply);

pub struct Moved {
    pub bytes: usize,
    /// How many of the sources were searched to their end.
    pub finished_sources: usize,
}

impl Store {
    /// Moves about `max_bytes` from the first of these sources, and notes in them how far it got.
    pub(super) async fn move_batch(
        &self,
        partition: Partition,
        sources: &mut [Source],
        max_bytes: usize,
    ) -> Result<Moved, StoreError> {
        let client = self.client(partition);
        let request = Choose { database_id: self.overflow()?.database_id().await?, max_bytes, sources };
        let (reply, parts) =
            client.run_replicated_if(&request, Payloads::NONE, |reply| !reply.chosen.is_empty()).await?;
        let mut bytes = 0;
        if !reply.chosen.is_empty() {
            let value = |chosen: &Chosen| {
                let value = match parts.range(chosen.parts) {
                    [only] => only.clone(),
                    events => events.join(&EVENT_SEPARATOR).into(),
                };
                Ok((Reference::parse(&chosen.document).ok_or(RecordError::Corrupt)?, value))
            };
            self.overflow()?.write(&reply.chosen.iter().map(value).collect::<Result<Vec<_>, RecordError>>()?).await?;

            let mut payloads = Payloads::default();
            let values =
                reply.chosen.iter().map(|chosen| Replacement::new(chosen, parts.range(chosen.parts), &mut payloads));
            let request = Replace { values: values.collect() };
            bytes = client.run_with(&request, &payloads).await?.0.moved_bytes;
        }
        sources.iter_mut().zip(reply.sources).for_each(|(source, advanced)| *source = advanced);
        Ok(Moved { bytes, finished_sources: reply.finished })
    }

    /// Deletes up to `max_pages` of unreferenced documents. We wait for Redis's replicas first, since a failover could
    /// otherwise bring back a reference to a document that is gone.
    pub(in crate::store) async fn delete_unreferenced(
        &self,
        partition: Partition,
        max_pages: usize,
    ) -> Result<(), StoreError> {
        let mut request = TakeUnreferenced { deleted: Vec::new(), postponed: Vec::new() };
        for page in 0..=max_pages {
            let has_any = |reply: &TakeUnreferencedReply| !reply.documents.is_empty();
            let due = self.client(partition).run_replicated_if(&request, Payloads::NONE, has_any).await?.0.documents;
            if due.is_empty() || page == max_pages {
                break;
            }
            let (documents, database) = (self.overflow()?, self.overflow()?.database_id().await?);
            let (deleted, postponed): (Vec<_>, _) = due.into_iter().partition(|name| name.starts_with(&database));
            documents.delete(&Vec::from_iter(deleted.iter().filter_map(|text| Reference::parse(text)))).await?;
            request = TakeUnreferenced { deleted, postponed };
        }
        Ok(())
    }
}

impl<'a> Replacement<'a> {
    fn new(chosen: &'a Chosen, parts: &[Bytes], payloads: &mut Payloads) -> Self {
        let job = parts
            .first()
            .filter(|_| chosen.kind == ValueKind::Job)
            .and_then(|job| record::decode_job_preview(job.clone()).ok());
        let mut event = |event: Option<&Bytes>| {
            event.filter(|_| chosen.kind == ValueKind::Page).map(|event| payloads.add(event.clone()))
        };
        Self {
            chosen,
            idempotency_key: job.and_then(|job| IdempotencyKey::key_of(&job)),
            count: parts.len(),
            first_event: event(parts.first()),
            last_event: event(parts.last()),
        }
    }
}
