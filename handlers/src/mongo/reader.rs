//! Queries of the history. Users' text goes in only as a value to compare with, never as an operator.

use std::time::Duration;

use mongodb::{
    bson::{Document, RawBsonRef, RawDocument, doc, oid::ObjectId},
    error::ErrorKind,
    options::Hint,
};
use relayer_shared::model::{event::EventKind, id::Id, qstash, view};
use serde_json::Value;
use tokio::time::timeout;

use super::{Database, FORMAT_FIELD, TAGS_FIELD, document_id, indexes};

pub(super) const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// How many documents to fetch in one call. Documents can be large, and a page may be full before it has used all that
/// were fetched.
const DOCUMENTS_PER_CALL: usize = 50;

#[derive(Debug)]
pub enum HistoryError {
    BadCursor,
    /// MongoDB could not be queried. The string is the cause, for the log.
    Unavailable(String),
}

/// Which events of jobs from QStash's API to search for. An empty list of ids matches every job.
pub struct TagFilter<'a> {
    pub owner: &'a str,
    pub ids: &'a [Id],
    pub states: &'a [EventKind],
    /// Here its times are those of the events.
    pub filter: &'a qstash::filter::Filter,
}

#[derive(Default, serde::Serialize)]
pub struct Page {
    pub events: Vec<Value>,
    /// For each event, the cursor that it would give if it were the last.
    #[serde(skip)]
    pub positions: Vec<String>,
    /// Where the next page starts, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cursor: Option<String>,
}

impl Page {
    /// A page ends early once its documents add up to this many bytes.
    pub const MAX_BYTES: usize = 4 << 20;
}

pub(super) struct Query {
    pub filter: Document,
    pub index: Hint,
    /// The field that orders the results and makes the cursor, and its direction.
    pub order: (&'static str, i32),
}

/// Gives up on a query that takes too long.
pub(super) async fn in_time<T>(query: impl Future<Output = mongodb::error::Result<T>>) -> Result<T, HistoryError> {
    let answer = timeout(QUERY_TIMEOUT, query).await.map_err(|late| HistoryError::Unavailable(late.to_string()))?;
    answer.map_err(|error| HistoryError::Unavailable(error.kind.to_string()))
}

/// Whether a query names an index that is not there. That happens after the collection was dropped, or after an upgrade,
/// until a consumer has made the indexes.
pub(super) fn lacks_index(error: &mongodb::error::Error) -> bool {
    // MongoDB has no code of its own for a hint that names a missing index.
    const BAD_VALUE: i32 = 2;
    matches!(&*error.kind, ErrorKind::Command(refusal) if refusal.code == BAD_VALUE)
}

impl Database {
    /// One job's states, oldest first.
    pub async fn history_of(
        &self,
        id: Id,
        owner: Option<&str>,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page, HistoryError> {
        let after: i64 = cursor.map_or(Ok(-1), str::parse).map_err(|_| HistoryError::BadCursor)?;
        let mut filter = doc! {"id": id.to_string(), "seq": {"$gt": after}};
        filter.extend(owner.map(|owner| ("owner".to_owned(), owner.into())));
        self.page(Query { filter, index: Hint::Keys(indexes::by_job()), order: ("seq", 1) }, limit).await
    }

    /// The job that was queued last with this name.
    pub async fn latest_named(&self, owner: &str, name: &str) -> Result<Option<Id>, HistoryError> {
        let filter = doc! {"owner": owner, "name": name, "state": EventKind::Pending.name()};
        let page = self.page(Query { filter, index: Hint::Keys(indexes::by_name()), order: ("_id", -1) }, 1).await?;
        Ok(page.events.first().and_then(|event| event["id"].as_str()?.parse().ok()))
    }

    /// The events that match, newest first. The page starts with the event whose position is `first`.
    pub async fn search_tags(
        &self,
        wanted: &TagFilter<'_>,
        first: Option<&str>,
        limit: usize,
    ) -> Result<Page, HistoryError> {
        let TagFilter { owner, ids, states, filter: qstash::filter::Filter { tags, since, until } } = wanted;
        let first = first.map(ObjectId::parse_str).transpose().map_err(|_| HistoryError::BadCursor)?;
        let mut range = doc! {
            "$gte": document_id::first_at(since.unwrap_or(0)),
            "$lt": document_id::first_at(until.map_or(i64::MAX, |until| until.saturating_add(1))),
        };
        range.extend(first.map(|first| ("$lte".to_owned(), first.into())));
        let mut conditions: Vec<_> = tags.iter().map(|any_of| doc! {TAGS_FIELD: {"$in": any_of}}).collect();
        if conditions.is_empty() {
            conditions.push(doc! {TAGS_FIELD: qstash::filter::ANY});
        }
        if !ids.is_empty() {
            conditions.push(doc! {"id": {"$in": ids.iter().map(Id::to_string).collect::<Vec<_>>()}});
        }
        let states: Vec<_> = states.iter().map(|state| state.name()).collect();
        let filter = doc! {"owner": owner, "state": {"$in": states}, "_id": range, "$and": conditions};
        let index = Hint::Keys(if ids.is_empty() { indexes::by_tag() } else { indexes::by_job() });
        self.page(Query { filter, index, order: ("_id", -1) }, limit).await
    }

    async fn page(&self, query: Query, limit: usize) -> Result<Page, HistoryError> {
        in_time(self.read_page(query, limit)).await
    }

    pub(super) async fn read_page(
        &self,
        Query { filter, index, order: (key, direction) }: Query,
        limit: usize,
    ) -> mongodb::error::Result<Page> {
        let states = &self.collections().await?.states;
        let find = || {
            states
                .find(filter.clone())
                .sort(doc! {key: direction})
                .limit(limit as i64 + 1)
                .batch_size(DOCUMENTS_PER_CALL.min(limit + 1) as u32)
                .max_time(QUERY_TIMEOUT)
        };
        let mut found = match find().hint(index).await {
            Err(error) if lacks_index(&error) => find().await?,
            found => found?,
        };
        let (mut page, mut bytes) = (Page::default(), 0);
        while found.advance().await? {
            if page.events.len() == limit || bytes >= Page::MAX_BYTES {
                page.cursor = page.positions.last().cloned();
                break;
            }
            let document = found.current();
            page.positions.push(match document.get(key)? {
                Some(RawBsonRef::ObjectId(id)) => id.to_hex(),
                seq => seq.map_or(Value::Null, json).to_string(),
            });
            bytes += document.as_bytes().len();
            page.events.push(object(document, &["_id", FORMAT_FIELD, TAGS_FIELD]));
        }
        Ok(page)
    }
}

/// Converts BSON to JSON. We do not use the driver's conversion, which would mistake a header named `$date` for a date.
fn json(value: RawBsonRef<'_>) -> Value {
    match value {
        RawBsonRef::String(text) => text.into(),
        RawBsonRef::Int32(number) => number.into(),
        RawBsonRef::Int64(number) => number.into(),
        RawBsonRef::Double(number) => number.into(),
        RawBsonRef::Boolean(value) => value.into(),
        RawBsonRef::DateTime(date) => view::date(date.timestamp_millis()).into(),
        RawBsonRef::Array(items) => items.into_iter().flatten().map(json).collect(),
        RawBsonRef::Document(document) => object(document, &[]),
        _ => Value::Null,
    }
}

fn object(document: &RawDocument, without: &[&str]) -> Value {
    let fields = document.iter().flatten().filter(|(name, _)| !without.contains(&name.as_str()));
    fields.map(|(name, value)| (name.as_str().to_owned(), json(value))).collect()
}
