//! The MongoDB collection that holds moved values.
//!
//! A value is kept in documents of the form `{_id, data}`. The first has the reference's name and the start of the value,
//! which for a job is all that a preview needs. The rest of a large value follows in `<name>.1`, `<name>.2` and so on,
//! since a document holds at most 16 MB.
//!
//! Each database has a random id, and the names of its documents start with that. So a process with a wrong `--mongo-url`
//! can tell a value that is elsewhere from one that is lost.

use std::{
    collections::HashMap,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use futures_util::TryStreamExt;
use mongodb::{
    Client, Collection,
    bson::{Document, RawBinaryRef, RawDocumentBuf, doc, raw::cstr, rawdoc, spec::BinarySubtype},
    options::{ClientOptions, ConnectionString, ReadPreference, ReturnDocument, WriteConcern},
};
use tokio::{sync::OnceCell, time::timeout};

use super::reference::Reference;
use crate::{
    codec::record,
    model::job::PREVIEW_BYTES,
    runtime::{disk::DiskReserve, mongo::for_writing},
    store::StoreError,
};

const COLLECTION: &str = "overflow";
const ID_COLLECTION: &str = "overflow_id";
/// A longer name would make Redis allocate more for each reference.
const DATABASE_ID_BYTES: usize = 3;
const RANDOM_NAME_BYTES: usize = 9;
/// After meeting a value that is in another database, a process leaves moved jobs to others for this long.
const WRONG_DATABASE_PAUSE: Duration = Duration::from_secs(5);
const WRONG_DATABASE: &str = "this database is not the one that the data has moved to; check --mongo-url";
const MAX_PART_BYTES: usize = 8 << 20;
/// By default, the driver would wait 30 seconds for a server that is unavailable, and for ever for one that has stalled.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// A job's fields, and the start of its body.
    Preview,
    Whole,
}

pub struct Documents {
    url: ConnectionString,
    disk_reserve: Option<DiskReserve>,
    /// The client is created on first use, and again after a call has stalled.
    collection: Mutex<Option<Collection<RawDocumentBuf>>>,
    is_answering: AtomicBool,
    database_id: OnceCell<String>,
    met_other_database_at: Mutex<Option<Instant>>,
}

impl Documents {
    pub fn new(url: ConnectionString, disk_reserve: Option<DiskReserve>) -> Self {
        Self {
            url,
            disk_reserve,
            collection: Mutex::default(),
            is_answering: true.into(),
            database_id: OnceCell::new(),
            met_other_database_at: Mutex::default(),
        }
    }

    /// Whether moved values can probably be read now.
    pub fn is_readable(&self) -> bool {
        self.is_answering.load(Relaxed) && !self.is_wrong_database()
    }

    fn is_wrong_database(&self) -> bool {
        let met_at = *self.met_other_database_at.lock().unwrap_or_else(PoisonError::into_inner);
        met_at.is_some_and(|time| time.elapsed() < WRONG_DATABASE_PAUSE)
    }

    /// Says why moved values cannot be read, if that is still so.
    pub async fn check(&self) -> Result<(), StoreError> {
        if self.is_wrong_database() {
            return Err(StoreError::Overflow(WRONG_DATABASE.to_owned()));
        }
        self.call(async |collection| collection.find_one(doc! {"_id": ""}).await.map(drop)).await
    }

    /// The first process that asks gives the database its id.
    pub(super) async fn database_id(&self) -> Result<String, StoreError> {
        let find_or_make = async |collection: Collection<RawDocumentBuf>| {
            let ids = collection.client().database(&collection.namespace().db).collection::<Document>(ID_COLLECTION);
            let new_id = doc! {"$setOnInsert": {"id": random_text(DATABASE_ID_BYTES)}};
            for_writing(&ids)
                .await?
                .find_one_and_update(doc! {"_id": "database"}, new_id)
                .upsert(true)
                .return_document(ReturnDocument::After)
                .await
        };
        let read = async || {
            let id = self.call(find_or_make).await?.and_then(|found| Some(found.get_str("id").ok()?.to_owned()));
            id.ok_or_else(|| StoreError::Overflow(format!("the collection {ID_COLLECTION} has been changed")))
        };
        self.database_id.get_or_try_init(read).await.cloned()
    }

    /// Fails if a write could take disk space that Redis needs.
    pub fn check_disk(&self) -> Result<(), StoreError> {
        self.disk_reserve.as_ref().map_or(Ok(()), DiskReserve::check).map_err(StoreError::Overflow)
    }

    /// Returns once MongoDB has the values on disk, and in a replica set once a majority of its servers do.
    pub(super) async fn write(&self, values: &[(Reference, Bytes)]) -> Result<(), StoreError> {
        self.check_disk()?;
        let documents = values.iter().flat_map(|(reference, value)| {
            let (start, rest) = value.split_at(record::preview_len(value, PREVIEW_BYTES).min(MAX_PART_BYTES));
            let parts = [start].into_iter().chain(rest.chunks(MAX_PART_BYTES));
            let document = |(id, bytes)| {
                let mut document = rawdoc! {"_id": id};
                document.append(cstr!("data"), RawBinaryRef { subtype: BinarySubtype::Generic, bytes });
                document
            };
            ids_of(reference, Extent::Whole).zip(parts).map(document)
        });
        let documents: Vec<_> = documents.collect();
        self.call(async move |collection| {
            for_writing(&collection).await?.insert_many(documents).ordered(false).await.map(drop)
        })
        .await
    }

    /// A value that MongoDB has lost reads as empty, like a record that Redis lacks. So does the preview of one that is in
    /// another database, since a handler would otherwise wait for it for ever.
    pub(super) async fn read(&self, references: &[Reference], extent: Extent) -> Result<Vec<Bytes>, StoreError> {
        let ids: Vec<_> = references.iter().flat_map(|reference| ids_of(reference, extent)).collect();
        let find = async move |collection: Collection<RawDocumentBuf>| {
            let batch_size = ids.len() as u32 + 1;
            collection.find(doc! {"_id": {"$in": ids}}).batch_size(batch_size).await?.try_collect().await
        };
        let found: Vec<RawDocumentBuf> = self.call(find).await?;
        let parts: HashMap<_, _> = found.into_iter().filter_map(id_and_data).collect();
        for missing in references.iter().filter(|each| extent == Extent::Whole && !parts.contains_key(&each.document)) {
            if !missing.document.starts_with(&self.database_id().await?) {
                *self.met_other_database_at.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
                return Err(StoreError::Overflow(WRONG_DATABASE.to_owned()));
            }
        }
        let value = |reference: &Reference| {
            let its_parts: Vec<_> = ids_of(reference, extent).filter_map(|id| parts.get(&id).cloned()).collect();
            let value = if let [only] = &its_parts[..] { only.clone() } else { its_parts.concat().into() };
            if extent == Extent::Preview || value.len() == reference.bytes { value } else { Bytes::new() }
        };
        Ok(references.iter().map(value).collect())
    }

    pub(super) async fn delete(&self, references: &[Reference]) -> Result<(), StoreError> {
        let ids: Vec<_> = references.iter().flat_map(|reference| ids_of(reference, Extent::Whole)).collect();
        self.call(async move |collection| {
            for_writing(&collection).await?.delete_many(doc! {"_id": {"$in": ids}}).await.map(drop)
        })
        .await
    }

    async fn call<T, F>(&self, call: impl FnOnce(Collection<RawDocumentBuf>) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = mongodb::error::Result<T>>,
    {
        let answer = match timeout(CALL_TIMEOUT, async { call(self.collection().await?).await }).await {
            // The rest of the driver's message lists its servers.
            Ok(answer) => answer.map_err(|error| {
                format!("{:.300}", error.kind.to_string().split(". Topology").next().unwrap_or_default())
            }),
            Err(_) => {
                // If one connection has stalled, the others probably have too.
                self.collection.lock().unwrap_or_else(PoisonError::into_inner).take();
                Err("it did not answer".to_owned())
            }
        };
        self.is_answering.store(answer.is_ok(), Relaxed);
        answer.map_err(StoreError::Overflow)
    }

    async fn collection(&self) -> mongodb::error::Result<Collection<RawDocumentBuf>> {
        if let Some(collection) = &*self.collection.lock().unwrap_or_else(PoisonError::into_inner) {
            return Ok(collection.clone());
        }
        let mut options = ClientOptions::parse(self.url.clone()).await?;
        options.server_selection_timeout.get_or_insert(CONNECT_TIMEOUT);
        options.app_name.get_or_insert_with(|| "relayer".to_owned());
        // These documents are the only copy of accepted work, so the URL may not ask for weaker writes or stale reads.
        options.write_concern.insert(WriteConcern::majority()).journal = Some(true);
        (options.selection_criteria, options.read_concern) = (Some(ReadPreference::Primary.into()), None);
        let client = Client::with_options(options)?;
        let collection = client.default_database().unwrap_or_else(|| client.database("relayer")).collection(COLLECTION);
        Ok(self.collection.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(collection).clone())
    }
}

/// A name for a new document, or what the names of one batch's documents start with.
pub(super) fn new_name(database_id: &str) -> String {
    database_id.to_owned() + &random_text(RANDOM_NAME_BYTES)
}

fn random_text(bytes: usize) -> String {
    // The version and the variant of a UUID are in its bytes 6 and 8.
    let (first, second) = (uuid::Uuid::new_v4().into_bytes(), uuid::Uuid::new_v4().into_bytes());
    BASE64_URL_SAFE_NO_PAD.encode(&[&first[..6], &second[..6]].concat()[..bytes])
}

/// The ids of the documents that a value may have, in order. The last may not exist.
fn ids_of(reference: &Reference, extent: Extent) -> impl Iterator<Item = String> {
    let has_more = extent == Extent::Whole && reference.bytes > PREVIEW_BYTES;
    let further = 1..=if has_more { reference.bytes.div_ceil(MAX_PART_BYTES) } else { 0 };
    [reference.document.clone()].into_iter().chain(further.map(|number| format!("{}.{number}", reference.document)))
}

fn id_and_data(document: RawDocumentBuf) -> Option<(String, Bytes)> {
    let bytes = Bytes::from(document.into_bytes());
    let document = mongodb::bson::RawDocument::from_bytes(&bytes).ok()?;
    Some((document.get_str("_id").ok()?.to_owned(), bytes.slice_ref(document.get_binary("data").ok()?.bytes)))
}
