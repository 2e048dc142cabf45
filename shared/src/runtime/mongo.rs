//! Makes MongoDB honour `j: true`, which asks it to have a write on disk before it answers.

use mongodb::{
    Collection,
    bson::doc,
    error::Result,
    options::{Acknowledgment, CollectionOptions, WriteConcern},
};

/// The collection to use for the next write.
///
/// With `w: majority`, MongoDB leaves the wait for its journal to replication, even with `j: true`. A standalone server has no
/// replication, so it answers at once, and a crash then loses the write. Such a server is asked for `w: 1` instead.
/// `tests/faults/mongo_journal.rs` shows this on MongoDB 8.3.
/// The kind of server is looked up each time, since it may have been restarted as a member of a replica set.
pub async fn for_writing<T: Send + Sync>(collection: &Collection<T>) -> Result<Collection<T>> {
    let Some(concern) = collection.write_concern().filter(|concern| concern.w == Some(Acknowledgment::Majority)) else {
        return Ok(collection.clone());
    };
    let (client, namespace) = (collection.client(), collection.namespace());
    let server = client.database("admin").run_command(doc! {"hello": 1}).await?;
    let is_router = server.get_str("msg").is_ok_and(|message| message == "isdbgrid");
    if is_router || server.contains_key("setName") {
        return Ok(collection.clone());
    }
    let concern = WriteConcern::builder().w(Acknowledgment::Nodes(1)).journal(concern.journal).build();
    let options = CollectionOptions::builder().write_concern(concern).build();
    Ok(client.database(&namespace.db).collection_with_options(&namespace.coll, options))
}
