//! What each user keeps for QStash's API: queues, URL groups and signing keys. All are records in the home partition.

pub mod records;
pub mod signing_keys;
