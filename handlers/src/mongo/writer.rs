//! The `mongodb` handler, which writes job events to the history.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, bail, ensure};
use mongodb::{
    Collection,
    bson::{DateTime, RawDocumentBuf},
    error::{ErrorKind, InsertManyError, Result},
};
use relayer_shared::{model::qstash::filter::tags_of, runtime::mongo::for_writing};
use serde::{Serialize, Serializer, ser::SerializeMap};
use tokio::time::timeout;

use super::{Database, FORMAT, FORMAT_FIELD, TAGS_FIELD, document_id, indexes};
use crate::{Event, Handler, Setup, async_trait, settings::Lifetime};

const DUPLICATE_KEY: i32 = 11000;
/// The first timeout for a write, without which the driver would wait for ever on a stalled connection. The timeout
/// doubles each time that it expires, in case the server is only slow.
const FIRST_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TIMEOUT: Duration = Duration::from_secs(80);
/// Indexes are checked this often while events come, in case a collection was dropped.
const INDEX_CHECK_INTERVAL: Duration = Duration::from_secs(10);

struct Writer {
    database: Database,
    ttl: Option<Lifetime>,
    indexed_at: Option<Instant>,
    max_wait: Duration,
}

pub fn build(setup: &Setup) -> anyhow::Result<Box<dyn Handler>> {
    setup.no_options()?;
    // The name is fixed because a listener that has only `--mongo-url` registers the handler under its default name.
    // With another name here there would be two handlers, and no consumer would run the second.
    ensure!(setup.name == super::TYPE, "a handler of this type takes no other name");
    let database = Database::new(setup.settings)?.context("it needs --mongo-url")?;
    Ok(Box::new(Writer { database, ttl: setup.settings.history_ttl, indexed_at: None, max_wait: FIRST_TIMEOUT }))
}

#[async_trait]
impl Handler for Writer {
    async fn handle(&mut self, events: &[Event]) -> anyhow::Result<()> {
        self.database.check_disk()?;
        let Ok(written) = timeout(self.max_wait, self.write(events)).await else {
            self.max_wait = (2 * self.max_wait).min(MAX_TIMEOUT);
            self.database.disconnect();
            bail!("MongoDB did not answer");
        };
        self.max_wait = FIRST_TIMEOUT;
        written.map_err(|error| anyhow!("MongoDB: {:.300}", error.kind.to_string()))
    }
}

impl Writer {
    async fn write(&mut self, events: &[Event]) -> Result<()> {
        let collections = self.database.collections().await?;
        if self.indexed_at.is_none_or(|at| at.elapsed() > INDEX_CHECK_INTERVAL) {
            let were_missing = indexes::ensure(collections).await?;
            // The expiry is not set at every check, or consumers with different `--history-ttl` values would keep
            // rebuilding each other's index.
            if were_missing || self.indexed_at.is_none() {
                tokio::try_join!(
                    indexes::set_expiry(&collections.states, self.ttl),
                    indexes::set_expiry(&collections.errors, self.ttl)
                )?;
            }
            self.indexed_at = Some(Instant::now());
        }
        let (states, errors) = events.iter().map(Stored).partition(|stored| stored.0.state.is_state());
        tokio::try_join!(insert(&collections.states, states), insert(&collections.errors, errors)).map(drop)
    }
}

/// Inserts the documents. Duplicate keys are ignored, since they mean that an earlier try already wrote those events.
async fn insert(collection: &Collection<RawDocumentBuf>, documents: Vec<Stored<'_>>) -> Result<()> {
    if documents.is_empty() {
        return Ok(());
    }
    let collection = for_writing(collection).await?.clone_with_type::<Stored>();
    let Err(error) = collection.insert_many(documents).ordered(false).await else {
        return Ok(());
    };
    match &*error.kind {
        ErrorKind::InsertMany(InsertManyError { write_errors: Some(refusals), write_concern_error: None, .. })
            if refusals.iter().all(|refusal| refusal.code == DUPLICATE_KEY) =>
        {
            Ok(())
        }
        _ => Err(error),
    }
}

/// An event as a MongoDB document. It is serialized straight to BSON and not by way of JSON, so that a header named
/// `$date` is not mistaken for a date.
struct Stored<'a>(&'a Event);

impl Serialize for Stored<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        let mut document = serializer.serialize_map(None)?;
        document.serialize_entry("_id", &document_id::of(self.0))?;
        document.serialize_entry(FORMAT_FIELD, &FORMAT)?;
        self.0.write(&mut document, DateTime::from_millis)?;
        if let Some(summary) = self.0.task.as_ref().and_then(|task| task.qstash.as_ref()) {
            document.serialize_entry(TAGS_FIELD, &tags_of(summary))?;
        }
        document.end()
    }
}
