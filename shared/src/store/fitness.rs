//! Whether a Redis can keep our promise. Checked on every new connection.

use std::sync::Once;

use redis::{InfoDict, aio::MultiplexedConnection};

use super::{StoreError, record::FORMAT_VERSION, script};

pub async fn check(connection: &mut MultiplexedConnection, format_key: &str) -> Result<(), StoreError> {
    let info: InfoDict = redis::cmd("INFO").query_async(connection).await?;
    let field = |name| info.get::<String>(name).unwrap_or_default();

    let version = field("redis_version");
    if version.split('.').next().and_then(|major| major.parse::<u32>().ok()).is_none_or(|major| major < 7) {
        return Err(StoreError::Unfit(format!("it is version {version}; Relayer needs Redis 7.0 or later, or Valkey")));
    }
    let policy = field("maxmemory_policy");
    if policy.starts_with("allkeys") {
        return Err(StoreError::Unfit(format!(
            "its eviction policy {policy} can delete accepted jobs; set `maxmemory-policy noeviction`"
        )));
    }
    if field("cluster_enabled") == "1" {
        return Err(StoreError::Unfit("it is a Cluster node; Relayer needs a single Redis, or Sentinel".to_owned()));
    }

    if field("role") == "slave" {
        return Err(StoreError::Away("it is a replica, not the primary".to_owned()));
    }

    let format: u32 = script::FORMAT
        .run(connection, format_key, |command| _ = command.arg(FORMAT_VERSION).arg(field("run_id")))
        .await?;
    if format != u32::from(FORMAT_VERSION) {
        return Err(StoreError::Unfit(format!(
            "the namespace holds data in format {format} and this Relayer reads format {FORMAT_VERSION}; upgrade Relayer"
        )));
    }

    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        if field("aof_enabled") != "1" {
            tracing::warn!(
                "Redis has no append-only file, so its crash would lose accepted jobs; set `appendonly yes`"
            );
        }
        if policy.starts_with("volatile") {
            tracing::warn!(policy, "Redis may evict results before they expire; set `maxmemory-policy noeviction`");
        }
    });
    Ok(())
}
