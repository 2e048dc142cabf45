//! The facts about each primary that an operator should know.

use redis::InfoDict;

use super::{Link, Store, StoreError, Usage, dialer::Connection, fitness, script};

pub struct Checkup {
    pub address: String,
    pub partitions: usize,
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
    pub async fn checkup(&self) -> Result<Vec<Checkup>, StoreError> {
        let mut primaries: Vec<Checkup> = Vec::new();
        for checkup in self.on_each(Link::checkup).await? {
            match primaries.iter_mut().find(|primary| primary.address == checkup.address) {
                Some(primary) => primary.partitions += 1,
                None => primaries.push(checkup),
            }
        }
        Ok(primaries)
    }

    /// Whether a write to any partition would be acknowledged now, memory aside.
    pub async fn check_ready(&self) -> Result<(), StoreError> {
        self.on_each(|link| link.run::<()>(&script::READY, |_| {})).await.map(drop)
    }
}

impl Link {
    async fn checkup(&self) -> Result<Checkup, StoreError> {
        let usage = self.usage().await?;
        let Connection { mut commands, primary, replicas, .. } = self.connection().await?;
        let info: InfoDict = redis::cmd("INFO").query_async(&mut commands).await?;
        let (_, consumers): (String, _) =
            redis::cmd("PUBSUB").arg("NUMSUB").arg(self.key("work")).query_async(&mut commands).await?;
        Ok(Checkup {
            address: primary.get_connection_info().addr().to_string(),
            partitions: 1,
            version: info.get("redis_version").unwrap_or_default(),
            has_append_only_file: info.get("aof_enabled") == Some(1),
            fsync_policy: fitness::fsync_policy(&mut commands).await,
            eviction_policy: info.get("maxmemory_policy").unwrap_or_default(),
            has_memory_limit: info.get("maxmemory") != Some(0u64),
            usage,
            replicas_connected: info.get("connected_slaves").unwrap_or(0),
            replicas_needed: replicas.needed(),
            consumers,
        })
    }
}
