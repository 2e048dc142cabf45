//! Creates the history's indexes: those for queries, and the TTL index that expires old documents.

use mongodb::{
    Collection, IndexModel,
    bson::{Document, RawDocumentBuf, doc},
    error::{ErrorKind, Result},
    options::{Hint, IndexOptions},
};
use relayer_shared::{
    codec::units::Millis,
    model::{user::ADMIN, view::NO_TOPIC},
};

use super::{FORMAT_FIELD, TAGS_FIELD, database::Collections};
use crate::settings::Lifetime;

/// The name of the TTL index when `--history-ttl` is set. It applies to all documents.
const FOR_ALL: &str = "history_ttl";
/// The name of the TTL index for the default lifetime. It covers only documents that are written after it was created,
/// since earlier ones were written to be kept.
const FOR_NEW: &str = "history_default_ttl";
const DEFAULT_TTL: Millis = Millis::hours(90 * 24);
/// The longest lifetime that MongoDB accepts, in seconds.
const MAX_TTL: u64 = i32::MAX as u64;

pub const TARGET_FIELD: &str = "task.target";
pub const STATUS_FIELD: &str = "result.statusCode";
pub const FIRST_BAD_STATUS: i32 = 300;
/// Format 1's indexes for listings. The wide index and those of [`Listing`] take their place.
const REPLACED_INDEXES: [&str; 4] =
    ["state_1__id_1", "owner_1_state_1__id_1", "topic_1_state_1__id_1", "owner_1_topic_1_state_1__id_1"];

pub fn by_job() -> Document {
    doc! {"id": 1, "seq": 1}
}

pub fn by_name() -> Document {
    doc! {"name": 1, "state": 1, "_id": 1, "owner": 1}
}

pub fn by_trace() -> Document {
    doc! {"traceID": 1, "state": 1, "_id": 1}
}

/// Lists all jobs by time. It also has the fields that no index can have in order, such as a part of a URL, so that a search
/// for them need not read the documents.
pub fn wide() -> Document {
    doc! {"state": 1, "_id": 1, TARGET_FIELD: 1, STATUS_FIELD: 1, "lane": 1, "owner": 1, "topic": 1}
}

/// Like the wide index, but only of the events whose answer was no 2xx, which in a healthy deployment are few.
pub fn by_bad_status() -> Document {
    doc! {STATUS_FIELD: 1, "state": 1, "_id": 1, TARGET_FIELD: 1, "lane": 1, "owner": 1, "topic": 1}
}

pub fn by_event() -> Document {
    doc! {"event": 1, "state": 1, "_id": 1}
}

pub fn by_tag() -> Document {
    doc! {"owner": 1, TAGS_FIELD: 1, "state": 1, "_id": 1}
}

/// An index that covers only the documents that have this field, so that other jobs do not pay for it.
fn only_where_present(field: &str, keys: Document) -> IndexModel {
    only_where(doc! {field: {"$exists": true}}, keys)
}

fn only_where(condition: Document, keys: Document) -> IndexModel {
    let options = IndexOptions::builder().partial_filter_expression(condition);
    IndexModel::builder().keys(keys).options(options.build()).build()
}

/// The indexes for listing one owner's or one topic's events. Each includes `state`. A listing with no state filter merges
/// one scan for each state, which saves a further index for each combination of filters.
///
/// Every index makes a write dearer, and these tell nothing about the events that have the default owner or topic. So
/// they leave those events out. MongoDB has no partial index for "not equal", so each has two halves: one for the
/// values below the default, and one for those above it.
#[derive(Clone, Copy)]
pub enum Listing {
    Owner,
    Topic,
    OwnerAndTopic,
}

impl Listing {
    /// The last of the fields is the one whose default value is left out.
    fn fields_and_default(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::Owner => (&["owner"], ADMIN),
            Self::Topic => (&["topic"], NO_TOPIC),
            Self::OwnerAndTopic => (&["owner", "topic"], NO_TOPIC),
        }
    }

    fn name_of_half(self, is_below: bool) -> String {
        let (fields, default) = self.fields_and_default();
        format!("{}_{}_{default}", fields.join("_"), if is_below { "below" } else { "above" })
    }

    /// The half that has this owner, or this topic if the index has topics.
    pub fn half_with(self, value: &str) -> Hint {
        Hint::Name(self.name_of_half(value < self.fields_and_default().1))
    }

    fn halves(self) -> [IndexModel; 2] {
        let (fields, default) = self.fields_and_default();
        [(true, "$lt"), (false, "$gt")].map(|(is_below, operator)| {
            let keys = fields.iter().chain(&["state", "_id"]).map(|field| ((*field).to_owned(), 1.into()));
            let mut index = only_where(doc! {fields[fields.len() - 1]: {operator: default}}, keys.collect());
            index.options.get_or_insert_default().name = Some(self.name_of_half(is_below));
            index
        })
    }
}

/// Creates the indexes for queries. Returns whether a collection had none, as happens after it was dropped.
pub async fn ensure(Collections { states, errors }: &Collections) -> Result<bool> {
    let names = states.list_index_names().await.unwrap_or_default();
    let were_there = names.len() > 1 && errors.list_index_names().await.is_ok_and(|names| names.len() > 1);
    let listings = [Listing::Owner, Listing::Topic, Listing::OwnerAndTopic].into_iter().flat_map(Listing::halves);
    let complete = [wide(), by_job()].map(|keys| IndexModel::builder().keys(keys).build());
    states
        .create_indexes(listings.chain(complete).chain([
            only_where_present("name", by_name()),
            only_where(doc! {STATUS_FIELD: {"$gte": FIRST_BAD_STATUS}}, by_bad_status()),
            only_where_present("traceID", by_trace()),
            only_where_present("event", by_event()),
            only_where_present(TAGS_FIELD, by_tag()),
        ]))
        .await?;
    errors.create_index(IndexModel::builder().keys(by_job()).build()).await?;
    for name in names.into_iter().filter(|name| REPLACED_INDEXES.contains(&&**name)) {
        drop_index(states, name).await?;
    }
    Ok(!were_there)
}

pub async fn set_expiry(collection: &Collection<RawDocumentBuf>, setting: Option<Lifetime>) -> Result<()> {
    let wanted = match setting {
        None => Some((FOR_NEW.to_owned(), DEFAULT_TTL)),
        Some(Lifetime::Limited(ttl)) => Some((FOR_ALL.to_owned(), Millis::seconds(ttl.0.div_ceil(1000).min(MAX_TTL)))),
        Some(Lifetime::Forever) => None,
    };
    let (mut indexes, mut is_there) = (collection.list_indexes().await?, false);
    while indexes.advance().await? {
        let IndexOptions { name, expire_after, .. } = indexes.deserialize_current()?.options.unwrap_or_default();
        let found = name.filter(|name| name == FOR_ALL || name == FOR_NEW).zip(expire_after.map(Millis::from));
        match found {
            Some((name, from)) if wanted.as_ref().is_none_or(|wanted| (&wanted.0, wanted.1) != (&name, from)) => {
                let to = wanted.as_ref().map_or("for ever".to_owned(), |(_, ttl)| ttl.to_string());
                tracing::warn!(collection = collection.name(), %from, to, "changing how long history is kept (--history-ttl)");
                // We drop the index and create it again, since changing it in place needs more than the `readWrite`
                // role.
                drop_index(collection, name).await?;
            }
            Some(_) => is_there = true,
            None => {}
        }
    }
    let Some((name, ttl)) = wanted.filter(|_| !is_there) else { return Ok(()) };
    let filter = if name == FOR_NEW { Some(written_from_now(collection).await?) } else { None };
    let options = IndexOptions::builder().name(name).expire_after(ttl.duration()).partial_filter_expression(filter);
    // The index is descending, so that it does not clash with an ascending index on `date` that an operator has made.
    collection.create_index(IndexModel::builder().keys(doc! {"date": -1}).options(options.build()).build()).await?;
    Ok(())
}

async fn written_from_now(collection: &Collection<RawDocumentBuf>) -> Result<Document> {
    let mut filter = doc! {FORMAT_FIELD: {"$exists": true}};
    let newest = collection.find_one(doc! {}).sort(doc! {"_id": -1}).await?;
    if let Some(id) = newest.and_then(|newest| newest.get_object_id("_id").ok()) {
        filter.insert("_id", doc! {"$gt": id});
    }
    Ok(filter)
}

/// Drops an index. A missing index is not an error, since another consumer may have dropped it first.
async fn drop_index(collection: &Collection<RawDocumentBuf>, name: String) -> Result<()> {
    const INDEX_NOT_FOUND: i32 = 27;
    match collection.drop_index(name).await {
        Err(error) if matches!(&*error.kind, ErrorKind::Command(refusal) if refusal.code == INDEX_NOT_FOUND) => Ok(()),
        dropped => dropped,
    }
}
