//! The history of every job, kept in MongoDB. `writer.rs` is the handler that consumers run to record events, and
//! `reader.rs` and `search.rs` have the queries that listeners make.

mod database;
mod document_id;
mod erase;
mod indexes;
mod reader;
mod search;
mod writer;

pub use database::Database;
pub use reader::{HistoryError, Page, TagFilter};
pub use search::Filter;
pub(crate) use writer::build;

/// The handler's type, and its name unless the config file gives another.
pub const TYPE: &str = "mongodb";

/// The field that holds a document's format version. Documents of format 1 lack it. They were written to be kept, so
/// the default lifetime does not apply to them.
const FORMAT_FIELD: &str = "format";
const FORMAT: i32 = 2;
/// The field that QStash's filters search. Only the documents of jobs from that API have it.
const TAGS_FIELD: &str = "tags";
