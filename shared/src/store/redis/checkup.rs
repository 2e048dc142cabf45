//! Collects the facts about each Redis server that an operator should know, and checks readiness.

use std::path::PathBuf;

use redis::{Client, InfoDict};

use super::{
    deployment::Deployment, dialer::Connection, discovery::Topology, format::CheckReady, info::Info,
    partition_client::PartitionClient, requirements,
};
use crate::store::{Store, StoreError, Usage};

pub struct Checkup {
    pub primary: ServerFacts,
    /// Each replica's address and facts. Replicas are checked too, because any of them may become the primary.
    pub replicas: Vec<(String, Result<ServerFacts, StoreError>)>,
    pub address: String,
    pub partitions: usize,
    pub usage: Usage,
    pub replicas_needed: usize,
    pub could_fail_over: bool,
    pub consumers: usize,
}

pub struct ServerFacts {
    pub version: String,
    pub has_append_only_file: bool,
    /// `None` where `CONFIG` is forbidden, as on many hosted servers.
    pub fsync_policy: Option<String>,
    pub eviction_policy: String,
    pub has_memory_limit: bool,
    /// How many replicas are connected, and have their full copy.
    pub replicas_in_sync: usize,
    /// The last write to the append-only file failed, which usually means that the disk is full.
    pub cannot_write: bool,
    /// The folder of the server's files, on the server's own machine. `None` where `CONFIG` is forbidden.
    pub folder: Option<PathBuf>,
}

impl Store {
    pub async fn checkup(&self) -> Result<Vec<Checkup>, StoreError> {
        let mut primaries = Vec::<Checkup>::new();
        for client in &self.0.clients {
            let address = address(&client.connection().await?.primary);
            match primaries.iter_mut().find(|primary| primary.address == address) {
                Some(primary) => primary.partitions += 1,
                None => primaries.push(self.check_primary(client).await?),
            }
        }
        Ok(primaries)
    }

    async fn check_primary(&self, client: &PartitionClient) -> Result<Checkup, StoreError> {
        let (deployment, Connection { mut scripts, primary, replicas, .. }) =
            (&self.0.deployment, client.connection().await?);
        let count = if deployment.is_cluster() { "SHARDNUMSUB" } else { "NUMSUB" };
        let (_, consumers): (String, _) =
            redis::cmd("PUBSUB").arg(count).arg(client.key("work")).query_async(&mut scripts.connection).await?;
        let mut of_replicas = Vec::new();
        for replica in deployment.discover(client.partition()).await?.replicas {
            of_replicas.push((address(&replica), facts(&replica, deployment).await));
        }
        Ok(Checkup {
            primary: facts(&primary, deployment).await?,
            replicas: of_replicas,
            address: address(&primary),
            partitions: 1,
            usage: client.usage().await?,
            replicas_needed: replicas.needed(),
            could_fail_over: !matches!(deployment.topology, Topology::Single(_)),
            consumers,
        })
    }

    /// Whether a write to any partition would be acknowledged now, memory aside.
    pub async fn check_ready(&self) -> Result<(), StoreError> {
        self.on_each(|client| client.run(&CheckReady {})).await.map(drop)
    }
}

fn address(client: &Client) -> String {
    client.get_connection_info().addr().to_string()
}

async fn facts(client: &Client, Deployment { connector, timeout, .. }: &Deployment) -> Result<ServerFacts, StoreError> {
    let mut commands = connector.connect(client, *timeout).await?;
    let text: String = redis::cmd("INFO").query_async(&mut commands).await?;
    let info = InfoDict::new(&text);
    let valkey = info.get::<String>("valkey_version").map(|version| format!("{version} of Valkey"));
    let folder = redis::cmd("CONFIG").arg("GET").arg("dir").query_async::<(String, String)>(&mut commands).await;
    Ok(ServerFacts {
        version: valkey.or_else(|| info.get("redis_version")).unwrap_or_default(),
        has_append_only_file: info.get("aof_enabled") == Some(1),
        fsync_policy: requirements::fsync_policy(&mut commands).await,
        eviction_policy: info.get("maxmemory_policy").unwrap_or_default(),
        has_memory_limit: info.get("maxmemory") != Some(0u64),
        cannot_write: info.get::<String>("aof_last_write_status").is_some_and(|status| status != "ok"),
        folder: folder.ok().map(|(_, path)| path.into()),
        replicas_in_sync: Info(text).replicas_with_copy(),
    })
}
