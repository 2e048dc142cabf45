//! Deletes the history of an owner or of some topics.

use mongodb::bson::{Document, doc};
use relayer_shared::{
    model::{erasure::Scope, pubsub::TopicFilter, view::NO_TOPIC},
    runtime::mongo::for_writing,
};

use super::{Database, HistoryError, search::escaped};

impl Database {
    /// Returns how many documents were deleted.
    pub async fn erase(&self, scope: &Scope) -> Result<usize, HistoryError> {
        let filter: Document = match scope {
            Scope::Owner(owner) => doc! {"owner": owner},
            Scope::Topics(filter) => doc! {"topic": {"$regex": pattern(filter)}},
        };
        // Each half of the topic index is used only by a query that keeps to its side of the default topic.
        let parts = match scope {
            Scope::Owner(_) => vec![filter.clone()],
            Scope::Topics(topics) => {
                let halves = ["$lt", "$gt"].map(|side| doc! {"topic": {"$regex": pattern(topics), side: NO_TOPIC}});
                halves.into_iter().chain(topics.matches(NO_TOPIC).then(|| doc! {"topic": NO_TOPIC})).collect()
            }
        };
        let delete = async {
            let (collections, mut states) = (self.collections().await?, 0);
            for part in parts {
                states += for_writing(&collections.states).await?.delete_many(part).await?.deleted_count;
            }
            mongodb::error::Result::Ok(
                states + for_writing(&collections.errors).await?.delete_many(filter).await?.deleted_count,
            )
        };
        delete.await.map(|count| count as usize).map_err(|error| HistoryError::Unavailable(error.kind.to_string()))
    }
}

/// A regular expression for the topics that the filter matches. It starts with the filter's literal levels, which lets
/// MongoDB use an index.
fn pattern(filter: &TopicFilter) -> String {
    let mut pattern = String::from("^");
    if filter.as_str().starts_with(['+', '#']) {
        pattern += r"(?!\$)";
    }
    for (index, level) in filter.as_str().split('/').enumerate() {
        let slash = if index == 0 { "" } else { "/" };
        match level {
            "#" if index == 0 => return pattern,
            "#" => return pattern + r"(?:/|\z)",
            "+" => pattern.extend([slash, "[^/]*"]),
            _ => pattern.extend([slash, &escaped(level)]),
        }
    }
    pattern + r"\z"
}
