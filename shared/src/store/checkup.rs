//! The facts about a Redis that an operator should know.

use redis::InfoDict;

use super::{Store, StoreError, Usage};

pub struct Checkup {
    pub version: String,
    pub has_append_only_file: bool,
    /// `None` where `CONFIG` is forbidden, as on many hosted servers.
    pub fsync_policy: Option<String>,
    pub eviction_policy: String,
    pub has_memory_limit: bool,
    pub usage: Usage,
    pub replicas_connected: usize,
    pub replicas_needed: usize,
    pub consumers: usize,
}

impl Store {
    pub async fn checkup(&self) -> Result<Checkup, StoreError> {
        let usage = self.usage().await?;
        let (mut connection, replicas_needed) = self.link.direct().await?;
        let info: InfoDict = redis::cmd("INFO").query_async(&mut connection).await?;
        let fsync: Result<(String, String), _> =
            redis::cmd("CONFIG").arg("GET").arg("appendfsync").query_async(&mut connection).await;
        let (_, consumers): (String, _) =
            redis::cmd("PUBSUB").arg("NUMSUB").arg(self.link.key("work")).query_async(&mut connection).await?;
        Ok(Checkup {
            version: info.get("redis_version").unwrap_or_default(),
            has_append_only_file: info.get("aof_enabled") == Some(1),
            fsync_policy: fsync.ok().map(|(_, policy)| policy),
            eviction_policy: info.get("maxmemory_policy").unwrap_or_default(),
            has_memory_limit: info.get("maxmemory") != Some(0u64),
            usage,
            replicas_connected: info.get("connected_slaves").unwrap_or(0),
            replicas_needed,
            consumers,
        })
    }

    /// Whether a write would be acknowledged now, memory aside.
    pub async fn check_ready(&self) -> Result<(), StoreError> {
        self.usage().await?;
        self.link.confirm().await
    }
}
