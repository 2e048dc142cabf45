use mongodb::{
    Collection, IndexModel,
    bson::{Document, RawDocumentBuf, doc},
    error::{ErrorKind, Result},
    options::IndexOptions,
};
use relayer_shared::units::Millis;

use super::database::Collections;

const EXPIRY: &str = "history_ttl";
/// MongoDB takes no longer lifetime, in seconds.
const LONGEST_TTL: u64 = i32::MAX as u64;

pub fn by_job() -> Document {
    doc! {"id": 1, "seq": 1}
}

/// The index for a listing with these filters. All have `state`: a listing of any state merges one scan for each,
/// which saves a further index for each mix of filters.
pub fn for_listing(by_owner: bool, by_topic: bool) -> Document {
    let fields = [("owner", by_owner), ("topic", by_topic), ("state", true), ("_id", true)];
    fields.into_iter().filter(|(_, is_used)| *is_used).map(|(field, _)| (field.to_owned(), 1.into())).collect()
}

pub async fn ensure(Collections { states, errors }: &Collections) -> Result<()> {
    let listings =
        [(false, false), (false, true), (true, false), (true, true)].map(|(owner, topic)| for_listing(owner, topic));
    states
        .create_indexes(listings.into_iter().chain([by_job()]).map(|keys| IndexModel::builder().keys(keys).build()))
        .await?;
    errors.create_index(IndexModel::builder().keys(by_job()).build()).await?;
    Ok(())
}

pub async fn set_expiry(collection: &Collection<RawDocumentBuf>, ttl: Option<Millis>) -> Result<()> {
    const INDEX_NOT_FOUND: i32 = 27;
    let wanted = ttl.map(|ttl| Millis::seconds(ttl.0.div_ceil(1000).min(LONGEST_TTL)).duration());
    let (mut indexes, mut current) = (collection.list_indexes().await?, None);
    while indexes.advance().await? {
        let options = indexes.deserialize_current()?.options.filter(|options| options.name.as_deref() == Some(EXPIRY));
        current = current.or(options.and_then(|options| options.expire_after));
    }
    if current == wanted {
        return Ok(());
    }
    let [from, to] =
        [current, wanted].map(|ttl| ttl.map_or("for ever".to_owned(), |ttl| Millis::from(ttl).to_string()));
    tracing::warn!(collection = collection.name(), from, to, "changing how long history is kept (--history-ttl)");
    // Changing an index in place needs more than the readWrite role.
    match collection.drop_index(EXPIRY).await {
        Err(error) if !matches!(&*error.kind, ErrorKind::Command(refusal) if refusal.code == INDEX_NOT_FOUND) => {
            return Err(error);
        }
        _ => {}
    }
    if wanted.is_some() {
        // Descending, so that it does not clash with an index on `date` that an operator has made.
        let options = IndexOptions::builder().name(EXPIRY.to_owned()).expire_after(wanted).build();
        collection.create_index(IndexModel::builder().keys(doc! {"date": -1}).options(options).build()).await?;
    }
    Ok(())
}
